//! Packs an operand that does not change, as HLO that can be hoisted out of a loop or run while compiling.
//!
//! The copy sits behind a barrier, and a view of it that has the operand's own shape takes its place.

use std::iter::repeat_n;

use xlift_hlo::{Builder, DType, Dims, Func, MAX_RANK, NodeId, Op, Result, Value, Values};

use super::layout::{Form, RHS};
use super::schedule::Locality;
use super::view::Viewer;
use super::{Planned, count, plan};
use crate::{Target, Uses};

/// The share of its time that a kernel may save if its right operand is packed beforehand.
const PACKING_GAIN: f64 = 0.05;

/// Packs the given operand of each given node, where that node would otherwise do so on every run.
pub(super) fn pack_fixed(func: &Func, fixed_operands: &[(NodeId, usize)], target: &Target) -> Result<Func> {
    let (uses, taken) = (Uses::new(func), vec![false; func.nodes().len()]);
    let (mut ids, mut fixed_operands) = (0.., fixed_operands.iter().peekable());
    let b = Builder::new();
    let params: Vec<_> = func.param_types().map(|ty| b.param(ty.clone())).collect();
    let results = b.rewrite(func, &params, |node, operands| {
        let (id, mut operands) = (ids.next(), Values::from(operands));
        if let Some(&(id, operand)) = fixed_operands.next_if(|(next, _)| Some(*next) == id)
            && let Some(planned) =
                plan_on_right(Viewer { func, node: id, taken: &taken }, operand, &uses, target)
            && wants_panels(&planned, target)
        {
            let stored = planned.product.operands[operand].dtype(func);
            operands[operand] = panels(&b, &node.op, operand, operands[operand], stored, &planned)?;
        }
        Ok(b.copy(func, node, &operands))
    })?;
    Ok(b.finish(&results))
}

/// The plan that has this operand on the right, unless packing it is unlikely to make that plan the best.
fn plan_on_right(viewer: Viewer, operand: usize, uses: &Uses, target: &Target) -> Option<Planned> {
    let [right, left] = [operand == 0, operand != 0].map(|swapped| plan(viewer, uses, target, &[swapped]));
    let beats = |right: &Planned, left: Planned| {
        right.kernel.cycles as f64 <= (1.0 + PACKING_GAIN) * left.kernel.cycles as f64
    };
    right.filter(|right| left.is_none_or(|left| beats(right, left)))
}

/// Whether the kernel's right operand would be faster to read as panels.
fn wants_panels(planned: &Planned, target: &Target) -> bool {
    let (layout, schedule) = (&planned.kernel.layout, &planned.kernel.schedule);
    match schedule.form {
        Form::Lanewise => false,
        Form::Outer => {
            schedule.pack_rhs
                || Locality::of(layout, target) != Locality::Compact
                || layout.vector_axis().strides[RHS] != 1
        }
        // Adding up lanes is cheap beside a long sum.
        Form::Inner => {
            count(&layout.columns) >= 8
                && (count(&layout.depth) < 256 || count(&layout.rows) > schedule.tile_rows)
        }
    }
}

/// The same value as operand `x` of `op`, as a view of a copy that is laid out in panels.
fn panels(b: &Builder, op: &Op, operand: usize, x: Value, stored: DType, planned: &Planned) -> Result<Value> {
    let shape = b.dims(x);
    // The sum follows the other operand's order in memory.
    let (mut depth, column): (Vec<(usize, usize)>, _) = match op {
        Op::Dot { dims, .. } => {
            let sides = [&dims.lhs_contracting, &dims.rhs_contracting];
            let free = if operand == 0 { dims.lhs_free(shape.len()) } else { dims.rhs_free(shape.len()) };
            let depth = sides[1 - operand].iter().copied().zip(sides[operand].iter().copied());
            (depth.collect(), free.into_iter().rfind(|&d| shape[d] > 1))
        }
        Op::Convolution { dims, .. } if operand == 1 && dims.feature_groups * dims.batch_groups == 1 => {
            let spatial = dims.input.spatial.iter().copied().zip(dims.kernel.spatial.iter().copied());
            (spatial.chain([(dims.input.feature, dims.kernel.feature)]).collect(), Some(dims.kernel.batch))
        }
        _ => return Ok(x),
    };
    let Some(column) = column else { return Ok(x) };
    depth.sort_unstable();
    let (layout, lanes) =
        (&planned.kernel.layout, planned.kernel.schedule.full_lanes.max(planned.kernel.schedule.lanes));
    // Narrow elements get more columns, so that a step fills as much of a cache line.
    let narrowness = layout.sum.bytes() / (stored.bytes() << usize::from(layout.pair.is_some()));
    let width = [2 * lanes * narrowness.max(1), 2 * lanes, lanes]
        .into_iter()
        .find(|&width| shape[column].is_multiple_of(width));
    if width.is_none() && layout.vector_axis().strides[RHS] == 1 && layout.pair.is_none() {
        return Ok(x);
    }

    // Each dimension becomes two, of which the second lies within a panel's step.
    let mut within = Dims::from_iter(repeat_n(1, shape.len()));
    within[column] = width.unwrap_or(shape[column]);
    let paired =
        depth.iter().rev().map(|&(_, d)| d).find(|&d| layout.pair.is_some() && shape[d].is_multiple_of(2));
    paired.iter().for_each(|&d| within[d] = 2);
    let halves: Dims = shape.iter().zip(&within).flat_map(|(&size, &inner)| [size / inner, inner]).collect();
    if halves.len() > MAX_RANK {
        return Ok(x);
    }
    let is_depth = |d: &usize| depth.iter().any(|(_, mine)| mine == d);
    let outer = (0..shape.len()).filter(|d| !is_depth(d)).chain(depth.iter().map(|&(_, d)| d));
    let inner = [column].into_iter().chain((0..shape.len()).filter(|&d| d != column));
    let order: Dims = outer.map(|d| 2 * d).chain(inner.map(|d| 2 * d + 1)).collect();
    let mut inverse = order.clone();
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);

    let packed = b.op(Op::Barrier, &[b.transpose(b.reshape(b.convert(x, stored)?, &halves)?, &order)?])?;
    b.convert(b.reshape(b.transpose(packed, &inverse)?, &shape)?, b.dtype(x))
}
