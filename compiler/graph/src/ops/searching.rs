//! Ops that rank elements, or look for them among sorted ones.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Direction, Op, Result, Scalar, Type, Value, ensure};

use super::indexing::take;
use super::shape::pick;
use super::{Named, OpDef, many, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("ArgMax ArgMin", position_of_extreme),
    many("TopKV2", Named("values indices"), |c| top_k(c, c.size(1)?)),
    many("TopK", Named("values indices"), |c| top_k(c, c.attr("k")?)),
    many("ApproxTopK", Named("values indices"), approximate_top_k),
    one("InTopK", |c| in_top_k(c, c.scalar(DType::I64, c.attr::<i64>("k")?))),
    one("InTopKV2", |c| in_top_k(c, c.arg(2)?)),
    one("NthElement", |c| {
        let (x, n) = (c.arg(0)?, c.size(1)?);
        let last = c.last(x, 1)?;
        ensure!(n < c.dims(x)[last], "{} has no element number {n}", c.ty(x));
        let larger = if c.flag("reverse") { n } else { c.dims(x)[last] - 1 - n };
        pick(c, top_k(c, larger + 1)?[0], last, larger)
    }),
    one("Bucketize", |c| {
        let x = c.arg(0)?;
        let dtype = if c.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        count_below(c, c.vector(dtype, &c.attr::<Vec<f32>>("boundaries")?), c.convert(x, dtype)?, true)
    }),
    one("LowerBound UpperBound", |c| {
        let counts = count_below(c, c.arg(0)?, c.arg(1)?, &*c.node.op == "UpperBound")?;
        c.convert(counts, c.attr_or("out_type", DType::I32)?)
    }),
];

/// TensorFlow passes over NaN.
fn position_of_extreme(c: &Call<'_>) -> Result<Value> {
    let (mut x, index) = (c.arg(0)?, c.attr_or("output_type", DType::I64)?);
    let (axis, is_max) = (c.axis(1, x)?, &*c.node.op == "ArgMax");
    ensure!(c.dims(x)[axis] > 0, "axis {axis} of {} is empty", c.ty(x));
    if c.dtype(x).is_float() {
        x =
            c.formula([x], |[x]| x.is_nan().select(if is_max { -f64::INFINITY } else { f64::INFINITY }, x))?;
    }
    if is_max { c.argmax(x, axis, index) } else { c.argmin(x, axis, index) }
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

/// It is false for a row in which any score is not finite.
fn in_top_k(c: &Call<'_>, k: Value) -> Result<Value> {
    let [scores, targets] = c.args()?;
    let [_, classes] = c.shape(scores)?;
    let score = c.along(take(c, scores, targets, 1, 1)?, 0, scores)?;
    let better = c.sum(c.convert(c.gt(scores, score)?, c.dtype(k))?, &[1])?;
    let finite = c.reduce(Binary::And, c.formula([scores], |[x]| x.is_finite())?, &[1])?;
    c.and(c.and(c.lt(better, k)?, finite)?, c.is_below(targets, classes)?)
}

/// Counts the sorted `bounds` below each value, by bisection. Leading dimensions of `bounds` are a batch that
/// `values` shares.
pub(super) fn count_below(c: &Call<'_>, bounds: Value, values: Value, or_equal: bool) -> Result<Value> {
    let batch = c.last(bounds, 1)?;
    let size = c.dims(bounds)[batch];
    ensure!(size < 1 << 30, "{} is too long to search", c.ty(bounds));
    let mut steps = (0..size.bit_width()).rev().map(|bit| 1_usize << bit);
    steps.try_fold(c.full(&c.ty(values).with_dtype(DType::I32), 0)?, |count, step| {
        let bound = take(c, bounds, c.formula([count], |[count]| count + (step - 1))?, batch, batch)?;
        c.formula([count, bound, values], |[count, bound, x]| {
            let is_below = if or_equal { !x.lt(bound) } else { bound.lt(x) };
            (is_below & (count + step).le(size)).select(count + step, count)
        })
    })
}

/// A vector in ascending order, and where each element was. Equal elements keep their order.
pub(super) fn sorted(c: &Call<'_>, mut x: Value) -> Result<[Value; 2]> {
    let ([size], total) = (c.shape(x)?, c.dtype(x).is_float());
    if total {
        // A total order tells the two zeros apart, and puts a negative NaN first.
        x = c.formula([x], |[x]| x.is_nan().select(f64::NAN, x.eq(0).select(0, x)))?;
    }
    let scalars = [c.dtype(x), c.dtype(x), DType::I64, DType::I64].map(Type::scalar);
    let less = Scalar::Compare { direction: Direction::Lt, total };
    let less = c.region(scalars, |b, args| Ok([b.map(less, &args[..2])?]))?;
    let results = c.push(Op::Sort { dim: 0, less }, &[x, c.positions(DType::I64, &[size], 0)?])?;
    Ok([results[0], results[1]])
}

/// Whether each value is in a vector of keys, and if so where.
pub(super) fn find(c: &Call<'_>, keys: Value, values: Value) -> Result<[Value; 2]> {
    let [keys, origins] = sorted(c, keys)?;
    let place = count_below(c, keys, values, false)?;
    let is_found = c.and(c.eq(take(c, keys, place, 0, 0)?, values)?, c.is_below(place, c.dims(keys)[0])?)?;
    Ok([is_found, take(c, origins, place, 0, 0)?])
}
