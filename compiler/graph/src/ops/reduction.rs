//! Reductions and running totals.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Formula, Op, Result, Type, Value, bail};

use super::{OpDef, one};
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
    one("Cumsum", |c| cumulative(c, 0.0, |x, dim, reverse| scan(c, Binary::Add, x, dim, reverse))),
    one("Cumprod", |c| cumulative(c, 1.0, |x, dim, reverse| scan(c, Binary::Mul, x, dim, reverse))),
    one("CumulativeLogsumexp", |c| {
        cumulative(c, f64::NEG_INFINITY, |x, dim, reverse| {
            let combiner = c.region(vec![Type::scalar(c.dtype(x)); 2], |b, args| {
                let formula = Formula::new(b);
                let (x, y) = (formula.of(args[0]), formula.of(args[1]));
                let (low, high) = (x.min(y), x.max(y));
                Ok([high.is_finite().select(high + (low - high).exp().log1p(), high).finish()?])
            })?;
            c.op(Op::Scan { dim, reverse, combiner }, &[x, c.scalar_like(x, f64::NEG_INFINITY)])
        })
    }),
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
    let (wide, count) = match c.dtype(x) {
        dtype if dtype.is_signed() => (c.convert(x, DType::I64)?, count.max(1)),
        dtype if dtype.is_integer() => (c.convert(x, DType::U64)?, count.max(1)),
        _ => (c.widened(x)?, count),
    };
    c.formula([c.sum(wide, dims)?], |[sum]| (sum / count).convert(c.dtype(x)))
}

pub(super) fn scan(c: &Call<'_>, op: Binary, x: Value, dim: usize, reverse: bool) -> Result<Value> {
    let Some(start) = op.identity(c.dtype(x)) else { bail!("cannot accumulate with {}", op.name()) };
    c.op(Op::Scan { dim, reverse, combiner: c.combiner(op, c.dtype(x))? }, &[x, c.scalar_like(x, start)])
}

/// `start` is the total of no elements.
fn cumulative(
    c: &Call<'_>,
    start: f64,
    scan: impl FnOnce(Value, usize, bool) -> Result<Value>,
) -> Result<Value> {
    let (x, reverse) = (c.arg(0)?, c.flag("reverse"));
    let axis = c.axis(1, x)?;
    let totals = c.convert(scan(c.widened(x)?, axis, reverse)?, c.dtype(x))?;
    let shift = if reverse { -1 } else { 1 };
    if c.flag("exclusive") {
        c.pad_dim(totals, c.scalar_like(x, start), axis, shift, -shift)
    } else {
        Ok(totals)
    }
}
