//! Constant folding and identities. Every rule is exact, for NaN and signed zeros too.
//!
//! Integer sums are kept as `(varying + invariant) + constant`, so that the invariant part of an address
//! leaves its loop and the constant becomes a displacement.

use super::Builder;
use crate::kir::{BinaryOp, Cond, Elem, Op, UnaryOp, Value};

impl Builder {
    pub(super) fn fold_unary(&self, op: UnaryOp, a: Value) -> Option<Value> {
        let elem = a.elem();
        match (op, self.as_bits(a)) {
            (UnaryOp::Neg, _) if !elem.is_float() => Some(self.sub(0, a)),
            (UnaryOp::Neg, Some(bits)) => Some(self.from_bits(a.ty(), bits ^ elem.sign_bit())),
            (UnaryOp::Neg, None) => self.operand_of(a, Op::Unary(UnaryOp::Neg)),
            (UnaryOp::Abs, Some(bits)) if bits & elem.sign_bit() == 0 => Some(a),
            (UnaryOp::Abs, Some(_)) => Some(self.neg(a)),
            _ => None,
        }
    }

    pub(super) fn fold_binary(&self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let (ty, elem) = (a.ty(), a.elem());
        if elem.is_float() {
            return self.fold_float(op, a, b);
        }
        if self.op(a).is_constant() && self.op(b).is_constant() {
            let lanes = if self.as_bits(a).and(self.as_bits(b)).is_some() { 1 } else { ty.lanes() };
            let lane = |lane| {
                let function = self.so_far();
                evaluate(op, elem, function.lane_bits(a, lane)?, function.lane_bits(b, lane)?)
            };
            let bits = (0..lanes).map(lane).collect::<Option<smallvec::SmallVec<u64, 8>>>()?;
            return Some(self.splat(self.lane_constants(elem, &bits), ty.lanes()));
        }
        if let Some(constant) = self.as_int(b) {
            return self.fold_with_constant(op, a, constant);
        }
        match op {
            Sub | Xor | AndNot if a == b => Some(self.from_bits(ty, 0)),
            And | Or | Min | Max | UMin | UMax if a == b => Some(a),
            And if let Some(b) = self.inverse_of(b) => Some(self.and_not(a, b)),
            And if let Some(a) = self.inverse_of(a) => Some(self.and_not(b, a)),
            Add if !ty.is_vector() => self.regroup_sum(a, b),
            Sub if !ty.is_vector() => {
                let ((a, x), (b, y)) = (self.split_offset(a), self.split_offset(b));
                (x != 0 || y != 0).then(|| self.add(self.sub(a, b), x.wrapping_sub(y)))
            }
            _ => None,
        }
    }

    fn fold_with_constant(&self, op: BinaryOp, a: Value, constant: i64) -> Option<Value> {
        use BinaryOp::*;
        let log = (constant > 0 && constant.count_ones() == 1).then(|| constant.trailing_zeros());
        Some(match (op, constant) {
            (Add | Sub | Or | Xor | AndNot | Shl | UShr | SShr, 0) | (Mul | Div | UDiv, 1) | (And, -1) => a,
            (Mul | And | MulHalves, 0) | (Rem | URem, 1) | (AndNot, -1) => self.from_bits(a.ty(), 0),
            (Or, -1) => self.constant(a.ty(), -1),
            (Xor, -1) => self.inverse_of(a)?,
            (Shl | UShr | SShr, _) if a.elem() == Elem::I8 => self.shift_bytes(op, a, constant & 7),
            (AndNot, _) => self.and(a, !constant),
            (Sub, _) => self.add(a, constant.wrapping_neg()),
            (UDiv, _) => self.ushr(a, log?),
            (URem, _) if log.is_some() => self.and(a, constant - 1),
            (Mul, _) if a.ty().is_vector() => self.shl(a, log?),
            (Shl, 1..=3) if !a.ty().is_vector() => self.mul(a, 1 << constant),
            (Add, _) => {
                let (rest, offset) = self.split_offset(a);
                (offset != 0).then(|| self.add(rest, offset.wrapping_add(constant)))?
            }
            (Mul, _) => self.distribute(a, constant)?,
            _ => return None,
        })
    }

    /// x86 shifts no bytes, so pairs of them are shifted and what crosses over is cleared.
    fn shift_bytes(&self, op: BinaryOp, a: Value, count: i64) -> Value {
        let pairs = |op| self.bitcast(self.binary(op, self.bitcast(a, Elem::I16), count), Elem::I8);
        match op {
            BinaryOp::Shl => self.and(pairs(op), 0xff << count),
            BinaryOp::UShr => self.and(pairs(op), 0xff >> count),
            _ => self.sub(self.xor(self.ushr(a, count), 0x80 >> count), 0x80 >> count),
        }
    }

    /// Multiplies the terms of `a` apart, where that lets one of them fold or leave a loop.
    fn distribute(&self, a: Value, factor: i64) -> Option<Value> {
        let product = self.so_far().operands_of(a, BinaryOp::Mul);
        if let Some((rest, inner)) = product {
            return Some(self.mul(rest, self.as_int(inner)?.wrapping_mul(factor)));
        }
        let (x, y) = self.so_far().operands_of(a, BinaryOp::Add)?;
        let is_offset = self.as_int(y).is_some();
        let is_short = self.so_far().operands_of(x, BinaryOp::Add).is_none()
            && self.so_far().operands_of(y, BinaryOp::Add).is_none_or(|_| self.depth(y) < self.depth(x));
        let pays = is_offset || (is_short && self.depth(y) < self.depth(x));
        pays.then(|| self.add(self.mul(x, factor), self.mul(y, factor)))
    }

    fn regroup_sum(&self, a: Value, b: Value) -> Option<Value> {
        let ((a, x), (b, y)) = (self.split_offset(a), self.split_offset(b));
        if x != 0 || y != 0 {
            return Some(self.add(self.add(a, b), x.wrapping_add(y)));
        }
        if self.depth(a) < self.depth(b) {
            return Some(self.add(b, a));
        }
        let (varying, invariant) = self.so_far().operands_of(a, BinaryOp::Add)?;
        let leaves_loop = self.depth(invariant).max(self.depth(b)) < self.depth(varying);
        leaves_loop.then(|| self.add(varying, self.add(invariant, b)))
    }

    /// An integer as a value plus a constant.
    pub(super) fn split_offset(&self, a: Value) -> (Value, i64) {
        let function = self.so_far();
        let sum = function.operands_of(a, BinaryOp::Add);
        sum.and_then(|(rest, offset)| Some((rest, function.as_int(offset)?))).unwrap_or((a, 0))
    }

    /// The value that `a` is the bitwise complement of.
    pub(super) fn inverse_of(&self, a: Value) -> Option<Value> {
        let (inverse, ones) = self.so_far().operands_of(a, BinaryOp::Xor)?;
        (self.as_int(ones) == Some(-1)).then_some(inverse)
    }

    fn fold_float(&self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let y = self.as_float(b)?;
        let Some(x) = self.as_float(a) else {
            return match op {
                BinaryOp::Mul | BinaryOp::Div if y == 1.0 => Some(a),
                BinaryOp::Add if y == 0.0 && y.is_sign_negative() => Some(a),
                _ => None,
            };
        };
        // An f64 has more than twice the digits of an f32, so rounding twice changes nothing.
        let result = match op {
            BinaryOp::Add => x + y,
            BinaryOp::Sub => x - y,
            BinaryOp::Mul => x * y,
            BinaryOp::Div => x / y,
            BinaryOp::Min => return Some(if x < y { a } else { b }),
            _ => return Some(if x > y { a } else { b }),
        };
        Some(self.constant(a.ty(), result))
    }

    pub(super) fn fold_compare(&self, cond: Cond, a: Value, b: Value) -> Option<Value> {
        let elem = a.elem();
        let order = if elem.is_float() && !(a == b && self.is_whole(a)) {
            self.as_float(a)?.partial_cmp(&self.as_float(b)?)
        } else if a == b {
            Some(std::cmp::Ordering::Equal)
        } else if cond == Cond::Ne && self.as_bits(b) == Some(0) && matches!(self.op(a), Op::Compare(_)) {
            return Some(a);
        } else if matches!(cond, Cond::ULt | Cond::ULe) {
            Some(self.as_bits(a)?.cmp(&self.as_bits(b)?))
        } else {
            Some(self.as_int(a)?.cmp(&self.as_int(b)?))
        };
        let holds = order.map_or(cond == Cond::Ne, |order| match cond {
            Cond::Eq => order.is_eq(),
            Cond::Ne => order.is_ne(),
            Cond::Lt | Cond::ULt => order.is_lt(),
            Cond::Le | Cond::ULe => order.is_le(),
        });
        Some(self.constant(a.ty().int(), -i64::from(holds)))
    }

    pub(super) fn fold_convert(&self, signed: bool, a: Value, to: Elem) -> Option<Value> {
        let ty = a.ty().with_elem(to);
        if let Some(scalar) = self.operand_of(a, Op::Splat) {
            return Some(self.splat(self.convert_as(signed, scalar, to), a.lanes()));
        }
        if a.elem().is_float() {
            return self.as_float(a).filter(|_| to.is_float()).map(|x| self.constant(ty, x));
        }
        if to == Elem::I32 {
            let extended =
                [true, false].iter().find_map(|&signed| self.operand_of(a, Op::Convert { signed }));
            if let Some(original) = extended.filter(|original| original.elem() == to) {
                return Some(original);
            }
        }
        let number = if signed { self.as_int(a)? } else { i64::try_from(self.as_bits(a)?).ok()? };
        Some(self.constant(ty, number))
    }

    /// Whether a float was converted from an integer.
    pub fn is_whole(&self, a: Value) -> bool {
        let inst = self.so_far().inst(a).clone();
        matches!(inst.op, Op::Convert { .. })
            && (!inst.args[0].elem().is_float() || self.is_whole(inst.args[0]))
    }

    /// The value of a float constant whose lanes are all equal.
    pub fn as_float(&self, a: Value) -> Option<f64> {
        let bits = self.as_bits(a)?;
        Some(if a.elem() == Elem::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) })
    }
}

/// An integer operation on the bits of two lanes, unless it would trap or is rare.
fn evaluate(op: BinaryOp, elem: Elem, a: u64, b: u64) -> Option<u64> {
    use BinaryOp::*;
    let (x, y) = (elem.signed(a), elem.signed(b));
    let count = b % elem.bits() as u64;
    Some(match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div => x.checked_div(y)? as u64,
        Rem => x.checked_rem(y)? as u64,
        UDiv => a.checked_div(b)?,
        URem => a.checked_rem(b)?,
        Min => x.min(y) as u64,
        Max => x.max(y) as u64,
        UMin => a.min(b),
        UMax => a.max(b),
        And => a & b,
        AndNot => a & !b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << count,
        UShr => a >> count,
        SShr => (x >> count) as u64,
        SMulHigh | UMulHigh | DotPairs | MulHalves | LookUp => return None,
    })
}
