//! Arithmetic, comparisons and conversions, lane by lane.

use super::{Builder, Operand};
use crate::kir::{BinaryOp, Cond, Elem, Op, Ty, UnaryOp, Value};

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(&self, a: Value) -> Value {
            self.unary(UnaryOp::$op, a)
        }
    )+};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident($a:ident, $b:ident) => $method:ident($($arg:expr),+),)+) => {$(
        $(#[$doc])*
        pub fn $name(&self, $a: impl Into<Operand>, $b: impl Into<Operand>) -> Value {
            self.$method($($arg),+)
        }
    )+};
}

impl Builder {
    unary! {
        neg => Neg,
        abs => Abs,
        sqrt => Sqrt,
        floor => Floor,
        ceil => Ceil,
        trunc => Trunc,
        /// Rounds to the nearest integer, and ties to even.
        nearest => Nearest,
        popcnt => Popcnt,
        clz => Clz,
        ctz => Ctz,
        /// The `F32` value of f16 bits that are zero-extended to `I32`.
        from_half => FromHalf,
        /// The bits of the f16 nearest to an `F32`, zero-extended to `I32`.
        to_half => ToHalf,
    }

    binary! {
        add(a, b) => binary(BinaryOp::Add, a, b),
        sub(a, b) => binary(BinaryOp::Sub, a, b),
        mul(a, b) => binary(BinaryOp::Mul, a, b),
        /// Integer divisions must not divide by zero or overflow, in any lane.
        div(a, b) => binary(BinaryOp::Div, a, b),
        udiv(a, b) => binary(BinaryOp::UDiv, a, b),
        rem(a, b) => binary(BinaryOp::Rem, a, b),
        urem(a, b) => binary(BinaryOp::URem, a, b),
        /// `if a < b { a } else { b }`, so a NaN on either side gives `b`.
        min(a, b) => binary(BinaryOp::Min, a, b),
        /// `if a > b { a } else { b }`, so a NaN on either side gives `b`.
        max(a, b) => binary(BinaryOp::Max, a, b),
        umin(a, b) => binary(BinaryOp::UMin, a, b),
        umax(a, b) => binary(BinaryOp::UMax, a, b),
        and(a, b) => binary(BinaryOp::And, a, b),
        /// `a & !b`.
        and_not(a, b) => binary(BinaryOp::AndNot, a, b),
        or(a, b) => binary(BinaryOp::Or, a, b),
        xor(a, b) => binary(BinaryOp::Xor, a, b),
        /// Shifts give an unspecified lane for a count that is not below the lane's width.
        shl(a, b) => binary(BinaryOp::Shl, a, b),
        ushr(a, b) => binary(BinaryOp::UShr, a, b),
        sshr(a, b) => binary(BinaryOp::SShr, a, b),
        smul_high(a, b) => binary(BinaryOp::SMulHigh, a, b),
        umul_high(a, b) => binary(BinaryOp::UMulHigh, a, b),
        /// Multiplies the signed 16-bit halves of `I32` lanes, and adds the two products.
        dot_pairs(a, b) => binary(BinaryOp::DotPairs, a, b),
        eq(a, b) => compare(Cond::Eq, a, b),
        ne(a, b) => compare(Cond::Ne, a, b),
        lt(a, b) => compare(Cond::Lt, a, b),
        le(a, b) => compare(Cond::Le, a, b),
        gt(a, b) => compare(Cond::Lt, b, a),
        ge(a, b) => compare(Cond::Le, b, a),
        ult(a, b) => compare(Cond::ULt, a, b),
        ule(a, b) => compare(Cond::ULe, a, b),
        ugt(a, b) => compare(Cond::ULt, b, a),
        uge(a, b) => compare(Cond::ULe, b, a),
    }

    pub fn unary(&self, op: UnaryOp, a: Value) -> Value {
        use UnaryOp::*;
        let (fits, elem) = match op {
            Neg | Abs => (true, a.elem()),
            Sqrt | Floor | Ceil | Trunc | Nearest => (a.elem().is_float(), a.elem()),
            Popcnt | Clz | Ctz => (!a.elem().is_float(), a.elem()),
            FromHalf => (a.elem() == Elem::I32, Elem::F32),
            ToHalf => (a.elem() == Elem::F32, Elem::I32),
        };
        assert!(fits, "{op:?} does not take {}", a.ty());
        self.fold_unary(op, a).unwrap_or_else(|| self.pure(Op::Unary(op), a.ty().with_elem(elem), &[a]))
    }

    pub fn binary(&self, op: BinaryOp, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        self.binary_of(op, a.into(), b.into())
    }

    fn binary_of(&self, op: BinaryOp, a: Operand, mut b: Operand) -> Value {
        use BinaryOp::*;
        if let (true, Operand::Value(a), Operand::Value(count)) = (op.is_shift(), a, b) {
            b = self.convert(count, a.elem()).into();
        }
        let [mut a, mut b] = self.unify([a, b], Ty::I64);
        let elem = a.elem();
        if elem.is_float() && matches!(op, And | AndNot | Or | Xor) {
            let bits = self.binary(op, self.bitcast(a, elem.int()), self.bitcast(b, elem.int()));
            return self.bitcast(bits, elem);
        }
        assert!(!elem.is_float() || matches!(op, Add | Sub | Mul | Div | Min | Max), "{op:?} takes integers");
        if op.commutes(elem) && self.op(a).is_constant() {
            (a, b) = (b, a);
        }
        self.fold_binary(op, a, b).unwrap_or_else(|| {
            if op.is_division() && !elem.is_float() && self.as_int(b).is_none_or(|divisor| divisor <= 0) {
                self.shared(Op::Binary(op), a.ty(), &[a, b], |_| true)
            } else {
                self.pure(Op::Binary(op), a.ty(), &[a, b])
            }
        })
    }

    pub fn not(&self, a: Value) -> Value {
        self.xor(a, self.from_bits(a.ty(), u64::MAX))
    }

    /// `a * b + c`, rounded once. Without hardware for it, that is a library call for each lane.
    pub fn fma(&self, a: impl Into<Operand>, b: impl Into<Operand>, c: impl Into<Operand>) -> Value {
        self.multiply_add(true, [a.into(), b.into(), c.into()])
    }

    /// `a * b + c`, fused where the hardware can.
    pub fn mul_add(&self, a: impl Into<Operand>, b: impl Into<Operand>, c: impl Into<Operand>) -> Value {
        self.multiply_add(false, [a.into(), b.into(), c.into()])
    }

    /// `fused` on a machine where [`Builder::mul_add`] rounds once, and `plain` on any other.
    pub fn if_fused(&self, fused: Value, plain: Value) -> Value {
        let [fused, plain] = self.unify([fused.into(), plain.into()], Ty::I64);
        self.pure(Op::IfFused, fused.ty(), &[fused, plain])
    }

    fn multiply_add(&self, exact: bool, operands: [Operand; 3]) -> Value {
        let [a, b, c] = self.unify(operands, Ty::I64);
        if a.elem().is_float() {
            self.pure(Op::MulAdd { exact }, a.ty(), &[a, b, c])
        } else {
            self.add(self.mul(a, b), c)
        }
    }

    /// A mask: an integer as wide as the operands, with all bits set where the condition holds.
    pub fn compare(&self, cond: Cond, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        let [a, b] = self.unify([a.into(), b.into()], Ty::I64);
        assert!(!(a.elem().is_float() && matches!(cond, Cond::ULt | Cond::ULe)), "{cond:?} takes integers");
        self.fold_compare(cond, a, b).unwrap_or_else(|| self.pure(Op::Compare(cond), a.ty().int(), &[a, b]))
    }

    /// Chooses by a mask of either width.
    pub fn select(&self, mask: Value, yes: impl Into<Operand>, no: impl Into<Operand>) -> Value {
        assert!(!mask.elem().is_float(), "a mask is an integer");
        let [yes, no] = self.unify([yes.into(), no.into()], mask.ty());
        if let Some(bits) = self.as_bits(mask) {
            return if bits != 0 { yes } else { no };
        }
        if yes == no {
            return yes;
        }
        if let Some(inverse) = self.inverse_of(mask) {
            return self.select(inverse, no, yes);
        }
        if !yes.ty().is_vector() {
            return self.pure(Op::Select, yes.ty(), &[mask, yes, no]);
        }
        let mask = self.splat(self.convert(mask, yes.elem().int()), yes.lanes());
        match (self.as_bits(yes), self.as_bits(no)) {
            (_, Some(0)) => self.and(yes, self.bitcast(mask, yes.elem())),
            (Some(0), _) => self.and_not(no, self.bitcast(mask, no.elem())),
            _ => self.pure(Op::Select, yes.ty(), &[mask, yes, no]),
        }
    }

    /// Converts each lane, taking integers as signed. A float is truncated to an integer, and gives an
    /// unspecified one if it is out of range.
    pub fn convert(&self, a: Value, to: Elem) -> Value {
        self.convert_as(true, a, to)
    }

    /// Like [`Builder::convert`], taking integers as unsigned.
    pub fn convert_unsigned(&self, a: Value, to: Elem) -> Value {
        self.convert_as(false, a, to)
    }

    pub(crate) fn convert_as(&self, signed: bool, a: Value, to: Elem) -> Value {
        let from = a.elem();
        if from == to {
            return a;
        }
        let signed = signed || (from.is_float() && to.is_float()) || (from, to) == (Elem::I64, Elem::I32);
        let folded = self.fold_convert(signed, a, to);
        folded.unwrap_or_else(|| self.pure(Op::Convert { signed }, a.ty().with_elem(to), &[a]))
    }

    /// The same bits as another type. A vector may change its number of lanes.
    pub fn bitcast(&self, a: Value, to: Elem) -> Value {
        let a = self.operand_of(a, Op::Bitcast).unwrap_or(a);
        if a.elem() == to {
            return a;
        }
        let same_width = a.elem().bytes() == to.bytes();
        assert!(same_width || a.ty().is_vector(), "a scalar keeps its width");
        let ty = to.x(a.ty().bytes() / to.bytes());
        let repeated = |bits: u64, elem: Elem| (bits & elem.ones()) * (u64::MAX / elem.ones());
        match self.op(a) {
            Op::Const(bits) if repeated(repeated(bits, a.elem()), to) == repeated(bits, a.elem()) => {
                self.from_bits(ty, repeated(bits, a.elem()))
            }
            op @ Op::Lanes(_) if same_width => self.pure(op, ty, &[]),
            _ => self.pure(Op::Bitcast, ty, &[a]),
        }
    }
}
