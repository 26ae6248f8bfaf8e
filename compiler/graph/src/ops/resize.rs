//! Resizing of images, one dimension at a time. Each output position is a weighted sum of a few input
//! positions, its *taps*, which depend only on the sizes. They are computed in `f32`, as TensorFlow's are.

use std::f32::consts::PI;

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Result, Tensor, Type, Value, bail, ensure};

use super::indexing::{scatter_rows, take};
use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("ResizeNearestNeighbor", |c| resize(c, c.arg(0)?, nearest)),
    one("ResizeBilinear", |c| resize(c, c.convert(c.arg(0)?, DType::F32)?, bilinear)),
    one("ResizeBicubic", |c| resize(c, c.convert(c.arg(0)?, DType::F32)?, bicubic)),
    one("ResizeArea", |c| resize(c, c.convert(c.arg(0)?, DType::F32)?, area)),
    one("ResizeNearestNeighborGrad", |c| spread_back(c, new_size(c)?, nearest)),
    one("ResizeBilinearGrad", |c| {
        let [_, height, width, _] = c.shape(c.arg(1)?)?;
        c.convert(spread_back(c, [height, width], bilinear)?, c.dtype(c.arg(1)?))
    }),
    one("ScaleAndTranslate", scale_and_translate),
];

/// Far above the side of any real image. It bounds the tables of taps.
const MAX_SIDE: usize = 1 << 20;

/// Input positions, which are clamped, and their weights.
type Taps = Vec<(f32, f32)>;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    /// Input positions for each output position.
    scale: f32,
    align_corners: bool,
    /// The distance from a pixel's number to its centre.
    centre: f32,
}

impl Axis {
    fn new(c: &Call<'_>, size: usize, new: usize) -> Self {
        let align_corners = c.flag("align_corners");
        let ends = usize::from(align_corners && new > 1 && size > 1);
        let centre = if c.flag("half_pixel_centers") { 0.5 } else { 0.0 };
        Self { size, scale: (size - ends) as f32 / (new - ends) as f32, align_corners, centre }
    }

    fn source(self, i: f32) -> f32 {
        (i + self.centre) * self.scale - self.centre
    }
}

fn nearest(axis: Axis, i: f32) -> Taps {
    let source = (i + axis.centre) * axis.scale;
    vec![(if axis.align_corners { source.round() } else { source.floor() }, 1.0)]
}

fn bilinear(axis: Axis, i: f32) -> Taps {
    let source = axis.source(i);
    let fraction = source - source.floor();
    if fraction == 0.0 {
        vec![(source, 1.0)]
    } else {
        vec![(source.floor(), 1.0 - fraction), (source.ceil(), fraction)]
    }
}

fn bicubic(axis: Axis, i: f32) -> Taps {
    // TensorFlow looks the weights up in a table of this many steps.
    const STEPS: f32 = 1024.0;
    let (source, is_keys) = (axis.source(i), axis.centre > 0.0);
    let fraction = ((source - source.floor()) * STEPS).round_ties_even() / STEPS;
    let tap = |k: f32| (source.floor() + k, cubic(if is_keys { -0.5 } else { -0.75 }, (k - fraction).abs()));
    let taps = [-1.0, 0.0, 1.0, 2.0].map(tap).into_iter();
    if is_keys {
        normalized(taps.filter(|tap| (0.0..axis.size as f32).contains(&tap.0)).collect())
    } else {
        taps.collect()
    }
}

fn area(axis: Axis, i: f32) -> Taps {
    let (start, end) = (i * axis.scale, (i + 1.0) * axis.scale);
    let covered = (start as usize..end.ceil() as usize).map(|k| k as f32);
    covered.map(|k| (k, (end.min(k + 1.0) - start.max(k)) / axis.scale)).collect()
}

fn cubic(a: f32, x: f32) -> f32 {
    match x {
        ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a,
        _ => 0.0,
    }
}

fn normalized(taps: Taps) -> Taps {
    let total: f32 = taps.iter().map(|tap| tap.1).sum();
    taps.into_iter().map(|(at, weight)| (at, if total == 0.0 { 0.0 } else { weight / total })).collect()
}

fn new_size(c: &Call<'_>) -> Result<[usize; 2]> {
    match c.sizes(1)?[..] {
        [height @ 1..=MAX_SIDE, width @ 1..=MAX_SIDE] => Ok([height, width]),
        ref size => bail!("the size {size:?} must be a height and a width from 1 to {MAX_SIDE}"),
    }
}

fn sides(c: &Call<'_>, x: Value) -> Result<[usize; 2]> {
    let [_, height, width, _] = c.shape(x)?;
    ensure!([height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)), "cannot resize {}", c.ty(x));
    Ok([height, width])
}

fn taps_of(c: &Call<'_>, size: usize, new: usize, method: fn(Axis, f32) -> Taps) -> Vec<Taps> {
    let axis = Axis::new(c, size, new);
    (0..new).map(|i| method(axis, i as f32)).collect()
}

fn resize(c: &Call<'_>, x: Value, method: fn(Axis, f32) -> Taps) -> Result<Value> {
    let (old, new) = (sides(c, x)?, new_size(c)?);
    (0..2).try_fold(x, |x, d| resample(c, x, d + 1, &taps_of(c, old[d], new[d], method)))
}

/// The positions and the weights as tables with a row for each output.
fn tables(c: &Call<'_>, taps: &[Taps], size: usize, dtype: DType) -> [Value; 2] {
    let width = taps.iter().map(Vec::len).max().unwrap_or(0).max(1);
    let tap = |i: usize| {
        let row = &taps[i / width];
        row.get(i % width).copied().unwrap_or((row.first().map_or(0.0, |tap| tap.0), 0.0))
    };
    let positions =
        Tensor::from_fn(Type::new(DType::I32, &[taps.len(), width]), |i| (tap(i).0 as usize).min(size - 1));
    let weights = Tensor::from_fn(positions.ty().with_dtype(dtype), |i| tap(i).1);
    [c.constant(positions), c.constant(weights)]
}

fn resample(c: &Call<'_>, x: Value, dim: usize, taps: &[Taps]) -> Result<Value> {
    let [positions, weights] = tables(c, taps, c.dims(x)[dim], c.dtype(x));
    if taps.iter().all(|row| matches!(row[..], [(_, 1.0)])) {
        return take(c, x, c.reshape(positions, &[taps.len()])?, dim, 0);
    }
    let gathered = take(c, x, positions, dim, 0)?;
    c.sum(c.mul(gathered, c.broadcast(weights, &c.dims(gathered), &[dim, dim + 1])?)?, &[dim + 1])
}

/// The gradient of resizing from `old`: each output gives its gradient back to its taps.
fn spread_back(c: &Call<'_>, old: [usize; 2], method: fn(Axis, f32) -> Taps) -> Result<Value> {
    ensure!(old.iter().all(|side| (1..=MAX_SIDE).contains(side)), "cannot resize an image of {old:?}");
    (1..3).try_fold(c.arg(0)?, |gradient, dim| {
        let mut swap = [0, 1, 2, 3];
        swap.swap(0, dim);
        let taps = taps_of(c, old[dim - 1], sides(c, gradient)?[dim - 1], method);
        let [positions, weights] = tables(c, &taps, old[dim - 1], c.dtype(gradient));
        let rows = c.transpose(gradient, &swap)?;
        let rest = &c.dims(rows)[1..];
        let dims = [&c.dims(weights)[..], rest].concat();
        let shares =
            c.mul(c.broadcast(rows, &dims, &[0, 2, 3, 4])?, c.broadcast(weights, &dims, &[0, 1])?)?;
        let zeros = c.full(&c.ty(rows).with_dims(&[&[old[dim - 1]], rest].concat()), 0)?;
        c.transpose(scatter_rows(c, zeros, positions, shares, Some(Binary::Add))?, &swap)
    })
}

fn lanczos(radius: f32, x: f32) -> f32 {
    if x <= 1e-3 { 1.0 } else { radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x) }
}

/// A radius, and the weight at a distance within it.
type SamplingKernel = (f32, fn(f32) -> f32);

fn sampling_kernel(name: &str) -> Result<SamplingKernel> {
    Ok(match name {
        "lanczos1" => (1.0, |x| lanczos(1.0, x)),
        "lanczos3" => (3.0, |x| lanczos(3.0, x)),
        "lanczos5" => (5.0, |x| lanczos(5.0, x)),
        "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
        "box" => (1.0, |x| f32::from(u8::from(x < 0.5) + u8::from(x <= 0.5)) / 2.0),
        "triangle" => (1.0, |x| 1.0 - x),
        "keyscubic" => (2.0, |x| cubic(-0.5, x)),
        "mitchellcubic" => (2.0, |x| match x {
            ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
            _ => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        }),
        _ => bail!("there is no sampling kernel `{name}`"),
    })
}

fn scale_and_translate(c: &Call<'_>) -> Result<Value> {
    let x = c.convert(c.arg(0)?, DType::F32)?;
    let (old, new) = (sides(c, x)?, new_size(c)?);
    let pair = |i| {
        let values = c.known(c.arg(i)?)?.numbers().map(|number| number.to_f64() as f32).collect_array::<2>();
        values.ok_or_else(|| xlift_hlo::Error::new("the scale and the translation must each be two numbers"))
    };
    let (scales, shifts, antialias) = (pair(2)?, pair(3)?, c.attr_or("antialias", true)?);
    ensure!(scales.iter().all(|&scale| scale > 0.0), "the scales {scales:?} must be positive");
    let (radius, weight) = sampling_kernel(c.attr_or("kernel_type", "lanczos3")?)?;
    (0..2).try_fold(x, |x, d| {
        let step = 1.0 / scales[d];
        let width = if antialias { step.max(1.0) } else { 1.0 };
        let taps = |i: usize| {
            let centre = (i as f32 + 0.5) * step - step * shifts[d];
            let first = (centre - radius * width - 0.5).ceil() as usize;
            let last = ((centre + radius * width - 0.5).floor() as usize).min(old[d] - 1);
            let span = (first..=last).filter(|_| (0.0..=old[d] as f32).contains(&centre)).map(|k| k as f32);
            normalized(span.map(|k| (k, weight((((k + 0.5 - centre) / width).abs()).min(radius)))).collect())
        };
        resample(c, x, d + 1, &(0..new[d]).map(taps).collect_vec())
    })
}
