//! The scalar ops on complex numbers, in double precision.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use num_complex::Complex64;

use crate::{Binary, Unary};

/// By real part, then by imaginary part.
pub(super) fn order(x: Complex64, y: Complex64) -> Option<Ordering> {
    (x.re, x.im).partial_cmp(&(y.re, y.im))
}

pub(super) fn unary(op: Unary, z: Complex64) -> Complex64 {
    use Unary::*;
    match op {
        Neg => -z,
        Sign if z == Complex64::ZERO => z,
        Sign if z.is_nan() => Complex64::new(f64::NAN, f64::NAN),
        Sign => z / z.norm(),
        Sqrt => sqrt(z),
        Rsqrt => divide(Complex64::ONE, sqrt(z)),
        Cbrt => Complex64::from_polar(libm::cbrt(z.norm()), z.arg() / 3.0),
        Exp => exp(z),
        Exp2 => exp(z * LN_2),
        Expm1 => {
            let versine = 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(z.re.exp_m1() * z.im.cos() - versine, exp(z).im)
        }
        Log => z.ln(),
        Log2 => z.ln() / LN_2,
        Log1p if z.norm() < 0.5 => {
            Complex64::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
        }
        Log1p => Complex64::new(z.re + 1.0, z.im).ln(),
        Logistic => divide(Complex64::ONE, exp(-z) + 1.0),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => {
            let turned = tanh(Complex64::new(-z.im, z.re));
            Complex64::new(turned.im, -turned.re)
        }
        Tanh => tanh(z),
        _ => unreachable!("{} does not give a complex number", op.name()),
    }
}

pub(super) fn binary(op: Binary, x: Complex64, y: Complex64) -> Complex64 {
    use Binary::*;
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => divide(x, y),
        Max if order(x, y) == Some(Ordering::Greater) => x,
        Min if order(x, y) == Some(Ordering::Less) => x,
        Max | Min => y,
        Pow if y == Complex64::ZERO || x == Complex64::ONE => Complex64::ONE,
        Pow if x == Complex64::ZERO && y.re > 0.0 => Complex64::ZERO,
        Pow => exp(y * x.ln()),
        Atan2 => {
            let log = divide(y + Complex64::I * x, sqrt(x * x + y * y)).ln();
            Complex64::new(log.im, -log.re)
        }
        _ => unreachable!("{} is not defined for complex numbers", op.name()),
    }
}

/// Smith's division, which does not overflow on the way.
pub(super) fn divide(x: Complex64, y: Complex64) -> Complex64 {
    if y == Complex64::ZERO {
        x * f64::INFINITY.copysign(y.re)
    } else if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        Complex64::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        Complex64::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    }
}

fn exp(z: Complex64) -> Complex64 {
    if z.im == 0.0 { Complex64::new(z.re.exp(), z.im) } else { z.exp() }
}

fn sqrt(z: Complex64) -> Complex64 {
    if z.im.is_infinite() {
        return Complex64::new(f64::INFINITY, z.im);
    }
    let larger = (z.re.abs() / 2.0 + (z / 2.0).norm()).sqrt();
    let smaller = if larger == 0.0 { 0.0 } else { z.im.abs() / (2.0 * larger) };
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex64::new(re, im.copysign(z.im))
}

fn tanh(z: Complex64) -> Complex64 {
    let (sin, cos) = z.im.sin_cos();
    if z.re.abs() > 300.0 {
        return Complex64::new(z.re.signum(), 4.0 * sin * cos * (-2.0 * z.re.abs()).exp());
    }
    Complex64::new(z.re.sinh() * z.re.cosh(), sin * cos) / (z.re.sinh().powi(2) + cos * cos)
}
