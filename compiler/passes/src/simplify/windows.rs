//! Rules for the ops that slide a window.

use itertools::Itertools;
use xlift_hlo::{
    Binary, Builder, DType, Dims, IndexingDims, Number, Op, PadDim, Region, Result, Type, Value, Values,
    WindowDim,
};

use super::indexing::{is_pointwise, map_region};
use super::{Simplifier, replace};
use crate::scalar_region::plain_combiner;

pub(super) fn recognize_scan(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::ReduceWindow { .. } = op else { return Ok(None) };
    let starts = operands[operands.len() / 2..].iter().map(|&start| s.as_tensor(start));
    op.as_scan(&s.b.dims(operands[0]), starts).map(|scan| s.push(scan, operands)).transpose()
}

/// A large window of a plain op is reduced along its last dimension apart. That takes fewer steps, and leaves a
/// window short enough to be written out, which lets a loop along that dimension be cut at its borders.
pub(super) fn separate(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    const MOST_STEPS: usize = 9;
    let (Op::ReduceWindow { window, combiner }, &[x, start]) = (op, operands) else { return Ok(None) };
    let Some(last) = window.iter().positions(|w| w.size > 1).skip(1).last() else { return Ok(None) };
    let dtype = s.b.dtype(x);
    let is_exact = |(op, identity): (Binary, Number)| {
        let rounds = dtype.is_float() && dtype.bits() < 32 && !matches!(op, Binary::Max | Binary::Min);
        !rounds && s.as_splat(start).is_some_and(|start| start.bits(0) == identity.to_bits(dtype))
    };
    let overlaps = window[last].size > window[last].stride;
    let steps = window.iter().fold(1, |steps: usize, w| steps.saturating_mul(w.size));
    if steps <= MOST_STEPS || !overlaps || !plain_combiner(combiner).is_some_and(is_exact) {
        return Ok(None);
    }
    let (mut outer, mut inner) = (window.clone(), vec![WindowDim::UNIT; window.len()]);
    std::mem::swap(&mut outer[last], &mut inner[last]);
    let reduce = |s: &mut Simplifier, x, window| {
        s.op(Op::ReduceWindow { window, combiner: combiner.clone() }, &[x, start])
    };
    let partial = reduce(s, x, outer)?;
    let stored = s.op(Op::Barrier, &[partial])?;
    replace(reduce(s, stored, inner))
}

/// First finds the position that each window selects, then sends the source values there.
pub(super) fn expand_select_and_scatter(
    s: &mut Simplifier,
    op: &Op,
    operands: &[Value],
) -> Result<Option<Values>> {
    let Op::SelectAndScatter { window, select, combiner } = op else { return Ok(None) };
    s.expand(operands, |b, args| {
        let (x, source, start) = (args[0], args[1], args[2]);
        let ty = b.ty(x);
        // Leading dimensions that no window crosses stay apart, so that threads can share them.
        let batch = window.iter().take_while(|&&w| w == WindowDim::UNIT).count();
        let flat = [&ty.dims[..batch], &[ty.dims[batch..].iter().product()]].concat();
        let index = if i32::try_from(flat[batch]).is_ok() { DType::I32 } else { DType::I64 };
        let positions = b.reshape(b.iota(Type::new(index, &flat), batch)?, &ty.dims)?;
        let first_selected =
            Op::ReduceWindow { window: window.clone(), combiner: keep_selected(b, select, index)? };
        let chosen = b.push(first_selected, &[x, positions, start, b.scalar(index, -1)])?[1];

        let is_tiling = |w: &WindowDim| w.size <= w.stride && w.base_dilation == 1 && w.dilation == 1;
        if window.iter().all(is_tiling) && is_pointwise(combiner) {
            let is_chosen = b.eq(spread_over_windows(b, chosen, window, &ty.dims)?, positions)?;
            let received =
                map_region(b, combiner, &[start, spread_over_windows(b, source, window, &ty.dims)?])?[0];
            return Ok([b.select(is_chosen, received, start)?]);
        }
        let dims = IndexingDims {
            collapsed: [batch][..].into(),
            operand_batch: (0..batch).collect(),
            indices_batch: (0..batch).collect(),
            index_map: [batch][..].into(),
            index_vector: ty.rank(),
            window: Dims::new(),
        };
        let scatter = Op::Scatter { dims: dims.into(), combiner: combiner.clone() };
        Ok([b.reshape(b.op(scatter, &[b.broadcast_to(start, &flat)?, chosen, source])?, &ty.dims)?])
    })
}

/// A combiner of (value, position) pairs, in which position -1 is padding and never wins.
fn keep_selected(b: &Builder, select: &Region, index: DType) -> Result<Region> {
    let pair = [select.ty(select.params()[0]).clone(), Type::scalar(index)];
    b.region([pair.clone(), pair].concat(), |b, args| {
        let zero = b.scalar(index, 0);
        let stays = b.and(b.ge(args[1], zero)?, b.inline(select, &[args[0], args[2]])?[0])?;
        let stays = b.or(stays, b.lt(args[3], zero)?)?;
        Ok([b.select(stays, args[0], args[2])?, b.select(stays, args[1], args[3])?])
    })
}

/// Gives each element of a tensor of these dimensions the value of the window in whose stride it lies, or -1.
fn spread_over_windows(b: &Builder, values: Value, window: &[WindowDim], dims: &[usize]) -> Result<Value> {
    let counts = b.dims(values);
    let tiles = counts.iter().zip(window).flat_map(|(&count, w)| [count, w.stride]).collect_vec();
    let covered = counts.iter().zip(window).map(|(count, w)| count * w.stride).collect_vec();
    let spread = b.broadcast(values, &tiles, &(0..counts.len()).map(|d| 2 * d).collect_vec())?;
    let padding = itertools::izip!(window, dims, &covered).map(|(w, &size, &covered)| PadDim {
        low: -w.low,
        high: size as i64 + w.low - covered as i64,
        interior: 0,
    });
    b.pad(b.reshape(spread, &covered)?, b.scalar_like(values, -1), padding)
}
