//! The circular functions.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_4, PI};

use super::*;
use crate::kir::Ty;

/// `(sin(r) / r - 1) / r²` in powers of `r²`, for `|r|` up to just past π/2.
const SIN: Polynomial = PerPrecision(
    &[-0.1666666, 0.0083330665, -0.00019809439, 2.6051334e-6],
    &[
        -0.16666666666666666,
        0.008333333333333203,
        -0.00019841269841210527,
        2.7557319211157096e-6,
        -2.5052106861516713e-8,
        1.6058938646269728e-10,
        -7.642953877323663e-13,
        2.7206932443036313e-15,
    ],
);

/// `(r cot r - 1) / r²` in powers of `r²`, for `|r|` up to just past π/4.
const COT: Polynomial = PerPrecision(
    &[-0.33333305, -0.022226568, -0.0020961033, -0.0002484169],
    &[
        -0.33333333333333465,
        -0.02222222222213868,
        -0.0021164021182231286,
        -0.0002116401922354711,
        -2.13779157949964e-5,
        -2.1639824731445286e-6,
        -2.2019328137624415e-7,
        -2.0984208571473136e-8,
        -3.1194824668048603e-9,
    ],
);

/// `(atan(t) / t - 1) / t²` in powers of `t²`, for `|t| <= 1/2`.
const ATAN: Polynomial = PerPrecision(
    &[-0.33333236, 0.19994296, -0.1417588, 0.10164247, -0.051396485],
    &[
        -0.33333333333332993,
        0.1999999999990567,
        -0.14285714276591763,
        0.11111110667895646,
        -0.09090896437329882,
        0.07692076737346068,
        -0.06663837765144599,
        0.0585847245571843,
        -0.05122737035880518,
        0.04188455561138392,
        -0.027464828998579653,
        0.010136849671221693,
    ],
);

/// Floats that add up to π.
const PI_PARTS: PerPrecision<[f64; 3]> = PerPrecision(
    [PI, -8.742277657347586e-8, -3.4302490200117637e-15],
    [PI, 1.2246467991473532e-16, -2.9947698097183397e-33],
);

/// The largest angles that those parts can reduce, with a fused multiply-add and without.
const FUSED_LIMIT: Constant = PerPrecision(1e5, 1e9);
const PLAIN_LIMIT: Constant = PerPrecision(1e3, 1e6);

/// The fraction of `1 / 2π`, 24 bits at a time.
const TURNS_PER_RADIAN: [u64; 48] = [
    0x28be60, 0xdb9391, 0x054a7f, 0x09d5f4, 0x7d4d37, 0x7036d8, 0xa5664f, 0x10e410, 0x7f9458, 0xeaf7ae,
    0xf1586d, 0xc91b8e, 0x909374, 0xb80192, 0x4bba82, 0x746487, 0x3f877a, 0xc72c4a, 0x69cfba, 0x208d7d,
    0x4baed1, 0x213a67, 0x1c09ad, 0x17df90, 0x4e6475, 0x8e60d4, 0xce7d27, 0x2117e2, 0xef7e4a, 0x0ec7fe,
    0x25fff7, 0x816603, 0xfbcbc4, 0x62d682, 0x9b47db, 0x4d9fb3, 0xc9f2c2, 0x6dd3d1, 0x8fd9a7, 0x97fa8b,
    0x5d49ee, 0xb1faf9, 0x7c5ecf, 0x41ce7d, 0xe294a4, 0xba9afe, 0xd7ec47, 0xe35742,
];

pub fn sin(b: &Builder, x: Value) -> Value {
    let (r, odd) = reduce(b, b.abs(x), 1.0, false);
    b.xor(small_sin(b, r), b.xor(from_bits(b, odd), b.and(x, -0.0)))
}

pub fn cos(b: &Builder, x: Value) -> Value {
    let (r, odd) = reduce(b, b.abs(x), 1.0, true);
    b.xor(small_sin(b, r), from_bits(b, odd))
}

pub fn tan(b: &Builder, x: Value) -> Value {
    let (r, odd) = reduce(b, b.abs(x), 0.5, false);
    let square = b.mul(r, r);
    let c = b.mul_add(horner(b, square, COT.of(x)), square, 1.0);
    let is_odd = b.lt(odd, 0);
    let ratio = b.div(b.select(is_odd, c, r), b.select(is_odd, r, c));
    b.xor(ratio, b.xor(from_bits(b, odd), b.and(x, -0.0)))
}

/// A whole number of eighths of a turn, plus or minus the arctangent of a ratio of at most 1/2.
pub fn atan2(b: &Builder, y: Value, x: Value) -> Value {
    let (across, up) = (b.abs(x), b.abs(y));
    let (short, long) = (b.min(across, up), b.max(across, up));
    // For an `x` of 1, nothing overflows or is 0 / 0, and a NaN is both `short` and `long`.
    let is_atan = b.as_float(x) == Some(1.0);
    let diagonal = b.ge(short, b.mul(long, 0.5));
    let diagonal = if is_atan { diagonal } else { b.and(diagonal, b.gt(short, 0.0)) };
    let shrink = |x| if is_atan { x } else { b.mul(x, b.select(b.gt(long, 1e30), 0.25, 1.0)) };
    let [short_side, long_side] = [short, long].map(shrink);
    let numerator = b.sub(short_side, b.select(diagonal, long_side, 0.0));
    let t = b.div(numerator, b.add(long_side, b.select(diagonal, short_side, 0.0)));
    let t = if is_atan { t } else { b.select(b.eq(short, long), 0.0, t) };

    let (steep, left) = (b.gt(up, across), b.lt(bits(b, x), 0));
    let eighths = b.or(b.select(diagonal, 1.0, 0.0), b.select(b.and_not(steep, diagonal), 2.0, 0.0));
    let eighths = b.select(left, b.sub(4.0, eighths), eighths);
    let t = b.xor(t, b.select(b.xor(steep, left), -0.0, 0.0));
    let square = b.mul(t, t);
    let low = b.mul(eighths, PI_PARTS.of(x)[1] / 4.0);
    let angle = b.add(t, b.mul_add(b.mul(t, square), horner(b, square, ATAN.of(x)), low));
    let (result, sum) = (with_sign(b, b.mul_add(eighths, FRAC_PI_4, angle), y), b.add(across, up));
    if is_atan { result } else { b.or(result, from_bits(b, b.ne(sum, sum))) }
}

fn small_sin(b: &Builder, r: Value) -> Value {
    let square = b.mul(r, r);
    // Rounding could carry the peak past 1, where an arcsine would be NaN.
    clamp(b, b.mul_add(b.mul(r, square), horner(b, square, SIN.of(r)), r), -1.0, 1.0)
}

/// Writes an angle that is not negative as `n * period * π + r`, with `n` half an integer less if `halfway`.
/// Returns the smallest such `r`, and the lowest bit of the integer in the place of a sign bit.
fn reduce(b: &Builder, angle: Value, period: f64, halfway: bool) -> (Value, Value) {
    let nearest_multiple = |x: Value, factor: f64| {
        if halfway {
            let shifted = b.add(b.mul_add(x, factor, 0.5), ROUNDER.of(x));
            (b.sub(b.sub(shifted, ROUNDER.of(x)), 0.5), shifted)
        } else {
            round_product(b, x, factor, 0)
        }
    };
    let constant = |x: f64| b.constant(angle.ty(), x);
    let parts = PI_PARTS.of(angle).map(|part| part * period);

    let (n, shifted) = nearest_multiple(angle, FRAC_1_PI / period);
    let r = parts[..2].iter().fold(angle, |r, &part| {
        let [upper, lower] = halves(b, constant(-part));
        b.if_fused(b.mul_add(n, -part, r), b.mul_add(n, lower, b.mul_add(n, upper, r)))
    });
    let r = b.mul_add(n, -parts[2], r);

    let huge = b.gt(angle, b.if_fused(constant(FUSED_LIMIT.of(angle)), constant(PLAIN_LIMIT.of(angle))));
    let mend = || {
        let (high, low) = fraction_of_turn(b, angle);
        let (n, huge_shifted) = nearest_multiple(high, 2.0 / period);
        let rest = b.mul_add(high, 2.0 / period, b.neg(n));
        let (product, error) = two_product(b, rest, constant(parts[0]));
        let huge_r = b.add(product, b.mul_add(rest, parts[1], b.mul_add(low, 2.0 * PI, error)));
        vec![b.select(huge, huge_r, r), b.select(huge, huge_shifted, shifted)]
    };
    let reduced = b.if_(b.any(huge), mend, || vec![r, shifted]);
    (reduced[0], b.shl(bits(b, reduced[1]), angle.elem().bits() - 1))
}

/// `angle / 2π` less its nearest integer, as a sum of two floats. This is long multiplication, with digits so
/// short that each product is exact and whole turns can be dropped as they appear.
fn fraction_of_turn(b: &Builder, angle: Value) -> (Value, Value) {
    let (digit_bits, count) = PerPrecision((12, 16), (24, 48)).of(angle);
    let digit = |i: usize| {
        let end = (i + 1) * digit_bits;
        TURNS_PER_RADIAN[(end - 1) / 24] >> (end % 24) & ((1 << digit_bits) - 1)
    };
    let table = b.stack_slot(4 * count);
    for start in (0..count).step_by(16) {
        let digits: [u64; 16] = std::array::from_fn(|i| digit(start + i));
        b.store(b.add(table, 4 * start), b.lane_constants(Elem::I32, &digits));
    }
    let fraction = |x| b.sub(x, b.nearest(x));
    let ([upper, lower], zero) = (halves(b, angle), b.constant(angle.ty(), 0.0));
    // The two halves take turns, which keeps the loop's body short.
    let state = b.for_(0, 2 * count, 1, &[upper, lower, zero, zero], |i, state| {
        let (half, other_half, high, low) = (state[0], state[1], state[2], state[3]);
        let half = b.mul(half, 0.5f64.powi(digit_bits as i32));
        let digit = b.convert(b.load(Ty::I32, b.index(table, b.ushr(i, 1), 4)), angle.elem());
        let term = fraction(b.mul(half, digit));
        let sum = b.add(high, term);
        let added = b.sub(sum, high);
        let error = b.add(b.sub(high, b.sub(sum, added)), b.sub(term, added));
        let (high, low) = ordered_two_sum(b, fraction(sum), b.add(low, error));
        vec![other_half, half, high, low]
    });
    (state[2], state[3])
}
