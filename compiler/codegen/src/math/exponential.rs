//! The exponential, and the functions that are built on it.
//!
//! All split their argument as `n ln 2 + r` with `|r| <= ln 2 / 2`, and put `n` in an exponent field.

use std::f64::consts::{LN_2, LOG2_E};

use super::*;

/// `(e^r - 1) / r`.
const EXP: Polynomial = PerPrecision(
    &[1.0, 0.49999994, 0.16666521, 0.04166829, 0.008368704, 0.0013818939],
    &[
        1.0,
        0.5000000000000011,
        0.16666666666666427,
        0.041666666666526714,
        0.008333333333487252,
        0.0013888888944502506,
        0.00019841269520164424,
        2.4801492189410124e-5,
        2.7557574917275276e-6,
        2.763058043638452e-7,
        2.500367598778255e-8,
    ],
);

/// `(2^r - 1) / r` for `|r| <= 1/2`.
const EXP2: Polynomial = PerPrecision(
    &[LN_2, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931],
    &[
        LN_2,
        0.24022650695910108,
        0.05550410866482172,
        0.009618129107601599,
        0.0013333558146546528,
        0.00015403530449045099,
        1.5252733633679076e-5,
        1.3215438831371654e-6,
        1.0178160186261596e-7,
        7.073233794751574e-9,
        4.438840374738521e-10,
    ],
);

/// `(e^r - 1 - r) / r²`.
const EXPM1: Polynomial = PerPrecision(
    &[0.49999997, 0.16666545, 0.041667446, 0.008366433, 0.0013869788],
    &[
        0.5000000000000006,
        0.16666666666666632,
        0.04166666666657509,
        0.008333333333368824,
        0.0013888888931901605,
        0.00019841269754744127,
        2.480150492264043e-5,
        2.755738095724865e-6,
        2.7626179652403474e-7,
        2.506104475688077e-8,
    ],
);

/// `(r coth r - 1) / r²` in powers of `r²`, for `|r| <= ln 2 / 4`.
const COTH: Polynomial = PerPrecision(
    &[0.3333325, -0.0221337],
    &[
        0.33333333333333204,
        -0.022222222221608374,
        0.0021164020222552813,
        -0.00021163391743442292,
        2.1186752681607234e-5,
    ],
);

/// `-ln(erfc x) / x - 1`, up to where erf rounds to 1.
const LOG_ERFC: Polynomial = PerPrecision(
    &[
        0.12837917,
        0.63661957,
        0.102776304,
        -0.01914782,
        -0.00016951175,
        0.0016756874,
        -0.0006373708,
        0.00011886361,
        -9.388222e-6,
    ],
    &[
        0.12837916709551256,
        0.6366197723675898,
        0.10277260330135807,
        -0.019128446993833374,
        -0.00020919484662806817,
        0.0016962076239560233,
        -0.0005901322325239515,
        2.5903889187575037e-5,
        6.442187300188543e-5,
        -2.9578115071849148e-5,
        3.172986776775705e-6,
        3.129434542371819e-6,
        -2.034211583735101e-6,
        5.686286183092853e-7,
        -1.0629434603436739e-8,
        -6.61977025229983e-8,
        3.47437712322944e-8,
        -1.081627479191974e-8,
        2.369530117844685e-9,
        -3.7751056870784113e-10,
        4.318641632684352e-11,
        -3.377982354613098e-12,
        1.621667388097816e-13,
        -3.607917164625216e-15,
    ],
);

/// Beyond these, `e^x` rounds to zero or to infinity.
pub(super) const UNDERFLOW: Constant = PerPrecision(-104.5, -746.0);
const OVERFLOW: Constant = PerPrecision(89.0, 710.0);

/// Below this, `e^x` vanishes beside 1.
const NEGLIGIBLE: Constant = PerPrecision(-18.0, -38.0);

pub fn exp(b: &Builder, x: Value) -> Value {
    exp_of_sum(b, x, None)
}

/// `e^(x + tail)`, for a small `tail`.
pub(super) fn exp_of_sum(b: &Builder, x: Value, tail: Option<Value>) -> Value {
    let x = clamp(b, x, UNDERFLOW.of(x), OVERFLOW.of(x));
    let (n, fields) = round_product(b, x, LOG2_E, 2 * BIAS.of(x));
    let r = tail.into_iter().fold(minus_ln_2(b, x, n), |r, tail| b.add(r, tail));
    scale(b, b.mul_add(horner(b, r, EXP.of(x)), r, 1.0), fields)
}

pub fn exp2(b: &Builder, x: Value) -> Value {
    let x = clamp(b, x, UNDERFLOW.of(x) * LOG2_E, OVERFLOW.of(x) * LOG2_E);
    let (n, fields) = round_product(b, x, 1.0, 2 * BIAS.of(x));
    let r = b.sub(x, n);
    scale(b, b.mul_add(horner(b, r, EXP2.of(x)), r, 1.0), fields)
}

pub fn expm1(b: &Builder, x: Value) -> Value {
    let clamped = clamp(b, x, NEGLIGIBLE.of(x), OVERFLOW.of(x));
    // Working on half of the result keeps the largest power of two finite.
    let (n, field) = round_product(b, clamped, LOG2_E, BIAS.of(x) - 1);
    let power = with_exponent_field(b, field);
    let half = b.mul_add(power, small_expm1(b, minus_ln_2(b, clamped, n)), b.sub(power, 0.5));
    b.select(b.lt(b.abs(x), 1e-20), x, b.add(half, half))
}

/// `c / (c + c e^-x)`, where a tiny `c` keeps the denominator finite while the result is subnormal.
pub fn logistic(b: &Builder, x: Value) -> Value {
    const LOG2_C: i32 = -64;
    let c = 2f64.powi(LOG2_C);
    let y = clamp(b, b.neg(x), NEGLIGIBLE.of(x), -UNDERFLOW.of(x));
    let (n, field) = round_product(b, y, LOG2_E, BIAS.of(x) + LOG2_C);
    let r = minus_ln_2(b, y, n);
    let fraction = b.mul_add(horner(b, r, EXP.of(x)), r, 1.0);
    b.div(c, b.mul_add(fraction, with_exponent_field(b, field), c))
}

/// With `|x| = n ln 2 / 2 + r` and `c = r coth r`, `e^2|x|` is `2^n (c + r) / (c - r)`. That quotient merges
/// with the one in `(e^2x - 1) / (e^2x + 1)`, and `c` needs only a very short polynomial.
pub fn tanh(b: &Builder, x: Value) -> Value {
    let a = b.min(-NEGLIGIBLE.of(x) / 2.0 + 1.0, b.abs(x));
    let (n, field) = round_product(b, a, 2.0 * LOG2_E, BIAS.of(x) - 1);
    // One part of ln 2 is enough, since the slope of tanh falls faster than `n` grows.
    let r = b.mul_add(n, -LN_2 / 2.0, a);
    let square = b.mul(r, r);
    let series = horner(b, square, COTH.of(x));
    let weight = b.sub(with_exponent_field(b, field), 0.5);
    let (numerator, denominator) = if x.elem() == Elem::F32 {
        let c = b.mul_add(series, square, 1.0);
        let sum = b.add(c, r);
        (b.mul_add(weight, sum, r), b.mul_add(weight, sum, c))
    } else {
        // ln 2 rounds worse in f64, so the error bound needs the leading 1 of `c` kept apart.
        let (tail, sum) = (b.mul(series, square), b.mul_add(series, square, r));
        (b.add(b.mul_add(weight, sum, r), weight), b.add(b.mul_add(weight, sum, tail), b.add(weight, 1.0)))
    };
    with_sign(b, b.div(numerator, denominator), x)
}

/// `1 - e^-u`, where `u = -ln(erfc |x|)` is smooth enough for one polynomial.
pub fn erf(b: &Builder, x: Value) -> Value {
    let a = b.min(PerPrecision(4.0, 6.0).of(x), b.abs(x));
    let u = b.mul_add(horner(b, a, LOG_ERFC.of(x)), a, a);
    let (n, field) = round_product(b, u, -LOG2_E, BIAS.of(x));
    let r = b.mul_add(n, -LN_2, b.neg(u));
    let power = with_exponent_field(b, field);
    with_sign(b, b.mul_add(b.neg(power), small_expm1(b, r), b.sub(1.0, power)), x)
}

/// `x - n ln 2`.
fn minus_ln_2(b: &Builder, x: Value, n: Value) -> Value {
    b.mul_add(n, -LN_2_LOW.of(x), b.mul_add(n, -LN_2_HIGH.of(x), x))
}

fn small_expm1(b: &Builder, r: Value) -> Value {
    b.mul_add(horner(b, r, EXPM1.of(r)), b.mul(r, r), r)
}

/// Multiplies by two powers of two, whose exponent fields add up to the low bits of `fields`. A single one
/// could reach neither the subnormals nor the top binade.
fn scale(b: &Builder, x: Value, fields: Value) -> Value {
    let first = b.ushr(bits(b, fields), 1);
    let second = b.sub(bits(b, fields), first);
    b.mul(b.mul(x, with_exponent_field(b, first)), with_exponent_field(b, second))
}
