//! Colour spaces, patches and projective warps.

use itertools::{Itertools, iproduct};
use xlift_hlo::{DType, Expr, Formula, Result, SliceDim, Value, bail, ensure};

use super::convolution::windows;
use super::indexing::take;
use super::shape::{pick, stack};
use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("RGBToHSV", |c| recolor(c, &[], |rgb, _| to_hsv(rgb))),
    one("HSVToRGB", |c| recolor(c, &[], |hsv, _| to_rgb(hsv))),
    one("AdjustHue", |c| {
        recolor(c, &[c.arg(1)?], |rgb, delta| {
            let [h, s, v] = to_hsv(rgb);
            to_rgb([h + delta[0] - (h + delta[0]).floor(), s, v])
        })
    }),
    one("AdjustSaturation", |c| {
        recolor(c, &[c.arg(1)?], |rgb, scale| {
            let [h, s, v] = to_hsv(rgb);
            to_rgb([h, (s * scale[0]).max(0).min(1), v])
        })
    }),
    one("AdjustContrastv2", |c| {
        let [x, factor] = c.args()?;
        let rows = c.last(x, 3)?;
        let means = super::reduction::mean(c, x, &[rows, rows + 1])?;
        let means = c.broadcast(means, &c.dims(x), &(0..rows).chain([rows + 2]).collect_vec())?;
        c.formula([x, means, c.convert(factor, c.dtype(x))?], |[x, mean, factor]| (x - mean) * factor + mean)
    }),
    one("ExtractImagePatches", patches),
    one("ImageProjectiveTransformV2 ImageProjectiveTransformV3", warp),
];

type Pixel<'a> = [Expr<'a>; 3];

fn recolor(
    c: &Call<'_>,
    scalars: &[Value],
    f: for<'a> fn(Pixel<'a>, &[Expr<'a>]) -> Pixel<'a>,
) -> Result<Value> {
    let (x, formula) = (c.arg(0)?, Formula::new(c));
    let last = c.last(x, 1)?;
    ensure!(c.dims(x)[last] == 3, "{} must have 3 channels", c.ty(x));
    let pixel =
        [pick(c, x, last, 0)?, pick(c, x, last, 1)?, pick(c, x, last, 2)?].map(|channel| formula.of(channel));
    let scalars = scalars.iter().map(|&scalar| formula.of(scalar).convert(c.dtype(x))).collect_vec();
    stack(c, &f(pixel, &scalars).map(Expr::finish).into_iter().collect::<Result<Vec<_>>>()?, last)
}

fn to_hsv([r, g, b]: Pixel<'_>) -> Pixel<'_> {
    let value = r.max(g).max(b);
    let range = value - r.min(g).min(b);
    let sixths =
        r.eq(value).select((g - b) / range, g.eq(value).select((b - r) / range + 2, (r - g) / range + 4));
    let hue = range.le(0).select(0, sixths / 6);
    [hue.lt(0).select(hue + 1, hue), value.le(0).select(0, range / value), value]
}

fn to_rgb([hue, saturation, value]: Pixel<'_>) -> Pixel<'_> {
    let sixths = hue * 6;
    let ramps = [(sixths - 3).abs() - 1, 2.0 - (sixths - 2).abs(), 2.0 - (sixths - 4).abs()];
    ramps.map(|ramp| (1.0 - saturation + saturation * ramp.max(0).min(1)) * value)
}

fn patches(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    let (dims, sizes, rates) =
        (c.shape::<4>(x)?, c.attr::<Vec<usize>>("ksizes")?, c.attr::<Vec<usize>>("rates")?);
    let spans =
        sizes.iter().zip(&rates).map(|(size, rate)| (size * rate + 1).saturating_sub(*rate)).collect_vec();
    let window = windows(c, &dims, &spans, &c.attr::<Vec<usize>>("strides")?)?;
    let padded = c.pad(x, c.scalar_like(x, 0), window.iter().map(|window| window.padding()))?;
    let range = |d: usize, tap: usize| {
        let (start, stride) = (tap * rates[d], window[d].stride);
        SliceDim {
            start,
            limit: start + (window[d].positions(dims[d]) * stride + 1).saturating_sub(stride),
            stride,
        }
    };
    let taps = iproduct!(0..sizes[1], 0..sizes[2]);
    let parts = taps.map(|(i, j)| c.slice(padded, [range(0, 0), range(1, i), range(2, j), range(3, 0)]));
    c.concatenate(&parts.collect::<Result<Vec<_>>>()?, 3)
}

/// Brings a coordinate that is outside `0..size` back in, as the fill mode says.
fn wrapped<'a>(at: Expr<'a>, size: usize, mode: &str) -> Result<Expr<'a>> {
    let (last, size) = (size as f64 - 1.0, size as f64);
    let moved = match mode {
        "CONSTANT" => return Ok(at),
        "NEAREST" => at,
        "REFLECT" => {
            let phase = at - (at / (2.0 * size)).floor() * (2.0 * size);
            phase.ge(size).select(2.0 * size - 1.0 - phase, phase)
        }
        "WRAP" => {
            let turns = (at.abs() / last.max(1.0)).floor();
            at.lt(0).select(at + (turns + 1) * size, at.gt(last).select(at - turns * size, at))
        }
        _ => bail!("there is no fill mode {mode}"),
    };
    Ok(moved.max(0).min(last))
}

fn warp(c: &Call<'_>) -> Result<Value> {
    let ([images, transforms], formula) = (c.args()?, Formula::new(c));
    let [count, height, width, channels] = c.shape(images)?;
    let &[rows, columns] = &c.sizes(2)?[..] else { bail!("the output shape must be a height and a width") };
    let (grid, transforms) = ([count, rows, columns], c.broadcast_to(transforms, &[count, 8])?);
    let t: Vec<_> = (0..8)
        .map(|i| Ok(formula.of(c.broadcast(pick(c, transforms, 1, i)?, &grid, &[0])?)))
        .collect::<Result<_>>()?;
    let (y, x) =
        (formula.of(c.positions(DType::F32, &grid, 1)?), formula.of(c.positions(DType::F32, &grid, 2)?));
    let (depth, mode) = (t[6] * x + t[7] * y + 1, c.attr_or("fill_mode", "CONSTANT")?);
    let source_x = wrapped((t[0] * x + t[1] * y + t[2]) / depth, width, mode)?;
    let source_y = wrapped((t[3] * x + t[4] * y + t[5]) / depth, height, mode)?;

    let wide = if c.dtype(images) == DType::F64 { DType::F64 } else { DType::F32 };
    let pixels = c.reshape(c.convert(images, wide)?, &[count, height * width, channels])?;
    let fill = formula.of(if c.inputs.len() > 3 { c.arg(3)? } else { c.scalar(wide, 0) }).convert(wide);
    let spread = |x: Expr<'_>| {
        Ok::<_, xlift_hlo::Error>(formula.of(c.broadcast(
            x.finish()?,
            &[count, rows, columns, channels],
            &[0, 1, 2],
        )?))
    };
    let read = |y: Expr<'_>, x: Expr<'_>| {
        let (y, x) = (formula.of(y.finish()?), formula.of(x.finish()?));
        let inside = spread(y.ge(0) & y.lt(height) & x.ge(0) & x.lt(width))?;
        let position = (y.convert(DType::I32) * width + x.convert(DType::I32)).finish()?;
        Ok::<_, xlift_hlo::Error>(inside.select(formula.of(take(c, pixels, position, 1, 1)?), fill))
    };
    let result = if c.attr::<&str>("interpolation")? == "NEAREST" {
        let round =
            |at: Expr<'_>| c.unary(xlift_hlo::Unary::RoundAway, at.finish()?).map(|at| formula.of(at));
        read(round(source_y)?, round(source_x)?)?
    } else {
        let (top, left) = (source_y.floor(), source_x.floor());
        let (down, right) = (spread(source_y - top)?.convert(wide), spread(source_x - left)?.convert(wide));
        let row = |y| Ok::<_, xlift_hlo::Error>(read(y, left)? * (1.0 - right) + read(y, left + 1)? * right);
        row(top)? * (1.0 - down) + row(top + 1)? * down
    };
    spread(depth.eq(0))?.select(fill, result).convert(c.dtype(images)).finish()
}
