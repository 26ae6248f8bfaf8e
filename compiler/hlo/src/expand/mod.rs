//! Composite ops, as [`Builder`] methods that add plain ones. Both front ends share them.

mod bits;
mod coefficients;
mod formula;
mod indexed;
mod lapack;
mod random;
mod special;
mod trigonometry;

pub use formula::{Expr, Formula, Operand};
pub use indexed::RaggedDims;
pub use random::{RngAlgorithm, RngDistribution};

use crate::{Builder, DType, Result, Unary, Value, Values, ensure};

macro_rules! special {
    ($($name:ident($($x:ident),+)),+) => {
        $(pub fn $name(&self, $($x: Value),+) -> Result<Value> {
            self.on_floats(stringify!($name), [$($x),+], |[$($x),+]| special::$name($($x),+))
        })+
    };
}

macro_rules! trigonometry {
    ($($name:ident),+) => {
        $(pub fn $name(&self, x: Value) -> Result<Value> {
            if self.dtype(x).is_complex() {
                return self.on_parts(x, trigonometry::complex::$name);
            }
            self.on_floats(stringify!($name), [x], |[x]| trigonometry::$name(x))
        })+
    };
}

impl Builder {
    /// Applies the elementwise CHLO op of this name, or returns `None` if there is no such op.
    pub fn special(&self, name: &str, operands: &[Value]) -> Result<Option<Value>> {
        macro_rules! dispatch {
            ($($unary:ident)+; $($binary:ident)+) => {
                match (name, operands) {
                    $((stringify!($unary), &[x]) => self.$unary(x).map(Some),)+
                    $((stringify!($binary), &[x, y]) => self.$binary(x, y).map(Some),)+
                    ($(stringify!($unary))|+ $(| stringify!($binary))+, _) => {
                        crate::bail!("{name}: {} is the wrong number of operands", operands.len())
                    }
                    _ => Ok(None),
                }
            };
        }
        dispatch!(
            acos acosh asin asinh atan atanh sinh cosh tan square conj erf erfc erf_inv lgamma digamma
            bessel_i0e bessel_i1e is_inf is_pos_inf is_neg_inf is_nan;
            polygamma zeta next_after mulhi copysign
        )
    }

    trigonometry!(acos, acosh, asin, asinh, atan, atanh, sinh, cosh);
    special!(erfc(x), erf_inv(x), lgamma(x), digamma(x), bessel_i0e(x), bessel_i1e(x));
    special!(polygamma(n, x), zeta(x, q));

    pub fn tan(&self, x: Value) -> Result<Value> {
        self.unary(Unary::Tan, x)
    }

    pub fn erf(&self, x: Value) -> Result<Value> {
        self.unary(Unary::Erf, x)
    }

    pub fn square(&self, x: Value) -> Result<Value> {
        self.mul(x, x)
    }

    pub fn conj(&self, x: Value) -> Result<Value> {
        if self.dtype(x).is_complex() { self.complex(self.real(x)?, self.neg(self.imag(x)?)?) } else { Ok(x) }
    }

    pub fn is_nan(&self, x: Value) -> Result<Value> {
        self.ne(x, x)
    }

    pub fn is_inf(&self, x: Value) -> Result<Value> {
        self.is_pos_inf(self.abs(x)?)
    }

    pub fn is_pos_inf(&self, x: Value) -> Result<Value> {
        self.equals_infinity(x, f64::INFINITY)
    }

    pub fn is_neg_inf(&self, x: Value) -> Result<Value> {
        self.equals_infinity(x, f64::NEG_INFINITY)
    }

    pub fn copysign(&self, magnitude: Value, sign: Value) -> Result<Value> {
        self.on_floats("copysign", [magnitude, sign], |[magnitude, sign]| magnitude.copysign(sign))
    }

    /// Computes a function of narrow floats in `f32`, and of any other type as it is.
    pub(crate) fn widened(
        &self,
        operands: &[Value],
        f: impl FnOnce(&[Value]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(operands[0]);
        if !dtype.is_float() || dtype.bits() >= 32 || operands.iter().any(|&x| self.dtype(x) != dtype) {
            return f(operands);
        }
        let wide = operands.iter().map(|&x| self.convert(x, DType::F32)).collect::<Result<Values>>()?;
        self.convert(f(&wide)?, dtype)
    }

    /// Compares in a type that has infinities, which some narrow floats lack.
    fn equals_infinity(&self, x: Value, infinity: f64) -> Result<Value> {
        ensure!(self.dtype(x).is_float(), "{} cannot be infinite", self.ty(x));
        let x = if self.dtype(x).bits() < 16 { self.convert(x, DType::F32)? } else { x };
        self.eq(x, self.scalar_like(x, infinity))
    }

    fn on_floats<const N: usize>(
        &self,
        name: &str,
        operands: [Value; N],
        f: for<'a> fn([Expr<'a>; N]) -> Expr<'a>,
    ) -> Result<Value> {
        let dtypes = operands.map(|x| self.dtype(x));
        let floats = dtypes.iter().all(|&dtype| dtype.is_float() && dtype == dtypes[0]);
        ensure!(floats, "{name}: not defined for elements of type ({})", itertools::join(dtypes, ", "));
        self.widened(&operands, |wide| {
            let formula = Formula::new(self);
            f(std::array::from_fn(|i| formula.of(wide[i]))).finish()
        })
    }

    /// Works in double precision, where no part of a `complex<f32>` can overflow or lose digits.
    fn on_parts(&self, z: Value, f: for<'a> fn(Expr<'a>, Expr<'a>) -> [Expr<'a>; 2]) -> Result<Value> {
        let formula = Formula::new(self);
        let [x, y] = formula.of(z).convert(DType::C128).parts();
        let [re, im] = f(x, y);
        re.complex(im).convert(self.dtype(z)).finish()
    }
}

#[cfg(test)]
mod tests;
