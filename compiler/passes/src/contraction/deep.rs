//! Splits a sum into a batch of shallower ones, where threads are better off dividing the depth.

use xlift_hlo::{Binary, Builder, ConvDims, DType, Dims, DotDims, Op, Result, Type, Value};

use super::product::sum_type;

/// A result with no more elements than this gives threads too little to divide.
const SMALL_RESULT: usize = 64 * 64;

/// The shortest part of a deep sum, and the most parts.
const MIN_PART: usize = 1024;
const MAX_PARTS: usize = 32;

/// A matrix of this size is likely to come from memory, where the order of reading it matters.
const STREAMED_BYTES: usize = 512 << 10;

/// A matrix that meets no more vectors than this is multiplied as fast as it can be read.
const FEW_VECTORS: usize = 4;

/// The number of products in each sum.
pub(super) fn depth(op: &Op, rhs: &Type) -> usize {
    match op {
        Op::Dot { dims, .. } => dims.rhs_contracting.iter().map(|&d| rhs.dims[d]).product(),
        Op::Convolution { dims, .. } => rhs.count() / rhs.dims[dims.kernel.batch],
        _ => 0,
    }
}

/// The most parts that a sum should have, if it should be split.
/// An operand is `in_place` if it will be read where it is, with its last dimension contiguous.
pub(super) fn parts(op: &Op, operands: [&Type; 2], in_place: [bool; 2], result: &Type) -> Option<usize> {
    let (depth, outputs) = (depth(op, operands[1]), result.count());
    let is_deep = depth >= 4 * MIN_PART.max(outputs) && depth.saturating_mul(outputs) >= 1 << 18;
    let most = if is_deep && (2..=SMALL_RESULT).contains(&outputs) {
        depth / MIN_PART
    } else {
        // Threads that divide the rows of a matrix read it twice as fast as threads that divide each row.
        let Op::Dot { dims, .. } = op else { return None };
        let i = usize::from(operands[1].count() > operands[0].count());
        let (matrix, vectors) = (operands[i], operands[1 - i].count() / depth);
        let is_streamed = matrix.bytes() >= STREAMED_BYTES && vectors <= FEW_VECTORS && in_place[i];
        let by_rows =
            dims.lhs_batch.is_empty() && [&dims.lhs_contracting, &dims.rhs_contracting][i][..] == [0];
        (is_streamed && by_rows && outputs > vectors).then(|| (depth / (64 * vectors)).min(MAX_PARTS / 2))?
    };
    (most >= 2).then(|| 1 << most.min(MAX_PARTS).ilog2())
}

/// Adds a contraction with this result, in parts if it should be split.
pub(super) fn split_if_deep(
    b: &Builder,
    op: Op,
    operands: [Value; 2],
    in_place: [bool; 2],
    result: &Type,
) -> Result<Value> {
    let types = operands.map(|x| b.ty(x));
    let total = match (&op, parts(&op, types.each_ref(), in_place, result), sum_type(&op, types.each_ref())) {
        (Op::Dot { dims, .. }, Some(most), Some(sum)) => split_dot(b, dims, operands, most, sum)?,
        (Op::Convolution { dims, .. }, Some(most), Some(sum)) => {
            split_convolution(b, dims, operands, most, sum)?
        }
        _ => None,
    };
    total.map_or_else(|| b.op(op, &operands), |total| b.convert(total, result.dtype))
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
    dtype: DType,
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
    let partial = b.op(Op::Convolution { dims: grouped.into(), dtype }, &[input, kernel])?;
    b.reduce(Binary::Add, unflatten(b, partial, dims.output.feature, parts)?, &[dims.output.feature])
        .map(Some)
}
