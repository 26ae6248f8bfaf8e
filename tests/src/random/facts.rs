//! What is known of a value without computing it, and how far compiled code may stray from the evaluator.

use xlift_hlo::{DType, Number, Specials, Tensor};

/// From the strictest to the loosest. Integers are always `Bits`. Complex numbers go part by part.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Accuracy {
    Bits,
    /// The same bits, except that any NaN stands for any other.
    Exact,
    /// Within this distance. Zeros may differ in sign, but NaNs and infinities must agree.
    Within(f64),
    /// Within 3 units in the last place.
    Ulps,
}

impl Accuracy {
    /// Describes the first element that is too far off.
    pub fn mismatch(self, expected: &Tensor, actual: &Tensor) -> Option<String> {
        if expected.ty() != actual.ty() {
            return Some(format!("the type is {}, not {}", actual.ty(), expected.ty()));
        }
        if expected == actual {
            return None;
        }
        let (real, count) = (expected.dtype().real(), expected.ty().count());
        let shifts = || (0..expected.dtype().bits()).step_by(real.bits() as usize);
        let differs = |&i: &usize| {
            let part = |x: &Tensor, shift: u32| x.bits(i) >> shift & ((1 << (8 * real.bytes())) - 1);
            shifts().any(|shift| !self.accepts(real, part(expected, shift), part(actual, shift)))
        };
        let first = (0..count).find(differs)?;
        let (wrong, got, wanted) =
            ((0..count).filter(differs).count(), actual.get(first), expected.get(first));
        Some(format!("{wrong} of {count} elements miss {self:?}: element {first} is {got:?}, not {wanted:?}"))
    }

    fn accepts(self, dtype: DType, expected: u128, actual: u128) -> bool {
        let [x, y] = [expected, actual].map(|bits| Number::from_bits(dtype, bits).to_f64());
        expected == actual
            || match self {
                Self::Bits => false,
                _ if x.is_nan() || y.is_nan() => x.is_nan() && y.is_nan(),
                Self::Exact => false,
                Self::Within(bound) => (x - y).abs() <= bound,
                Self::Ulps => expected.abs_diff(actual) <= 3,
            }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    /// No finite element is larger.
    pub limit: f64,
    /// Every finite element is a multiple of this power of two. It is 0 if none is known.
    pub grain: f64,
    pub finite: bool,
    pub accuracy: Accuracy,
}

impl Facts {
    pub const ANY: Self = Self { limit: f64::INFINITY, grain: 0.0, finite: false, accuracy: Accuracy::Exact };

    pub fn integers(limit: f64) -> Self {
        Self { limit, grain: 1.0, finite: true, accuracy: Accuracy::Bits }
    }

    pub fn of(tensor: &Tensor) -> Self {
        let parts = tensor.numbers().flat_map(|x| [x.to_complex().re, x.to_complex().im]);
        parts.fold(Self::integers(0.0), |facts, x| {
            if !x.is_finite() {
                return Self { finite: false, ..facts };
            }
            let grains = [1.0, 0.5, 0.25, 0.125].into_iter();
            let grain = grains.filter(|&grain| grain <= facts.grain).find(|grain| x % grain == 0.0);
            Self { limit: facts.limit.max(x.abs()), grain: grain.unwrap_or(0.0), ..facts }
        })
    }

    /// Integers are exact, and within their type's range.
    pub fn for_type(self, dtype: DType) -> Self {
        if dtype.real().is_float() {
            return self;
        }
        let (min, max) = dtype.integer_range();
        // Wrapping can make a small number a large one.
        let fits = self.limit <= max as f64 && (min < 0 || self.accuracy == Accuracy::Bits);
        Self::integers(if fits { self.limit } else { max.max(-min) as f64 })
    }

    /// Of elements taken from either value.
    pub fn or(self, other: Self) -> Option<Self> {
        let accuracy = match (self.accuracy, other.accuracy) {
            (Accuracy::Within(_), Accuracy::Ulps) | (Accuracy::Ulps, Accuracy::Within(_)) => return None,
            (first, second) if first > second => first,
            (_, second) => second,
        };
        let (limit, grain) = (self.limit.max(other.limit), self.grain.min(other.grain));
        Some(Self { limit, grain, finite: self.finite && other.finite, accuracy })
    }

    /// After any arithmetic, the sign and payload of a NaN are open.
    pub fn computed(self) -> Self {
        if self.accuracy == Accuracy::Bits { Self { accuracy: Accuracy::Exact, ..self } } else { self }
    }

    pub fn is_exact(self) -> bool {
        self.accuracy <= Accuracy::Exact
    }

    /// Whether comparing elements has only one outcome.
    pub fn is_comparable(self) -> bool {
        self.accuracy <= Accuracy::Within(0.0)
    }

    pub fn error(self) -> f64 {
        match self.accuracy {
            Accuracy::Bits | Accuracy::Exact => 0.0,
            Accuracy::Within(bound) => bound,
            Accuracy::Ulps => f64::INFINITY,
        }
    }

    /// Of a sum of `count` elements, in any order.
    pub fn sum(self, count: usize, dtype: DType) -> Option<Self> {
        let count = count as f64;
        Self { limit: self.limit * count, ..self }.rounded(self.error() * count, count, dtype)
    }

    /// Of a product, which may or may not be rounded before its use.
    pub fn product(self, other: Self, dtype: DType) -> Option<Self> {
        let finite = self.finite && other.finite;
        let error = self.error() * (other.limit + other.error()) + other.error() * self.limit;
        let facts = Self { limit: self.limit * other.limit, grain: self.grain * other.grain, finite, ..self };
        // An infinity tells zero from nearly zero.
        let facts = (finite || error == 0.0).then_some(facts)?.rounded(error, 1.0, dtype)?;
        facts.sum(1 + usize::from(dtype.is_complex()), dtype)
    }

    /// Adds the error of some roundings to `dtype`, unless it holds every such value. `None` if the
    /// value might overflow, or the bound has become too loose to test anything.
    pub fn rounded(self, error: f64, roundings: f64, dtype: DType) -> Option<Self> {
        let Some(format) = dtype.real().float_format() else { return Some(Self::ANY.for_type(dtype)) };
        let (epsilon, least) = (0.5f64.powi(format.mantissa_bits as i32), format.decode(1));
        let ordinary =
            self.finite && format.specials != Specials::PowersOfTwo || format.specials == Specials::Ieee;
        let exact = error == 0.0 && self.grain >= least && self.limit * epsilon <= 2.0 * self.grain;
        let error = if exact { 0.0 } else { error + roundings * (self.limit * epsilon + least) };
        let (limit, grain) = (self.limit + error, if exact { self.grain } else { 0.0 });
        let useful = ordinary && limit < format.max_finite() && error <= limit / 16.0;
        useful.then_some(Self { limit, grain, accuracy: Accuracy::Within(error), ..self })
    }
}
