//! Changes the loop variables of a body without changing what it computes or in what order.
//! A variable that is divided by a factor of its extent becomes two, which removes the division.
//! Neighbours that every index treats as one number become one. A short last loop can be written out.

use rustc_hash::FxHashMap;
use xlift_hlo::DType;

use super::lower::OUTPUTS;
use super::{Body, Bound, Expr, ExprId, ExprIds, Exprs, Index, Reduction, Store, VarSet, narrow};

#[derive(Clone, Copy)]
enum Change {
    Split {
        inner: usize,
    },
    /// Becomes 0, as its inner neighbour, of which it was worth `steps`, takes over its range.
    Drop {
        neighbour: ExprId,
        steps: usize,
    },
    Grow {
        extent: usize,
    },
    /// Becomes each of its values in turn, in a copy of the body.
    Unroll,
}

const SHORT_LOOP: usize = 16;

type Changes = FxHashMap<ExprId, Change>;

/// Also drops unreachable expressions, and returns the old number of each input pointer that is left.
pub fn reindex(body: Body) -> (Body, Vec<usize>) {
    let (body, pointers) = rebuild(&body, &Changes::default(), true);
    (simplify_loops(body), pointers)
}

/// The body with its last loops written out, if they are short and step through neighbours in each output. The
/// loop before them can then be vectorized, with its stores interleaved.
pub(super) fn unroll_last(body: &Body) -> Option<Body> {
    const MAX_WAYS: usize = 9;
    const MAX_ADDED_EXPRS: usize = 100;
    let (exprs, size) = (&body.exprs, body.exprs.ids().len());
    let outer = body.loops.iter().rposition(|&var| exprs.extent(var) >= 8)?;
    let mut ways = 1;
    for &var in body.loops[outer..].iter().rev() {
        if ways > MAX_WAYS || body.stores.iter().any(|store| store.address.coefficient(var) != ways as i64) {
            return None;
        }
        ways *= if var == body.loops[outer] { 1 } else { exprs.extent(var) };
    }
    // Branches on a loop choose among expressions, where otherwise all would be copied.
    let is_chosen = body.loops[outer + 1..].iter().all(|&var| body.cuts(var).len() > exprs.extent(var));
    let may_fit = is_chosen || (ways - 1) * size <= 2 * MAX_ADDED_EXPRS;
    if ways == 1
        || !may_fit
        || exprs.extent(body.loops[outer]) < SHORT_LOOP
        || !body.guards.is_empty()
        || body.serial != 0
    {
        return None;
    }
    let unroll = |body: &Body| {
        rebuild(body, &Changes::from_iter([(body.loops[body.loops.len() - 1], Change::Unroll)]), false).0
    };
    let unrolled = (outer + 2..body.loops.len()).fold(unroll(body), |body, _| unroll(&body));
    Some(simplify_loops(unrolled)).filter(|unrolled| unrolled.exprs.ids().len() <= size + MAX_ADDED_EXPRS)
}

fn simplify_loops(mut body: Body) -> Body {
    while let Some((var, inner)) = find_split(&body) {
        body = rebuild(&body, &Changes::from_iter([(var, Change::Split { inner })]), false).0;
    }
    let merges = find_merges(&body);
    if !merges.is_empty() || body.use_counts().contains(&0) {
        body = rebuild(&body, &merges, false).0;
    }
    body
}

fn find_split(body: &Body) -> Option<(ExprId, usize)> {
    let (exprs, counts) = (&body.exprs, body.use_counts());
    exprs.ids().filter(|id| counts[id.index()] > 0).find_map(|id| {
        let (Expr::Div(index, divisor) | Expr::Mod(index, divisor)) = &exprs[id] else { return None };
        index.terms.iter().find_map(|&(term, step)| {
            let Expr::Var { extent, .. } = exprs[term] else { return None };
            let inner = (divisor / step).unsigned_abs() as usize;
            // A branch on a split variable would test two, and could no longer become a cut of one loop.
            let is_cut = || body.bounds().any(|bound| bound.cuts(term).is_some());
            (divisor % step == 0 && 1 < inner && inner < extent && extent.is_multiple_of(inner) && !is_cut())
                .then_some((term, inner))
        })
    })
}

fn find_merges(body: &Body) -> Changes {
    let (exprs, counts) = (&body.exprs, body.use_counts());
    let live = || exprs.ids().filter(|id| counts[id.index()] > 0).map(|id| &exprs[id]);
    let reductions =
        live().filter_map(|expr| if let Expr::Reduce(r) = expr { Some(&r.vars[..]) } else { None });
    let mut changes = Changes::default();
    for vars in reductions.chain([&body.loops[..]]) {
        let mut extent = vars.first().map_or(1, |&var| exprs.extent(var));
        for (&outer, &inner) in vars.iter().zip(vars.iter().skip(1)) {
            let size = exprs.extent(inner);
            let alike = |set: VarSet| (set & exprs.free(outer) == 0) == (set & exprs.free(inner) == 0);
            // A branch on the outer loop alone can test the merged one. That rescues a last loop too short for vectors.
            let is_short = size < SHORT_LOOP && body.loops.last() == Some(&inner);
            let can_scale = |expr: &&Expr| {
                is_short
                    && matches!(expr, Expr::Branch { bound, .. } if bound.index.terms[..] == [(outer, 1)])
            };
            let mut indices =
                live().filter(|expr| !can_scale(expr)).filter_map(Expr::index).chain(body.own_indices());
            if alike(body.ordered)
                && alike(body.serial)
                && indices.all(|index| index.coefficient(outer) == index.coefficient(inner) * size as i64)
            {
                extent *= size;
                changes.extend([
                    (outer, Change::Drop { neighbour: inner, steps: size }),
                    (inner, Change::Grow { extent }),
                ]);
            } else {
                extent = size;
            }
        }
    }
    changes
}

/// Copies what is reachable. `renumber` closes the gaps between the pointers of a freshly lowered body.
fn rebuild(body: &Body, changes: &Changes, renumber: bool) -> (Body, Vec<usize>) {
    let (old, counts) = (&body.exprs, body.use_counts());
    let live = || old.ids().filter(|id| counts[id.index()] > 0);
    let loaded = |id| if let Expr::Load { pointer, .. } = old[id] { Some(pointer) } else { None };
    let mut pointers: Vec<usize> = live().filter_map(loaded).filter(|&pointer| pointer < OUTPUTS).collect();
    pointers.sort_unstable();
    pointers.dedup();
    let inputs = if renumber { pointers.len() } else { body.inputs };
    let new_pointer = |old: usize| match old.checked_sub(OUTPUTS) {
        _ if !renumber => old,
        Some(output) => inputs + output,
        None => pointers.partition_point(|&other| other < old),
    };

    let as_bits = renumber && narrow::only_moves_floats(old);
    let mut copier =
        Copier { exprs: Exprs::default(), copies: vec![Index::default(); counts.len()], as_bits };
    let (vars, others): (Vec<_>, Vec<_>) = live().partition(|&id| matches!(old[id], Expr::Var { .. }));
    for var in vars {
        copier.copies[var.index()] = copier.var(old.extent(var), changes.get(&var));
    }
    let unrolled = changes.iter().find_map(|(&var, change)| matches!(change, Change::Unroll).then_some(var));
    let mut stores = Vec::new();
    for step in 0..unrolled.map_or(1, |var| old.extent(var)) {
        unrolled.into_iter().for_each(|var| copier.copies[var.index()] = (step as i64).into());
        for &id in &others {
            copier.copies[id.index()] = match old[id] {
                Expr::Load { pointer, ref address } => {
                    let load = Expr::Load { pointer: new_pointer(pointer), address: copier.index(address) };
                    copier.add(load, old.dtype(id))
                }
                Expr::Branch { ref bound, inside, outside } => {
                    let bound = copier.bound(&scaled(bound, changes));
                    copier.exprs.branch(bound, copier.element(inside), copier.element(outside)).into()
                }
                _ => copier.expr(old, id),
            };
        }
        stores.extend(body.stores.iter().map(|store| Store {
            pointer: store.pointer + if renumber { inputs } else { 0 },
            address: copier.index(&store.address),
            value: copier.element(store.value),
        }));
    }
    stores.sort_by_key(|store| (store.pointer, store.address.constant));
    let set = |set: VarSet| {
        let vars: Vec<_> = body.loops.iter().copied().filter(|&var| old.free(var) & set != 0).collect();
        copier.vars(&vars).into_iter().fold(0, |set, var| set | copier.exprs.free(var))
    };
    let body = Body {
        loops: copier.vars(&body.loops).to_vec(),
        stores,
        guards: body.guards.iter().map(|guard| copier.bound(guard)).collect(),
        inputs,
        ordered: set(body.ordered),
        serial: set(body.serial),
        exprs: copier.exprs,
    };
    (body, pointers)
}

/// A bound on a dropped variable alone, as one on the neighbour that takes over.
fn scaled(bound: &Bound, changes: &Changes) -> Bound {
    match bound.index.terms[..] {
        [(var, 1)] if let Some(&Change::Drop { neighbour, steps }) = changes.get(&var) => Bound {
            index: Index::from(neighbour) + bound.index.constant * steps as i64,
            limit: bound.limit * steps as i64,
        },
        _ => bound.clone(),
    }
}

struct Copier {
    exprs: Exprs,
    /// What each old expression became. An element is held as an index with that one term.
    copies: Vec<Index>,
    /// Whether narrow floats become integers.
    as_bits: bool,
}

impl Copier {
    fn var(&mut self, extent: usize, change: Option<&Change>) -> Index {
        match change.copied().unwrap_or(Change::Grow { extent }) {
            Change::Drop { .. } | Change::Unroll => Index::default(),
            Change::Grow { extent } => self.exprs.var(extent).into(),
            Change::Split { inner } => {
                Index::from(self.exprs.var(extent / inner)) * inner as i64 + &self.exprs.var(inner).into()
            }
        }
    }

    fn expr(&mut self, old: &Exprs, id: ExprId) -> Index {
        let expr = match &old[id] {
            Expr::Div(index, divisor) => return self.exprs.div_mod(&self.index(index), *divisor as usize).0,
            Expr::Mod(index, divisor) => return self.exprs.div_mod(&self.index(index), *divisor as usize).1,
            &Expr::Dynamic { value, max } => Expr::Dynamic { value: self.element(value), max },
            Expr::Position(index) => Expr::Position(self.index(index)),
            Expr::Apply(op, operands) => Expr::Apply(*op, self.elements(operands)),
            Expr::Reduce(r) => Expr::Reduce(Box::new(Reduction {
                vars: self.vars(&r.vars),
                starts: self.elements(&r.starts),
                inputs: self.elements(&r.inputs),
                ..Reduction::clone(r)
            })),
            &Expr::Total(reduction, k) => Expr::Total(self.element(reduction), k),
            leaf => leaf.clone(),
        };
        self.add(expr, old.dtype(id))
    }

    fn add(&mut self, expr: Expr, dtype: DType) -> Index {
        if self.as_bits { narrow::as_bits(&mut self.exprs, expr, dtype) } else { self.exprs.add(expr, dtype) }
            .into()
    }

    fn element(&self, old: ExprId) -> ExprId {
        self.copies[old.index()].terms[0].0
    }

    fn elements(&self, old: &[ExprId]) -> ExprIds {
        old.iter().map(|&id| self.element(id)).collect()
    }

    fn vars(&self, old: &[ExprId]) -> ExprIds {
        old.iter().flat_map(|var| &self.copies[var.index()].terms).map(|&(var, _)| var).collect()
    }

    fn index(&self, old: &Index) -> Index {
        old.terms
            .iter()
            .fold(old.constant.into(), |sum, &(term, step)| sum + &(self.copies[term.index()].clone() * step))
    }

    fn bound(&self, old: &Bound) -> Bound {
        Bound { index: self.index(&old.index), limit: old.limit }
    }
}
