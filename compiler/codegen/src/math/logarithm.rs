//! Logarithms.
//!
//! All split their argument as `2^k (1 + f)` with `1 + f` between `√½` and `√2`, and use
//! `ln(1 + f) = 2 atanh s` with `s = f / (2 + f)`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::*;

/// `(2 atanh(s) / s - 2) / s²` in powers of `s²`.
const ATANH: Polynomial = PerPrecision(
    &[0.66666776, 0.39977568, 0.2987146],
    &[
        0.6666666666666735,
        0.3999999999940984,
        0.28571428743501187,
        0.222221984542414,
        0.18183570767075327,
        0.15313878977416812,
        0.1479773451769802,
    ],
);

/// The same series past its first term of 2/3, fitted for more than the working precision.
const ATANH_TAIL: Polynomial = PerPrecision(
    &[0.40000153, 0.28547087, 0.23419763],
    &[
        0.4000000000000227,
        0.28571428570091356,
        0.22222222521438076,
        0.18181784230451187,
        0.15386763807620607,
        0.1325666292971027,
        0.13197801011610585,
    ],
);

/// What rounding takes from 2/3 and from `log2 e`.
const TWO_THIRDS_LOW: Constant = PerPrecision(-1.9868214925130207e-8, 3.700743415417188e-17);
const LOG2_E_LOW: Constant = PerPrecision(1.9259629911266175e-8, 2.0355273740931033e-17);

pub fn log(b: &Builder, x: Value) -> Value {
    let (k, f) = split(b, x);
    let (s, series) = atanh_terms(b, f);
    b.mul_add(k, LN_2, b.mul_add(s, series, f))
}

pub fn log2(b: &Builder, x: Value) -> Value {
    let (k, f) = split(b, x);
    let (s, series) = atanh_terms(b, f);
    let tail = b.mul_add(b.mul(s, LOG2_E), series, b.mul(f, LOG2_E_LOW.of(x)));
    b.add(k, b.mul_add(f, LOG2_E, tail))
}

pub fn log1p(b: &Builder, x: Value) -> Value {
    let sum = b.add(x, 1.0);
    let lost = b.sub(x, b.sub(sum, 1.0));
    let (k, f) = split_normal(b, sum);
    let (s, series) = atanh_terms(b, f);
    let result = b.mul_add(k, LN_2, b.add(f, b.mul_add(s, series, b.div(lost, sum))));
    // Only the zeros and the infinities equal their doubles.
    below_domain(b, sum, b.select(b.eq(b.add(x, x), x), x, result))
}

/// The logarithm as a sum of two floats, good to about 12 more bits than one. Where the first is not finite,
/// the second means nothing.
pub(super) fn precise_log(b: &Builder, x: Value) -> (Value, Value) {
    let (k, f) = split(b, x);
    let reciprocal = b.div(1.0, b.add(f, 2.0));
    let s = b.mul(f, reciprocal);
    let twice_s = b.add(s, s);
    let s_low = b.mul(cancel_product(b, b.neg(s), f, b.sub(f, twice_s)), reciprocal);

    let (square, square_low) = two_product(b, s, s);
    let (cube, cube_low) = two_product(b, square, s);
    let cube_low = b.mul_add(square_low, s, cube_low);
    let tail = b.mul_add(horner(b, square, ATANH_TAIL.of(x)), square, TWO_THIRDS_LOW.of(x));
    let (factor, factor_low) = ordered_two_sum(b, b.constant(x.ty(), 2.0 / 3.0), tail);
    let (rest, low) = two_product(b, cube, factor);
    let low = b.mul_add(cube, factor_low, b.mul_add(cube_low, factor, low));
    // The slope of `2 atanh s` is `2 / (1 - s²)`.
    let low = b.mul_add(s_low, horner(b, square, &[2.0; 3]), low);

    let (sum, first_error) = ordered_two_sum(b, b.mul(k, LN_2_HIGH.of(x)), twice_s);
    let (sum, second_error) = ordered_two_sum(b, sum, rest);
    (sum, b.mul_add(k, LN_2_LOW.of(x), b.add(b.add(first_error, second_error), low)))
}

/// `k` and `f`. Where the logarithm is infinite or NaN, so is `k`, and `f` is some number in its range.
pub(super) fn split(b: &Builder, x: Value) -> (Value, Value) {
    const BOOST: i32 = 64;
    let (k, f) = split_normal(b, x);
    let mend = || {
        let subnormal = b.lt(x, MIN_NORMAL.of(x));
        let (k, f) = split_normal(b, b.select(subnormal, b.mul(x, 2f64.powi(BOOST)), x));
        let k = b.sub(k, b.select(subnormal, f64::from(BOOST), 0.0));
        vec![below_domain(b, x, b.select(b.lt(x, f64::INFINITY), k, x)), f]
    };
    // Adding 1 to the exponent field makes infinities and NaNs negative, and leaves only positive normals large.
    let unit = 1i64 << MANTISSA_BITS.of(x);
    let is_unusual = b.lt(b.add(bits(b, x), unit), 2 * unit);
    let parts = b.if_(b.any(is_unusual), mend, || vec![k, f]);
    (parts[0], parts[1])
}

fn split_normal(b: &Builder, x: Value) -> (Value, Value) {
    let bits_of = |constant: f64| bits(b, b.constant(x.ty(), constant));
    let (least, width) = (bits_of(FRAC_1_SQRT_2), MANTISSA_BITS.of(x));
    // This carries into the exponent field from √2 up.
    let raised = b.add(bits(b, x), b.sub(bits_of(1.0), least));
    let field = from_bits(b, b.or(b.ushr(raised, width), bits_of(ROUNDER.of(x))));
    let significand = from_bits(b, b.add(b.and(raised, (1i64 << width) - 1), least));
    (b.sub(field, ROUNDER.of(x) + f64::from(BIAS.of(x))), b.sub(significand, 1.0))
}

/// Two factors of `ln(1 + f) - f`.
fn atanh_terms(b: &Builder, f: Value) -> (Value, Value) {
    let s = b.div(f, b.add(f, 2.0));
    let square = b.mul(s, s);
    (s, b.mul_add(horner(b, square, ATANH.of(f)), square, b.neg(f)))
}

fn below_domain(b: &Builder, x: Value, logarithm: Value) -> Value {
    b.or(b.select(b.eq(x, 0.0), f64::NEG_INFINITY, logarithm), from_bits(b, b.lt(x, 0.0)))
}
