//! Rules for slices, updates and scatters.

use std::iter::repeat_n;

use itertools::{Itertools, izip};
use xlift_hlo::{
    Binary, Builder, DType, Dims, Func, IndexingDims, Op, Result, SliceDim, Type, Value, Values,
};

use super::{Simplifier, replace};
use crate::scalar_region::plain_combiner;

pub(super) fn known_starts(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    match (op, operands) {
        (Op::DynamicSlice(sizes), &[x, ref starts @ ..]) => {
            let slices = izip!(starts, sizes, s.b.dims(x)).map(|(&start, &size, whole)| {
                let start =
                    if size == whole { 0 } else { s.as_integers(start)?[0].clamp(0, (whole - size) as i64) };
                Some(SliceDim::from(start as usize..start as usize + size))
            });
            slices.collect::<Option<_>>().map_or(Ok(None), |slices| replace(s.op(Op::Slice(slices), &[x])))
        }
        (Op::DynamicUpdateSlice, &[x, update, ..]) if s.b.dims(x) == s.b.dims(update) => replace(Ok(update)),
        (Op::Scatter { dims, combiner }, &[x, indices, update]) => {
            scatter_once(s, dims, combiner, [x, indices, update])
        }
        _ => Ok(None),
    }
}

/// A scatter of one window to a known place is an update of a slice.
fn scatter_once(
    s: &mut Simplifier,
    dims: &IndexingDims,
    combiner: &Func,
    operands: [Value; 3],
) -> Result<Option<Values>> {
    let [x, indices, update] = operands;
    let Some(index) = s.as_integers(indices).filter(|_| dims.window.len() == s.b.rank(update)) else {
        return Ok(None);
    };
    if !is_pointwise(combiner) {
        return Ok(None);
    }
    let whole = s.b.dims(x);
    let (mut starts, mut sizes) = (vec![0; whole.len()], Dims::from_iter(repeat_n(1, whole.len())));
    dims.index_map.iter().zip(index).for_each(|(&d, start)| starts[d] = start);
    dims.operand_window(whole.len()).iter().zip(s.b.dims(update)).for_each(|(&d, size)| sizes[d] = size);
    if !izip!(&starts, &sizes, whole).all(|(start, size, whole)| (0..=(whole - size) as i64).contains(start))
    {
        return Ok(None);
    }
    s.expand(&[x, update], |b, args| {
        let starts = starts.iter().map(|&start| b.scalar(DType::I64, start)).collect_vec();
        let pair = [b.dynamic_slice(args[0], &starts, &sizes)?, b.reshape(args[1], &sizes)?];
        let combined = b.broadcast_to(map_region(b, combiner, &pair)?[0], &sizes)?;
        Ok([b.dynamic_update_slice(args[0], combined, &starts)?])
    })
}

/// A scatter of one element into each row of a uniform tensor is a selection, which fuses with its users.
pub(super) fn one_hot_scatter(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let (Op::Scatter { dims, combiner }, &[x, _, updates]) = (op, operands) else { return Ok(None) };
    let whole = s.b.dims(x);
    let rows: Dims = dims.operand_batch.iter().map(|&d| whole[d]).collect();
    let &[dim] = &dims.index_map[..] else { return Ok(None) };
    let is_one_per_row = s.b.ty(updates).count() == rows.iter().product() && rows.len() + 1 == whole.len();
    if !is_one_per_row
        || s.uniform(x).is_none()
        || !dims.indices_batch.is_sorted()
        || !is_pointwise(combiner)
        || whole[dim] > i32::MAX as usize
    {
        return Ok(None);
    }
    s.expand(operands, |b, args| {
        let spread = |value| b.broadcast(b.reshape(value, &rows)?, &whole, &dims.operand_batch);
        let index = b.convert(args[1], DType::I64)?;
        let index = b.convert(
            b.clamp(b.scalar_like(index, -1), index, b.scalar_like(index, whole[dim]))?,
            DType::I32,
        )?;
        let is_hit = b.eq(b.iota(Type::new(DType::I32, &whole), dim)?, spread(index)?)?;
        Ok([b.select(is_hit, map_region(b, combiner, &[args[0], spread(args[2])?])?[0], args[0])?])
    })
}

/// Many updates of a small tensor go to a few copies of it, which threads fill at once and which are then
/// combined. The number of copies depends on the shapes alone.
pub(super) fn split_scatter(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    const MIN_UPDATES: usize = 1 << 15;
    let (Op::Scatter { dims, combiner }, &[x, _, updates]) = (op, operands) else { return Ok(None) };
    let (ty, updates) = (s.b.ty(x), s.b.ty(updates));
    let is_wide = !ty.dtype.is_float() || ty.dtype.bits() >= 32;
    let leads = dims.operand_batch.is_empty() && dims.index_vector > 0 && !dims.window.contains(&0);
    let Some((combine, identity)) =
        plain_combiner(combiner).filter(|_| is_wide && leads && updates.count() >= MIN_UPDATES)
    else {
        return Ok(None);
    };
    let repays = |&copies: &usize| {
        updates.dims[0].is_multiple_of(copies) && 4 * copies * ty.count() <= updates.count()
    };
    let Some(copies) = [8, 4, 6, 2, 7, 5, 3].into_iter().find(repays) else { return Ok(None) };
    s.expand(operands, |b, args| {
        let split =
            |value| b.reshape(value, &[&[copies, b.dims(value)[0] / copies], &b.dims(value)[1..]].concat());
        let shift = |dims: &Dims| dims.iter().map(|d| d + 1).collect();
        let dims = IndexingDims {
            window: shift(&dims.window),
            collapsed: shift(&dims.collapsed),
            operand_batch: [0][..].into(),
            indices_batch: [0][..].into(),
            index_map: shift(&dims.index_map),
            index_vector: dims.index_vector + 1,
        };
        // Only -0 leaves every float as it is.
        let identity = b.scalar(ty.dtype, if combine == Binary::Add { (-0.0).into() } else { identity });
        let empty = b.broadcast_to(identity, &[&[copies], &ty.dims[..]].concat())?;
        let filled = b.op(
            Op::Scatter { dims: dims.into(), combiner: combiner.clone() },
            &[empty, split(args[1])?, split(args[2])?],
        )?;
        let total =
            b.op(Op::Reduce { dims: [0][..].into(), combiner: combiner.clone() }, &[filled, identity])?;
        Ok([b.binary(combine, args[0], total)?])
    })
}

pub(super) fn is_pointwise(region: &Func) -> bool {
    region.nodes().iter().all(|node| matches!(node.op, Op::Map(_) | Op::Constant(_)))
}

/// Applies a region of pointwise ops and constants to whole tensors.
pub(super) fn map_region(b: &Builder, region: &Func, args: &[Value]) -> Result<Values> {
    b.rewrite(region, args, |node, operands| match node.op {
        Op::Map(op) => Ok([b.map(op, operands)?][..].into()),
        _ => b.push(node.op.clone(), operands),
    })
}
