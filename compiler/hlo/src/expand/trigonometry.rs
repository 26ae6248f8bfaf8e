//! The inverse trigonometric and the hyperbolic functions, in forms that do not cancel or overflow.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use super::Expr;

/// Past this, `1` is lost beside `x`, and `x * x` does not yet overflow an `f32`.
const LARGE: f64 = 1e17;

/// `(asin(s) / s - 1) / s²` in powers of `s²`, for `|s| <= 1/2`. These interpolate it at Chebyshev nodes.
const ASIN_F32: &[f64] = &[0.16666673, 0.07498855, 0.04500138, 0.026554542, 0.038085025];
const ASIN_F64: &[f64] = &[
    0.16666666666666669,
    0.07499999999998433,
    0.04464285714635543,
    0.030381944138531247,
    0.02237217294214989,
    0.017352392720869973,
    0.013971212973552933,
    0.011479177415184906,
    0.01032281435018578,
    0.00545750671864036,
    0.017400879442694018,
    -0.014851887071247195,
    0.02875785136742156,
];

pub(super) fn asin(x: Expr) -> Expr {
    let (is_steep, angle) = reduced_asin(x);
    is_steep.select(FRAC_PI_2 - 2.0 * angle, angle).copysign(x)
}

pub(super) fn acos(x: Expr) -> Expr {
    let (is_steep, angle) = reduced_asin(x);
    is_steep.select(x.lt(0.0).select(PI - 2.0 * angle, 2.0 * angle), FRAC_PI_2 - angle.copysign(x))
}

pub(super) fn atan(x: Expr) -> Expr {
    x.atan2(1.0)
}

pub(super) fn asinh(x: Expr) -> Expr {
    let a = x.abs();
    log_of_sum(a, a * a / (1.0 + (a * a + 1.0).sqrt())).copysign(x)
}

pub(super) fn acosh(x: Expr) -> Expr {
    x.lt(1.0).select(f64::NAN, log_of_sum(x - 1.0, ((x - 1.0) * (x + 1.0)).sqrt()))
}

pub(super) fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    (0.5 * (2.0 * a / (1.0 - a)).log1p()).copysign(x)
}

pub(super) fn sinh(x: Expr) -> Expr {
    let (halved, a) = halve_near_overflow(x);
    let t = a.expm1();
    halved.select(0.5 * t * t, 0.5 * (t + t / (t + 1.0))).copysign(x)
}

pub(super) fn cosh(x: Expr) -> Expr {
    let (halved, a) = halve_near_overflow(x);
    let e = a.exp();
    halved.select(0.5 * e * e, 0.5 * e + 0.5 / e)
}

/// `√(1 - x²)`.
/// Whether `|x|` passes 1/2, and then half of its arccosine, or else its arcsine.
fn reduced_asin(x: Expr) -> (Expr, Expr) {
    let is_steep = x.abs().gt(0.5);
    let square = is_steep.select(0.5 - 0.5 * x.abs(), x * x);
    let sine = is_steep.select(square.sqrt(), x.abs());
    (is_steep, sine + sine * square * square.polynomial(x.by_precision(ASIN_F32, ASIN_F64)))
}

/// `log(1 + a + b)`, where `b` tends to `a` as they grow, and may have overflowed.
fn log_of_sum<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let large = a.gt(LARGE);
    let log = large.select(a, a + b).log1p();
    large.select(log + LN_2, log)
}

/// `|x|`, or half of it where `exp |x|` overflows before half of that does.
fn halve_near_overflow(x: Expr) -> (Expr, Expr) {
    let a = x.abs();
    let halved = a.gt(x.by_precision(88.0, 709.0));
    (halved, halved.select(0.5 * a, a))
}

/// The same functions of `x + iy`. The inverse ones follow Kahan's "Branch cuts for complex
/// elementary functions", so the sign of a zero picks the side of a cut.
pub(super) mod complex {
    use std::f64::consts::FRAC_PI_2;

    use super::Expr;

    pub fn asin<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let (x, y, infinite) = finite(x, y);
        let ([p, q], [r, s]) = (root(1.0 - x, -y), root(1.0 + x, y));
        [x.atan2(p * r - q * s), super::asinh(infinite * (p * s - q * r))]
    }

    pub fn acos<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let (x, y, infinite) = finite(x, y);
        let ([p, q], [r, s]) = (root(1.0 - x, -y), root(1.0 + x, y));
        [2.0 * p.atan2(r), super::asinh(infinite * (r * q - s * p))]
    }

    pub fn acosh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let [re, im] = acos(x, y);
        [im.abs(), re.copysign(y)]
    }

    pub fn asinh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let [im, re] = asin(y, x);
        [re, im]
    }

    pub fn atanh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let (x, y, _) = finite(x, y);
        let (a, norm) = (x.abs(), x.complex(y).abs());
        let distance = (1.0 - a).complex(y).abs();
        let re = distance
            .lt(1e-100)
            .select(0.5 * (2f64.ln() - distance.log()), 0.25 * (4.0 * a / distance / distance).log1p());
        let im = 0.5 * (2.0 * y).atan2((1.0 - a) * (1.0 + a) - y * y);
        [re.copysign(x), norm.gt(1e100).select(FRAC_PI_2, im).copysign(y)]
    }

    pub fn atan<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let [im, re] = atanh(y, x);
        [re, im]
    }

    pub fn sinh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        [super::sinh(x) * y.cos(), y.eq(0.0).select(y, super::cosh(x) * y.sin())]
    }

    pub fn cosh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        let zero = y * x.constant(1.0).copysign(x);
        [super::cosh(x) * y.cos(), y.eq(0.0).select(zero, super::sinh(x) * y.sin())]
    }

    fn root<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
        x.complex(y).sqrt().parts()
    }

    /// Replaces infinite parts with huge ones. The factor is infinite if it did, and otherwise 1.
    fn finite<'a>(x: Expr<'a>, y: Expr<'a>) -> (Expr<'a>, Expr<'a>, Expr<'a>) {
        let clamp = |part: Expr<'a>| part.is_infinite().select(part.constant(1e306).copysign(part), part);
        (clamp(x), clamp(y), (x.is_infinite() | y.is_infinite()).select(f64::INFINITY, x.constant(1.0)))
    }
}
