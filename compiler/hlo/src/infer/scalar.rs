//! Which element types each scalar op takes and gives.

use itertools::Itertools;

use crate::{Binary, DType, Kind, Result, Scalar, Unary, bail};

impl Scalar {
    pub fn result_dtype(self, operands: &[DType]) -> Result<DType> {
        let result = match (self, operands) {
            (Self::Unary(op), &[x]) => unary(op, x),
            (Self::Binary(op), &[x, y]) if x == y => binary(op, x),
            (Self::Compare { .. }, [x, y]) if x == y => Some(DType::Bool),
            (Self::Select, &[DType::Bool, x, y]) if x == y => Some(x),
            (Self::Fma, &[x, y, z]) if x == y && y == z && x.is_float() => Some(x),
            (Self::Convert(to), [_]) => Some(to),
            (Self::Bitcast(to), [x]) if x.bits() == to.bits() && x.is_complex() == to.is_complex() => {
                Some(to)
            }
            (Self::ReducePrecision { exponent_bits: 1.., .. }, &[x]) if x.is_float() => Some(x),
            _ => None,
        };
        match result {
            Some(dtype) => Ok(dtype),
            None => bail!("not defined for elements of type ({})", operands.iter().join(", ")),
        }
    }
}

fn unary(op: Unary, x: DType) -> Option<DType> {
    use Unary::*;
    let inexact = x.is_float() || x.is_complex();
    let defined = match op {
        Abs | Neg | Sign => x != DType::Bool,
        Not => !inexact,
        Popcnt | Clz => x.is_integer(),
        Ceil | Floor | RoundEven | RoundAway | IsFinite | Erf => x.is_float(),
        Sqrt | Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic => inexact,
        Sin | Cos | Tan | Tanh | Real | Imag => inexact,
    };
    defined.then_some(match op {
        IsFinite => DType::Bool,
        Abs | Real | Imag => x.real(),
        _ => x,
    })
}

fn binary(op: Binary, x: DType) -> Option<DType> {
    use Binary::*;
    let defined = match op {
        Add | Mul | Max | Min => true,
        Sub | Div | Pow => x != DType::Bool,
        Rem => x.is_integer() || x.is_float(),
        Atan2 => x.is_float() || x.is_complex(),
        And | Or | Xor => x.is_integer() || x.kind() == Kind::Bool,
        Shl | ShrLogical | ShrArithmetic => x.is_integer(),
        Complex => return x.complex(),
    };
    defined.then_some(x)
}
