//! The shuffles that take one instruction. The legalizer spells all others with these.

use smallvec::SmallVec;

use super::super::inst::{Form, Inst};
use super::super::opcode::{self as op, Opcode};
use super::Selector;
use crate::kir::{Elem, Ty, Value};

/// Whether one instruction picks these lanes from two vectors of type `ty`.
pub fn has_shuffle(ty: Ty, indices: &[usize]) -> bool {
    find(ty, indices.iter().copied()).is_some()
}

impl Selector<'_> {
    pub(super) fn shuffle(&mut self, sources: [Value; 2], indices: &[u64]) -> Inst {
        let found = find(sources[0].ty(), indices.iter().map(|&index| index as usize));
        let Shuffle { opcode, a, rm, imm } = found.expect("only shuffles that have an instruction are legal");
        let a = a.map(|a| self.var(sources[a]));
        let inst = if opcode.byte == op::VEXTRACTF128.byte {
            Inst::unary(opcode, self.var(sources[rm])).form(Form::Extract)
        } else {
            let bytes = if opcode.l > 0 && opcode.byte != op::VINSERTF128.byte { 32 } else { 16 };
            Inst::new(opcode, a, self.rm(sources[rm], bytes))
        };
        imm.map_or(inst, |imm| inst.imm(imm as u8))
    }
}

/// An instruction, and which of the two sources each of its operands is.
struct Shuffle {
    opcode: Opcode,
    a: Option<usize>,
    rm: usize,
    imm: Option<usize>,
}

fn find(ty: Ty, indices: impl Iterator<Item = usize>) -> Option<Shuffle> {
    // The pattern in 32-bit words, where those of the second source start at 8.
    let (lanes, size) = (ty.lanes(), ty.elem.bytes() / 4);
    let first_word = |index: usize| index / lanes * 8 + index % lanes * size;
    let words: SmallVec<usize, 8> =
        indices.flat_map(|index| (0..size).map(move |i| first_word(index) + i)).collect();
    let (count, bytes) = (words.len(), 4 * words.len());
    let word = |i: usize| words[i % count];
    let source = |i: usize| word(i) / 8;
    let all = |holds: &dyn Fn(usize) -> bool| (0..count).all(holds);
    let fields = |number: usize, width: usize, field: &dyn Fn(usize) -> usize| {
        Some((0..number).map(|i| field(i) << (i * width)).sum())
    };
    let found = |opcode, a, rm, imm| Some(Shuffle { opcode, a, rm, imm });

    let has_one_source = all(&|i| source(i) == source(0));
    let stays_in_halves = all(&|i| word(i) % 8 / 4 == i / 4);
    let moves_pairs = all(&|i| word(i) == word(i & !1) / 2 * 2 + i % 2);
    if all(&|i| word(i) % 8 == i) {
        return found(op::VBLENDPS.sized(bytes), Some(0), 1, fields(count, 1, &source));
    }
    if stays_in_halves && all(&|i| word(i) == word(i % 4) + i / 4 * 4) {
        if source(0) == source(1) && source(2) == source(3) {
            return found(op::VSHUF.sized(bytes), Some(source(0)), source(2), fields(4, 2, &|i| word(i) % 4));
        }
        for (opcode, start) in [(op::VUNPCKL, 0), (op::VUNPCKH, 2)] {
            if (0..count.min(4)).all(|i| word(i) == source(i % 2) * 8 + start + i / 2) {
                return found(opcode.sized(bytes), Some(source(0)), source(1), None);
            }
        }
    }
    if stays_in_halves && moves_pairs && all(&|i| source(i) == source(i % 4)) {
        let imm = fields(count / 2, 1, &|i| word(2 * i) / 2 % 2);
        return found(op::VSHUF.on(Elem::F64.x(2)).sized(bytes), Some(source(0)), source(2), imm);
    }
    if all(&|i| word(i) == word(i & !3) / 4 * 4 + i % 4) {
        return match (word(0) / 4, word(4) / 4) {
            _ if count <= 4 => found(op::VEXTRACTF128.sized(32), None, source(0), Some(1)),
            (0 | 2, 0 | 2) => found(op::VINSERTF128.sized(32), Some(source(0)), source(4), Some(1)),
            (low, high) => found(op::VPERM2F128.sized(32), Some(0), 1, Some(low | high << 4)),
        };
    }
    if has_one_source && moves_pairs {
        return found(op::VPERMPD.w(true).sized(32), None, source(0), fields(4, 2, &|i| word(2 * i) % 8 / 2));
    }
    if all(&|i| word(i) == source(0) * 8) {
        return found(op::VBROADCASTSS.sized(bytes), None, source(0), None);
    }
    None
}
