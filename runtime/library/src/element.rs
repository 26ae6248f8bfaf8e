//! The four element types.

use bytemuck::Pod;
use faer::traits::ComplexField;
use num_complex::{Complex, Complex64, ComplexFloat};

use crate::lanes::Lanes;

pub(crate) trait Element: ComplexField + ComplexFloat + Lanes + Pod + Default {
    /// The type of its parts.
    type Part: Element;
    /// The complex type of its precision.
    type Pair: Element;
    /// The type of its kind in double precision.
    type Wide: Element;
    /// The type that its Hermitian eigenvalues and singular values are found in. Each one adds much of faer to the
    /// library, so the rare `complex<f32>` is widened.
    type Spectral: Element;

    const EPSILON: f64;

    fn widen(self) -> Complex64;

    /// A real type drops the imaginary part.
    fn narrow(z: Complex64) -> Self;

    fn of(x: f64) -> Self {
        Self::narrow(x.into())
    }

    fn cast<T: Element>(self) -> T {
        T::narrow(self.widen())
    }

    /// The sum of its parts' magnitudes, by which LAPACK chooses pivots.
    fn weight(self) -> f64 {
        self.widen().l1_norm()
    }

    /// Divides without squaring the divisor, which could overflow.
    fn over(self, divisor: Self) -> Self {
        if Self::IS_REAL {
            return self / divisor;
        }
        let (x, y) = (self.widen() / divisor.weight(), divisor.widen() / divisor.weight());
        Self::narrow(x / y)
    }
}

macro_rules! elements {
    ($($part:ty),+) => {
        $(impl Element for $part {
            type Part = Self;
            type Pair = Complex<Self>;
            type Wide = f64;
            type Spectral = Self;

            const EPSILON: f64 = <$part>::EPSILON as f64;

            fn widen(self) -> Complex64 { f64::from(self).into() }

            fn narrow(z: Complex64) -> Self { z.re as Self }
        }

        impl Element for Complex<$part> {
            type Part = $part;
            type Pair = Self;
            type Wide = Complex64;
            type Spectral = Complex64;

            const EPSILON: f64 = <$part>::EPSILON as f64;

            fn widen(self) -> Complex64 { Complex::new(self.re.into(), self.im.into()) }

            fn narrow(z: Complex64) -> Self { Self::new(z.re as $part, z.im as $part) }
        })+
    };
}

elements!(f32, f64);

pub(crate) const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);
