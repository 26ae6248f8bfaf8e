//! Gathers and scatters. An index out of range ends the run, as it does in TensorFlow's CPU kernels.

use itertools::Itertools;
use xlift_hlo::{
    Binary, DType, Dims, IndexingDims, Op, Result, Type, Value, Values, bail, ensure, row_major_strides,
};

use super::shape::pick;
use super::{OpDef, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("Gather", |c| gather(c, c.arg(0)?, 0)),
    one("GatherV2", |c| c.arg(0).and_then(|x| gather(c, x, c.axis(2, x)?))),
    one("GatherNd", |c| gather_nd(c, c.arg(0)?)),
    one("ScatterNd", |c| {
        let [indices, updates] = c.args()?;
        scatter_nd(c, c.full(&c.ty(updates).with_dims(&c.sizes(2)?), 0)?, indices, updates, Some(Binary::Add))
    }),
    one("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax", |c| {
        c.args().and_then(|[x, indices, updates]| scatter_nd(c, x, indices, updates, combiner_in_name(c)))
    }),
    one("InplaceUpdate InplaceAdd InplaceSub", |c| {
        let [x, rows, updates] = c.args()?;
        let Some(&size) = c.dims(x).first() else { bail!("a scalar has no rows") };
        let rows = c.formula([rows], |[row]| (row % size + size) % size)?;
        scatter_rows(c, x, rows, updates, combiner_in_name(c))
    }),
    one("InvertPermutation", |c| {
        let order = c.arg(0)?;
        let inverse = inverse_permutation(c, order)?;
        let is_undone = c.eq(take(c, order, inverse, 0, 0)?, c.iota(c.ty(order), 0)?)?;
        c.require(is_undone, "the input is not a permutation").map(|()| inverse)
    }),
    one("UnravelIndex", |c| {
        let (offsets, dims) = (c.arg(0)?, c.sizes(1)?);
        c.require_below(offsets, dims.iter().product(), "an index")?;
        let indices = c.transpose(unravel(c, c.flat(offsets)?, &dims)?, &[1, 0])?;
        c.reshape(indices, &[&[dims.len()], &c.dims(offsets)[..]].concat())
    }),
    one("ReverseSequence", reverse_sequences),
    one("Roll", roll),
];

/// The op that a scatter's name ends in. `None` replaces the old value.
pub(super) fn combiner_in_name(c: &Call<'_>) -> Option<Binary> {
    use Binary::*;
    let ops = [("Add", Add), ("Sub", Sub), ("Mul", Mul), ("Div", Div), ("Min", Min), ("Max", Max)];
    ops.into_iter().find(|(name, _)| c.node.op.ends_with(name)).map(|(_, op)| op)
}

/// Gathers along `axis` by input 1.
pub(super) fn gather(c: &Call<'_>, x: Value, axis: usize) -> Result<Value> {
    let (indices, batch) = (c.arg(1)?, c.attr_or("batch_dims", 0_i64)?);
    let batch = usize::try_from(batch).or_else(|_| axis_of(batch, c.rank(indices)))?;
    // An axis of 0 stands for the first dimension after the batch.
    let axis = if axis == 0 { batch } else { axis };
    ensure!(batch <= axis && axis < c.rank(x), "cannot gather along axis {axis} of {}", c.ty(x));

    c.require_below(indices, c.dims(x)[axis], "an index")?;
    take(c, x, indices, axis, batch)
}

/// Replaces dimension `axis` of `x` by those of `indices`, but for `batch` leading ones that both share.
/// Indices are clamped, and an empty dimension gives zeros.
pub(super) fn take(c: &Call<'_>, x: Value, indices: Value, axis: usize, batch: usize) -> Result<Value> {
    let (mut sizes, rank) = (c.dims(x), c.rank(indices));
    ensure!(axis < sizes.len(), "{} has no axis {axis}", c.ty(x));
    ensure!(batch <= rank, "the indices {} lack {batch} batch dimensions", c.ty(indices));
    let x = if sizes[axis] == 0 { c.pad_dim(x, c.scalar_like(x, 0), axis, 0, 1)? } else { x };
    (0..batch).for_each(|d| sizes[d] = sizes[d].min(1));
    sizes[axis] = 1;
    let after = axis + rank - batch;
    let dims = IndexingDims {
        window: (batch..axis).chain(after..after + sizes.len() - axis - 1).collect(),
        collapsed: [axis][..].into(),
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        index_map: [axis][..].into(),
        index_vector: rank,
    };
    c.op(Op::Gather { dims: dims.into(), slice_sizes: sizes }, &[x, indices])
}

/// Each index picks a position in the first `parts` dimensions, and `batch` dimensions hold the indices.
fn leading(batch: usize, parts: usize, rank: usize) -> Result<Box<IndexingDims>> {
    ensure!(parts <= rank, "an index of {parts} parts cannot apply to {rank} dimensions");
    Ok(Box::new(IndexingDims {
        window: (batch..batch + rank - parts).collect(),
        collapsed: (0..parts).collect(),
        index_map: (0..parts).collect(),
        index_vector: batch,
        ..IndexingDims::default()
    }))
}

/// The dimension numbers for indices of several parts. If the node asks to ignore bad indices, this also gives,
/// for each part, whether it is in range.
fn checked_nd(c: &Call<'_>, x: Value, indices: Value) -> Result<(Box<IndexingDims>, Values)> {
    let (batch, mut masks) = (c.last(indices, 1)?, Values::new());
    let dims = leading(batch, c.dims(indices)[batch], c.rank(x))?;
    for &d in &dims.index_map {
        let (part, size) = (pick(c, indices, batch, d)?, c.dims(x)[d]);
        match c.attr_or("bad_indices_policy", "")? {
            "IGNORE" => masks.push(c.is_below(part, size)?),
            _ => c.require_below(part, size, &format!("an index into dimension {d}"))?,
        }
    }
    Ok((dims, masks))
}

pub(super) fn gather_nd(c: &Call<'_>, x: Value) -> Result<Value> {
    let indices = c.arg(1)?;
    let ((dims, masks), mut sizes) = (checked_nd(c, x, indices)?, c.dims(x));
    dims.collapsed.iter().for_each(|&d| sizes[d] = sizes[d].min(1));
    let slices = c.op(Op::Gather { dims, slice_sizes: sizes }, &[x, indices])?;
    masks.into_iter().try_fold(slices, |slices, mask| c.only_where(c.along_leading(mask, slices)?, slices))
}

pub(super) fn scatter_nd(
    c: &Call<'_>,
    x: Value,
    indices: Value,
    updates: Value,
    op: Option<Binary>,
) -> Result<Value> {
    scatter(c, checked_nd(c, x, indices)?.0, [x, indices, updates], op)
}

/// Combines `updates` into the rows of `x` that `indices` name. An index out of range is dropped.
pub(super) fn scatter_rows(
    c: &Call<'_>,
    x: Value,
    indices: Value,
    updates: Value,
    op: Option<Binary>,
) -> Result<Value> {
    let dims = leading(c.rank(indices), 1, c.rank(x))?;
    let updates = c.broadcast_to(updates, &[&c.dims(indices)[..], &c.dims(x)[1..]].concat())?;
    scatter(c, dims, [x, indices, updates], op)
}

fn scatter(c: &Call<'_>, dims: Box<IndexingDims>, operands: [Value; 3], op: Option<Binary>) -> Result<Value> {
    let dtype = c.dtype(operands[0]);
    let combiner = match op {
        Some(Binary::Add) if dtype == DType::Bool => c.combiner(Binary::Or, dtype)?,
        Some(op) => c.combiner(op, dtype)?,
        None => c.region([Type::scalar(dtype), Type::scalar(dtype)], |_, args| Ok([args[1]]))?,
    };
    c.op(Op::Scatter { dims, combiner }, &operands)
}

pub(super) fn inverse_permutation(c: &Call<'_>, order: Value) -> Result<Value> {
    let positions = c.positions(c.dtype(order), &c.shape::<1>(order)?, 0)?;
    scatter_rows(c, positions, order, positions, None)
}

/// The permutation that results from swapping each position in turn with the one this far after it.
pub(super) fn after_swaps(c: &Call<'_>, distances: Value) -> Result<Value> {
    let ([size], order) = (c.shape(distances)?, c.iota(c.ty(distances), 0)?);
    if size == 0 {
        return Ok(order);
    }
    let [_, order, _] = c.repeat(
        [c.scalar_like(order, 0), order, distances],
        |c, [i, ..]| c.lt(i, c.scalar_like(i, size)),
        |c, [i, order, distances]| {
            let at = |x, i| c.dynamic_slice(x, &[i], &[1]);
            let j = c.add(i, c.reshape(at(distances, i)?, &[])?)?;
            let (first, second) = (at(order, i)?, at(order, j)?);
            let order = c.dynamic_update_slice(c.dynamic_update_slice(order, second, &[i])?, first, &[j])?;
            Ok([c.add(i, c.scalar_like(i, 1))?, order, distances])
        },
    )?;
    Ok(order)
}

/// For each of a vector of row-major offsets into a shape, a row that holds its index.
pub(super) fn unravel(c: &Call<'_>, offsets: Value, dims: &[usize]) -> Result<Value> {
    let offsets = c.broadcast(offsets, &[c.shape::<1>(offsets)?[0], dims.len()], &[0])?;
    let spread = |row: &[usize]| c.along(c.vector(c.dtype(offsets), row), 1, offsets);
    c.rem(c.div(offsets, spread(&row_major_strides(dims))?)?, spread(dims)?)
}

fn reverse_sequences(c: &Call<'_>) -> Result<Value> {
    let [x, lengths] = c.args()?;
    let (batch, time) =
        (axis_of(c.attr_or("batch_dim", 0)?, c.rank(x))?, axis_of(c.attr("seq_dim")?, c.rank(x))?);
    let order: Dims =
        [batch, time].into_iter().chain((0..c.rank(x)).filter(|&d| d != batch && d != time)).collect();
    let x = c.transpose(x, &order)?;
    let steps = c.positions(c.dtype(lengths), &c.dims(x)[..2], 1)?;
    c.require_below(lengths, c.dims(x)[1] + 1, "a sequence's length")?;
    let sources = c.formula([steps, c.along(lengths, 0, steps)?], |[t, n]| t.lt(n).select(n - 1 - t, t))?;
    c.transpose(take(c, x, sources, 1, 1)?, &(0..order.len()).sorted_by_key(|&d| order[d]).collect_vec())
}

fn roll(c: &Call<'_>) -> Result<Value> {
    let (shifts, axes) = (c.ints(1)?, c.ints(2)?);
    ensure!(shifts.len() == axes.len(), "each of the axes {axes:?} must have one shift");
    shifts.into_iter().zip(axes).try_fold(c.arg(0)?, |x, (shift, axis)| {
        let axis = axis_of(axis, c.rank(x))?;
        let size = c.dims(x)[axis];
        let cut = size - shift.rem_euclid(size.max(1) as i64) as usize;
        c.concatenate(&[c.slice_dim(x, axis, cut..size)?, c.slice_dim(x, axis, 0..cut)?], axis)
    })
}
