//! The scalar ops, on the bits of single elements.

use std::cmp::Ordering;

use super::complex;
use crate::{Binary, DType, Direction, FloatFormat, Number, Scalar, Specials, Unary};

impl Scalar {
    /// The bits of the result. The operands' types must pass [`Self::result_dtype`].
    pub fn apply(self, dtypes: &[DType], bits: &[u128]) -> u128 {
        let dtype = dtypes[0];
        let number = |k: usize| Number::from_bits(dtype, bits[k]);
        match self {
            Self::Unary(op) => unary(op, dtype, bits[0]),
            Self::Binary(Binary::Complex) => bits[0] | bits[1] << dtype.bits(),
            Self::Binary(op) => match (number(0), number(1)) {
                (Number::Int(x), Number::Int(y)) => Number::Int(integer_binary(op, dtype, x, y)),
                (Number::Float(x), Number::Float(y)) => Number::Float(float_binary(op, x, y)),
                (x, y) => Number::Complex(complex::binary(op, x.to_complex(), y.to_complex())),
            }
            .to_bits(dtype),
            Self::Compare { direction, total: true } if dtype.is_float() => {
                holds(direction, Some(total_order(dtype, bits[0], bits[1]))).into()
            }
            Self::Compare { direction, .. } => holds(direction, order(number(0), number(1))).into(),
            Self::Select => bits[if bits[0] != 0 { 1 } else { 2 }],
            Self::Fma => {
                let [x, y, z] = [0, 1, 2].map(|k| number(k).to_f64());
                let single = || libm::fmaf(x as f32, y as f32, z as f32).into();
                Number::Float(if dtype == DType::F32 { single() } else { libm::fma(x, y, z) }).to_bits(dtype)
            }
            Self::Convert(to) if to == dtype => bits[0],
            Self::Convert(to) => number(0).to_bits(to),
            Self::Bitcast(_) => bits[0],
            Self::ReducePrecision { exponent_bits, mantissa_bits } => {
                let format = dtype.float_format().expect("only floats have a precision");
                let x = reduce_precision(number(0).to_f64(), format, exponent_bits, mantissa_bits);
                Number::Float(x).to_bits(dtype)
            }
        }
    }
}

/// Orders NaNs by sign and payload, and -0 before +0.
pub(super) fn total_order(dtype: DType, x: u128, y: u128) -> Ordering {
    if is_ieee(dtype) {
        let sign = 1 << (dtype.bits() - 1);
        let key = |bits: u128| if bits & sign == 0 { bits as i128 } else { !((bits ^ sign) as i128) };
        return key(x).cmp(&key(y));
    }
    match (Number::from_bits(dtype, x), Number::from_bits(dtype, y)) {
        (Number::Int(x), Number::Int(y)) => x.cmp(&y),
        (x, y) => x.to_f64().total_cmp(&y.to_f64()),
    }
}

fn is_ieee(dtype: DType) -> bool {
    dtype.float_format().is_some_and(|format| format.specials == Specials::Ieee)
}

fn order(x: Number, y: Number) -> Option<Ordering> {
    match (x, y) {
        (Number::Int(x), Number::Int(y)) => Some(x.cmp(&y)),
        _ => complex::order(x.to_complex(), y.to_complex()),
    }
}

fn holds(direction: Direction, order: Option<Ordering>) -> bool {
    let Some(order) = order else { return direction == Direction::Ne };
    match direction {
        Direction::Eq => order.is_eq(),
        Direction::Ne => order.is_ne(),
        Direction::Lt => order.is_lt(),
        Direction::Le => order.is_le(),
        Direction::Gt => order.is_gt(),
        Direction::Ge => order.is_ge(),
    }
}

fn unary(op: Unary, dtype: DType, bits: u128) -> u128 {
    let (part, sign) = (dtype.real().bits(), 1 << (dtype.bits() - 1));
    match (op, Number::from_bits(dtype, bits)) {
        (Unary::Real, _) => bits & ((1 << part) - 1),
        (Unary::Imag, _) if dtype.is_complex() => bits >> part,
        (Unary::Imag, _) => Number::Float(0.0).to_bits(dtype),
        (Unary::Not, _) => bits ^ ((sign << 1) - 1),
        (Unary::Popcnt, _) => bits.count_ones().into(),
        (Unary::Clz, _) => (bits.leading_zeros() - (128 - dtype.bits())).into(),
        (Unary::IsFinite, x) => x.to_f64().is_finite().into(),
        (Unary::Neg, _) if is_ieee(dtype) => bits ^ sign,
        (Unary::Abs, _) if is_ieee(dtype) => bits & !sign,
        (Unary::Abs, Number::Complex(z)) => Number::Float(libm::hypot(z.re, z.im)).to_bits(dtype.real()),
        (Unary::Abs, Number::Int(x)) => Number::Int(x.abs()).to_bits(dtype),
        (Unary::Neg, Number::Int(x)) => Number::Int(-x).to_bits(dtype),
        (Unary::Sign, Number::Int(x)) => Number::Int(x.signum()).to_bits(dtype),
        (_, Number::Complex(z)) => Number::Complex(complex::unary(op, z)).to_bits(dtype),
        (_, x) => Number::Float(float_unary(op, x.to_f64())).to_bits(dtype),
    }
}

fn float_unary(op: Unary, x: f64) -> f64 {
    use Unary::*;
    match op {
        Abs => x.abs(),
        Neg => -x,
        Sign if x == 0.0 => x,
        Sign => x.signum(),
        Ceil => x.ceil(),
        Floor => x.floor(),
        RoundEven => x.round_ties_even(),
        RoundAway => x.round(),
        Sqrt => x.sqrt(),
        Rsqrt => x.sqrt().recip(),
        Cbrt => libm::cbrt(x),
        Exp => libm::exp(x),
        Exp2 => libm::exp2(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log2 => libm::log2(x),
        Log1p => libm::log1p(x),
        Logistic if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        Logistic => 1.0 / (1.0 + libm::exp(-x)),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Tan => libm::tan(x),
        Tanh => libm::tanh(x),
        Erf => libm::erf(x),
        Not | Popcnt | Clz | IsFinite | Real | Imag => unreachable!("{} works on bits", op.name()),
    }
}

fn float_binary(op: Binary, x: f64, y: f64) -> f64 {
    use Binary::*;
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        Rem => libm::fmod(x, y),
        Max | Min if x.is_nan() || y.is_nan() => x + y,
        Max => std::cmp::max_by(x, y, f64::total_cmp),
        Min => std::cmp::min_by(x, y, f64::total_cmp),
        Pow => libm::pow(x, y),
        Atan2 => libm::atan2(x, y),
        And | Or | Xor | Shl | ShrLogical | ShrArithmetic | Complex => {
            unreachable!("{} works on bits", op.name())
        }
    }
}

/// The caller wraps the result to the width of `dtype`.
fn integer_binary(op: Binary, dtype: DType, x: i128, y: i128) -> i128 {
    use Binary::*;
    let unused = 128 - dtype.bits();
    let unsigned = |x: i128| (x as u128) << unused >> unused;
    let shift = unsigned(y).min(dtype.bits().into());
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x.wrapping_mul(y),
        Div => x.checked_div(y).unwrap_or(-1),
        Rem => x.checked_rem(y).unwrap_or(x),
        Max => x.max(y),
        Min => x.min(y),
        Pow if y < 0 && x.abs() != 1 => 0,
        Pow => (0..64).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if y >> bit & 1 == 1 { x } else { 1 })
        }),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << shift,
        ShrLogical => (unsigned(x) >> shift) as i128,
        ShrArithmetic => x << unused >> unused >> shift,
        Atan2 | Complex => unreachable!("{} is not defined for integers", op.name()),
    }
}

/// Rounds the mantissa as `format` stores it, then flushes what a narrower exponent cannot hold.
fn reduce_precision(x: f64, format: FloatFormat, exponent_bits: u32, mantissa_bits: u32) -> f64 {
    if x.is_nan() {
        return if mantissa_bits == 0 { f64::INFINITY } else { x };
    }
    let mut x = x;
    if x.is_finite() && x != 0.0 && mantissa_bits < format.mantissa_bits {
        let exponent = libm::ilogb(x).max(1 - format.bias);
        let scale = mantissa_bits as i32 - exponent;
        let scaled = libm::scalbn(x, scale);
        // With no mantissa left, a tie goes to the even exponent field.
        let down = mantissa_bits == 0 && scaled.abs() == 1.5 && (exponent + format.bias) % 2 == 0;
        x = libm::scalbn(if down { scaled.trunc() } else { scaled.round_ties_even() }, -scale);
    }
    if exponent_bits >= format.exponent_bits {
        return x;
    }
    let bias = (1 << (exponent_bits - 1)) - 1;
    match x.abs() {
        large if large >= libm::scalbn(1.0, bias + 1) => f64::INFINITY.copysign(x),
        small if small < libm::scalbn(1.0, 1 - bias) => 0f64.copysign(x),
        _ => x,
    }
}
