//! Rules for pointwise ops.

use xlift_hlo::{Binary, DType, Dims, Direction, Number, Op, Result, Scalar, Tensor, Type, Value, Values};

use super::{Simplifier, replace};

pub(super) fn identities(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::Map(op) = *op else { return Ok(None) };
    let same = match (op, operands) {
        (Scalar::Convert(to) | Scalar::Bitcast(to), &[x]) if s.b.dtype(x) == to => x,
        (Scalar::Compare { direction: Direction::Ne, .. }, &[x, _]) if s.b.dtype(x) == DType::Bool => {
            s.op(Op::Map(Scalar::Binary(Binary::Xor)), operands)?
        }
        (Scalar::Select, &[_, x, y]) if x == y => x,
        (Scalar::Select, &[condition, x, y]) => match s.as_splat(condition) {
            Some(condition) if condition.bits(0) != 0 => x,
            Some(_) => y,
            None => return Ok(None),
        },
        (Scalar::Binary(op), &[x, y]) => match (s.as_splat(x), s.as_splat(y)) {
            (_, Some(right)) if leaves_left(op, &right) => x,
            (Some(left), _) if op.identity(left.dtype()).is_some() && leaves_left(op, &left) => y,
            (_, Some(right)) => return cheaper(s, op, x, &right),
            // These divide one at a time, so a remainder shares the quotient that is often beside it.
            _ if op == Binary::Rem && matches!(s.b.dtype(x), DType::I64 | DType::U64) => {
                return s.expand(operands, |b, args| {
                    Ok([b.sub(args[0], b.mul(b.div(args[0], args[1])?, args[1])?)?])
                });
            }
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    replace(Ok(same))
}

/// Whether `x op right` is always `x`.
fn leaves_left(op: Binary, right: &Tensor) -> bool {
    let dtype = right.dtype();
    let neutral = match op {
        // -0 + 0 is 0, so only -0 is neutral.
        Binary::Add if dtype.is_float() => Some(Number::Float(-0.0)),
        Binary::Div | Binary::Pow => Some(Number::Int(1)),
        Binary::Sub | Binary::Shl | Binary::ShrLogical | Binary::ShrArithmetic => Some(Number::Int(0)),
        _ => op.identity(dtype),
    };
    let is_exact =
        |n: Number| !dtype.is_float() || Number::from_bits(dtype, n.to_bits(dtype)).to_f64() == n.to_f64();
    neutral.is_some_and(|neutral| neutral.to_bits(dtype) == right.bits(0) && is_exact(neutral))
}

/// A square for a power of 2, and a product for a division by a power of two, which rounds alike.
fn cheaper(s: &mut Simplifier, op: Binary, x: Value, right: &Tensor) -> Result<Option<Values>> {
    let Number::Float(y) = right.get(0) else { return Ok(None) };
    let reciprocal = Tensor::scalar(right.dtype(), y.recip());
    let is_power_of_two = y.to_bits() << 12 == 0 && y.is_normal() && reciprocal.get(0).to_f64() == y.recip();
    let factor = match op {
        Binary::Pow if y == 2.0 => x,
        Binary::Div if is_power_of_two => {
            let reciprocal = s.constant(reciprocal)?;
            s.spread(reciprocal, &s.b.dims(x))?
        }
        _ => return Ok(None),
    };
    replace(s.op(Op::Map(Scalar::Binary(Binary::Mul)), &[x, factor]))
}

/// Rounding to a narrow float is costly, so it is done once for each position along the dimension.
pub(super) fn narrow_iota(s: &mut Simplifier, op: &Op, _: &[Value]) -> Result<Option<Values>> {
    let &Op::Iota { ref ty, dim } = op else { return Ok(None) };
    let length = ty.dims[dim];
    if !ty.dtype.is_float() || ty.dtype.bits() >= 32 || length == ty.count() || length > i32::MAX as usize {
        return Ok(None);
    }
    s.expand(&[], |b, _| {
        let line = b.convert(b.iota(Type::new(DType::I32, &[length]), 0)?, ty.dtype)?;
        Ok([b.broadcast(b.op(Op::Barrier, &[line])?, &ty.dims, &[dim])?])
    })
}

/// Computes on the small tensors when all operands are broadcast alike.
pub(super) fn before_broadcast(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::Map(_) = op else { return Ok(None) };
    let mut common = Dims::new();
    let mut sources = Values::new();
    for &operand in operands {
        let source = s.inspect(operand, |op, from| match op {
            Op::Broadcast { mapping, .. }
                if mapping.is_empty() || common.is_empty() || common == *mapping =>
            {
                Some((from[0], mapping.clone()))
            }
            _ => None,
        });
        let Some((source, mapping)) = source else { return Ok(None) };
        sources.push(source);
        if !mapping.is_empty() {
            common = mapping;
        }
    }
    let dims = s.b.dims(operands[0]);
    let small: Dims = common.iter().map(|&d| dims[d]).collect();
    for source in &mut sources {
        *source = s.spread(*source, &small)?;
    }
    let result = s.op(op.clone(), &sources)?;
    replace(s.op(Op::Broadcast { dims, mapping: common }, &[result]))
}
