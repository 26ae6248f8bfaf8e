//! Ops that turn floats into integers over a range and back, and those that only round floats as that would.

use xlift_hlo::{Binary, DType, Dims, Expr, Formula, Result, Value, bail, ensure};

use super::{Named, OpDef, many, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("FakeQuantWithMinMaxArgs", |c| around_zero(c, fixed_range(c)?)),
    one("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", |c| {
        around_zero(c, [c.arg(1)?, c.arg(2)?])
    }),
    one("FakeQuantWithMinMaxArgsGradient", |c| around_zero_gradients(c, fixed_range(c)?).map(|[g, ..]| g)),
    many(
        "FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient",
        Named("backprops_wrt_input backprop_wrt_min backprop_wrt_max"),
        |c| around_zero_gradients(c, [c.arg(2)?, c.arg(3)?]).map(Vec::from),
    ),
    one("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", |c| {
        from_zero(c, c.attr_or("num_bits", 8)?, c.flag("range_given"))
    }),
    one("QuantizeAndDequantizeV3", |c| from_zero(c, c.size(3)?, c.attr_or("range_given", true)?)),
    many("QuantizeV2", Named("output output_min output_max"), quantize),
    one("Dequantize", dequantize),
];

/// How integers stand for the floats of a range.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The lowest and highest stand for the ends.
    MinCombined,
    /// The same, shifted so that one stands for zero.
    MinFirst,
    /// Zero stands for zero.
    Scaled,
}

/// The mode, and the lowest and highest integer that it uses.
fn levels(c: &Call<'_>, dtype: DType) -> Result<(Mode, i64, i64)> {
    let mode = match c.attr_or("mode", "MIN_COMBINED")? {
        "MIN_COMBINED" => Mode::MinCombined,
        "MIN_FIRST" => Mode::MinFirst,
        "SCALED" => Mode::Scaled,
        other => bail!("the mode must be MIN_COMBINED, MIN_FIRST or SCALED, not {other}"),
    };
    ensure!(dtype.is_integer() && dtype.bits() <= 32, "{dtype} is not a quantized type");
    let (least, most) = dtype.integer_range();
    Ok((mode, least as i64 + i64::from(mode == Mode::Scaled && c.flag("narrow_range")), most as i64))
}

/// The dimension of `x` that has a range for each position, if any does.
fn channels(c: &Call<'_>, x: Value) -> Result<Dims> {
    let axis = Some(c.attr_or("axis", -1)?).filter(|&axis| axis != -1);
    axis.into_iter().map(|axis| axis_of(axis, c.rank(x))).collect()
}

/// Spreads a number for each channel over `x`.
fn per_element(c: &Call<'_>, numbers: Value, x: Value) -> Result<Value> {
    let (channels, dims) = (channels(c, x)?, c.dims(x));
    c.broadcast(c.reshape(numbers, &channels.iter().map(|&d| dims[d]).collect::<Dims>())?, &dims, &channels)
}

fn quantize(c: &Call<'_>) -> Result<Vec<Value>> {
    let ([x, low, high], dtype, formula) = (c.args()?, c.attr("T")?, Formula::new(c));
    let (mode, least, most) = levels(c, dtype)?;
    c.require(c.formula([low, high], |[low, high]| !high.lt(low))?, "the range ends before it begins")?;
    // The range is widened to hold zero, and to be more than a point.
    let [low, high] = [low, high].map(|end| formula.of(end));
    let least_width = low.abs().max(high.abs()).max(1) * c.attr_or("ensure_minimum_range", 0.01_f32)?;
    let (mut low, mut high) = (low.min(0), high.max(low.min(0) + least_width).max(0));
    let mut scale = (most - least) as f64 / (high - low);
    if mode == Mode::Scaled {
        scale = finest_scale([(low, least), (high, most)]);
        (low, high) = (least as f64 / scale, most as f64 / scale);
    }
    let (low, high, to_even) =
        (low.finish()?, high.finish()?, c.attr_or("round_mode", "")? == "HALF_TO_EVEN");
    let spread = |numbers| per_element(c, numbers, x);
    let quantized =
        c.formula([x, spread(low)?, spread(high)?, spread(scale.finish()?)?], |[x, low, high, scale]| {
            let inside = x.min(high).max(low);
            let level = match mode {
                Mode::MinCombined => ((inside - low) * scale + least).round_away(),
                Mode::MinFirst => (x * scale).round_away() - ((low * scale).round_away() - least),
                Mode::Scaled if to_even => (inside * scale).round(),
                Mode::Scaled => (inside * scale).round_away(),
            };
            level.max(least).min(most).convert(dtype)
        })?;
    Ok(vec![quantized, low, high])
}

fn dequantize(c: &Call<'_>) -> Result<Value> {
    let ([x, low, high], dtype) = (c.args()?, c.attr_or("dtype", DType::F32)?);
    let (mode, least, most) = levels(c, c.dtype(x))?;
    let spread = |numbers| per_element(c, numbers, x);
    c.formula([c.convert(x, DType::F32)?, spread(low)?, spread(high)?], |[level, low, high]| {
        let step = (high - low) / (most - least);
        let real = match mode {
            Mode::MinCombined => (level - least) * step + low,
            Mode::MinFirst => {
                high.eq(low).select(low, (low / step).round_away() * step) - step * least + level * step
            }
            Mode::Scaled if least < 0 => level * (low / least).max(high / most),
            Mode::Scaled => level * (high / most),
        };
        real.convert(dtype)
    })
}

/// The largest factor that keeps each end of a range within its level.
fn finest_scale(ends: [(Expr<'_>, i64); 2]) -> Expr<'_> {
    let [from_low, from_high] = ends.map(|(end, level)| {
        let largest = end.dtype().float_format().map_or(0.0, |format| format.max_finite());
        (end * level).gt(0).select(level as f64 / end, end.constant(largest))
    });
    from_low.min(from_high)
}

fn fixed_range(c: &Call<'_>) -> Result<[Value; 2]> {
    let end = |name, default: f32| c.attr_or(name, default).map(|end| c.scalar(DType::F32, end));
    Ok([end("min", -6.0)?, end("max", 6.0)?])
}

fn step_count(c: &Call<'_>) -> Result<i32> {
    let bits = c.attr_or("num_bits", 8_usize)?;
    ensure!((2..=16).contains(&bits), "num_bits must be from 2 to 16, not {bits}");
    Ok((1 << bits) - 1 - i32::from(c.flag("narrow_range")))
}

/// The first of a range's evenly spaced levels, once they are shifted so that one is zero, and their spacing.
fn shifted_levels<'a>(low: Expr<'a>, high: Expr<'a>, steps: i32) -> [Expr<'a>; 2] {
    let step = (high - low) / steps;
    [-((-low / step).max(0).min(steps) + 0.5).floor() * step, step]
}

/// Rounds to the nearest of the [`shifted_levels`].
fn around_zero(c: &Call<'_>, [low, high]: [Value; 2]) -> Result<Value> {
    let steps = step_count(c)?;
    c.formula(c.broadcast_together([c.arg(0)?, low, high])?, |[x, low, high]| {
        let [start, step] = shifted_levels(low, high, steps);
        let level = ((x - start) / step + 0.5).floor().max(0).min(steps);
        (low.eq(0) & high.eq(0)).select(0, level * step + start)
    })
}

/// The gradient of an element goes to the element if it is within the levels, and otherwise to the nearer end.
fn around_zero_gradients(c: &Call<'_>, [low, high]: [Value; 2]) -> Result<[Value; 3]> {
    let ([g, x], steps, formula) = (c.args()?, step_count(c)?, Formula::new(c));
    let shared: Dims = (0..c.rank(x).saturating_sub(c.rank(low))).collect();
    let [g, x, low, high] = c.broadcast_together([g, x, low, high])?.map(|value| formula.of(value));
    let [start, step] = shifted_levels(low, high, steps);
    let (is_below, is_above) = (x.lt(start), x.gt(((start / step).round() + steps) * step));
    let total = |is_past: Expr<'_>| c.sum(c.only_where(is_past.finish()?, g.finish()?)?, &shared);
    Ok([(is_below | is_above).select(0, g).finish()?, total(is_below)?, total(is_above)?])
}

/// Rounds to a multiple of the finest step at which an integer of these bits reaches both ends of the range.
fn from_zero(c: &Call<'_>, bits: usize, is_range_given: bool) -> Result<Value> {
    ensure!((1..63).contains(&bits), "num_bits must be from 1 to 62, not {bits}");
    let x = c.arg(0)?;
    let (least, most) = match c.attr_or("signed_input", true)? {
        true => (i64::from(c.flag("narrow_range")) - (1 << (bits - 1)), (1_i64 << (bits - 1)) - 1),
        false => (0, (1 << bits) - 1),
    };
    let channels = channels(c, x)?;
    let others: Dims = (0..c.rank(x)).filter(|d| !channels.contains(d)).collect();
    let end = |i, op| if is_range_given { c.arg(i) } else { c.reduce(op, x, &others) };
    let ends = [end(1, Binary::Min)?, end(2, Binary::Max)?];
    let scale = c.formula(ends, |[low, high]| finest_scale([(low, least), (high, most)]))?;
    let rounds_up = c.attr_or("round_mode", "HALF_TO_EVEN")? == "HALF_UP";
    c.formula([x, per_element(c, scale, x)?], |[x, scale]| {
        let level = (x * scale).max(least).min(most);
        (if rounds_up { (level + 0.5).floor() } else { level.round() }) / scale
    })
}
