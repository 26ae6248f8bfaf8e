//! Converts between `F32` and the bits of narrower floats, as [`FloatFormat`] defines them.

use xlift_hlo::{DType, FloatFormat, Specials};

use crate::kir::{BinaryOp, Builder, Elem, Op, UnaryOp, Value};

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
const QUIET: u32 = 1 << 22;

/// The nearest value that a float type holds.
pub fn rounded(b: &Builder, dtype: DType, x: Value) -> Value {
    if dtype.bits() >= 32 || is_exact(b, dtype, x) { x } else { decode(b, dtype, encode(b, dtype, x)) }
}

pub fn decode(b: &Builder, dtype: DType, bits: Value) -> Value {
    let wide = match dtype {
        DType::F16 => b.from_half(bits),
        DType::BF16 => b.shl(bits, 16),
        DType::F8E8M0FNU => b.select(b.eq(bits, 255), INFINITY | QUIET, b.max(b.shl(bits, 23), 1 << 22)),
        _ => decode_small(b, format(dtype), bits),
    };
    let x = b.bitcast(wide, Elem::F32);
    b.note_source(dtype as u32, x, bits);
    x
}

/// Rounds to nearest even.
pub fn encode(b: &Builder, dtype: DType, x: Value) -> Value {
    let bits = b.bitcast(x, Elem::I32);
    match dtype {
        _ if let Some(decoded) = b.source(dtype as u32, x) => decoded,
        DType::F16 => b.to_half(x),
        DType::BF16 if is_exact(b, dtype, x) => b.ushr(bits, 16),
        DType::BF16 => b.ushr(b.select(b.ne(x, x), b.or(bits, QUIET), round_up_from(b, bits, 16)), 16),
        DType::F8E8M0FNU => {
            // The least value, 2^-127, is subnormal as an f32, which moves the midpoint above it.
            let field = b.select(b.lt(bits, 3 << 21), 0, b.ushr(b.add(bits, 1 << 22), 23));
            b.select(b.gt(x, 0.0), field, 255)
        }
        _ => encode_small(b, format(dtype), x),
    }
}

/// Adds what makes dropping the low bits of an integer round it to nearest even.
pub fn round_up_from(b: &Builder, bits: Value, dropped: u32) -> Value {
    b.add(b.add(bits, (1i64 << (dropped - 1)) - 1), b.and(b.ushr(bits, dropped), 1))
}

pub fn format(dtype: DType) -> FloatFormat {
    dtype.float_format().expect("the type is a float")
}

/// Whether the way that a value was computed shows that it needs no rounding.
fn is_exact(b: &Builder, dtype: DType, x: Value) -> bool {
    match (dtype, b.op(x)) {
        (DType::BF16, _) => lower_half_is_zero(b, x, 6),
        (_, Op::Const(bits)) => {
            let value = f64::from(f32::from_bits(bits as u32));
            format(dtype).decode(format(dtype).encode(value)).to_bits() == value.to_bits()
        }
        _ => b.source(dtype as u32, x).is_some(),
    }
}

fn lower_half_is_zero(b: &Builder, x: Value, depth: usize) -> bool {
    use BinaryOp::*;
    let inst = b.so_far().inst(x).clone();
    let holds = |&arg: &Value| depth > 0 && arg.elem().bits() == 32 && lower_half_is_zero(b, arg, depth - 1);
    match inst.op {
        Op::Const(bits) => bits as u16 == 0,
        Op::Binary(Shl) => b.as_int(inst.args[1]) == Some(16),
        Op::Binary(And) => inst.args.iter().any(holds),
        Op::Binary(AndNot) => holds(&inst.args[0]),
        Op::Select => inst.args[1..].iter().all(holds),
        Op::Binary(Or | Xor | Min | Max) | Op::Unary(UnaryOp::Neg | UnaryOp::Abs) => {
            inst.args.iter().all(holds)
        }
        Op::Bitcast | Op::Splat | Op::Shuffle(_) => inst.args.iter().all(holds),
        _ => false,
    }
}

fn decode_small(b: &Builder, format: FloatFormat, bits: Value) -> Value {
    let width = format.exponent_bits + format.mantissa_bits;
    let magnitude = b.and(bits, (1 << width) - 1);
    let aligned = b.shl(magnitude, 23 - format.mantissa_bits);
    let subnormal = b.bitcast(b.mul(b.convert(magnitude, Elem::F32), format.decode(1)), Elem::I32);
    let normal = b.add(aligned, (127 - format.bias) << 23);
    let finite = b.select(b.lt(magnitude, 1 << format.mantissa_bits), subnormal, normal);
    let beyond = b.gt(magnitude, format.max_finite_bits());
    let unsigned = match format.specials {
        Specials::Ieee => b.select(beyond, b.or(aligned, INFINITY), finite),
        Specials::NanIsAllOnes => b.select(beyond, INFINITY | QUIET, finite),
        _ => finite,
    };
    let signed = b.or(unsigned, b.and(b.shl(bits, 31 - width), SIGN));
    match format.specials {
        Specials::NanIsNegativeZero => b.select(b.eq(bits, 1 << width), INFINITY | QUIET, signed),
        _ => signed,
    }
}

fn encode_small(b: &Builder, format: FloatFormat, x: Value) -> Value {
    let width = format.exponent_bits + format.mantissa_bits;
    let (a, dropped) = (b.abs(x), 23 - format.mantissa_bits);
    let normal = b.ushr(round_up_from(b, b.bitcast(a, Elem::I32), dropped), dropped);
    let normal = b.sub(normal, (127 - format.bias) << format.mantissa_bits);
    // The last place of this float is worth the least subnormal, so adding it rounds as the format does.
    let rounder = (format.decode(1) * f64::from(1 << 23)) as f32;
    let subnormal = b.sub(b.bitcast(b.add(a, rounder), Elem::I32), rounder.to_bits());
    let magnitude = b.select(b.lt(a, 2f64.powi(1 - format.bias)), subnormal, normal);
    let magnitude = b.min(magnitude, format.encode(f64::INFINITY));

    let sign = b.and(b.ushr(b.bitcast(x, Elem::I32), 31 - width), 1 << width);
    let (is_nan, nan) = (b.ne(x, x), format.encode(f64::NAN));
    match format.specials {
        Specials::Ieee => {
            let payload = b.and(b.ushr(b.bitcast(a, Elem::I32), dropped), (1 << format.mantissa_bits) - 1);
            let nan = b.select(b.eq(payload, 0), nan, b.or(magnitude, payload));
            b.or(b.select(is_nan, nan, magnitude), sign)
        }
        Specials::NanIsNegativeZero => b.select(b.eq(magnitude, 0), 0, b.or(magnitude, sign)),
        Specials::Finite => b.select(is_nan, nan, b.or(magnitude, sign)),
        _ => b.or(magnitude, sign),
    }
}
