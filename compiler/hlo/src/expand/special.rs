//! The error, gamma, zeta and Bessel functions, on `f32` or `f64`.

use std::f64::consts::{PI, TAU};

use super::Expr;
use super::coefficients::*;

/// From here on, the gamma functions use their asymptotic series.
const ASYMPTOTIC: f64 = 8.0;

pub(super) fn erfc(x: Expr) -> Expr {
    // The result has underflowed by the limit.
    let a = x.abs().min(x.by_precision(10.3, 27.3));
    let u = a / (a + 3.0);
    let scaled = (u * fitted(u - 0.5, ERFC) + 1.0) / (2.0 * a + 1.0);
    // `exp` would magnify the rounding error of the square, so that is put back.
    let square = a * a;
    let tail = (scaled - scaled * a.fma(a, -square)) * (-square).exp();
    x.lt(0.0).select(2.0 - tail, tail)
}

pub(super) fn erf_inv(x: Expr) -> Expr {
    let w = -((1.0 - x) * (1.0 + x)).log();
    let root = w.sqrt();
    let ratio = if x.by_precision(true, false) {
        let [central, tail] = ERF_INV_SINGLE;
        w.lt(5.0).select((w - 2.5).polynomial(central), (root - 3.0).polynomial(tail))
    } else {
        let [central, tail, far] = ERF_INV_DOUBLE;
        let outer = w.lt(16.0).select((root - 3.25).polynomial(tail), (root - 5.0).polynomial(far));
        w.lt(6.25).select((w - 3.125).polynomial(central), outer)
    };
    x * x.abs().eq(1.0).select(f64::INFINITY, ratio)
}

pub(super) fn lgamma(x: Expr) -> Expr {
    let a = x.abs();
    // Γ(a) is Γ(2 + z) times or over a product of at most six factors.
    let (nearest, large) = (a.round(), a.ge(ASYMPTOTIC));
    let z = a - nearest;
    let below = nearest.eq(0.0).select(a * a + a, a);
    let product =
        (3..=8).fold(a.constant(1.0), |product, k| nearest.ge(k).select(product * (z + (k - 1)), product));
    let (lowered, near_two) = (nearest.lt(2.0), z * fitted(z, LGAMMA));
    let log = (lowered | large).select(below, product).log();
    let stirling = series(a, |k| 1.0 / (2.0 * k * (2.0 * k - 1.0))) / a;
    let asymptotic = (a - 0.5) * (log - 1.0) + (stirling + 0.5 * (TAU.ln() - 1.0));
    let positive = large.select(asymptotic, near_two + lowered.select(-log, log));
    // The product would underflow for a tiny `a`, where the function is even to the last bit.
    let reflected = (PI / (a * (PI * z).sin().abs())).log() - positive;
    let infinite = a.eq(f64::INFINITY) | x.eq(-nearest);
    infinite.select(f64::INFINITY, x.lt(-1e-17).select(reflected, positive))
}

pub(super) fn digamma(x: Expr) -> Expr {
    let a = x.abs();
    // ψ(a) is ψ(y), for `y` in [1, 2), plus a sum of reciprocals that is kept as one fraction.
    let whole = a.floor();
    let y = (a - whole) + 1.0;
    let below = whole.eq(0.0);
    let start = (below.select(-1.0, a.constant(0.0)), below.select(a, a.constant(1.0)));
    let (above, under) = (2..8).fold(start, |(above, under), k| {
        let (included, term) = (whole.ge(k), y + (k - 2));
        (included.select(above * term + under, above), included.select(under * term, under))
    });
    let [root, rest] = x.by_precision(DIGAMMA_ROOT[0], DIGAMMA_ROOT[1]);
    let recurred = (y - root - rest) * fitted(y - 1.5, DIGAMMA) / y + above / under;
    let asymptotic = a.log() - (0.5 + series(a, |k| 0.5 / k) / a) / a;
    let positive = a.ge(ASYMPTOTIC).select(asymptotic, recurred);
    let reflected = (positive + 1.0 / a) + PI / (PI * (a - a.round())).tan();
    x.le(0.0).select(a.eq(whole).select(f64::NAN, reflected), positive)
}

/// Hurwitz's function, by the Euler-Maclaurin formula.
pub(super) fn zeta<'a>(x: Expr<'a>, q: Expr<'a>) -> Expr<'a> {
    let (leading, corrections) = x.by_precision((6, 5), (10, BERNOULLI.len()));
    let sum = (0..leading).rev().fold(x.constant(0.0), |sum, k| sum + (q + k).pow(-x));
    let a = q + leading;
    let inverse_square = 1.0 / (a * a);
    let nested = (1..=corrections).rev().fold(x.constant(0.0), |inner, k| {
        let factorial: f64 = (1..=2 * k).map(|factor| factor as f64).product();
        inner * (x + (2 * k - 1)) * (x + 2 * k) * inverse_square + BERNOULLI[k - 1] / factorial
    });
    let last = a.pow(-x);
    let tail = last * a / (x - 1.0) + last * (0.5 + x / a * nested);
    let total = last.eq(0.0).select(sum, sum + tail);

    let pole = q.le(0.0) & q.eq(q.floor());
    let undefined = x.lt(1.0) | q.le(0.0) & x.ne(x.floor()) | pole & (x % 2.0).ne(0.0);
    x.eq(1.0).select(f64::INFINITY, undefined.select(f64::NAN, pole.select(f64::INFINITY, total)))
}

pub(super) fn polygamma<'a>(n: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let sign = 2.0 * (n % 2.0) - 1.0;
    let derivative = sign * lgamma(n + 1.0).exp().round() * zeta(n + 1.0, x);
    (n.lt(0.0) | n.ne(n.floor())).select(f64::NAN, n.eq(0.0).select(digamma(x), derivative))
}

pub(super) fn bessel_i0e(x: Expr) -> Expr {
    bessel(x.abs(), x * x * fitted(x * x, I0_NEAR) + 1.0, I0_FAR)
}

pub(super) fn bessel_i1e(x: Expr) -> Expr {
    bessel(x.abs(), x * (x * x * fitted(x * x, I1_NEAR) + 0.5), I1_FAR).copysign(x)
}

fn bessel<'a>(a: Expr<'a>, unscaled: Expr<'a>, far: Fit) -> Expr<'a> {
    a.le(8.0).select(unscaled * (-a).exp(), fitted(16.0 / a - 1.0, far) / a.sqrt())
}

fn fitted(x: Expr, [single, double]: Fit) -> Expr {
    x.polynomial(x.by_precision(single, double))
}

/// The sum, over `k` from 1, of `weight(k) B₂ₖ / a²ᵏ⁻²`.
fn series(a: Expr, weight: fn(f64) -> f64) -> Expr {
    let terms = BERNOULLI.iter().zip(1..=a.by_precision(3, 9)).map(|(b, k)| b * weight(k.into()));
    (1.0 / (a * a)).polynomial(&terms.collect::<Vec<_>>())
}
