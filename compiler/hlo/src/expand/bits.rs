//! Ops on the representation of numbers.

use super::{Expr, Formula};
use crate::{Binary, Builder, DType, Op, Result, Specials, Value, bail, ensure};

impl Builder {
    /// The same bits as another type. A change of width adds or removes a last dimension, whose first
    /// element holds the lowest bits.
    pub fn bitcast_convert(&self, x: Value, to: DType) -> Result<Value> {
        let from = self.dtype(x);
        let view = |x, dtype| self.op(Op::Reinterpret(dtype), &[x]);
        if from.bits() == to.bits() {
            let same_kind = from.is_complex() == to.is_complex();
            return if same_kind { self.bitcast(x, to) } else { view(view(x, DType::U32)?, to) };
        }
        if from.bits().min(to.bits()) >= 8 {
            return view(x, to);
        }
        let (narrow, wide) = if from.bits() < to.bits() { (from, to) } else { (to, from) };
        let (Some(piece), Some(word)) = (unsigned(narrow), unsigned(wide)) else {
            bail!("bitcast_convert: cannot view {} as {to}", self.ty(x))
        };
        let (pieces, mut dims) = ((wide.bits() / narrow.bits()) as usize, self.dims(x));
        if from == wide {
            dims.push(pieces);
        }
        let fits = dims.last() == Some(&pieces);
        ensure!(fits, "bitcast_convert: the last dimension of {} must be {pieces} to make {to}", self.ty(x));
        let last = dims.len() - 1;
        let shifts = self.iota(crate::Type::new(word, &dims), last)?;
        let shifts = self.mul(shifts, self.scalar(word, narrow.bits()))?;
        let bits = if from == wide {
            let words = self.broadcast(self.bitcast_convert(x, word)?, &dims, &Vec::from_iter(0..last))?;
            let mask = self.scalar(word, (1 << narrow.bits()) - 1);
            self.convert(self.and(self.shr(words, shifts)?, mask)?, piece)?
        } else {
            self.reduce(Binary::Or, self.shl(self.convert(self.bitcast(x, piece)?, word)?, shifts)?, &[last])?
        };
        self.bitcast_convert(bits, to)
    }

    /// The neighbour of `x` in the direction of `toward`.
    pub fn next_after(&self, x: Value, toward: Value) -> Result<Value> {
        let dtype = self.dtype(x);
        let Some((format, word)) = dtype.float_format().and_then(|format| {
            Some((format, DType::integer(format.specials != Specials::PowersOfTwo, dtype.bits())?))
        }) else {
            bail!("next_after: not defined for elements of type {dtype}")
        };
        let formula = Formula::new(self);
        let [x, toward] = [x, toward].map(|side| formula.of(side).bitcast(word));
        let [size, goal] = [x, toward].map(|bits| bits & (format.sign_bit() - 1));
        // With the sign of `x` taken off, `toward` is the greater if it is further from zero on the same side.
        let mut next = size.lt(toward ^ x ^ size).select(x + 1, x - 1);
        let mut stays = x.eq(toward);
        if format.specials != Specials::PowersOfTwo {
            next = size.eq(0).select(toward ^ goal | 1, next);
            stays = stays | (size | goal).eq(0);
        }
        let [is_nan, toward_is_nan] = if format.specials == Specials::NanIsNegativeZero {
            next = next.eq(format.sign_bit()).select(0, next);
            [x, toward].map(|bits| bits.eq(format.sign_bit()))
        } else {
            [size, goal].map(|size| size.gt(format.max_number_bits()))
        };
        is_nan.select(x, (stays | toward_is_nan).select(toward, next)).bitcast(dtype).finish()
    }

    /// The upper half of the double-width product of two integers.
    pub fn mulhi(&self, x: Value, y: Value) -> Result<Value> {
        let dtype = self.dtype(x);
        ensure!(
            dtype.is_integer() && dtype == self.dtype(y),
            "mulhi: the operands must be integers of one type"
        );
        let formula = Formula::new(self);
        let (x, y) = (formula.of(x), formula.of(y));
        if let Some(wide) = DType::integer(dtype.is_signed(), 2 * dtype.bits()) {
            return ((x.convert(wide) * y.convert(wide)) >> dtype.bits()).convert(dtype).finish();
        }
        let ([x_low, x_high], [y_low, y_high]) = (halves(x), halves(y));
        let [first_low, first_high] = halves(x_high * y_low + ((x_low * y_low) >> 32));
        let high = x_high * y_high + first_high + ((x_low * y_high + first_low) >> 32);
        // A negative factor is its unsigned reading less 2⁶⁴.
        let signed = || high - x.lt(0).select(y, x.constant(0)) - y.lt(0).select(x, x.constant(0));
        if dtype.is_signed() { signed() } else { high }.finish()
    }
}

fn halves(x: Expr) -> [Expr; 2] {
    [x & u32::MAX, x >> 32]
}

/// The unsigned type of the same width.
pub(super) fn unsigned(dtype: DType) -> Option<DType> {
    if dtype == DType::Bool { Some(dtype) } else { DType::integer(false, dtype.bits()) }
}
