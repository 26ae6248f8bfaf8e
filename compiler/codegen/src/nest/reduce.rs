//! Reductions. Those over the same loops run in one pass.

use itertools::Itertools;
use xlift_hlo::{Binary, Scalar};
use xlift_passes::nest::{Expr, ExprId, Reduction};

use super::{Emitter, Lanes};
use crate::element;
use crate::kir::{Ty, Value};

impl Emitter<'_> {
    /// Defines the totals of a reduction, and of those that can share its pass.
    pub(super) fn reduce(&self, id: ExprId) {
        let (b, pass) = (self.b, self.pass(id));
        let first = pass[0].1;
        let can_vectorize = first.unordered.is_some()
            && self.body.loops.iter().all(|&var| self.schedule.lanes(var).is_none());
        let own = first.vars.iter().find_map(|&var| Some((var, self.schedule.lanes(var)?)));
        let own = own.filter(|_| can_vectorize && self.lanes.get().is_none());
        let lanes = own.map(|(_, lanes)| lanes).or(self.lanes_of(id).map(|outer| outer.lanes)).unwrap_or(1);

        // Each lane of its own starts from the identity where one is known, so that the start counts once.
        let identity =
            |r: &Reduction| element::identity(b, r.combiner.as_binary()?, self.exprs.dtype(r.starts[0]));
        let starts = pass.iter().flat_map(|(_, r)| {
            r.starts.iter().map(|&start| own.and_then(|_| identity(r)).unwrap_or_else(|| self.value(start)))
        });
        let starts = starts.map(|start| self.widen(start, lanes)).collect_vec();
        let mut totals = self.reduce_loops(&first.vars, own, &pass, &starts).into_iter();

        for &(id, r) in &pass {
            let mut totals = totals.by_ref().take(r.inputs.len()).collect_vec();
            if let Some((var, lanes)) = own {
                totals = element::reduce_lanes(
                    b,
                    r.unordered.as_ref().expect("lanes are combined in any order"),
                    &totals,
                    lanes.min(self.exprs.extent(var)),
                );
                if identity(r).is_some_and(|identity| identity != self.value(r.starts[0])) {
                    totals = element::apply_func(b, &r.combiner, &[self.value(r.starts[0]), totals[0]]);
                }
            }
            for total in self.exprs.ids() {
                match self.exprs[total] {
                    Expr::Total(of, k) if of == id => self.define(total, totals[k]),
                    _ => {}
                }
            }
        }
    }

    /// A reduction and the others that are sure to be needed, over the same loops, and that do not wait for it.
    fn pass(&self, id: ExprId) -> Vec<(ExprId, &Reduction)> {
        let exprs = self.exprs;
        let mut is_sure = vec![false; exprs.ids().len()];
        self.body.stores.iter().for_each(|store| is_sure[store.value.index()] = true);
        for user in exprs.ids().rev() {
            if is_sure[user.index()] && matches!(exprs[user], Expr::Apply(..) | Expr::Total(..)) {
                exprs[user].for_each_operand(|operand| is_sure[operand.index()] = true);
            }
        }
        let reduction = |id: ExprId| if let Expr::Reduce(r) = &exprs[id] { Some((id, &**r)) } else { None };
        let (_, own) = reduction(id).expect("a total is of a reduction");
        let shares = |&(other, r): &(ExprId, &Reduction)| {
            is_sure[other.index()]
                && (&r.vars, exprs.free(other)) == (&own.vars, exprs.free(id))
                && r.unordered.is_some() == own.unordered.is_some()
                && r.starts.iter().all(|&start| matches!(exprs[start], Expr::Const(_)))
        };
        if shares(&(id, own)) {
            exprs.ids().filter_map(reduction).filter(shares).collect()
        } else {
            vec![(id, own)]
        }
    }

    fn reduce_loops(
        &self,
        vars: &[ExprId],
        own: Option<(ExprId, usize)>,
        pass: &[(ExprId, &Reduction)],
        totals: &[Value],
    ) -> Vec<Value> {
        let Some((&var, inner)) = vars.split_first() else {
            let mut totals = totals.iter().copied();
            let tail = own.and(self.lanes.get());
            return pass
                .iter()
                .flat_map(|(_, r)| self.step(r, &totals.by_ref().take(r.inputs.len()).collect_vec(), tail))
                .collect();
        };
        let lanes = own.filter(|&(vector, _)| vector == var).map(|(_, lanes)| lanes);
        self.sweep(var, lanes, None, totals, &|totals| self.reduce_loops(inner, own, pass, totals))
    }

    /// Combines one more input into the totals, or into as many of their lanes as `own` has.
    fn step(&self, r: &Reduction, totals: &[Value], own: Option<Lanes>) -> Vec<Value> {
        let b = self.b;
        let lanes = own.map_or(totals[0].lanes(), |own| own.lanes);
        let old = totals
            .iter()
            .map(|&total| if total.lanes() == lanes { total } else { b.slice(total, 0, lanes) })
            .collect_vec();
        let is_sum = r.combiner.as_binary() == Some(Binary::Add)
            && element::contracts(Scalar::Binary(Binary::Add), self.exprs.dtype(r.inputs[0]));
        let new = match self.factors(r.inputs[0]).filter(|_| is_sum) {
            Some(factors) => vec![element::apply_product(
                b,
                Binary::Add,
                1,
                factors.map(|factor| self.value(factor)),
                old[0],
            )],
            None => {
                let args =
                    old.iter().copied().chain(r.inputs.iter().map(|&input| self.value(input))).collect_vec();
                element::apply_func(b, &r.combiner, &args)
            }
        };
        let keep = |((new, &old), &total): ((Value, &Value), &Value)| {
            let mut new = self.widen(new, lanes);
            if let Some(own) = own.filter(|own| own.count < lanes.min(self.exprs.extent(own.var))) {
                new = b.select(b.lt(b.iota(Ty::new(new.elem().int(), lanes)), own.count), new, old);
            }
            while new.lanes() < total.lanes() {
                new = b.concat(new, b.slice(total, new.lanes(), new.lanes()));
            }
            new
        };
        new.into_iter().zip(&old).zip(totals).map(keep).collect()
    }
}
