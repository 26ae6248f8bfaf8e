//! Vector loads and stores with any stride, and loads that widen an operand to the lanes of a sum.

use xlift_hlo::DType;

use super::Nest;
use crate::element;
use crate::kir::{Builder, Elem, Format, Mem, Value};

/// `lanes` elements that are `stride` elements apart. A stride of 0 gives a scalar.
pub(super) fn load_strided(b: &Builder, dtype: DType, address: Value, stride: isize, lanes: usize) -> Value {
    let at = |element: isize| b.add(address, element * dtype.bytes() as isize);
    match stride {
        _ if stride == 0 || lanes == 1 => element::load(b, dtype, address, 1, 1),
        1 => element::load(b, dtype, address, lanes, lanes),
        2 => {
            // The second load ends on the last element, so its odd lanes are the ones to keep.
            let [low, high] = [0, lanes as isize - 1].map(|i| element::load(b, dtype, at(i), lanes, lanes));
            b.shuffle(low, high, &(0..lanes).map(|i| 2 * i + 2 * i / lanes).collect::<Vec<_>>())
        }
        _ => {
            let stored = if dtype.bytes() >= 4 { dtype } else { element::storage(dtype) };
            let scalars: Vec<_> =
                (0..lanes as isize).map(|i| element::load(b, stored, at(i * stride), 1, 1)).collect();
            if stored == dtype { b.build(&scalars) } else { element::decode(b, dtype, b.build(&scalars)) }
        }
    }
}

pub(super) fn store_strided(b: &Builder, dtype: DType, address: Value, stride: isize, value: Value) {
    if stride == 1 {
        return element::store(b, dtype, address, value, value.lanes());
    }
    let (stored, value) = if dtype.bytes() >= 4 {
        (dtype, value)
    } else {
        (element::storage(dtype), element::encode(b, dtype, value))
    };
    for lane in 0..value.lanes() {
        let address = b.add(address, lane as isize * stride * dtype.bytes() as isize);
        element::store(b, stored, address, b.extract(value, lane), 1);
    }
}

impl Nest<'_> {
    pub(super) fn sum_elem(&self) -> Elem {
        element::register(self.layout.sum)
    }

    /// Lanes of an operand, ready to be multiplied, from places that are `stride` elements apart.
    pub(super) fn load_operand(&self, operand: usize, address: Value, stride: isize, lanes: usize) -> Value {
        let (b, dtype) = (self.b, self.layout.dtypes[operand]);
        let lanes = if stride == 0 { 1 } else { lanes };
        let load = |address| {
            element::convert(b, dtype, self.layout.sum, load_strided(b, dtype, address, stride, lanes))
        };
        match self.layout.pair {
            None => load(address),
            Some(_) if self.layout.is_contiguous(operand, if lanes == 1 { 2 } else { stride }) => {
                self.load_contiguous(operand, address, lanes, lanes)
            }
            Some(pair) => {
                let second = load(b.add(address, self.bytes(operand, pair[operand])));
                b.or(b.and(load(address), 0xffff), b.shl(second, 16))
            }
        }
    }

    /// Conversions from integers wait for one unit of the core, so every fourth vector goes another way.
    pub(super) fn widens_by_adding(&self, operand: usize, turn: usize) -> bool {
        turn % 4 == 3 && self.layout.dtypes[operand].is_integer() && self.layout.sum == DType::F32
    }

    /// Loads narrow integers as floats. Between 2²³ and 2²⁴, adding to the bits of a float adds to its value.
    pub(super) fn load_by_adding(
        &self,
        operand: usize,
        address: Value,
        stride: isize,
        lanes: usize,
    ) -> Value {
        const MIDDLE: f32 = (3 << 22) as f32;
        let b = self.b;
        let integers = load_strided(b, self.layout.dtypes[operand], address, stride, lanes);
        b.sub(b.bitcast(b.add(integers, MIDDLE.to_bits()), Elem::F32), f64::from(MIDDLE))
    }

    /// The first `count` lanes from one load, and zeros after them.
    pub(super) fn load_contiguous(
        &self,
        operand: usize,
        address: Value,
        lanes: usize,
        count: usize,
    ) -> Value {
        let (b, dtype) = (self.b, self.layout.dtypes[operand]);
        let format = match dtype {
            _ if self.layout.pair.is_none() => {
                let lanes = element::convert(
                    b,
                    dtype,
                    self.layout.sum,
                    element::load(b, dtype, address, lanes, count),
                );
                // This is the one type whose zero bits are not the number zero.
                let is_live = || b.lt(b.iota(lanes.ty().int()), count);
                return if dtype == DType::F8E8M0FNU { b.select(is_live(), lanes, 0) } else { lanes };
            }
            DType::I8 => Format::I8Pair,
            DType::U8 => Format::U8Pair,
            _ => Format::Native,
        };
        b.load(Mem::new(Elem::I32.x(lanes)).format(format).count(count), address)
    }

    pub(super) fn multiply_add(&self, lhs: Value, rhs: Value, sum: Value) -> Value {
        match self.layout.pair {
            Some(_) => self.b.add(sum, self.b.dot_pairs(lhs, rhs)),
            // A pair whose second half is zero still multiplies faster than 32 bits do.
            None if self.layout.has_half_factors() && sum.lanes() > 1 => {
                self.b.add(sum, self.b.dot_pairs(lhs, self.b.and(rhs, 0xffff)))
            }
            None => self.b.mul_add(lhs, rhs, sum),
        }
    }
}
