//! Powers and roots.

use super::exponential::{UNDERFLOW, exp_of_sum};
use super::logarithm::{precise_log, split};
use super::*;

/// A first guess at `∛(1 + f)`, good to 10 bits.
const CBRT: &[f64] = &[0.9998907, 0.33870807, -0.10747608];

/// The parabola through `∛(2^j)` for `j` of -1, 0 and 1.
const CBRT_OF_POWER: &[f64] = &[1.0, 0.23311026, 0.02681079];

pub fn rsqrt(b: &Builder, x: Value) -> Value {
    b.div(1.0, b.sqrt(x))
}

pub fn cbrt(b: &Builder, x: Value) -> Value {
    let (k, f) = split(b, b.abs(x));
    let (third, field) = round_product(b, k, 1.0 / 3.0, BIAS.of(x));
    let j = b.mul_add(third, -3.0, k);
    let power = with_exponent_field(b, b.add(j, ROUNDER.of(x) + f64::from(BIAS.of(x))));
    let cube = b.mul_add(f, power, power);
    let mut root = b.mul(horner(b, f, CBRT), horner(b, j, CBRT_OF_POWER));
    // Each step of Halley's method triples the number of good bits.
    for _ in 0..PerPrecision(1, 2).of(x) {
        let excess = cancel_product(b, b.mul(root, root), root, b.neg(cube));
        let slope = b.mul_add(cube, -3.0, b.mul(excess, -2.0));
        root = b.mul_add(root, b.div(excess, slope), root);
    }
    let root = with_sign(b, b.mul(root, with_exponent_field(b, field)), x);
    // Zeros, infinities and NaN fail this test, and are their own roots.
    b.select(b.lt(b.abs(x), b.abs(b.add(x, x))), root, x)
}

/// C's `pow`, with all its special cases.
pub fn pow(b: &Builder, x: Value, y: Value) -> Value {
    let lanes = x.lanes().max(y.lanes());
    if let Some(result) = b.as_float(y).and_then(|y| simple_power(b, x, y)) {
        return b.splat(result, lanes);
    }
    let (log, log_low) = precise_log(b, b.abs(x));
    // This makes infinite exponents finite, and leaves each result as it was.
    let exponent = clamp(b, y, -1e30, 1e30);
    let (product, low) = two_product(b, exponent, log);
    let low = b.select(b.lt(b.abs(product), -UNDERFLOW.of(x)), b.mul_add(exponent, log_low, low), 0.0);
    let magnitude = exp_of_sum(b, product, Some(low));

    let is_fraction = |y| b.ne(b.nearest(y), y);
    let is_odd = b.and_not(is_fraction(b.mul(y, 0.5)), is_fraction(y));
    let result = b.or(magnitude, b.and(x, b.select(is_odd, -0.0, 0.0)));
    let undefined = b.and(is_fraction(y), b.and(b.lt(x, 0.0), b.gt(x, f64::NEG_INFINITY)));
    b.select(b.or(b.eq(x, 1.0), b.eq(y, 0.0)), 1.0, b.select(undefined, f64::NAN, result))
}

/// The powers that a few operations give within the error bound.
fn simple_power(b: &Builder, x: Value, y: f64) -> Option<Value> {
    let square = |x| b.mul(x, x);
    // Unlike the square root, a power of 1/2 takes -0 and -inf as positive.
    let root = || b.sqrt(b.select(b.eq(x, f64::NEG_INFINITY), f64::INFINITY, b.add(x, 0.0)));
    Some(match y {
        -2.0 => square(b.div(1.0, x)),
        -1.0 => b.div(1.0, x),
        -0.5 => b.div(1.0, root()),
        0.0 => b.constant(x.ty(), 1.0),
        0.5 => root(),
        1.0 => x,
        1.5 => b.mul(root(), b.abs(x)),
        2.0 => square(x),
        3.0 => b.mul(square(x), x),
        4.0 => square(square(x)),
        _ => return None,
    })
}
