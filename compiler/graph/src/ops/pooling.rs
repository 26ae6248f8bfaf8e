//! Pooling and its gradients, and other ops that slide a window without a product.

use itertools::{Itertools, izip};
use xlift_hlo::{Binary, DType, Dims, Op, Result, SliceDim, Type, Value, WindowDim, bail, ensure};

use super::convolution::{transposed, windows};
use super::shape::pick;
use super::{Named, OpDef, many, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("MaxPool MaxPoolV2 MaxPool3D", |c| {
        c.arg(0).and_then(|x| pool(c, Binary::Max, x, window(c, &c.dims(x))?))
    }),
    one("MaxPoolGrad MaxPoolGradV2 MaxPool3DGrad", |c| {
        let [x, _, gradient] = c.args()?;
        let scalar = Type::scalar(c.dtype(x));
        let select = c.region([scalar.clone(), scalar], |b, args| Ok([b.ge(args[0], args[1])?]))?;
        let (window, combiner) = (window(c, &c.dims(x))?, c.combiner(Binary::Add, c.dtype(x))?);
        c.op(Op::SelectAndScatter { window, select, combiner }, &[x, gradient, c.scalar_like(x, 0)])
    }),
    many("MaxPoolWithArgmax", Named("output argmax"), pool_with_positions),
    one("Dilation2D", |c| {
        let [x, filter] = c.args()?;
        let [height, width, channels] = c.shape(filter)?;
        let filter = c.reshape(filter, &[height * width, channels])?;
        ensure!(c.dtype(x).is_float(), "the input must hold floats, not {}", c.dtype(x));
        let lowest = c.scalar_like(x, f64::NEG_INFINITY);
        let taps = taps(c, x, lowest, &[1, height, width, 1])?;
        taps.into_iter().enumerate().try_fold(lowest, |most, (i, tap)| {
            c.max(most, c.add(tap, c.along(pick(c, filter, 0, i)?, 3, tap)?)?)
        })
    }),
    one("ExtractImagePatches ExtractVolumePatches", |c| {
        let x = c.arg(0)?;
        c.concatenate(&taps(c, x, c.scalar_like(x, 0), &c.attr::<Vec<usize>>("ksizes")?)?, c.last(x, 1)?)
    }),
    one("AvgPool AvgPool3D", |c| {
        let x = c.arg(0)?;
        let window = window(c, &c.dims(x))?;
        let sums = pool(c, Binary::Add, c.widened(x)?, window.clone())?;
        c.convert(averaged(c, sums, &window, &c.dims(x))?, c.dtype(x))
    }),
    one("AvgPoolGrad AvgPool3DGrad", |c| {
        let (dims, gradient) = (c.sizes(0)?, c.arg(1)?);
        let window = window(c, &dims)?;
        let pooled: Dims = window.iter().zip(&dims).map(|(window, &size)| window.positions(size)).collect();
        ensure!(c.dims(gradient) == pooled, "the gradient {} must have the shape {pooled:?}", c.ty(gradient));
        let back = window.iter().zip(&dims).map(|(&window, &size)| transposed(window, size)).collect();
        c.convert(
            pool(c, Binary::Add, averaged(c, c.widened(gradient)?, &window, &dims)?, back)?,
            c.dtype(gradient),
        )
    }),
];

/// Each position of a window that is taken apart becomes a slice of its own.
const MAX_TAPS: usize = 1 << 16;

fn window(c: &Call<'_>, dims: &[usize]) -> Result<Vec<WindowDim>> {
    if let (true, Some(last)) = (c.node.op.ends_with("V2"), c.inputs.len().checked_sub(2)) {
        return windows(c, dims, &c.sizes(last)?, &c.sizes(last + 1)?);
    }
    windows(c, dims, &c.attr::<Vec<usize>>("ksize")?, &c.attr::<Vec<usize>>("strides")?)
}

pub(super) fn pool(c: &Call<'_>, op: Binary, x: Value, window: Vec<WindowDim>) -> Result<Value> {
    let Some(start) = op.identity(c.dtype(x)) else { bail!("cannot pool with {}", op.name()) };
    c.op(Op::ReduceWindow { window, combiner: c.combiner(op, c.dtype(x))? }, &[x, c.scalar_like(x, start)])
}

/// Divides by the number of elements in each window, which leaves out the padding.
fn averaged(c: &Call<'_>, sums: Value, window: &[WindowDim], dims: &[usize]) -> Result<Value> {
    let shape = c.dims(sums);
    let mut counts = c.scalar_like(sums, 1);
    for (d, window) in window.iter().enumerate() {
        let along = if window.low + window.high == 0 {
            c.scalar_like(sums, window.size)
        } else {
            let inside = c.formula([c.positions(DType::I64, &shape[d..=d], 0)?], |[position]| {
                let start = position * window.stride - window.low;
                (start + window.size).min(dims[d]) - start.max(0)
            })?;
            c.broadcast(c.convert(inside, c.dtype(sums))?, &shape, &[d])?
        };
        counts = c.mul(counts, along)?;
    }
    c.div(sums, counts)
}

/// For each position in a window, in row-major order, the elements that it passes over.
fn taps(c: &Call<'_>, x: Value, fill: Value, sizes: &[usize]) -> Result<Vec<Value>> {
    let (dims, rates) = (c.dims(x), c.attr_or("rates", vec![1_usize; sizes.len()])?);
    let count = sizes.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    ensure!((1..=MAX_TAPS).contains(&count), "the window {sizes:?} must have from 1 to {MAX_TAPS} elements");
    ensure!(rates.len() == sizes.len(), "the rates {rates:?} do not suit the window {sizes:?}");
    let spans = sizes.iter().zip(&rates).map(|(size, rate)| (size - 1) * rate + 1).collect_vec();
    let window = windows(c, &dims, &spans, &c.attr::<Vec<usize>>("strides")?)?;
    let padded = c.pad(x, fill, window.iter().map(|window| window.padding()))?;
    let range = |(tap, rate, window, &size): (usize, &usize, &WindowDim, &usize)| match window.positions(size)
    {
        0 => (0..0).into(),
        count => SliceDim {
            start: tap * rate,
            limit: tap * rate + (count - 1) * window.stride + 1,
            stride: window.stride,
        },
    };
    let positions = sizes.iter().map(|&size| 0..size).multi_cartesian_product();
    positions.map(|position| c.slice(padded, izip!(position, &rates, &window, &dims).map(range))).collect()
}

/// Each window's largest element, and the row-major offset of its first occurrence.
fn pool_with_positions(c: &Call<'_>) -> Result<Vec<Value>> {
    let (x, sizes) = (c.arg(0)?, c.attr::<Vec<usize>>("ksize")?);
    let (dims, index) = (c.shape::<4>(x)?, c.attr_or("Targmax", DType::I64)?);
    let counted = &dims[usize::from(!c.flag("include_batch_in_index"))..];
    let offsets = c.reshape(c.positions(index, &[counted.iter().product()], 0)?, counted)?;
    let offsets = taps(c, c.broadcast_to(offsets, &dims)?, c.scalar(index, -1), &sizes)?;
    let mut candidates = taps(c, x, c.scalar_like(x, 0), &sizes)?.into_iter().zip(offsets);
    candidates.try_fold(vec![c.scalar_like(x, 0), c.scalar(index, -1)], |best, (x, at)| {
        let wins =
            c.formula([x, at, best[0], best[1]], |[x, at, most, old]| at.ge(0) & (old.lt(0) | x.gt(most)))?;
        Ok(vec![c.select(wins, x, best[0])?, c.select(wins, at, best[1])?])
    })
}
