//! Splits a deep sum with a small result into a batch of shallower ones, which threads can share.

use xlift_hlo::{Binary, Builder, ConvDims, DType, Dims, DotDims, Op, Result, Type, Value};

use super::product::sum_type;

/// A result with no more elements than this gives threads too little to divide.
const SMALL_RESULT: usize = 64 * 64;

/// The shortest part of a split sum, and the most parts.
const MIN_PART: usize = 1024;
const MAX_PARTS: usize = 32;

/// The number of products in each sum.
pub(super) fn depth(op: &Op, rhs: &Type) -> usize {
    match op {
        Op::Dot { dims, .. } => dims.rhs_contracting.iter().map(|&d| rhs.dims[d]).product(),
        Op::Convolution { dims, .. } => rhs.count() / rhs.dims[dims.kernel.batch],
        _ => 0,
    }
}

/// How many parts a sum should have at most, if its result is too small to divide among threads.
pub(super) fn parts(op: &Op, rhs: &Type, result: &Type) -> Option<usize> {
    let (depth, outputs) = (depth(op, rhs), result.count());
    let is_deep = depth >= 4 * MIN_PART && depth >= 4 * outputs && depth.saturating_mul(outputs) >= 1 << 18;
    (is_deep && (2..=SMALL_RESULT).contains(&outputs)).then(|| 1 << (depth / MIN_PART).min(MAX_PARTS).ilog2())
}

/// Adds a contraction. A deep one becomes a batch of shallower ones, and their sum.
pub(super) fn split_if_deep(b: &Builder, op: Op, [lhs, rhs]: [Value; 2]) -> Result<Value> {
    let probe = Builder::new();
    let whole = probe.op(op.clone(), &[lhs, rhs].map(|x| probe.param(b.ty(x))))?;
    let ty = probe.ty(whole);
    let (Some(most), Some(sum)) =
        (parts(&op, &b.ty(rhs), &ty), sum_type(&probe.func(), &probe.func().nodes()[0]))
    else {
        return b.op(op, &[lhs, rhs]);
    };
    let total = match &op {
        Op::Dot { dims, .. } => split_dot(b, dims, [lhs, rhs], most, sum)?,
        Op::Convolution { dims, .. } => split_convolution(b, dims, [lhs, rhs], most, &ty.with_dtype(sum))?,
        _ => None,
    };
    total.map_or_else(|| b.op(op, &[lhs, rhs]), |total| b.convert(total, ty.dtype))
}

/// Divides dimension `d` into `parts` and the rest.
fn unflatten(b: &Builder, x: Value, d: usize, parts: usize) -> Result<Value> {
    let mut dims = b.dims(x);
    dims[d] /= parts;
    dims.insert(d, parts);
    b.reshape(x, &dims)
}

/// Makes a part of the first long contracting dimension a batch dimension.
fn split_dot(
    b: &Builder,
    dims: &DotDims,
    [lhs, rhs]: [Value; 2],
    most: usize,
    dtype: DType,
) -> Result<Option<Value>> {
    let mut pairs = dims.lhs_contracting.iter().zip(&dims.rhs_contracting);
    let Some((&l, &r)) = pairs.find(|&(&l, _)| b.dims(lhs)[l] > 1) else { return Ok(None) };
    let size = b.dims(lhs)[l];
    let parts =
        (most / 2 + 1..=most).rev().find(|&parts| size.is_multiple_of(parts)).unwrap_or(most.min(size));
    let even = size / parts * parts;
    let dot = |dims: DotDims, operands| b.op(Op::Dot { dims: dims.into(), dtype }, operands);

    let shifted =
        |list: &[usize], at: usize| list.iter().map(|&d| d + usize::from(d >= at)).collect::<Dims>();
    let batched = DotDims {
        lhs_batch: [&[l], &shifted(&dims.lhs_batch, l)[..]].concat().into(),
        rhs_batch: [&[r], &shifted(&dims.rhs_batch, r)[..]].concat().into(),
        lhs_contracting: shifted(&dims.lhs_contracting, l),
        rhs_contracting: shifted(&dims.rhs_contracting, r),
    };
    let main = |x, d| unflatten(b, if even == size { x } else { b.slice_dim(x, d, 0..even)? }, d, parts);
    let operands = [main(lhs, l)?, main(rhs, r)?];
    let total = b.reduce(Binary::Add, dot(batched, &operands)?, &[0])?;
    if even == size {
        return Ok(Some(total));
    }
    let rest = [b.slice_dim(lhs, l, even..size)?, b.slice_dim(rhs, r, even..size)?];
    b.add(total, dot(dims.clone(), &rest)?).map(Some)
}

/// Divides the input features into groups, each with its own copy of the output features. In the
/// gradient of a kernel, these input features are the batch.
fn split_convolution(
    b: &Builder,
    dims: &ConvDims,
    [input, kernel]: [Value; 2],
    most: usize,
    result: &Type,
) -> Result<Option<Value>> {
    let (inputs, outputs) = (dims.kernel.feature, dims.kernel.batch);
    let mut shape = b.dims(kernel);
    let parts = (2..=most).rev().find(|&parts| shape[inputs].is_multiple_of(parts));
    let Some(parts) = parts.filter(|_| dims.feature_groups * dims.batch_groups == 1) else { return Ok(None) };
    let mut order: Dims = (0..=shape.len()).filter(|&d| d != inputs).collect();
    order.insert(outputs, inputs);
    shape[inputs] /= parts;
    shape[outputs] *= parts;
    let kernel = b.reshape(b.transpose(unflatten(b, kernel, inputs, parts)?, &order)?, &shape)?;
    let grouped = ConvDims { feature_groups: parts, ..dims.clone() };
    let partial = b.op(Op::Convolution { dims: grouped.into(), dtype: result.dtype }, &[input, kernel])?;
    b.reduce(Binary::Add, unflatten(b, partial, dims.output.feature, parts)?, &[dims.output.feature])
        .map(Some)
}
