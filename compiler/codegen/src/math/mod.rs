//! The elementary functions, for `F32` and `F64` scalars and vectors, with no library calls.
//!
//! Each is within 3 ULP over its whole domain, with or without a fused multiply-add, and a lane's result
//! never depends on its neighbours. One algorithm serves both precisions: only the constants differ.
//! Polynomials are minimax fits, weighted by the relative error of the final result, with the constant
//! term first.

mod exponential;
mod logarithm;
mod power;
mod quotient;
mod remainder;
mod trigonometry;

pub use exponential::{erf, exp, exp2, expm1, logistic, tanh};
pub use logarithm::{log, log1p, log2};
pub use power::{cbrt, pow, rsqrt};
pub use quotient::quotient;
pub use remainder::remainder;
pub use trigonometry::{atan2, cos, sin, tan};

use crate::kir::{Builder, Elem, Value};

/// A constant, in single and in double precision.
#[derive(Clone, Copy)]
struct PerPrecision<T>(T, T);

impl<T> PerPrecision<T> {
    fn of(self, x: Value) -> T {
        if x.elem() == Elem::F32 { self.0 } else { self.1 }
    }
}

type Constant = PerPrecision<f64>;
type Polynomial = PerPrecision<&'static [f64]>;

const MANTISSA_BITS: PerPrecision<i32> = PerPrecision(23, 52);
const BIAS: PerPrecision<i32> = PerPrecision(127, 1023);
const MIN_NORMAL: Constant = PerPrecision(f32::MIN_POSITIVE as f64, f64::MIN_POSITIVE);

/// A sum with this has no fraction bits, and holds the rounded addend in the low bits of its mantissa.
const ROUNDER: Constant = PerPrecision((3 << 22) as f64, (3i64 << 51) as f64);

/// ln 2 in two parts. The first is short enough for its product with any exponent to be exact.
const LN_2_HIGH: Constant = PerPrecision(0.693145751953125, 0.6931471805601177);
const LN_2_LOW: Constant = PerPrecision(1.428606765330187e-6, -1.7239444525614835e-13);

/// `magnitude`, which must have its sign bit clear, with the sign of `sign`.
pub fn with_sign(b: &Builder, magnitude: Value, sign: Value) -> Value {
    b.or(magnitude, b.and(sign, -0.0))
}

fn bits(b: &Builder, x: Value) -> Value {
    b.bitcast(x, x.elem().int())
}

fn from_bits(b: &Builder, bits: Value) -> Value {
    b.bitcast(bits, bits.elem().float())
}

fn horner(b: &Builder, x: Value, coefficients: &[f64]) -> Value {
    let terms = coefficients.iter().rev().map(|&coefficient| b.constant(x.ty(), coefficient));
    terms.reduce(|sum, coefficient| b.mul_add(sum, x, coefficient)).expect("a polynomial has terms")
}

/// Keeps NaN.
fn clamp(b: &Builder, x: Value, low: f64, high: f64) -> Value {
    b.min(high, b.max(low, x))
}

/// Rounds `x * factor` to an integer `n`. Returns `n`, and a float whose low bits hold `n + offset`.
fn round_product(b: &Builder, x: Value, factor: f64, offset: i32) -> (Value, Value) {
    let rounder = ROUNDER.of(x) + f64::from(offset);
    let shifted = b.mul_add(x, factor, rounder);
    (b.sub(shifted, rounder), shifted)
}

/// The float whose exponent field is in the low bits of `field`.
fn with_exponent_field(b: &Builder, field: Value) -> Value {
    from_bits(b, b.shl(bits(b, field), MANTISSA_BITS.of(from_bits(b, field))))
}

/// The leading half of a float's significand. The product of two such halves is exact.
fn upper_half(b: &Builder, x: Value) -> Value {
    from_bits(b, b.and(bits(b, x), -1i64 << (MANTISSA_BITS.of(x) / 2 + 1)))
}

fn halves(b: &Builder, x: Value) -> [Value; 2] {
    let upper = upper_half(b, x);
    [upper, b.sub(x, upper)]
}

/// `x * y + addend` for an addend that nearly cancels the product, which is not rounded first.
fn cancel_product(b: &Builder, x: Value, y: Value, addend: Value) -> Value {
    let ([x1, x2], [y1, y2]) = (halves(b, x), halves(b, y));
    let terms = [(x1, y1), (x1, y2), (x2, y1), (x2, y2)];
    b.if_fused(b.mul_add(x, y, addend), terms.iter().fold(addend, |sum, &(x, y)| b.mul_add(x, y, sum)))
}

/// A rounded product and its error.
fn two_product(b: &Builder, x: Value, y: Value) -> (Value, Value) {
    let product = b.mul(x, y);
    (product, cancel_product(b, x, y, b.neg(product)))
}

/// A rounded sum and its error, provided that `larger` is zero or at least as large as `smaller`.
fn ordered_two_sum(b: &Builder, larger: Value, smaller: Value) -> (Value, Value) {
    let sum = b.add(larger, smaller);
    (sum, b.sub(smaller, b.sub(sum, larger)))
}
