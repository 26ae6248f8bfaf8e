//! Reductions, running totals, and ops that rank elements.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Dims, Op, Result, Value, bail, ensure};

use super::{Named, OpDef, many, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("Sum", |c| reduce(c, |x, dims| c.sum(x, dims))),
    one("Prod", |c| reduce(c, |x, dims| c.reduce(Binary::Mul, x, dims))),
    one("Max", |c| reduce(c, |x, dims| c.reduce(Binary::Max, x, dims))),
    one("Min", |c| reduce(c, |x, dims| c.reduce(Binary::Min, x, dims))),
    one("All", |c| reduce(c, |x, dims| c.reduce(Binary::And, x, dims))),
    one("Any", |c| reduce(c, |x, dims| c.reduce(Binary::Or, x, dims))),
    one("Mean", |c| reduce(c, |x, dims| mean(c, x, dims))),
    one("EuclideanNorm", |c| {
        reduce(c, |x, dims| {
            let wide = if c.dtype(x).is_integer() { c.convert(x, DType::F64)? } else { c.widened(x)? };
            c.convert(c.sqrt(c.sum(c.mul(wide, c.conj(wide)?)?, dims)?)?, c.dtype(x))
        })
    }),
    one("L2Loss", |c| {
        let x = c.arg(0)?;
        c.formula([c.sum(c.mul(x, x)?, &(0..c.rank(x)).collect_vec())?], |[sum]| sum / 2)
    }),
    one("ArgMax", |c| c.argmax(c.arg(0)?, nonempty_axis(c)?, c.attr_or("output_type", DType::I64)?)),
    one("ArgMin", |c| c.argmin(c.arg(0)?, nonempty_axis(c)?, c.attr_or("output_type", DType::I64)?)),
    one("Cumsum", |c| cumulative(c, Binary::Add, 0)),
    one("Cumprod", |c| cumulative(c, Binary::Mul, 1)),
    many("TopKV2", Named("values indices"), |c| top_k(c, c.size(1)?)),
    many("TopK", Named("values indices"), |c| top_k(c, c.attr("k")?)),
    many("ApproxTopK", Named("values indices"), approximate_top_k),
    one("InTopKV2", in_top_k),
    one("Bucketize", |c| {
        let x = c.arg(0)?;
        let bounds = c.vector(DType::F32, &c.attr::<Vec<f32>>("boundaries")?);
        count_below(c, c.convert(bounds, c.dtype(x))?, x, true, DType::I32)
    }),
    one("LowerBound", |c| count_below(c, c.arg(0)?, c.arg(1)?, false, c.attr_or("out_type", DType::I32)?)),
    one("UpperBound", |c| count_below(c, c.arg(0)?, c.arg(1)?, true, c.attr_or("out_type", DType::I32)?)),
];

fn reduce(c: &Call<'_>, apply: impl FnOnce(Value, &[usize]) -> Result<Value>) -> Result<Value> {
    let x = c.arg(0)?;
    let axes: Vec<_> = c.ints(1)?.into_iter().map(|axis| axis_of(axis, c.rank(x))).try_collect()?;
    let axes = axes.into_iter().sorted().dedup().collect_vec();
    let result = apply(x, &axes)?;
    let mut kept = c.dims(x);
    axes.iter().for_each(|&axis| kept[axis] = 1);
    if c.flag("keep_dims") { c.reshape(result, &kept) } else { Ok(result) }
}

pub(super) fn mean(c: &Call<'_>, x: Value, dims: &[usize]) -> Result<Value> {
    let count: usize = dims.iter().map(|&d| c.dims(x)[d]).product();
    let wide = if c.dtype(x).is_signed() { c.convert(x, DType::I64)? } else { c.widened(x)? };
    c.formula([c.sum(wide, dims)?], |[sum]| (sum / count).convert(c.dtype(x)))
}

fn nonempty_axis(c: &Call<'_>) -> Result<usize> {
    let x = c.arg(0)?;
    let axis = c.axis(1, x)?;
    ensure!(c.dims(x)[axis] > 0, "axis {axis} of {} is empty", c.ty(x));
    Ok(axis)
}

pub(super) fn scan(c: &Call<'_>, op: Binary, x: Value, dim: usize, reverse: bool) -> Result<Value> {
    let Some(start) = op.identity(c.dtype(x)) else { bail!("cannot accumulate with {}", op.name()) };
    c.op(Op::Scan { dim, reverse, combiner: c.combiner(op, c.dtype(x))? }, &[x, c.scalar_like(x, start)])
}

fn cumulative(c: &Call<'_>, op: Binary, start: i32) -> Result<Value> {
    let (x, reverse) = (c.arg(0)?, c.flag("reverse"));
    let axis = c.axis(1, x)?;
    let totals = c.convert(scan(c, op, c.widened(x)?, axis, reverse)?, c.dtype(x))?;
    let shift = if reverse { -1 } else { 1 };
    if c.flag("exclusive") {
        c.pad_dim(totals, c.scalar_like(x, start), axis, shift, -shift)
    } else {
        Ok(totals)
    }
}

fn top_k(c: &Call<'_>, k: usize) -> Result<Vec<Value>> {
    let top = c.push(Op::TopK(k), &[c.arg(0)?])?;
    Ok(vec![top[0], c.convert(top[1], c.attr_or("index_type", DType::I32)?)?])
}

/// The exact answer meets any target for recall.
fn approximate_top_k(c: &Call<'_>) -> Result<Vec<Value>> {
    let x = c.arg(0)?;
    let mut swap = (0..c.rank(x)).collect_vec();
    swap.swap(axis_of(c.attr_or("reduction_dimension", -1)?, c.rank(x))?, c.last(x, 1)?);
    let largest = c.attr_or("is_max_k", true)?;
    let oriented = |x| if largest { Ok(x) } else { c.neg(x) };
    let top = c.push(Op::TopK(c.attr("k")?), &[c.transpose(oriented(x)?, &swap)?])?;
    [oriented(top[0])?, top[1]].into_iter().map(|result| c.transpose(result, &swap)).collect()
}

fn in_top_k(c: &Call<'_>) -> Result<Value> {
    let [scores, targets, k] = c.args()?;
    let [_, classes] = c.shape(scores)?;
    let is_target = c.eq(c.positions(c.dtype(targets), &c.dims(scores), 1)?, c.along(targets, 0, scores)?)?;
    let score = c.sum(c.only_where(is_target, scores)?, &[1])?;
    let better = c.sum(c.convert(c.gt(scores, c.along(score, 0, scores)?)?, c.dtype(k))?, &[1])?;
    c.formula([better, k, score, targets], |[better, k, score, target]| {
        better.lt(k) & score.is_finite() & target.ge(0) & target.lt(classes)
    })
}

/// Counts the `bounds` below each value. Leading dimensions of `bounds` are a batch that `values` shares.
fn count_below(c: &Call<'_>, bounds: Value, values: Value, or_equal: bool, dtype: DType) -> Result<Value> {
    let (batch, rank) = (c.last(bounds, 1)?, c.rank(values));
    let dims: Dims = c.dims(values).into_iter().chain([c.dims(bounds)[batch]]).collect();
    let bounds = c.broadcast(bounds, &dims, &(0..batch).chain([rank]).collect_vec())?;
    let values = c.broadcast(values, &dims, &(0..rank).collect_vec())?;
    let below = c.formula([bounds, values], |[b, x]| if or_equal { !x.lt(b) } else { b.lt(x) })?;
    c.sum(c.convert(below, dtype)?, &[rank])
}
