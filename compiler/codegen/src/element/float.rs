//! Float ops, with IEEE's NaNs, infinities, signed zeros and subnormals.

use xlift_hlo::{Binary, DType, Specials, Unary};

use super::convert::round_to_odd;
use super::narrow_float::{format, round_up_from, rounded};
use super::{decode, encode, to_bool};
use crate::kir::{Builder, Elem, Value};
use crate::math::{self, with_sign};

pub fn unary(b: &Builder, op: Unary, dtype: DType, x: Value) -> Value {
    let exact = || rounded(b, dtype, x);
    let result = match op {
        Unary::IsFinite => return to_bool(b, b.lt(b.abs(exact()), f64::INFINITY)),
        Unary::Real => x,
        Unary::Imag => b.constant(x.ty(), 0.0),
        Unary::Abs => b.abs(x),
        Unary::Neg => b.neg(x),
        Unary::Sign => b.select(b.gt(b.abs(exact()), 0.0), with_sign(b, b.constant(x.ty(), 1.0), x), exact()),
        Unary::Ceil => b.ceil(exact()),
        Unary::Floor => b.floor(exact()),
        Unary::RoundEven => b.nearest(exact()),
        Unary::RoundAway => {
            // Adding a whole half would carry the float just below it up to 1.
            let below_half =
                if x.elem() == Elem::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
            b.trunc(b.add(exact(), with_sign(b, b.constant(x.ty(), below_half), x)))
        }
        Unary::Sqrt => b.sqrt(x),
        Unary::Rsqrt => math::rsqrt(b, x),
        Unary::Cbrt => math::cbrt(b, x),
        Unary::Exp => math::exp(b, x),
        Unary::Exp2 => math::exp2(b, x),
        Unary::Expm1 => math::expm1(b, x),
        Unary::Log => math::log(b, x),
        Unary::Log2 => math::log2(b, x),
        Unary::Log1p => math::log1p(b, x),
        Unary::Logistic => math::logistic(b, x),
        Unary::Sin => math::sin(b, x),
        Unary::Cos => math::cos(b, x),
        Unary::Tan => math::tan(b, x),
        Unary::Tanh => math::tanh(b, x),
        Unary::Erf => math::erf(b, x),
        Unary::Not | Unary::Popcnt | Unary::Clz => unreachable!("{} is not defined for floats", op.name()),
    };
    settle(b, dtype, result)
}

pub fn binary(b: &Builder, op: Binary, dtype: DType, x: Value, y: Value) -> Value {
    let result = match op {
        Binary::Add => b.add(x, y),
        Binary::Sub => b.sub(x, y),
        Binary::Mul => b.mul(x, y),
        Binary::Div => math::quotient(b, x, y),
        Binary::Max => return maximum(b, x, y),
        Binary::Min => return minimum(b, x, y),
        Binary::Rem => math::remainder(b, rounded(b, dtype, x), rounded(b, dtype, y)),
        Binary::Pow => math::pow(b, x, rounded(b, dtype, y)),
        Binary::Atan2 => math::atan2(b, x, y),
        _ => unreachable!("{} is not defined for floats", op.name()),
    };
    settle(b, dtype, result)
}

pub fn fma(b: &Builder, dtype: DType, operands: [Value; 3]) -> Value {
    if dtype.bits() >= 32 {
        return b.fma(operands[0], operands[1], operands[2]);
    }
    let [x, y, z] = operands.map(|operand| b.convert(rounded(b, dtype, operand), Elem::F64));
    rounded(b, dtype, round_to_odd(b, b.mul_add(x, y, z)))
}

/// Rounds the mantissa as `dtype` stores it, then flushes what the narrower exponent cannot hold.
pub fn reduce_precision(
    b: &Builder,
    dtype: DType,
    x: Value,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> Value {
    let (own, bits) = (format(dtype), encode(b, dtype, x));
    let magnitude = b.and(bits, own.sign_bit() - 1);
    let mut reduced = magnitude;
    if let dropped @ 1.. = own.mantissa_bits.saturating_sub(mantissa_bits) {
        reduced = b.and(round_up_from(b, magnitude, dropped), -1i64 << dropped);
    }
    if exponent_bits < own.exponent_bits {
        let bias = (1 << (exponent_bits - 1)) - 1;
        let is_below = |exponent| b.lt(reduced, own.encode(2f64.powi(exponent)));
        let flushed = b.select(is_below(1 - bias), own.encode(0.0), reduced);
        reduced = b.select(is_below(bias + 1), flushed, own.encode(f64::INFINITY));
    } else if own.specials != Specials::Ieee {
        reduced = b.min(reduced, own.encode(f64::INFINITY));
    }
    let signed = b.or(reduced, b.xor(bits, magnitude));
    let (is_nan, number) = match own.specials {
        Specials::NanIsNegativeZero => (b.eq(bits, own.sign_bit()), b.select(b.eq(reduced, 0), 0, signed)),
        _ => (b.gt(magnitude, own.max_number_bits()), signed),
    };
    let nan = if mantissa_bits == 0 { b.constant(bits.ty(), own.encode(f64::INFINITY)) } else { bits };
    decode(b, dtype, b.select(is_nan, nan, number))
}

/// Rounds a result unless its type may carry excess precision.
fn settle(b: &Builder, dtype: DType, x: Value) -> Value {
    if dtype.bits() < 16 { rounded(b, dtype, x) } else { x }
}

/// The machine's maximum gives its second operand for a NaN or two zeros, so only the first needs care.
fn maximum(b: &Builder, x: Value, y: Value) -> Value {
    match with_bound(b, x, y) {
        Some((bound, other)) if bound.to_bits() == 0 => b.abs(b.max(bound, other)),
        Some((bound, other)) => b.max(bound, other),
        // A maximum is negative only if both operands are.
        None => b.select(b.ne(y, y), y, b.and_not(b.max(y, x), b.and_not(-0.0, y))),
    }
}

fn minimum(b: &Builder, x: Value, y: Value) -> Value {
    match with_bound(b, x, y) {
        Some((bound, other)) if bound == 0.0 && bound.is_sign_negative() => b.or(b.min(bound, other), bound),
        Some((bound, other)) => b.min(bound, other),
        // The two orders differ only for zeros and NaNs, where the union of their bits is right.
        None => b.or(b.min(x, y), b.min(y, x)),
    }
}

/// An operand that is a constant other than NaN, and the other operand.
fn with_bound(b: &Builder, x: Value, y: Value) -> Option<(f64, Value)> {
    let bound = |x| b.as_float(x).filter(|x| !x.is_nan());
    bound(y).map(|bound| (bound, x)).or_else(|| Some((bound(x)?, y)))
}
