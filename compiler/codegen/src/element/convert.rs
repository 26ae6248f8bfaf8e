//! Conversions between element types. Each rounds once, to nearest even.

use xlift_hlo::{DType, Kind};

use super::narrow_float::{decode, encode, format, rounded};
use super::{integer, register, select, to_bool};
use crate::kir::{Builder, Elem, Value};

pub fn convert(b: &Builder, from: DType, to: DType, x: Value) -> Value {
    if from == to {
        return x;
    }
    let x = if from.is_float() && from.bits() >= 16 { rounded(b, from, x) } else { x };
    let elem = if x.elem().is_narrow() { x.elem() } else { register(to) };
    match (from.kind(), to.kind()) {
        (_, Kind::Bool) => to_bool(b, b.ne(x, 0)),
        (Kind::Bool, _) => {
            let number = select(b, x, b.constant(elem.x(1), 1), b.constant(elem.x(1), 0));
            if to == DType::F8E8M0FNU { rounded(b, to, number) } else { number }
        }
        (Kind::Float, Kind::Float) if to.bits() < 32 => rounded(b, to, to_single_for(b, from, to, x)),
        (_, Kind::Float) if to.bits() < 32 => integer_to_narrow(b, from, to, x),
        (Kind::Float, Kind::Float) => b.convert(x, elem),
        (Kind::Float, _) => saturate(b, to, x),
        (_, Kind::Float) if to == DType::F32 => integer_to_single(b, from, x),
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
    match from {
        // This type has no zero, so what is positive has to stay so.
        DType::F64 if to == DType::F8E8M0FNU => {
            round_to_odd(b, b.select(b.gt(x, 0.0), b.max(x, 2f64.powi(-130)), x))
        }
        DType::F64 => round_to_odd(b, x),
        _ => x,
    }
}

/// Goes by way of the nearest `F32`, unless that may have moved the integer onto a tie of `to`, which is rare.
fn integer_to_narrow(b: &Builder, from: DType, to: DType, x: Value) -> Value {
    let is_long = from.bits() == 64;
    let near = b.convert(extend(b, from, x, if is_long { Elem::F64 } else { Elem::F32 }), Elem::F32);
    if from.bits() < 32 || format(to).max_finite() < f64::from(1 << 24) {
        return rounded(b, to, near);
    }
    let careful = || match is_long {
        true => round_to_odd(b, fitted(b, from, x, Elem::F64)),
        false => fitted(b, from, x, Elem::F32),
    };
    decode(
        b,
        to,
        b.if_(
            may_have_become_tie(b, near, to),
            || vec![encode(b, to, careful())],
            || vec![encode(b, to, near)],
        )[0],
    )
}

/// Vectors of 64-bit integers only convert to `F64`.
fn integer_to_single(b: &Builder, from: DType, x: Value) -> Value {
    if from.bits() < 64 || !x.ty().is_vector() {
        return extend(b, from, x, Elem::F32);
    }
    let (near, single) = (extend(b, from, x, Elem::F64), |x| vec![b.convert(x, Elem::F32)]);
    let careful = || single(fitted(b, from, x, Elem::F64));
    b.if_(may_have_become_tie(b, near, DType::F32), careful, || single(near))[0]
}

/// Whether any lane of a converted integer lies halfway between two values of `to`, and may have been rounded there.
fn may_have_become_tie(b: &Builder, near: Value, to: DType) -> Value {
    let mantissa_bits = if near.elem() == Elem::F32 { 23 } else { 52 };
    // Scaled so, the top bit of the exponent is set from where floats begin to skip integers.
    let scaled = b.bitcast(b.mul(near, 0.5f64.powi(mantissa_bits as i32)), near.elem().int());
    let (is_large, half) = (near.elem().sign_bit() / 2, 1 << (mantissa_bits - 1 - format(to).mantissa_bits));
    b.any(b.eq(b.and(scaled, is_large | (2 * half - 1)), is_large | half))
}

/// An integer as a float of the same width, rounded so that rounding it again does no harm.
fn fitted(b: &Builder, from: DType, x: Value, float: Elem) -> Value {
    let dropped = if float == Elem::F32 { 8 } else { 11 };
    let limit = 1i64 << (float.bits() - dropped - 1);
    let is_short =
        b.eq(b.ushr(if from.is_signed() { b.add(x, limit) } else { x }, float.bits() - dropped), 0);
    extend(b, from, b.select(is_short, x, sticky(b, x, dropped)), float)
}

/// Clears the low bits of an integer, and sets the one above them if any was set.
fn sticky(b: &Builder, x: Value, dropped: usize) -> Value {
    let low = (1i64 << dropped) - 1;
    b.and_not(b.or(x, b.add(b.and(x, low), low)), low)
}

/// An `F32` that rounds to any narrower float as an `F64` does.
pub fn round_to_odd(b: &Builder, x: Value) -> Value {
    // Two bits more than an f16 has are enough, and so few are exact wherever a bf16 is subnormal.
    const KEPT: usize = 13;
    b.convert(b.bitcast(sticky(b, b.bitcast(x, Elem::I64), 52 - KEPT), Elem::F64), Elem::F32)
}
