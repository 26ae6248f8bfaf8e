//! The exact remainder of a float division.

use super::*;

/// C's `fmod`, by long division. Each step takes a quotient of half a significand, so that its products with
/// the halves of the divisor are exact.
pub fn remainder(b: &Builder, x: Value, y: Value) -> Value {
    if b.as_float(y).is_some_and(|y| y.abs() >= 1.0 && y.is_finite() && y.to_bits() << 12 == 0) {
        // A power of two divides exactly.
        return with_sign(b, b.abs(b.mul_add(b.trunc(b.mul(x, b.div(1.0, y))), b.neg(y), x)), x);
    }
    let (dividend, divisor) = (b.abs(x), b.abs(y));
    let defined = b.and(b.lt(dividend, f64::INFINITY), b.gt(divisor, 0.0));
    let boost = 2f64.powi(MANTISSA_BITS.of(x));
    let normal = b.select(b.lt(divisor, MIN_NORMAL.of(x)), b.mul(divisor, boost), divisor);
    let unfinished = |rest| b.ge(b.abs(rest), divisor);
    let step = |rest: Value| {
        // Where the quotient could overflow, divide by a power of two times the divisor.
        let exponent = b.and(b.mul(rest, 2f64.powi(-64)), f64::INFINITY);
        let multiple = b.or(exponent, b.and_not(normal, f64::INFINITY));
        let multiple = b.select(b.gt(multiple, normal), multiple, divisor);
        let quotient = b.neg(upper_half(b, b.trunc(b.div(rest, multiple))));
        let next = halves(b, multiple).iter().fold(rest, |rest, &half| b.mul_add(quotient, half, rest));
        b.select(unfinished(rest), next, rest)
    };
    let start = b.select(defined, dividend, f64::NAN);
    let rest = b.while_(&[start], |rest| b.any(unfinished(rest[0])), |rest| vec![step(rest[0])])[0];
    // A quotient that rounded up leaves the rest just below zero.
    with_sign(b, b.abs(b.add(rest, b.select(b.lt(rest, 0.0), divisor, 0.0))), x)
}
