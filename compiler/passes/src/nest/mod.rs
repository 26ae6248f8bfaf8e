//! Loop nests: the one form that every fusion of pointwise ops, index maps and reductions takes.
//!
//! `lower` turns HLO into a [`Body`], `reindex` gives it the fewest loops with the simplest
//! addresses, and `schedule` decides how they are vectorized and shared between threads.

mod costs;
mod expr;
mod index;
mod layout;
mod lower;
mod narrow;
mod reindex;
mod schedule;
mod tile;

use std::sync::Arc;

pub use expr::{Expr, ExprId, ExprIds, Exprs, Reduction, VarSet};
pub use index::{Bound, Index};
pub(crate) use layout::Interleaved;
pub(crate) use lower::{Memory, copy, lower, lower_update};
pub use schedule::{Schedule, Vector};
pub use tile::Tile;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    pub body: Arc<Body>,
    pub schedule: Schedule,
}

/// What a nest computes: its stores, for each value of its loop variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub exprs: Exprs,
    /// Outermost first.
    pub loops: Vec<ExprId>,
    /// Every value is computed before the first is stored. Each output has [`Self::ways`] of them in a row.
    pub stores: Vec<Store>,
    /// Nothing is loaded from an output, or stored, unless all of these hold.
    pub guards: Vec<Bound>,
    /// The number of pointers that are only read. The outputs follow them.
    pub inputs: usize,
    /// The loops whose iterations may store to the same element, and so keep their order.
    pub ordered: VarSet,
    /// The loops that one thread must run, `ordered` among them.
    pub serial: VarSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub pointer: usize,
    pub address: Index,
    pub value: ExprId,
}

impl Body {
    /// How often each expression is an operand, stored or part of a guard. Unreachable users do not count.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.exprs.ids().len()];
        let terms = self.own_indices().flat_map(|index| index.terms.iter().map(|&(term, _)| term));
        for root in terms.chain(self.stores.iter().map(|store| store.value)).chain(self.loops.iter().copied())
        {
            counts[root.index()] += 1;
        }
        for id in self.exprs.ids().rev() {
            if counts[id.index()] > 0 {
                self.exprs[id].for_each_operand(|operand| counts[operand.index()] += 1);
            }
        }
        counts
    }

    /// How many neighbouring elements of each output are stored at a time, as the last loops are written out.
    pub fn ways(&self) -> usize {
        self.stores.iter().filter(|store| store.pointer == self.stores[0].pointer).count().max(1)
    }

    /// The indices of the stores and guards.
    fn own_indices(&self) -> impl Iterator<Item = &Index> {
        self.stores.iter().map(|store| &store.address).chain(self.guards.iter().map(|guard| &guard.index))
    }

    /// The conditions of all branches.
    pub fn bounds(&self) -> impl Iterator<Item = &Bound> {
        self.exprs.ids().filter_map(|id| {
            if let Expr::Branch { bound, .. } = &self.exprs[id] { Some(bound) } else { None }
        })
    }

    /// The ends of the ranges of `var` in which no branch on `var` alone changes sides, 0 and the extent included.
    pub fn cuts(&self, var: ExprId) -> Vec<i64> {
        let extent = self.exprs.extent(var) as i64;
        let cuts = self.bounds().filter_map(|bound| bound.cuts(var)).flatten();
        let mut cuts: Vec<i64> = cuts.chain([0, extent]).map(|cut| cut.clamp(0, extent)).collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }
}

impl Nest {
    /// Its loops, with `*` and the lanes after a vectorized one, and those of its reductions in brackets.
    pub(crate) fn name(&self) -> String {
        let exprs = &self.body.exprs;
        let name = |vars: &[ExprId]| {
            let lanes = |var| self.schedule.lanes(var).map_or_else(String::new, |lanes| format!("*{lanes}"));
            vars.iter()
                .map(|&var| format!("{}{}", exprs.extent(var), lanes(var)))
                .collect::<Vec<_>>()
                .join("x")
        };
        let reduction =
            |id| if let Expr::Reduce(r) = &exprs[id] { Some(format!("[{}]", name(&r.vars))) } else { None };
        format!("loops {}{}", name(&self.body.loops), exprs.ids().filter_map(reduction).collect::<String>())
    }
}
