//! Lanes of 8 and 16 bits.

use itertools::Itertools;

use super::Legal;
use crate::kir::{BinaryOp, Elem, Value};

/// Bytes are looked up within blocks of this many.
const BLOCK: usize = 16;

impl Legal<'_> {
    pub(super) fn has_narrow(self, op: BinaryOp, y: Value) -> bool {
        use BinaryOp::*;
        match op {
            Add | Sub | Min | Max | UMin | UMax | And | AndNot | Or | Xor => true,
            Mul => y.elem() == Elem::I16,
            SMulHigh | UMulHigh => y.elem() == Elem::I16 && self.abilities.wide,
            _ => op.is_shift() && self.b.as_bits(y).is_some(),
        }
    }

    /// Shifts by each bit of the counts in turn.
    pub(super) fn shift_bytes(self, op: BinaryOp, x: Value, counts: Value) -> Value {
        let b = self.b;
        if op == BinaryOp::SShr {
            let sign = b.lt(x, 0);
            return b.xor(self.shift_bytes(BinaryOp::UShr, b.xor(x, sign), counts), sign);
        }
        [1, 2, 4].into_iter().fold(x, |x, bit| b.select(b.eq(b.and(counts, bit), 0), x, b.binary(op, x, bit)))
    }

    /// Computes the even lanes and the odd ones apart, at twice the width.
    pub(super) fn in_pairs(self, op: BinaryOp, x: Value, y: Value) -> Value {
        use BinaryOp::*;
        let (b, elem, bits) = (self.b, x.elem(), x.elem().bits());
        let [x, y] = [x, y].map(|value| match b.bitcast(value, Elem::int_of(2 * elem.bytes())) {
            pairs if matches!(op, SShr | SMulHigh | Div | Rem) => {
                [b.shl(pairs, bits), pairs].map(|high| b.sshr(high, bits))
            }
            pairs => [b.and(pairs, elem.ones()), b.ushr(pairs, bits)],
        });
        let [even, odd] = [0, 1].map(|k| match op {
            SMulHigh | UMulHigh => b.ushr(self.binary(Mul, x[k], y[k]), bits),
            _ => self.binary(op, x[k], y[k]),
        });
        b.bitcast(b.or(b.and(even, elem.ones()), b.shl(odd, bits)), elem)
    }

    /// One register from lanes of others. Each of its blocks is the union of a look-up in each block that feeds it.
    pub(super) fn pick_narrow(self, picks: &[(Value, usize)]) -> Value {
        let (b, elem) = (self.b, picks[0].0.elem());
        let bytes_of = |&(source, lane): &(Value, usize)| {
            (lane * elem.bytes()..).take(elem.bytes()).map(move |at| ((source, at / BLOCK), at % BLOCK))
        };
        let bytes = picks.iter().flat_map(bytes_of).collect_vec();
        let blocks = bytes.chunks(BLOCK).map(|bytes| {
            let from = |feeder @ (source, block): (Value, usize)| {
                let words = b.slice(b.bitcast(source, Elem::I32), 4 * block, 4);
                self.look_up(words, &bytes.iter().map(|&(of, at)| (of == feeder).then_some(at)).collect_vec())
            };
            let feeders = bytes.iter().map(|&(feeder, _)| feeder).unique();
            let feeders = feeders.filter(|&(source, _)| b.as_bits(source) != Some(0));
            feeders.map(from).fold(b.constant(Elem::I32.x(4), 0), |x, y| b.or(x, y))
        });
        b.bitcast(blocks.reduce(|low, high| b.concat(low, high)).expect("a register has blocks"), elem)
    }

    /// The given bytes of four words, with 0 for `None`.
    fn look_up(self, words: Value, bytes: &[Option<usize>]) -> Value {
        let b = self.b;
        if self.abilities.permute {
            let indices = bytes.iter().map(|at| at.map_or(0x80, |at| at as u64)).collect_vec();
            let (table, indices) = (b.bitcast(words, Elem::I8), b.lane_constants(Elem::I8, &indices));
            return b.bitcast(b.binary(BinaryOp::LookUp, table, indices), Elem::I32);
        }
        self.each_lane(4, |word| {
            let byte = |k: usize| {
                let at = bytes[4 * word + k]?;
                Some(b.shl(b.and(b.ushr(b.extract(words, at / 4), 8 * (at % 4)), 0xff), 8 * k))
            };
            (0..4).filter_map(byte).fold(b.constant(words.ty().scalar(), 0), |all, byte| b.or(all, byte))
        })
    }
}
