//! Elementary functions to about 100 bits, by plain series on the sum of two floats.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2};
use std::ops::{Add, Div, Mul, Sub};

use xlift_hlo::{Binary, Scalar, Unary};

#[derive(Clone, Copy)]
pub struct Wide(pub f64, pub f64);

const ONE: Wide = Wide(1.0, 0.0);
const WIDE_LN_2: Wide = Wide(LN_2, 2.3190468138462996e-17);
const QUARTER_TURN: Wide = Wide(FRAC_PI_2, 6.123233995736766e-17);
const ERF_SLOPE: Wide = Wide(FRAC_2_SQRT_PI, 1.533545961316588e-17);

/// Refines `estimate`, the result in f64. `None` where two floats lack the range, or too few bits of π.
pub fn refine(op: Scalar, operands: &[f64], estimate: f64) -> Option<Wide> {
    if !operands.iter().chain([&estimate]).all(|x| (1e-280..1e280).contains(&x.abs())) {
        return None;
    }
    let (x, guess, size) = (Wide::from(operands[0]), Wide::from(estimate), operands[0].abs());
    let is_reducible = (2.0 * size).sin().abs() > size * 1e-12;
    Some(match op {
        Scalar::Unary(op) => match op {
            Unary::Exp => exp(x),
            Unary::Exp2 => exp(x * WIDE_LN_2),
            Unary::Expm1 if size < 600.0 => expm1(x),
            Unary::Logistic if size < 600.0 => ONE / (exp(x * -1.0) + 1.0),
            Unary::Tanh if size < 300.0 => expm1(x * 2.0) / (expm1(x * 2.0) + 2.0),
            Unary::Log => log(x),
            Unary::Log2 => log(x) / WIDE_LN_2,
            Unary::Log1p => guess + (x - expm1(guess)) / exp(guess),
            Unary::Sin if is_reducible => sin(x),
            Unary::Cos if is_reducible => cos(x),
            Unary::Tan if is_reducible => sin(x) / cos(x),
            Unary::Cbrt => guess + (x / (guess * guess) - guess) / 3.0,
            Unary::Rsqrt => guess + guess * (ONE - x * guess * guess) / 2.0,
            Unary::Erf if size < 6.0 => {
                ERF_SLOPE * exp(x * x * -1.0) * series(x, |k| x * x * 2.0 / (2.0 * k + 1.0))
            }
            _ => return None,
        },
        Scalar::Binary(Binary::Pow) => exp(log(size.into()) * operands[1]) * estimate.signum(),
        _ => {
            guess + (x * cos(guess) - sin(guess) * operands[1]) / (cos(guess) * operands[1] + x * sin(guess))
        }
    })
}

/// The sum of terms that start at `first`, where term `k` is `ratio(k)` times the one before.
fn series(first: Wide, ratio: impl Fn(f64) -> Wide) -> Wide {
    let (mut sum, mut term, mut k) = (first, first, 1.0);
    while term.0.abs() > sum.0.abs() * 1e-25 {
        term = term * ratio(k);
        (sum, k) = (sum + term, k + 1.0);
    }
    sum
}

fn exp(x: Wide) -> Wide {
    let n = (x.0 / LN_2).round();
    (expm1(x - WIDE_LN_2 * n) + 1.0) * n.exp2()
}

fn expm1(x: Wide) -> Wide {
    if x.0.abs() < 0.5 { series(x, |k| x / (k + 1.0)) } else { exp(x) - 1.0 }
}

fn log(x: Wide) -> Wide {
    let guess = Wide::from(x.0.ln());
    guess + if guess.0.abs() < 0.5 { x - 1.0 - expm1(guess) } else { x - exp(guess) } / exp(guess)
}

fn sin(x: Wide) -> Wide {
    let half_turns = (x.0 / FRAC_PI_2 / 2.0).round();
    let r = x - QUARTER_TURN * (2.0 * half_turns);
    series(r, |k| r * r / (-2.0 * k * (2.0 * k + 1.0))) * if half_turns % 2.0 == 0.0 { 1.0 } else { -1.0 }
}

fn cos(x: Wide) -> Wide {
    sin(x + QUARTER_TURN)
}

fn two_sum(x: f64, y: f64) -> Wide {
    let sum = x + y;
    Wide(sum, (x - (sum - (sum - x))) + (y - (sum - x)))
}

impl From<f64> for Wide {
    fn from(x: f64) -> Self {
        Self(x, 0.0)
    }
}

impl<T: Into<Wide>> Add<T> for Wide {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other = other.into();
        let Self(sum, error) = two_sum(self.0, other.0);
        two_sum(sum, error + self.1 + other.1)
    }
}

impl<T: Into<Wide>> Sub<T> for Wide {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        let other = other.into();
        self.add(Self(-other.0, -other.1))
    }
}

impl<T: Into<Wide>> Mul<T> for Wide {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        let product = self.0 * other.0;
        two_sum(product, self.0.mul_add(other.0, -product) + self.0 * other.1 + self.1 * other.0)
    }
}

impl<T: Into<Wide>> Div<T> for Wide {
    type Output = Self;

    fn div(self, other: T) -> Self {
        let other = other.into();
        let quotient = self.0 / other.0;
        two_sum(quotient, (self - other * quotient).0 / other.0)
    }
}
