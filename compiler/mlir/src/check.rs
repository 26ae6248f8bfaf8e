//! What it means for a check in one of StableHLO's test programs to hold.

use xlift_hlo::{DType, Error, Number, Origin, Result, Tensor};

/// A program's claim that a tensor is close to an expected one.
#[derive(Clone, Debug)]
pub struct Check {
    pub tolerance: Tolerance,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// Equal as numbers, so a NaN never passes.
    Exact,
    /// At most this far apart, or both NaN.
    Absolute(f64),
    /// This many floats apart, or both NaN.
    Ulps { min: u64, max: u64 },
}

impl Check {
    /// Compares two tensors of one type, and describes the first element that differs too much.
    pub fn verify(&self, actual: &Tensor, expected: &Tensor) -> Result<()> {
        let (dtype, count) = (actual.dtype(), actual.ty().count());
        let agree = |i: &usize| match (actual.get(*i), expected.get(*i)) {
            (Number::Float(x), Number::Float(y)) => self.tolerance.allows(x, y, dtype),
            (Number::Complex(x), Number::Complex(y)) => {
                self.tolerance.allows(x.re, y.re, dtype.real())
                    && self.tolerance.allows(x.im, y.im, dtype.real())
            }
            (x, y) => x == y,
        };
        let mut wrong = (0..count).filter(|i| !agree(i));
        let Some(first) = wrong.next() else { return Ok(()) };
        let [x, y] = [actual, expected].map(|tensor| match tensor.get(first) {
            Number::Int(x) => x.to_string(),
            Number::Float(x) => format!("{x:?}"),
            Number::Complex(x) => format!("({:?}, {:?})", x.re, x.im),
        });
        let bound = match self.tolerance {
            Tolerance::Exact => String::new(),
            Tolerance::Absolute(bound) => format!(" to within {bound}"),
            Tolerance::Ulps { max, .. } => format!(" to within {max} ULP"),
        };
        let (ty, total) = (actual.ty(), 1 + wrong.count());
        let problem = format!("element {first} of {ty} is {x}, not {y}{bound}; {total} of {count} differ");
        Err(Error::new(problem).at(&self.origin))
    }
}

impl Tolerance {
    fn allows(self, x: f64, y: f64, dtype: DType) -> bool {
        let same = x == y || (x.is_nan() && y.is_nan());
        match self {
            Self::Exact => x == y,
            Self::Absolute(bound) => same || (x - y).abs() <= bound,
            Self::Ulps { min, .. } if same => min == 0,
            Self::Ulps { min, max } => {
                let place = |x: f64| Number::Float(x.abs()).to_bits(dtype) as i128 * x.signum() as i128;
                x.is_finite()
                    && y.is_finite()
                    && (min.into()..=max.into()).contains(&place(x).abs_diff(place(y)))
            }
        }
    }
}
