//! Ops on one-byte elements that stay as they are in memory, four to an `I32` lane.

use xlift_hlo::{Binary, DType, Direction, Scalar, Unary};

use super::encode;
use crate::kir::{BinaryOp, Builder, ByteOp, Value};

/// A 1 in each byte.
const ONES: u32 = 0x0101_0101;

pub fn holds(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I8 | DType::U8)
}

/// Whether [`apply`] has an op on types that [`holds`] accepts, given whether its last operand is a constant.
pub fn has(op: Scalar, ends_in_constant: bool) -> bool {
    use Binary::*;
    match op {
        Scalar::Unary(op) => matches!(op, Unary::Neg | Unary::Not),
        Scalar::Binary(Add | Sub | Max | Min | And | Or | Xor) => true,
        Scalar::Binary(Mul | Shl | ShrLogical) => ends_in_constant,
        Scalar::Compare { .. } | Scalar::Select | Scalar::Convert(_) | Scalar::Bitcast(_) => true,
        _ => false,
    }
}

/// A scalar in its register form, copied to every byte of `lanes` lanes.
pub fn repeat(b: &Builder, dtype: DType, scalar: Value, lanes: usize) -> Value {
    b.splat(b.mul(encode(b, dtype, scalar), ONES), lanes)
}

/// `dtype` is that of the last operand. All operands are vectors.
pub fn apply(b: &Builder, op: Scalar, dtype: DType, operands: &[Value]) -> Value {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let zero = b.constant(x.ty(), 0);
    let bytes = |op, x, y| b.binary(BinaryOp::Bytes(op), x, y);
    // Flipping the sign bits turns the signed order into the unsigned one, and back.
    let flip = |x| b.xor(x, if dtype.is_signed() { 0x80 * ONES } else { 0 });
    let at_most = |x, y| bytes(ByteOp::Eq, bytes(ByteOp::UMin, flip(x), flip(y)), flip(x));
    let constant = || b.as_bits(y).expect("the op is only packed for a constant") as u32 & 0xff;
    match op {
        Scalar::Unary(Unary::Neg) => bytes(ByteOp::Sub, zero, x),
        Scalar::Unary(Unary::Not) if dtype == DType::Bool => b.xor(x, ONES),
        Scalar::Unary(Unary::Not) => b.not(x),
        Scalar::Binary(op) => match op {
            Binary::Add if dtype == DType::Bool => b.or(x, y),
            Binary::Add => bytes(ByteOp::Add, x, y),
            Binary::Sub => bytes(ByteOp::Sub, x, y),
            Binary::Max => flip(bytes(ByteOp::UMax, flip(x), flip(y))),
            Binary::Min => flip(bytes(ByteOp::UMin, flip(x), flip(y))),
            Binary::And => b.and(x, y),
            Binary::Or => b.or(x, y),
            Binary::Xor => b.xor(x, y),
            Binary::Mul => {
                // Every other byte leaves room for the carries.
                let product = |bytes: u32| b.and(b.mul(b.and(x, bytes), constant()), bytes);
                b.or(product(0x00ff_00ff), product(0xff00_ff00))
            }
            _ if constant() >= 8 => zero,
            Binary::Shl => b.shl(b.and(x, (0xff >> constant()) * ONES), constant()),
            _ => b.and(b.ushr(x, constant()), (0xff >> constant()) * ONES),
        },
        Scalar::Compare { direction, .. } => match direction {
            Direction::Eq => b.and(ONES, bytes(ByteOp::Eq, x, y)),
            Direction::Ne => b.and_not(ONES, bytes(ByteOp::Eq, x, y)),
            Direction::Le => b.and(ONES, at_most(x, y)),
            Direction::Gt => b.and_not(ONES, at_most(x, y)),
            Direction::Ge => b.and(ONES, at_most(y, x)),
            Direction::Lt => b.and_not(ONES, at_most(y, x)),
        },
        Scalar::Select => b.xor(y, b.and(b.xor(operands[1], y), bytes(ByteOp::Sub, zero, x))),
        Scalar::Convert(DType::Bool) => bytes(ByteOp::UMin, x, b.constant(x.ty(), ONES)),
        Scalar::Convert(_) | Scalar::Bitcast(_) => x,
        _ => unreachable!("{} has no packed form", op.name()),
    }
}
