//! Correctly rounded division.

use super::*;

/// Divisors with exponents within this of 0 keep every step clear of overflow and underflow.
const SAFE_EXPONENT: i32 = 60;

/// Dividers are slow, so whole numbers with a constant divisor, such as pixels, are multiplied by its reciprocal and
/// then corrected by the exact remainder. That rounds as dividing does: see Brisebarre, Muller and Raina,
/// "Accelerating correctly rounded floating-point division when the divisor is known in advance". For any other
/// dividend, checking its range costs as much as this saves.
pub fn quotient(b: &Builder, x: Value, y: Value) -> Value {
    if !b.is_whole(x) || !b.as_float(y).is_some_and(|y| y.log2().abs() < SAFE_EXPONENT.into()) {
        return b.div(x, y);
    }
    let reciprocal = b.div(1.0, y);
    let estimate = b.mul(x, reciprocal);
    b.if_fused(b.mul_add(b.mul_add(b.neg(estimate), y, x), reciprocal, estimate), b.div(x, y))
}
