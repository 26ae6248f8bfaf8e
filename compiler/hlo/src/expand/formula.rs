//! Elementwise arithmetic written with operators, for formulas too long to read as builder calls.

use std::cell::OnceCell;
use std::ops;

use crate::{Binary, Builder, DType, Direction, Error, Number, Result, Scalar, Unary, Value};

/// Adds nodes to a builder, and keeps the first error until [`Expr::finish`].
pub struct Formula<'a> {
    builder: &'a Builder,
    error: OnceCell<Error>,
}

impl<'a> Formula<'a> {
    pub fn new(builder: &'a Builder) -> Self {
        Self { builder, error: OnceCell::new() }
    }

    pub fn of(&self, value: Value) -> Expr<'_> {
        Expr { formula: self, value }
    }
}

/// A value in a [`Formula`]. Scalars and Rust numbers combine with tensors of any shape.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    formula: &'a Formula<'a>,
    value: Value,
}

/// An [`Expr`], or a number that takes the element type of the other operand.
pub trait Operand<'a> {
    fn like(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'a, N: Into<Number>> Operand<'a> for N {
    fn like(self, other: Expr<'a>) -> Expr<'a> {
        other.formula.of(other.formula.builder.scalar_like(other.value, self))
    }
}

macro_rules! unary {
    ($($method:ident $op:ident),+) => {
        $(pub fn $method(self) -> Self { self.map(Scalar::Unary(Unary::$op), [self]) })+
    };
}

macro_rules! binary {
    ($via:ident $enum:ident: $($method:ident $op:ident),+) => {
        $(pub fn $method(self, other: impl Operand<'a>) -> Self { self.$via($enum::$op, other.like(self)) })+
    };
}

impl<'a> Expr<'a> {
    /// The value, or the first error of the whole formula.
    pub fn finish(self) -> Result<Value> {
        self.formula.error.get().cloned().map_or(Ok(self.value), Err)
    }

    pub fn dtype(self) -> DType {
        self.formula.builder.dtype(self.value)
    }

    pub fn constant(self, number: impl Into<Number>) -> Self {
        number.into().like(self)
    }

    /// `single` for an `f32` and `double` for an `f64`.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    unary!(abs Abs, floor Floor, round RoundEven, round_away RoundAway, sign Sign, is_finite IsFinite);
    unary!(sqrt Sqrt, cbrt Cbrt, exp Exp, exp2 Exp2);
    unary!(expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos, tan Tan, real Real, imag Imag);
    binary!(binary Binary: max Max, min Min, pow Pow, atan2 Atan2, complex Complex);
    binary!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn binary(self, op: Binary, other: Self) -> Self {
        self.map(Scalar::Binary(op), [self, other])
    }

    pub fn compare(self, direction: Direction, other: Self) -> Self {
        self.map(Scalar::Compare { direction, total: false }, [self, other])
    }

    /// `self` is the condition.
    pub fn select(self, on_true: impl Operand<'a>, on_false: Self) -> Self {
        self.map(Scalar::Select, [self, on_true.like(on_false), on_false])
    }

    /// `self * factor + term`, rounded once.
    pub fn fma(self, factor: Self, term: Self) -> Self {
        self.map(Scalar::Fma, [self, factor, term])
    }

    pub fn convert(self, dtype: DType) -> Self {
        self.checked(self.formula.builder.convert(self.value, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.checked(self.formula.builder.bitcast(self.value, dtype))
    }

    pub fn parts(self) -> [Self; 2] {
        [self.real(), self.imag()]
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// For `f32` and `f64`.
    pub fn copysign(self, sign: Self) -> Self {
        let (bits, sign_bit) = self.by_precision((DType::U32, 1u64 << 31), (DType::U64, 1 << 63));
        (self.abs().bitcast(bits) | sign.bitcast(bits) & sign_bit).bitcast(self.dtype())
    }

    /// The polynomial with these coefficients, from the constant term up.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&c| self.constant(c));
        terms.reduce(|sum, term| sum * self + term).unwrap_or_else(|| self.constant(0))
    }

    fn map<const N: usize>(self, op: Scalar, operands: [Self; N]) -> Self {
        self.checked(self.formula.builder.map(op, &operands.map(|operand| operand.value)))
    }

    fn checked(self, result: Result<Value>) -> Self {
        self.formula.of(result.unwrap_or_else(|error| {
            self.formula.error.get_or_init(|| error);
            self.value
        }))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {
        $(impl<'a, T: Operand<'a>> ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self { self.binary(Binary::$op, other.like(self)) }
        }

        impl<'a> ops::$trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> { self.like(other).binary(Binary::$op, other) }
        })+
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr ShrLogical);

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Scalar::Unary(Unary::Neg), [self])
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map(Scalar::Unary(Unary::Not), [self])
    }
}
