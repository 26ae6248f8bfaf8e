//! What HLO's element types and scalar ops mean in kernel IR. Complex numbers are split before they get here.
//!
//! | Type | In a register |
//! | --- | --- |
//! | `Bool` | An `I32` mask |
//! | Integers of up to 32 bits | `I32`, extended as their signedness says |
//! | Floats of under 32 bits | `F32` |
//!
//! A kernel on nothing but booleans and short integers may hold its vectors in narrow lanes instead, masks too.
//!
//! An f16 or bf16 value may carry more precision than its type. It is rounded where that would show as more
//! than a rounding error: before a store, a conversion, a comparison or a step function. Narrower floats are
//! rounded after every op. No op traps, whatever its lanes hold, and scalars and vectors may be mixed.

mod convert;
mod float;
mod integer;
mod memory;
mod narrow_float;
mod region;

pub use convert::convert;
pub use integer::short_product;
pub use memory::{
    constant, decode, encode, gather, identity, load, load_narrow, loaded, mem, register, storage, store,
    store_interleaved,
};
pub use region::{apply_func, reduce_lanes};

use narrow_float::rounded;
use smallvec::SmallVec;
use xlift_hlo::{Binary, DType, Direction, Kind, Scalar, Unary};

use crate::kir::{Builder, Elem, Op, Value};

/// The result has as many lanes as the widest operand.
pub fn apply(b: &Builder, op: Scalar, dtypes: &[DType], operands: &[Value]) -> Value {
    let narrow = operands.iter().map(|operand| operand.ty()).find(|ty| ty.elem.is_narrow());
    let operands: SmallVec<Value, 3> =
        operands.iter().map(|&operand| narrow.map_or(operand, |ty| b.constant(ty, operand))).collect();
    let (dtype, x) = (dtypes[0], operands[0]);
    let result = match op {
        Scalar::Unary(Unary::Not) if dtype == DType::Bool => {
            wide_mask(b, x).map_or_else(|| b.not(x), |x| to_bool(b, b.not(x)))
        }
        Scalar::Unary(op) if dtype.is_float() => float::unary(b, op, dtype, x),
        Scalar::Unary(op) => integer::unary(b, op, dtype, x),
        Scalar::Binary(op) if dtype == DType::Bool => logic(b, op, x, operands[1]),
        Scalar::Binary(op) if dtype.is_float() => float::binary(b, op, dtype, x, operands[1]),
        Scalar::Binary(op) => integer::binary(b, op, dtype, x, operands[1]),
        Scalar::Compare { direction, total } => compare(b, direction, total, dtype, x, operands[1]),
        Scalar::Select => select(b, x, operands[1], operands[2]),
        Scalar::Fma => float::fma(b, dtype, [x, operands[1], operands[2]]),
        Scalar::Convert(to) => convert(b, dtype, to, x),
        Scalar::Bitcast(to) => decode(b, to, encode(b, dtype, x)),
        Scalar::ReducePrecision { exponent_bits, mantissa_bits } => {
            float::reduce_precision(b, dtype, x, exponent_bits, mantissa_bits)
        }
    };
    b.splat(result, widest(&operands))
}

pub fn binary(b: &Builder, op: Binary, dtype: DType, x: Value, y: Value) -> Value {
    apply(b, Scalar::Binary(op), &[dtype; 2], &[x, y])
}

/// Chooses by a `Bool`, or by a mask of any width.
pub fn select(b: &Builder, mask: Value, yes: Value, no: Value) -> Value {
    b.select(wide_mask(b, mask).filter(|_| yes.elem().bits() == 64).unwrap_or(mask), yes, no)
}

/// Whether `op` may take in an operand that is a product, through [`apply_product`].
pub fn contracts(op: Scalar, dtype: DType) -> bool {
    matches!(op, Scalar::Binary(Binary::Add | Binary::Sub)) && dtype.is_float() && dtype.bits() >= 16
}

/// Adds or subtracts, where operand number `side` is the product of `factors`.
pub fn apply_product(b: &Builder, op: Binary, side: usize, [x, y]: [Value; 2], other: Value) -> Value {
    match (op, side) {
        (Binary::Sub, 0) => b.mul_add(x, y, b.neg(other)),
        (Binary::Sub, _) => b.mul_add(b.neg(x), y, other),
        _ => b.mul_add(x, y, other),
    }
}

/// A signed integer whose order is the total order of `dtype`.
pub fn order_key(b: &Builder, dtype: DType, x: Value) -> Value {
    match dtype.kind() {
        Kind::Bool => b.and(x, 1),
        Kind::Unsigned if dtype.bits() as usize == x.elem().bits() => b.xor(x, x.elem().sign_bit()),
        Kind::Float => {
            let bits = b.bitcast(rounded(b, dtype, x), x.elem().int());
            b.xor(bits, b.ushr(b.lt(bits, 0), 1))
        }
        _ => x,
    }
}

fn compare(b: &Builder, direction: Direction, total: bool, dtype: DType, x: Value, y: Value) -> Value {
    let is_equality = matches!(direction, Direction::Eq | Direction::Ne);
    let [x, y] = [x, y].map(|x| match dtype.is_float() {
        true if !total => rounded(b, dtype, x),
        false if is_equality => x,
        _ => order_key(b, dtype, x),
    });
    let mask = match direction {
        Direction::Eq => b.eq(x, y),
        Direction::Ne => b.ne(x, y),
        Direction::Lt => b.lt(x, y),
        Direction::Le => b.le(x, y),
        Direction::Gt => b.gt(x, y),
        Direction::Ge => b.ge(x, y),
    };
    to_bool(b, mask)
}

fn logic(b: &Builder, op: Binary, x: Value, y: Value) -> Value {
    let (x, y) = wide_mask(b, x).zip(wide_mask(b, y)).unwrap_or((x, y));
    let mask = match op {
        Binary::And | Binary::Mul | Binary::Min => b.and(x, y),
        Binary::Xor => b.xor(x, y),
        _ => b.or(x, y),
    };
    to_bool(b, mask)
}

fn to_bool(b: &Builder, mask: Value) -> Value {
    if mask.elem().is_narrow() { mask } else { b.convert(mask, Elem::I32) }
}

/// The 64-bit mask that a `Bool` was narrowed from. Code on wide types uses that, and the narrowing dies.
fn wide_mask(b: &Builder, mask: Value) -> Option<Value> {
    b.operand_of(mask, Op::Convert { signed: true }).filter(|wide| wide.elem() == Elem::I64)
}

fn widest(values: &[Value]) -> usize {
    values.iter().map(|value| value.lanes()).max().unwrap_or(1)
}
