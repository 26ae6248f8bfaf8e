//! Colour spaces, projective warps and crops.

use itertools::Itertools;
use xlift_hlo::{DType, Expr, Formula, Result, Unary, Value, bail, ensure};

use super::indexing::take;
use super::shape::{pick, stack};
use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("RGBToHSV", |c| recolor(c, &[], |rgb, _| to_hsv(rgb))),
    one("HSVToRGB", |c| recolor(c, &[], |hsv, _| to_rgb(hsv))),
    one("AdjustHue", |c| {
        recolor(c, &[c.arg(1)?], |rgb @ [r, g, b], delta| {
            let hue = to_hsv(rgb)[0] + delta[0];
            of_hue(hue - hue.floor(), r.min(g).min(b), r.max(g).max(b))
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
    one("CropAndResize", crop),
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
    of_hue(hue, (1.0 - saturation) * value, value)
}

/// The colour of a hue whose channels range from `low` to `high`.
fn of_hue<'a>(hue: Expr<'a>, low: Expr<'a>, high: Expr<'a>) -> Pixel<'a> {
    let sixths = hue * 6;
    let ramps = [(sixths - 3).abs() - 1, 2.0 - (sixths - 2).abs(), 2.0 - (sixths - 4).abs()];
    ramps.map(|ramp| low + (high - low) * ramp.max(0).min(1))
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
    let [count, height, width, _] = c.shape(images)?;
    let grid = output_grid(c, count, 2)?;
    let t = parameters::<8>(c, transforms, &grid)?.map(|t| formula.of(t));
    let (y, x) =
        (formula.of(c.positions(DType::F32, &grid, 1)?), formula.of(c.positions(DType::F32, &grid, 2)?));
    let (depth, mode) = (t[6] * x + t[7] * y + 1, c.attr_or("fill_mode", "CONSTANT")?);
    let source_x = wrapped((t[0] * x + t[1] * y + t[2]) / depth, width, mode)?;
    let source_y = wrapped((t[3] * x + t[4] * y + t[5]) / depth, height, mode)?;

    let wide = if c.dtype(images) == DType::F64 { DType::F64 } else { DType::F32 };
    let fill = if c.inputs.len() > 3 { c.convert(c.arg(3)?, wide)? } else { c.scalar(wide, 0) };
    let places = [c.positions(DType::I32, &grid, 0)?, source_y.finish()?, source_x.finish()?];
    let result =
        sample(c, c.convert(images, wide)?, places, fill, c.attr::<&str>("interpolation")? == "NEAREST")?;
    c.convert(c.select(c.along_leading(depth.eq(0).finish()?, result)?, fill, result)?, c.dtype(images))
}

fn crop(c: &Call<'_>) -> Result<Value> {
    let ([images, boxes, owners], formula) = (c.args()?, Formula::new(c));
    let (dims, grid) = (c.shape::<4>(images)?, output_grid(c, c.shape::<1>(owners)?[0], 3)?);
    c.require_below(owners, dims[0], "a box's image")?;
    let corners = parameters::<4>(c, boxes, &grid)?.map(|corner| formula.of(corner));
    let source = |d: usize| -> Result<_> {
        let (from, to, last) = (corners[d - 1], corners[d + 1], dims[d] as f64 - 1.0);
        let at = match grid[d] {
            1 => (from + to) * 0.5 * last,
            size => {
                from * last
                    + formula.of(c.positions(DType::F32, &grid, d)?)
                        * ((to - from) * last / (size as f64 - 1.0))
            }
        };
        Ok((at.finish()?, at.ge(0) & at.le(last)))
    };
    let ((y, has_row), (x, has_column)) = (source(1)?, source(2)?);
    let (images, is_nearest) =
        (c.convert(images, DType::F32)?, c.attr_or("method", "bilinear")? == "nearest");
    let result = sample(c, images, [c.along(owners, 0, y)?, y, x], c.scalar(DType::F32, 0), is_nearest)?;
    let outside = c.scalar(DType::F32, c.attr_or("extrapolation_value", 0_f32)?);
    c.select(c.along_leading((has_row & has_column).finish()?, result)?, result, outside)
}

/// `count` images of the height and the width that an input gives.
fn output_grid(c: &Call<'_>, count: usize, input: usize) -> Result<[usize; 3]> {
    let &[rows, columns] = &c.sizes(input)?[..] else {
        bail!("the output shape must be a height and a width")
    };
    Ok([count, rows, columns])
}

/// Each column of a matrix that has a row for each image, spread over the pixels.
fn parameters<const N: usize>(c: &Call<'_>, matrix: Value, grid: &[usize; 3]) -> Result<[Value; N]> {
    let (matrix, mut columns) = (c.broadcast_to(matrix, &[grid[0], N])?, [matrix; N]);
    for (i, column) in columns.iter_mut().enumerate() {
        *column = c.broadcast(pick(c, matrix, 1, i)?, grid, &[0])?;
    }
    Ok(columns)
}

/// The colours at these places, each an image's number, a row and a column. Pixels outside an image are `fill`.
fn sample(c: &Call<'_>, images: Value, places: [Value; 3], fill: Value, is_nearest: bool) -> Result<Value> {
    let ([count, height, width, channels], [image, y, x]) = (c.shape(images)?, places);
    ensure!(count * height * width <= i32::MAX as usize, "{} has too many pixels", c.ty(images));
    let pixels = c.reshape(images, &[count * height * width, channels])?;
    let read = |y, x| {
        let position = c.formula([image, y, x], |[image, y, x]| {
            (image * height + y.convert(DType::I32)) * width + x.convert(DType::I32)
        })?;
        let inside = c.formula([y, x], |[y, x]| y.ge(0) & y.lt(height) & x.ge(0) & x.lt(width))?;
        let colours = take(c, pixels, position, 0, 0)?;
        c.select(c.along_leading(inside, colours)?, colours, fill)
    };
    if is_nearest {
        return read(c.unary(Unary::RoundAway, y)?, c.unary(Unary::RoundAway, x)?);
    }
    let between = |at, read: &dyn Fn(Value) -> Result<Value>| {
        let before = c.floor(at)?;
        let (first, second) = (read(before)?, read(c.add(before, c.scalar_like(at, 1))?)?);
        let share = c.along_leading(c.convert(c.sub(at, before)?, c.dtype(first))?, first)?;
        c.formula([first, second, share], |[first, second, share]| first * (1.0 - share) + second * share)
    };
    between(y, &|y| between(x, &|x| read(y, x)))
}
