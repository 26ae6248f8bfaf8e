//! Conversions between element types. Each rounds once, to nearest even.

use xlift_hlo::{DType, Kind};

use super::narrow_float::{format, rounded};
use super::{integer, register, select, to_bool};
use crate::kir::{Builder, Elem, Value};

pub fn convert(b: &Builder, from: DType, to: DType, x: Value) -> Value {
    if from == to {
        return x;
    }
    let x = if from.is_float() && from.bits() >= 16 { rounded(b, from, x) } else { x };
    let elem = register(to);
    match (from.kind(), to.kind()) {
        (_, Kind::Bool) => to_bool(b, b.ne(x, 0)),
        (Kind::Bool, _) => {
            let number = select(b, x, b.constant(elem.x(1), 1), b.constant(elem.x(1), 0));
            if to == DType::F8E8M0FNU { rounded(b, to, number) } else { number }
        }
        (_, Kind::Float) if to.bits() < 32 => rounded(b, to, to_single_for(b, from, to, x)),
        (Kind::Float, Kind::Float) => b.convert(x, elem),
        (Kind::Float, _) => saturate(b, to, x),
        (_, Kind::Float) => extend(b, from, x, elem),
        _ => {
            let ((least, most), (low, high)) = (from.integer_range(), to.integer_range());
            let resized = extend(b, from, x, elem);
            if low <= least && most <= high { resized } else { integer::wrap(b, to, resized) }
        }
    }
}

/// Converts a register, as unsigned only where its top bit may be set.
fn extend(b: &Builder, from: DType, x: Value, to: Elem) -> Value {
    if matches!(from, DType::U32 | DType::U64) { b.convert_unsigned(x, to) } else { b.convert(x, to) }
}

/// Truncates towards zero, with NaN as 0.
fn saturate(b: &Builder, to: DType, x: Value) -> Value {
    let (least, most) = to.integer_range();
    let truncate = |x| match to {
        DType::U32 | DType::U64 => b.convert_unsigned(x, register(to)),
        _ => b.convert(x, register(to)),
    };
    let number = if least == 0 { x } else { b.select(b.eq(x, x), x, 0.0) };
    let raised = b.max(number, least as f64);
    let significand_bits = if x.elem() == Elem::F32 { 24 } else { 53 };
    if to.bits() <= significand_bits {
        truncate(b.min(raised, most as f64))
    } else {
        b.select(b.ge(x, (most + 1) as f64), most as u64, truncate(raised))
    }
}

/// An `F32` that rounds to the same narrow float as `x` does.
fn to_single_for(b: &Builder, from: DType, to: DType, x: Value) -> Value {
    let overflows_before_rounding = format(to).max_finite() < f64::from(1 << 24);
    match from {
        DType::F64 => round_to_odd(b, x),
        _ if from.is_float() => x,
        _ if from.bits() < 32 || overflows_before_rounding => extend(b, from, x, Elem::F32),
        _ if from.bits() == 32 => round_to_odd(b, extend(b, from, x, Elem::F64)),
        _ => {
            // Fold the bits that an f64 may lack into the one above them.
            const LOST: i64 = (1 << 11) - 1;
            let sticky = b.and_not(b.or(x, b.add(b.and(x, LOST), LOST)), LOST);
            let is_long = b.gt(b.abs(extend(b, from, x, Elem::F64)), 2f64.powi(52));
            round_to_odd(b, extend(b, from, b.select(is_long, sticky, x), Elem::F64))
        }
    }
}

/// Truncates an `F64` to `F32` and sets the last bit if that lost anything, so that it can be rounded again.
pub fn round_to_odd(b: &Builder, x: Value) -> Value {
    let nearest = b.convert(x, Elem::F32);
    let back = b.convert(nearest, Elem::F64);
    let truncated = b.add(b.bitcast(nearest, Elem::I32), to_bool(b, b.gt(b.abs(back), b.abs(x))));
    b.bitcast(b.or(truncated, b.and(to_bool(b, b.ne(back, x)), 1)), Elem::F32)
}
