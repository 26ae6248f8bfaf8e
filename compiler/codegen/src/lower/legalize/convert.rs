//! Conversions. What remains is signed, except for extending an integer, and has no vector of `I64`
//! on one side and of floats on the other.

use super::{Legal, Parts};
use crate::kir::{Elem, Ty, Value};

const TWO_TO_31: f64 = (1u64 << 31) as f64;

impl Legal<'_> {
    pub(super) fn convert(self, signed: bool, parts: &[Value], to: Ty) -> Parts {
        let lanes = self.part(to).lanes();
        let pieces = self.regroup(parts, lanes.min(parts[0].lanes()));
        let converted: Parts =
            pieces.iter().map(|&piece| self.convert_piece(signed, piece, to.elem)).collect();
        self.regroup(&converted, lanes)
    }

    fn convert_piece(self, signed: bool, x: Value, to: Elem) -> Value {
        use Elem::*;
        let (b, from, is_vector) = (self.b, x.elem(), x.ty().is_vector());
        match (from, to) {
            (I64, F64) if is_vector => {
                // Each half becomes the low digits of a float whose high digits are then subtracted.
                let (low_base, high_base) = (2f64.powi(52), 2f64.powi(84));
                let bias = if signed { 1u64 << 31 } else { 0 };
                let low = b.bitcast(b.or(b.and(x, u32::MAX), low_base.to_bits()), F64);
                let high = b.bitcast(b.xor(b.ushr(x, 32), high_base.to_bits() | bias), F64);
                b.add(b.sub(high, high_base + (bias << 32) as f64 + low_base), low)
            }
            (I64, F32) | (F32 | F64, I64) if is_vector => {
                self.each_lane(x.lanes(), |lane| self.convert_piece(signed, self.extract(x, lane), to))
            }
            _ if signed || from.is_float() == to.is_float() => b.convert_as(signed, x, to),
            (I32, _) if !is_vector => b.convert(b.convert_unsigned(x, I64), to),
            (_, I32) if !is_vector => b.convert(b.convert(x, I64), I32),
            (I32, F32) => {
                b.add(b.mul(b.convert(b.ushr(x, 16), F32), 65536), b.convert(b.and(x, 0xffff), F32))
            }
            (I32, _) => b.add(b.convert(b.xor(x, I32.sign_bit()), F64), TWO_TO_31),
            (F64, I32) => b.xor(b.convert(b.sub(b.trunc(x), TWO_TO_31), I32), I32.sign_bit()),
            (I64, _) => {
                // Halving keeps the lowest bit, so that the result still rounds once.
                let half = b.convert(b.or(b.ushr(x, 1), b.and(x, 1)), to);
                b.select(b.lt(x, 0), b.add(half, half), b.convert(x, to))
            }
            _ => {
                let limit = to.sign_bit() as f64;
                let large = b.xor(b.convert(b.sub(x, limit), to), to.sign_bit());
                b.select(b.lt(x, limit), b.convert(x, to), large)
            }
        }
    }

    pub(super) fn widen_half(self, half: Value) -> Value {
        let b = self.b;
        let float = |bits| b.bitcast(bits, Elem::F32);
        let size = b.and(half, 0x7fff);
        let rebiased = b.add(b.shl(size, 13), 112 << 23);
        let subnormal = b.mul(b.convert(size, Elem::F32), 2f32.powi(-24));
        let finite = b.select(b.lt(size, 0x400), subnormal, float(rebiased));
        let magnitude = b.select(b.lt(size, 0x7c00), finite, float(b.or(rebiased, 0xff << 23)));
        b.or(magnitude, float(b.shl(b.xor(half, size), 16)))
    }

    pub(super) fn round_to_half(self, x: Value) -> Value {
        let b = self.b;
        let bits = b.bitcast(x, Elem::I32);
        let size = b.and(bits, i32::MAX);
        // Adding a half leaves exactly the digits of a subnormal f16, rounded by the hardware.
        let subnormal = b.sub(b.bitcast(b.add(b.abs(x), 0.5), Elem::I32), 0.5f32.to_bits());
        let is_odd = b.and(b.ushr(size, 13), 1);
        let normal = b.ushr(b.add(b.add(size, is_odd), 0xfff - (112 << 23)), 13);
        let special = b.select(b.gt(size, 0xff << 23), 0x7e00, 0x7c00);
        let finite = b.select(b.lt(size, 113 << 23), subnormal, normal);
        b.or(b.select(b.lt(size, 143 << 23), finite, special), b.and(b.ushr(bits, 16), 0x8000))
    }
}
