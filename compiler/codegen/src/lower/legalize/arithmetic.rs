//! Arithmetic on one register.

use super::Legal;
use crate::kir::{BinaryOp, Cond, Elem, Op, UnaryOp, Value};

impl Legal<'_> {
    pub(super) fn unary(self, op: UnaryOp, x: Value) -> Value {
        let (b, elem, is_vector) = (self.b, x.elem(), x.ty().is_vector());
        match op {
            UnaryOp::Abs if elem == Elem::I64 || (elem == Elem::I32 && !is_vector) => {
                self.binary(BinaryOp::Max, x, b.neg(x))
            }
            UnaryOp::Popcnt if is_vector => self.count_ones(x),
            UnaryOp::Ctz if is_vector => self.count_ones(b.and_not(b.sub(x, 1), x)),
            UnaryOp::Clz if is_vector => self.leading_zeros(x),
            UnaryOp::FromHalf if !self.abilities.wide => self.widen_half(x),
            UnaryOp::ToHalf if !self.abilities.wide => self.round_to_half(x),
            _ => b.unary(op, x),
        }
    }

    pub(super) fn binary(self, op: BinaryOp, x: Value, y: Value) -> Value {
        use BinaryOp::*;
        let (b, wide) = (self.b, self.abilities.wide);
        let (elem, is_vector) = (x.elem(), x.ty().is_vector());
        let by_lanes = || {
            self.each_lane(x.lanes(), |lane| self.binary(op, self.extract(x, lane), self.extract(y, lane)))
        };
        let has_extrema = if elem.is_float() { wide } else { is_vector && elem != Elem::I64 };
        match op {
            Min if !has_extrema => b.select(self.compare(Cond::Lt, x, y), x, y),
            Max if !has_extrema => b.select(self.compare(Cond::Lt, y, x), x, y),
            UMin if !has_extrema => b.select(self.compare(Cond::ULt, x, y), x, y),
            UMax if !has_extrema => b.select(self.compare(Cond::ULt, y, x), x, y),
            _ if elem.is_float() => b.binary(op, x, y),
            Div | UDiv | Rem | URem if b.as_int(y).is_some_and(|divisor| divisor.unsigned_abs() > 1) => {
                let quotient = self.divide_by_constant(matches!(op, Div | Rem), x, y);
                if matches!(op, Div | UDiv) { quotient } else { b.sub(x, self.binary(Mul, quotient, y)) }
            }
            _ if elem.is_narrow() && self.has_narrow(op, y) => b.binary(op, x, y),
            Shl | UShr | SShr if elem == Elem::I8 => self.shift_bytes(op, x, y),
            _ if elem.is_narrow() => self.in_pairs(op, x, y),
            Div | UDiv | Rem | URem if is_vector => by_lanes(),
            Shl | UShr | SShr if is_vector && !wide && !matches!(b.op(y), Op::Const(_) | Op::Splat) => {
                by_lanes()
            }
            SShr if is_vector && wide && elem == Elem::I64 => {
                let sign = b.ushr(b.from_bits(x.ty(), elem.sign_bit()), y);
                b.sub(b.xor(b.ushr(x, y), sign), sign)
            }
            Mul if is_vector && wide && elem == Elem::I64 => {
                let halves = |x, y| b.binary(MulHalves, x, y);
                let cross = b.add(halves(b.ushr(x, 32), y), halves(b.ushr(y, 32), x));
                b.add(halves(x, y), b.shl(cross, 32))
            }
            MulHalves if !(is_vector && wide) => b.mul(b.and(x, u32::MAX), b.and(y, u32::MAX)),
            SMulHigh | UMulHigh if is_vector && (elem == Elem::I64 || x.lanes() < 4) => by_lanes(),
            SMulHigh | UMulHigh if elem == Elem::I32 => self.multiply_high(op == SMulHigh, x, y),
            DotPairs if !is_vector => {
                let low = |pair| b.sshr(b.shl(pair, 16), 16);
                b.add(b.mul(low(x), low(y)), b.mul(b.sshr(x, 16), b.sshr(y, 16)))
            }
            _ => b.binary(op, x, y),
        }
    }

    /// Integer vectors are only compared for equality, and as signed with "less".
    pub(super) fn compare(self, cond: Cond, x: Value, y: Value) -> Value {
        let b = self.b;
        let biased = |value| b.xor(value, x.elem().sign_bit());
        match cond {
            _ if x.elem().is_float() || !x.ty().is_vector() => b.compare(cond, x, y),
            Cond::Eq | Cond::Lt => b.compare(cond, x, y),
            Cond::Ne => b.not(b.eq(x, y)),
            Cond::Le => b.not(b.lt(y, x)),
            Cond::ULt => b.lt(biased(x), biased(y)),
            Cond::ULe => b.not(b.lt(biased(y), biased(x))),
        }
    }

    fn count_ones(self, x: Value) -> Value {
        let b = self.b;
        let bytes = if self.abilities.permute && x.ty().bytes() >= 16 {
            let counts = (0..x.ty().bytes()).map(|nibble| (nibble % 16).count_ones().into());
            let table = b.lane_constants(Elem::I8, &counts.collect::<Vec<u64>>());
            let count = |nibbles| b.binary(BinaryOp::LookUp, table, b.and(b.bitcast(nibbles, Elem::I8), 15));
            b.bitcast(b.add(count(x), count(b.ushr(b.bitcast(x, Elem::I16), 4))), x.elem())
        } else {
            let pairs = b.sub(x, b.and(b.ushr(x, 1), u64::MAX / 3));
            let nibbles = b.add(b.and(pairs, u64::MAX / 5), b.and(b.ushr(pairs, 2), u64::MAX / 5));
            b.and(b.add(nibbles, b.ushr(nibbles, 4)), u64::MAX / 17)
        };
        b.and((3..x.elem().bits().ilog2()).fold(bytes, |sum, log| b.add(sum, b.ushr(sum, 1 << log))), 0xff)
    }

    fn leading_zeros(self, x: Value) -> Value {
        let b = self.b;
        match x.elem() {
            Elem::I64 => {
                let halves = b.bitcast(self.leading_zeros(b.bitcast(x, Elem::I32)), Elem::I64);
                let high = b.ushr(halves, 32);
                b.add(high, b.and(b.and(halves, u32::MAX), b.eq(high, 32)))
            }
            Elem::I32 => {
                // The exponent of a float, which cannot round up once the bit after the first is clear.
                let float = b.convert(b.and_not(x, b.ushr(x, 1)), Elem::F32);
                b.max(b.min(b.sub(127 + 31, b.ushr(b.bitcast(float, Elem::I32), 23)), 32), 0)
            }
            elem => self
                .count_ones(b.not((0..elem.bits().ilog2()).fold(x, |x, log| b.or(x, b.ushr(x, 1 << log))))),
        }
    }

    /// The high halves of the products of 32-bit lanes.
    fn multiply_high(self, signed: bool, x: Value, y: Value) -> Value {
        let b = self.b;
        if !x.ty().is_vector() {
            let [x, y] = [x, y].map(|value| b.convert_as(signed, value, Elem::I64));
            return b.convert(b.ushr(b.mul(x, y), 32), Elem::I32);
        }
        let [x_pairs, y_pairs] = [x, y].map(|value| match b.as_bits(value) {
            Some(bits) => b.from_bits(Elem::I64.x(value.lanes() / 2), bits << 32 | bits),
            None => b.bitcast(value, Elem::I64),
        });
        let even = self.binary(BinaryOp::MulHalves, x_pairs, y_pairs);
        let odd = self.binary(BinaryOp::MulHalves, b.ushr(x_pairs, 32), b.ushr(y_pairs, 32));
        let high = b.bitcast(b.or(b.ushr(even, 32), b.and(odd, u64::MAX << 32)), Elem::I32);
        if signed { b.sub(high, b.add(b.and(b.sshr(x, 31), y), b.and(b.sshr(y, 31), x))) } else { high }
    }

    /// Multiplies by a reciprocal, after Granlund and Montgomery. The divisor is not 0, 1 or -1.
    fn divide_by_constant(self, signed: bool, x: Value, divisor: Value) -> Value {
        let (b, elem, width) = (self.b, x.elem(), x.elem().bits() as u32);
        let bits = b.as_bits(divisor).expect("the divisor is constant");
        let size = u128::from(if signed { elem.signed(bits).unsigned_abs() } else { bits });
        let log = size.next_power_of_two().ilog2();
        let shifted = |op, value, count: u32| self.binary(op, value, b.constant(x.ty(), count));
        let high = |op, factor: u128| self.binary(op, x, b.from_bits(x.ty(), factor as u64));
        if signed {
            let product = b.add(x, high(BinaryOp::SMulHigh, (1 << (width + log - 1)) / size + 1));
            let quotient = b.add(shifted(BinaryOp::SShr, product, log - 1), b.ushr(x, width - 1));
            return if elem.signed(bits) < 0 { b.neg(quotient) } else { quotient };
        }
        // A factor that fits a lane is exact enough if it overshoots by little.
        let scale = 1u128 << (width + log - 1);
        let short = scale.div_ceil(size);
        if short >> width == 0 && short * size - scale <= 1 << (log - 1) {
            return b.ushr(high(BinaryOp::UMulHigh, short), log - 1);
        }
        let product = high(BinaryOp::UMulHigh, (((1 << log) - size) << width) / size + 1);
        b.ushr(b.add(product, b.ushr(b.sub(x, product), 1)), log - 1)
    }
}
