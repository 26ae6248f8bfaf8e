//! Integer ops. They wrap, and nothing traps.

use xlift_hlo::{Binary, DType, Unary};

use super::encode;
use crate::kir::{BinaryOp, Builder, Elem, Value};

/// Drops the bits that `dtype` lacks, and extends what is left.
pub fn wrap(b: &Builder, dtype: DType, x: Value) -> Value {
    match unused_bits(dtype, x) {
        0 => x,
        unused if dtype.is_signed() => b.sshr(b.shl(x, unused), unused),
        _ => b.and(x, (1 << dtype.bits()) - 1),
    }
}

/// Undoes a [`wrap`], for a use that only needs the low bits.
pub fn low_bits(b: &Builder, dtype: DType, x: Value) -> Value {
    let function = b.so_far();
    let through = |op, x, constant: i64| {
        let (operand, other) = function.operands_of(x, op)?;
        (function.as_int(other) == Some(constant)).then_some(operand)
    };
    let original = match unused_bits(dtype, x).into() {
        0 => None,
        unused if dtype.is_signed() => {
            through(BinaryOp::SShr, x, unused).and_then(|x| through(BinaryOp::Shl, x, unused))
        }
        _ => through(BinaryOp::And, x, (1 << dtype.bits()) - 1),
    };
    original.unwrap_or(x)
}

pub fn unary(b: &Builder, op: Unary, dtype: DType, x: Value) -> Value {
    let result = match op {
        Unary::Abs if dtype.is_signed() => b.abs(x),
        Unary::Abs => x,
        Unary::Neg => b.neg(x),
        Unary::Sign if dtype.is_signed() => return b.sub(b.lt(x, 0), b.gt(x, 0)),
        Unary::Sign => b.and_not(1, b.eq(x, 0)),
        Unary::Not => b.not(x),
        Unary::Popcnt => b.popcnt(encode(b, dtype, x)),
        Unary::Clz => b.sub(b.clz(encode(b, dtype, x)), unused_bits(dtype, x)),
        _ => unreachable!("{} is not defined for integers", op.name()),
    };
    wrap(b, dtype, result)
}

pub fn binary(b: &Builder, op: Binary, dtype: DType, x: Value, y: Value) -> Value {
    let (last_bit, low) = (dtype.bits() - 1, |x| low_bits(b, dtype, x));
    let unless_oversized = |shifted| b.select(b.eq(b.and_not(y, last_bit), 0), shifted, 0);
    let unwrapped = match op {
        Binary::And => return b.and(x, y),
        Binary::Or => return b.or(x, y),
        Binary::Xor => return b.xor(x, y),
        Binary::Max => return if dtype.is_signed() { b.max(x, y) } else { b.umax(x, y) },
        Binary::Min => return if dtype.is_signed() { b.min(x, y) } else { b.umin(x, y) },
        Binary::Rem => return divide(b, dtype, x, y).1,
        Binary::Add => b.add(low(x), low(y)),
        Binary::Sub => b.sub(low(x), low(y)),
        Binary::Mul => multiply(b, low(x), low(y)),
        Binary::Div => divide(b, dtype, x, y).0,
        Binary::Pow => power(b, dtype, x, y),
        Binary::Shl => unless_oversized(b.shl(x, y)),
        Binary::ShrLogical => unless_oversized(b.ushr(encode(b, dtype, x), y)),
        Binary::ShrArithmetic => {
            let signed = DType::integer(true, dtype.bits()).expect("each width has a signed type");
            b.sshr(if dtype.is_signed() { x } else { wrap(b, signed, x) }, b.umin(y, last_bit))
        }
        Binary::Atan2 | Binary::Complex => unreachable!("{} is not defined for integers", op.name()),
    };
    wrap(b, dtype, unwrapped)
}

/// The product of `I32`s that fit 16 bits, which x86 vectors find twice as fast as any other.
pub fn short_product(b: &Builder, x: Value, y: Value) -> Value {
    let (x, y) = if x.lanes() < y.lanes() { (y, x) } else { (x, y) };
    if x.ty().is_vector() { b.dot_pairs(x, b.and(y, 0xffff)) } else { b.mul(x, y) }
}

/// Vectors have no 64-bit product, so one by a constant of two bits is cheaper as shifts.
fn multiply(b: &Builder, x: Value, y: Value) -> Value {
    let (x, y) = if b.as_int(x).is_some() { (y, x) } else { (x, y) };
    match b.as_int(y) {
        Some(factor @ 1..) if factor.count_ones() == 2 && x.ty().is_vector() && x.elem() == Elem::I64 => {
            b.add(b.shl(x, factor.ilog2()), b.shl(x, factor.trailing_zeros()))
        }
        _ => b.mul(x, y),
    }
}

fn unused_bits(dtype: DType, x: Value) -> u32 {
    x.elem().bits() as u32 - dtype.bits()
}

/// The quotient and the remainder. Dividing by zero gives all ones and `x`.
fn divide(b: &Builder, dtype: DType, x: Value, y: Value) -> (Value, Value) {
    let quotient = match b.as_int(y) {
        Some(0) => b.constant(x.ty(), -1),
        Some(-1) if dtype.is_signed() => b.neg(x),
        Some(divisor @ 1..) if divisor.count_ones() == 1 => {
            if !dtype.is_signed() {
                return (b.udiv(x, y), b.urem(x, y));
            }
            b.sshr(b.add(x, b.and(b.lt(x, 0), divisor - 1)), divisor.ilog2())
        }
        // Lowering turns these into multiplications.
        Some(_) if dtype.bits() >= 32 || x.elem().is_narrow() => {
            unless_short(b, x, y, || if dtype.is_signed() { b.div(x, y) } else { b.udiv(x, y) })
        }
        _ => b.or(unless_short(b, x, y, || any_quotient(b, dtype, x, y)), b.eq(y, 0)),
    };
    let is_short = dtype.bits() < 16 && !quotient.elem().is_narrow();
    (quotient, b.sub(x, if is_short { short_product(b, quotient, y) } else { b.mul(quotient, y) }))
}

/// Gives anything for a divisor of zero.
fn any_quotient(b: &Builder, dtype: DType, x: Value, y: Value) -> Value {
    // Vectors divide only as floats, which is exact while the significand has bits to spare.
    let is_vector = x.ty().is_vector() || y.ty().is_vector();
    let through = |float| b.div(b.convert(x, float), b.convert(y, float));
    let unsigned = |x| b.convert_unsigned(x, Elem::F64);
    let overflows = || b.and(b.eq(x, x.elem().sign_bit()), b.eq(y, -1));
    match dtype {
        _ if is_vector && dtype.bits() < 32 => b.convert(through(Elem::F32), Elem::I32),
        DType::I32 if is_vector => b.select(overflows(), x, b.convert(through(Elem::F64), Elem::I32)),
        DType::U32 if is_vector => b.convert_unsigned(b.div(unsigned(x), unsigned(y)), Elem::I32),
        _ if dtype.is_signed() => b.div(x, b.select(b.or(b.eq(y, 0), overflows()), 1, y)),
        _ => b.udiv(x, b.select(b.eq(y, 0), 1, y)),
    }
}

/// 64-bit lanes divide one at a time, in `general`, unless all of them fit the mantissa of an f64.
fn unless_short(b: &Builder, x: Value, y: Value, general: impl FnOnce() -> Value) -> Value {
    const SHIFT: f64 = (1u64 << 52) as f64;
    if x.elem() != Elem::I64 || x.lanes().max(y.lanes()) == 1 {
        return general();
    }
    let through_floats = || {
        let [x, y] = [x, y].map(|n| b.sub(b.bitcast(b.or(n, SHIFT.to_bits()), Elem::F64), SHIFT));
        vec![b.xor(b.bitcast(b.add(b.floor(b.div(x, y)), SHIFT), Elem::I64), SHIFT.to_bits())]
    };
    b.if_(b.all(b.eq(b.ushr(b.or(x, y), 52), 0)), through_floats, || vec![general()])[0]
}

/// By repeated squaring. A negative exponent gives 0 unless the base is 1 or -1.
fn power(b: &Builder, dtype: DType, x: Value, y: Value) -> Value {
    let ty = x.ty().with_lanes(x.lanes().max(y.lanes()));
    let one = b.constant(ty, 1);
    if let Some(exponent @ 0..=0xffff) = b.as_int(y) {
        return (0..exponent.cast_unsigned().bit_width()).rev().fold(one, |power, bit| {
            let square = b.mul(power, power);
            if exponent >> bit & 1 == 1 { b.mul(square, x) } else { square }
        });
    }
    let negative = if dtype.is_signed() { b.lt(y, 0) } else { b.constant(y.ty(), 0) };
    let step = |state: &[Value]| {
        let (power, base, exponent) = (state[0], state[1], state[2]);
        let power = b.select(b.eq(b.and(exponent, 1), 0), power, b.mul(power, base));
        vec![power, b.mul(base, base), b.ushr(exponent, 1)]
    };
    let start = [one, x, b.select(negative, b.and(y, 1), y)];
    let power = b.while_(&start, |state| b.any(b.ne(state[2], 0)), step)[0];
    b.select(b.and_not(negative, b.eq(b.abs(x), 1)), 0, power)
}
