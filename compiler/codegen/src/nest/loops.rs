//! The loops of a nest: their pieces, their vector steps and tails, and the share of them that one call runs.

use itertools::Itertools;
use xlift_hlo::Binary;
use xlift_passes::nest::{Expr, ExprId, Nest, Schedule};

use super::{Emitter, Lanes};
use crate::kir::Value;

/// Scalar loops are cut while the copies of the body hold no more expressions than this.
const MAX_COPIED_EXPRS: usize = 300;

/// Takes the values that a loop carries, and gives those for its next step.
pub(super) type LoopBody<'a> = &'a dyn Fn(&[Value]) -> Vec<Value>;

/// A vector loop must be cut. Cutting the others, innermost first, only saves branches.
pub(super) fn choose_cuts(nest: &Nest) -> Vec<ExprId> {
    let (body, schedule) = (&nest.body, &nest.schedule);
    if body.bounds().next().is_none() {
        return Vec::new();
    }
    let flattened =
        Some(&body.loops[schedule.split.clone()]).filter(|split| split.len() > 1).unwrap_or_default();
    let vars = body
        .exprs
        .ids()
        .rev()
        .filter(|var| matches!(body.exprs[*var], Expr::Var { .. }) && !flattened.contains(var));
    let mut size = body.exprs.ids().len();
    let mut is_cut = |&var: &ExprId| {
        let copied = size.saturating_mul(body.cuts(var).len() - 1);
        let is_cut = schedule.lanes(var).is_some() || copied <= MAX_COPIED_EXPRS;
        size = if is_cut { copied } else { size };
        is_cut
    };
    vars.sorted_by_key(|&var| schedule.lanes(var).is_none()).filter(|var| is_cut(var)).collect()
}

impl Emitter<'_> {
    /// The body's own loops from `depth` inwards, and its stores. `tile` has the steps of a tiled loop that is open.
    pub(super) fn own_loops(&self, depth: usize, tile: Option<(Value, Value)>) {
        let (b, Schedule { split, unit_steps, tile: tiled, .. }) = (self.b, self.schedule);
        let Some(&var) = self.body.loops.get(depth) else {
            return match tiled.as_ref().zip(tile) {
                Some((tiled, (first, end))) => self.tile_steps(tiled, first, end),
                None => self.stores(&self.body.guards),
            };
        };
        let [lo, hi] = [self.call.lo, self.call.hi].map(|unit| b.mul(unit, *unit_steps));
        let share = split.contains(&depth).then_some((lo, hi)).filter(|_| b.as_int(hi).is_none());
        if share.is_some() && split.len() > 1 {
            let vars = &self.body.loops[split.clone()];
            b.each(lo, hi, 1, |step| self.unflatten(step, vars, &|| self.own_loops(split.end, None)));
        } else if let Some(tiled) = tiled.as_ref().filter(|tiled| tiled.var == var) {
            let (lo, hi) = share.unwrap_or((b.i64(0), b.i64(self.exprs.extent(var))));
            b.each(lo, hi, tiled.size, |first| {
                self.own_loops(depth + 1, Some((first, b.min(b.add(first, tiled.size), hi))))
            });
        } else {
            self.sweep(var, self.schedule.lanes(var), share, &[], &|_| {
                self.own_loops(depth + 1, tile);
                Vec::new()
            });
        }
    }

    fn unflatten(&self, step: Value, vars: &[ExprId], inner: &dyn Fn()) {
        let Some((&last, outer)) = vars.split_last() else { return inner() };
        let extent = self.exprs.extent(last) as i64;
        let rest = if outer.is_empty() { self.b.i64(0) } else { self.divide(Binary::Div, step, extent) };
        let value = self.b.sub(step, self.b.mul(rest, extent));
        self.unflatten(rest, outer, &|| self.with_var(last, value, (0, extent - 1), None, inner));
    }

    /// Runs one loop, or the steps of it that start within `share`.
    pub(super) fn sweep(
        &self,
        var: ExprId,
        lanes: Option<usize>,
        share: Option<(Value, Value)>,
        carried: &[Value],
        body: LoopBody,
    ) -> Vec<Value> {
        let (b, step) = (self.b, lanes.unwrap_or(1));
        let cuts = if self.cut.contains(&var) {
            self.body.cuts(var)
        } else {
            vec![0, self.exprs.extent(var) as i64]
        };
        let mut carried = carried.to_vec();
        for (start, end) in cuts.into_iter().tuple_windows() {
            let left_over = (end - start) as usize % step;
            // A long tail is not emitted: the last vector moves back, and computes a few elements again.
            let is_long = 2 * left_over > step || (left_over > 0 && self.schedule.narrow_bytes.is_some());
            let overlaps = is_long && end - start > step as i64 && share.is_none() && self.may_repeat(var);
            let left_over = if overlaps { 0 } else { left_over };
            let tail = end - left_over as i64;
            if start < tail {
                let (first, limit) = match share {
                    None => (b.i64(start), b.i64(tail)),
                    Some((lo, hi)) if start == 0 => (lo, b.min(hi, tail)),
                    Some((lo, hi)) => (b.max(b.add(lo, start % step as i64), start), b.min(hi, tail)),
                };
                let full = lanes.map(|lanes| Lanes { var, lanes, count: lanes });
                carried = b.for_(first, limit, step, &carried, |i, carried| {
                    let i = if overlaps { b.min(i, end - step as i64) } else { i };
                    self.with_var(var, i, (start, tail - 1), full, || body(carried))
                });
            }
            if left_over > 0 {
                // A lone element is a scalar, unless it has to join the lanes that the loop carries.
                let partial =
                    Some(Lanes { var, lanes: left_over.next_power_of_two().max(4), count: left_over });
                let partial = partial.filter(|_| left_over > 1 || !carried.is_empty());
                let run = || self.with_var(var, b.i64(tail), (tail, end - 1), partial, || body(&carried));
                match share {
                    None => carried = run(),
                    Some((lo, hi)) => b.when(b.and(b.le(lo, tail), b.gt(hi, tail)), || drop(run())),
                }
            }
        }
        carried
    }

    /// Whether a step of a loop does no harm by running twice.
    fn may_repeat(&self, var: ExprId) -> bool {
        let reads_output =
            |id| matches!(self.exprs[id], Expr::Load { pointer, .. } if pointer >= self.body.inputs);
        self.body.loops.contains(&var) && !self.exprs.ids().any(reads_output)
    }

    pub(super) fn with_var<T>(
        &self,
        var: ExprId,
        value: Value,
        range: (i64, i64),
        lanes: Option<Lanes>,
        emit: impl FnOnce() -> T,
    ) -> T {
        let outer = self.lanes.replace(lanes.or(self.lanes.get()));
        self.ranges[var.index()].set(range);
        self.open.borrow_mut().push(var);
        let result = self.scoped(|| {
            self.define(var, value);
            emit()
        });
        self.open.borrow_mut().pop();
        self.lanes.set(outer);
        result
    }
}
