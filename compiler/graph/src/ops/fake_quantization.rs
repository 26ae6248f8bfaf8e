//! Ops that round floats as quantizing them would, for models that were trained to be quantized.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Result, Value, ensure};

use super::{OpDef, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("FakeQuantWithMinMaxArgs", |c| {
        let end = |name, default: f32| c.attr_or(name, default).map(|end| c.scalar(DType::F32, end));
        around_zero(c, end("min", -6.0)?, end("max", 6.0)?)
    }),
    one("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", |c| {
        around_zero(c, c.arg(1)?, c.arg(2)?)
    }),
    one("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", |c| {
        from_zero(c, c.attr_or("num_bits", 8)?, c.flag("range_given"))
    }),
    one("QuantizeAndDequantizeV3", |c| from_zero(c, c.size(3)?, c.attr_or("range_given", true)?)),
];

/// Rounds to the nearest of evenly spaced levels, which are shifted so that one of them is zero.
fn around_zero(c: &Call<'_>, low: Value, high: Value) -> Result<Value> {
    let bits = c.attr_or("num_bits", 8_usize)?;
    ensure!((2..=16).contains(&bits), "num_bits must be from 2 to 16, not {bits}");
    let steps = (1_i32 << bits) - 1 - i32::from(c.flag("narrow_range"));
    c.formula(c.broadcast_together([c.arg(0)?, low, high])?, |[x, low, high]| {
        let scale = (high - low) / steps;
        let start = -((-low / scale).max(0).min(steps) + 0.5).floor() * scale;
        let level = ((x - start) / scale + 0.5).floor().max(0).min(steps);
        (low.eq(0) & high.eq(0)).select(0, level * scale + start)
    })
}

/// Rounds to a multiple of the finest step at which an integer of these bits reaches both ends of the range.
fn from_zero(c: &Call<'_>, bits: usize, is_range_given: bool) -> Result<Value> {
    ensure!((1..63).contains(&bits), "num_bits must be from 1 to 62, not {bits}");
    let x = c.arg(0)?;
    let (least, most) = match c.attr_or("signed_input", true)? {
        true => (i64::from(c.flag("narrow_range")) - (1 << (bits - 1)), (1_i64 << (bits - 1)) - 1),
        false => (0, (1 << bits) - 1),
    };
    let channels = match c.attr_or("axis", -1)? {
        -1 => Vec::new(),
        axis => vec![axis_of(axis, c.rank(x))?],
    };
    let others = (0..c.rank(x)).filter(|d| !channels.contains(d)).collect_vec();
    let end = |i, op| if is_range_given { c.arg(i) } else { c.reduce(op, x, &others) };
    let largest = c.dtype(x).float_format().map_or(0.0, |format| format.max_finite());
    let scale = c.formula([end(1, Binary::Min)?, end(2, Binary::Max)?], |[low, high]| {
        let [from_low, from_high] = [(low, least), (high, most)]
            .map(|(end, level)| (end * level).gt(0).select(level as f64 / end, end.constant(largest)));
        from_low.min(from_high)
    })?;
    let rounds_up = c.attr_or("round_mode", "HALF_TO_EVEN")? == "HALF_UP";
    c.formula([x, c.broadcast(scale, &c.dims(x), &channels)?], |[x, scale]| {
        let level = (x * scale).max(least).min(most);
        (if rounds_up { (level + 0.5).floor() } else { level.round() }) / scale
    })
}
