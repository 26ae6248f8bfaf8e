//! Integer division by a constant that rounds down.
//!
//! HLO's division truncates, so front ends follow it with a correction that depends on the signs of the dividend
//! and the remainder, each in its own words. Trying every combination of signs shows what a correction means.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use xlift_hlo::{Binary, Op, Result, Scalar, Tensor, Unary, Value, Values};

use super::Simplifier;

/// The signs that a dividend and its remainder can have.
const SIGNS: [(Ordering, Ordering); 5] =
    [(Less, Less), (Less, Equal), (Equal, Equal), (Greater, Equal), (Greater, Greater)];

/// The deepest condition that is looked at.
const MAX_DEPTH: usize = 5;

/// A quotient or a remainder by a power of two that is corrected when the remainder is negative is a shift or a mask.
pub(super) fn by_power_of_two(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let (Op::Map(Scalar::Select), &[condition, corrected, truncated]) = (op, operands) else {
        return Ok(None);
    };
    let found = || {
        let (op, x, divisor) = with_constant(s, truncated).filter(|_| s.b.dtype(truncated).is_signed())?;
        let is_corrected = match (op, with_constant(s, corrected)?) {
            (Binary::Div, (Binary::Sub, from, 1) | (Binary::Add, from, -1)) => from == truncated,
            (Binary::Rem, (Binary::Add, from, addend)) => from == truncated && addend == divisor,
            _ => false,
        };
        let division = Division { s, x, divisor };
        let means_negative =
            |signs: (_, _)| division.evaluate(condition, signs, MAX_DEPTH) == Some((signs.1 == Less).into());
        (is_corrected && divisor > 0 && divisor.count_ones() == 1 && SIGNS.into_iter().all(means_negative))
            .then_some((op, x, divisor))
    };
    let Some((op, x, divisor)) = found() else { return Ok(None) };
    let (op, constant) = if op == Binary::Div {
        (Binary::ShrArithmetic, divisor.ilog2().into())
    } else {
        (Binary::And, divisor - 1)
    };
    s.expand(&[x], |b, args| Ok([b.binary(op, args[0], b.scalar_like(args[0], constant))?]))
}

/// The op and the left operand of an integer op whose right operand is a constant, and that constant.
fn with_constant(s: &Simplifier, value: Value) -> Option<(Binary, Value, i64)> {
    s.inspect(value, |op, operands| match op {
        &Op::Map(Scalar::Binary(op)) => Some((op, operands[0], integer(&s.as_splat(operands[1])?)?)),
        _ => None,
    })
}

fn integer(scalar: &Tensor) -> Option<i64> {
    scalar.to_integers()?.pop()
}

struct Division<'a> {
    s: &'a Simplifier<'a>,
    x: Value,
    divisor: i64,
}

impl Division<'_> {
    /// The bits of a value that depends on nothing but the signs.
    fn evaluate(&self, value: Value, signs: (Ordering, Ordering), depth: usize) -> Option<u128> {
        let s = self.s;
        if let Some(constant) = s.as_splat(value) {
            return Some(constant.bits(0));
        }
        s.inspect(value, |op, operands| {
            let (&Op::Map(op), 1..) = (op, depth) else { return None };
            let sees_only_sign = match op {
                Scalar::Unary(Unary::Sign) => true,
                Scalar::Compare { .. } => s.as_splat(operands[1]).is_some_and(|zero| zero.bits(0) == 0),
                _ => false,
            };
            let bits = |&operand: &Value| {
                let sign = match with_constant(s, operand) {
                    _ if operand == self.x => signs.0,
                    Some(found) if found == (Binary::Rem, self.x, self.divisor) => signs.1,
                    _ => return self.evaluate(operand, signs, depth - 1),
                };
                sees_only_sign.then(|| Tensor::scalar(s.b.dtype(operand), sign as i64).bits(0))
            };
            let dtypes: Vec<_> = operands.iter().map(|&operand| s.b.dtype(operand)).collect();
            Some(op.apply(&dtypes, &operands.iter().map(bits).collect::<Option<Vec<_>>>()?))
        })
    }
}
