//! Cranelift's form of each legal instruction. Several are spelled as the trees that its back ends match
//! to one machine instruction.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, types};

use super::{Translator, register_type};
use crate::kir::{BinaryOp, Cond, Elem, Format, Inst, Mem, Op, Ty, UnaryOp, Value};
use crate::lower::Cpu;

const UNCHECKED: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    pub(super) fn instruction(&mut self, inst: &Inst) -> Option<ir::Value> {
        let ty = register_type(inst.ty);
        if inst.op == Op::Select && !inst.ty.is_vector() {
            let (cond, yes, no) =
                (self.condition(inst.args[0]), self.get(inst.args[1]), self.get(inst.args[2]));
            return Some(self.cursor.ins().select(cond, yes, no));
        }
        let args = self.all(&inst.args);
        Some(match inst.op {
            Op::Unary(op) => self.unary(op, inst.ty, args[0]),
            Op::Binary(op) if op.is_shift() && inst.ty.is_vector() => {
                let count = match self.source.as_bits(inst.args[1]) {
                    Some(count) => self.cursor.ins().iconst(types::I32, count as i64 & 63),
                    None => self.get(self.source.inst(inst.args[1]).args[0]),
                };
                self.binary(op, inst.ty, args[0], count)
            }
            Op::Binary(op) => self.binary(op, inst.ty, args[0], args[1]),
            Op::MulAdd { .. } => self.cursor.ins().fma(args[0], args[1], args[2]),
            Op::Compare(cond) => {
                let holds = self.compare(cond, inst.args[0].elem(), args[0], args[1]);
                if inst.ty.is_vector() { holds } else { self.cursor.ins().bmask(ty, holds) }
            }
            Op::Select => {
                let mask = self.cast(ty, args[0]);
                self.cursor.ins().bitselect(mask, args[1], args[2])
            }
            Op::Convert { signed } if inst.ty.is_vector() => {
                self.convert_vector(signed, inst.args[0].elem(), inst.ty.elem, args[0])
            }
            Op::Convert { signed } => self.convert_scalar(signed, inst.args[0].elem(), inst.ty, args[0]),
            Op::Bitcast => self.cast(ty, args[0]),
            Op::Splat => self.cursor.ins().splat(ty, args[0]),
            Op::Extract(lane) => self.cursor.ins().extractlane(args[0], lane),
            Op::Build => {
                let first = self.cursor.ins().scalar_to_vector(ty, args[0]);
                (1..)
                    .zip(&args[1..])
                    .fold(first, |vector, (lane, &x)| self.cursor.ins().insertlane(vector, x, lane))
            }
            Op::Shuffle(list) => {
                let (words, had) = (inst.ty.elem.bytes() / 4, inst.args[0].lanes());
                let indices = self.source.list(list);
                let word = |word: usize| {
                    let index = indices[word / words % indices.len()] as usize;
                    index / had * 4 + index % had * words + word % words
                };
                self.shuffle(args[0], args[1], std::array::from_fn(word))
            }
            Op::Permute => self.permute(args[0], args[1]),
            Op::MaskBits => {
                let bits = self.cursor.ins().vhigh_bits(types::I32, args[0]);
                let bits = self.cursor.ins().band_imm_u(bits, (1 << inst.args[0].lanes()) - 1);
                self.cursor.ins().uextend(ty, bits)
            }
            Op::Load(mem, offset) => self.load(mem, args[0], offset),
            Op::Store(mem, offset) => {
                self.store(mem, args[0], offset, args[1]);
                return None;
            }
            Op::Prefetch(_) => return None,
            Op::Stack(offset) => self.cursor.ins().stack_addr(ty, self.stack?, offset as i32),
            Op::Address(symbol) => self.address(symbol),
            other => unreachable!("{other:?} is not legal for Cranelift"),
        })
    }

    pub(super) fn constant(&mut self, value: Value) -> ir::Value {
        let (source, ty) = (self.source, register_type(value.ty()));
        let bits =
            |lane| source.lane_bits(value, lane % value.lanes()).expect("a value is made before its use");
        match ty {
            types::F32 => self.cursor.ins().f32const(Ieee32::with_bits(bits(0) as u32)),
            types::F64 => self.cursor.ins().f64const(Ieee64::with_bits(bits(0))),
            types::I32 | types::I64 => self.cursor.ins().iconst(ty, bits(0) as i64),
            _ => {
                let lanes = (0..ty.lane_count())
                    .map(|lane| u128::from(bits(lane as usize)) << (lane * ty.lane_bits()));
                self.vector(ty, lanes.sum())
            }
        }
    }

    /// Compares next to the branch or select, where Cranelift fuses the two.
    pub(super) fn condition(&mut self, cond: Value) -> ir::Value {
        let inst = self.source.inst(cond);
        let Op::Compare(how) = inst.op else { return self.get(cond) };
        let args = self.all(&inst.args);
        self.compare(how, inst.args[0].elem(), args[0], args[1])
    }

    fn compare(&mut self, cond: Cond, elem: Elem, a: ir::Value, b: ir::Value) -> ir::Value {
        let (int, float) = match cond {
            Cond::Eq => (IntCC::Equal, FloatCC::Equal),
            Cond::Ne => (IntCC::NotEqual, FloatCC::NotEqual),
            Cond::Lt => (IntCC::SignedLessThan, FloatCC::LessThan),
            Cond::Le => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
            Cond::ULt => (IntCC::UnsignedLessThan, FloatCC::LessThan),
            Cond::ULe => (IntCC::UnsignedLessThanOrEqual, FloatCC::LessThanOrEqual),
        };
        if elem.is_float() { self.cursor.ins().fcmp(float, a, b) } else { self.cursor.ins().icmp(int, a, b) }
    }

    fn unary(&mut self, op: UnaryOp, ty: Ty, a: ir::Value) -> ir::Value {
        let ins = self.cursor.ins();
        match op {
            UnaryOp::Neg => ins.fneg(a),
            UnaryOp::Abs if ty.elem.is_float() => ins.fabs(a),
            UnaryOp::Abs => ins.iabs(a),
            UnaryOp::Sqrt => ins.sqrt(a),
            UnaryOp::Floor => ins.floor(a),
            UnaryOp::Ceil => ins.ceil(a),
            UnaryOp::Trunc => ins.trunc(a),
            UnaryOp::Nearest => ins.nearest(a),
            UnaryOp::Popcnt => ins.popcnt(a),
            UnaryOp::Clz => ins.clz(a),
            UnaryOp::Ctz => ins.ctz(a),
            UnaryOp::FromHalf | UnaryOp::ToHalf => unreachable!("{op:?} is not legal for Cranelift"),
        }
    }

    fn binary(&mut self, op: BinaryOp, ty: Ty, a: ir::Value, b: ir::Value) -> ir::Value {
        use BinaryOp::*;
        let (ins, is_float) = (self.cursor.ins(), ty.elem.is_float());
        match op {
            Add if is_float => ins.fadd(a, b),
            Sub if is_float => ins.fsub(a, b),
            Mul if is_float => ins.fmul(a, b),
            Div if is_float => ins.fdiv(a, b),
            Add => ins.iadd(a, b),
            Sub => ins.isub(a, b),
            Mul => ins.imul(a, b),
            Div => ins.sdiv(a, b),
            UDiv => ins.udiv(a, b),
            Rem => ins.srem(a, b),
            URem => ins.urem(a, b),
            Min => ins.smin(a, b),
            Max => ins.smax(a, b),
            UMin => ins.umin(a, b),
            UMax => ins.umax(a, b),
            And => ins.band(a, b),
            AndNot => ins.band_not(a, b),
            Or => ins.bor(a, b),
            Xor => ins.bxor(a, b),
            Shl => ins.ishl(a, b),
            UShr => ins.ushr(a, b),
            SShr => ins.sshr(a, b),
            SMulHigh => ins.smulhi(a, b),
            UMulHigh => ins.umulhi(a, b),
            DotPairs => {
                let [a, b] = [a, b].map(|pairs| self.cast(types::I16X8, pairs));
                let [a_low, b_low] = [a, b].map(|x| self.cursor.ins().swiden_low(x));
                let [a_high, b_high] = [a, b].map(|x| self.cursor.ins().swiden_high(x));
                let (low, high) =
                    (self.cursor.ins().imul(a_low, b_low), self.cursor.ins().imul(a_high, b_high));
                self.cursor.ins().iadd_pairwise(low, high)
            }
            LookUp => ins.swizzle(a, b),
            MulHalves => unreachable!("{op:?} is not legal for Cranelift"),
        }
    }

    fn convert_scalar(&mut self, signed: bool, from: Elem, to: Ty, x: ir::Value) -> ir::Value {
        use Elem::*;
        let (ins, ty) = (self.cursor.ins(), register_type(to));
        match (from, to.elem) {
            (I32, I64) if signed => ins.sextend(ty, x),
            (I32, I64) => ins.uextend(ty, x),
            (I64, I32) => ins.ireduce(ty, x),
            (F32, F64) => ins.fpromote(ty, x),
            (F64, F32) => ins.fdemote(ty, x),
            (F32 | F64, _) => ins.fcvt_to_sint_sat(ty, x),
            _ => ins.fcvt_from_sint(ty, x),
        }
    }

    fn convert_vector(&mut self, signed: bool, from: Elem, to: Elem, x: ir::Value) -> ir::Value {
        use Elem::*;
        let (ins, is_x86) = (self.cursor.ins(), self.isa.cpu().is_x86());
        match (from, to) {
            (I32, I64) if signed => ins.swiden_low(x),
            (I32, I64) => ins.uwiden_low(x),
            (I32, F32) => ins.fcvt_from_sint(types::F32X4, x),
            (F32, F64) => ins.fvpromote_low(x),
            (F64, F32) => ins.fvdemote(x),
            (F32, I32) if is_x86 => ins.x86_cvtt2dq(types::I32X4, x),
            (F32, I32) => ins.fcvt_to_sint_sat(types::I32X4, x),
            (I32, F64) => {
                let long = ins.swiden_low(x);
                self.cursor.ins().fcvt_from_sint(types::F64X2, long)
            }
            (F64, I32) => {
                let long = if is_x86 {
                    ins.x86_cvtt2dq(types::I64X2, x)
                } else {
                    ins.fcvt_to_sint_sat(types::I64X2, x)
                };
                let zero = self.vector(types::I64X2, 0);
                self.cursor.ins().snarrow(long, zero)
            }
            (I64, I32) => {
                let words = self.cast(types::I32X4, x);
                self.shuffle(words, words, [0, 2, 0, 2])
            }
            _ => unreachable!("converting vectors of {from:?} to {to:?} is not legal"),
        }
    }

    /// Picks four of the eight 32-bit words of two vectors.
    fn shuffle(&mut self, a: ir::Value, b: ir::Value, words: [usize; 4]) -> ir::Value {
        let ty = self.cursor.func.dfg.value_type(a);
        let bytes = |word: &dyn Fn(usize) -> u32| {
            (0..4).map(|i| u128::from(word(words[i])) << (32 * i)).sum::<u128>()
        };
        let (has_pair, has_any) = (|i: usize| words[i] / 4 == words[i + 1] / 4, self.isa.cpu() != Cpu::X86V1);
        if !(has_any || (has_pair(0) && has_pair(2))) {
            let [a, b] = [a, b].map(|x| self.shuffle(x, x, words.map(|word| word % 4)));
            let takes_a = self.vector(ty, bytes(&|word| if word < 4 { u32::MAX } else { 0 }));
            return self.cursor.ins().bitselect(takes_a, a, b);
        }
        let picks = bytes(&|word| word as u32 * 0x0404_0404 + 0x0302_0100).to_le_bytes();
        let picks = self.cursor.func.dfg.immediates.push(picks.as_slice().into());
        let [a, b] = [a, b].map(|x| self.cast(types::I8X16, x));
        let picked = self.cursor.ins().shuffle(a, b, picks);
        self.cast(ty, picked)
    }

    fn permute(&mut self, table: ir::Value, indices: ir::Value) -> ir::Value {
        let [wrap, spread, bytes] = [3, 0x0404_0404, 0x0302_0100]
            .map(|word| self.vector(types::I32X4, word * (u128::MAX / 0xffff_ffff)));
        let wrapped = self.cursor.ins().band(indices, wrap);
        let spread = self.cursor.ins().imul(wrapped, spread);
        let picks = self.cursor.ins().bor(spread, bytes);
        let [table, picks] = [table, picks].map(|x| self.cast(types::I8X16, x));
        let picked = self.cursor.ins().swizzle(table, picks);
        self.cast(types::I32X4, picked)
    }

    fn load(&mut self, mem: Mem, base: ir::Value, offset: i32) -> ir::Value {
        let (ins, ty) = (self.cursor.ins(), register_type(mem.ty));
        if mem.bytes() == ty.bytes() as usize {
            return ins.load(ty, UNCHECKED, base, offset);
        }
        let stored = ir::Type::int_with_byte_size(mem.bytes() as u16).expect("a legal load fits an integer");
        let bits = ins.load(stored, UNCHECKED, base, offset);
        let signed = matches!(mem.format, Format::I8 | Format::I16 | Format::I8Pair);
        if !mem.ty.is_vector() {
            return if signed {
                self.cursor.ins().sextend(ty, bits)
            } else {
                self.cursor.ins().uextend(ty, bits)
            };
        }
        let vector = self.cursor.ins().scalar_to_vector(filled_with(stored), bits);
        let (lanes, doublings) = match mem.format {
            Format::Native => (ty, 0),
            Format::I8 | Format::U8 => (types::I8X16, 2),
            Format::I16 | Format::U16 => (types::I16X8, 1),
            Format::I8Pair | Format::U8Pair => (types::I8X16, 1),
        };
        let widened = (0..doublings).fold(self.cast(lanes, vector), |x, _| {
            if signed { self.cursor.ins().swiden_low(x) } else { self.cursor.ins().uwiden_low(x) }
        });
        self.cast(ty, widened)
    }

    fn store(&mut self, mem: Mem, base: ir::Value, offset: i32, mut x: ir::Value) {
        if mem.bytes() < register_type(mem.ty).bytes() as usize {
            let stored =
                ir::Type::int_with_byte_size(mem.bytes() as u16).expect("a legal store fits an integer");
            if mem.ty.is_vector() {
                if mem.format != Format::Native {
                    // Narrowing saturates, so the lanes are first brought into range.
                    let spare = 32 - 8 * mem.lane_bytes() as i64;
                    x = self.cursor.ins().ishl_imm_u(x, spare);
                    x = self.cursor.ins().sshr_imm_u(x, spare);
                    x = (0..2 / mem.lane_bytes()).fold(x, |x, _| self.cursor.ins().snarrow(x, x));
                }
                x = self.cast(filled_with(stored), x);
                x = self.cursor.ins().extractlane(x, 0);
            } else {
                x = self.cursor.ins().ireduce(stored, x);
            }
        }
        self.cursor.ins().store(UNCHECKED, x, base, offset);
    }

    fn vector(&mut self, ty: ir::Type, bits: u128) -> ir::Value {
        let constant = self.cursor.func.dfg.constants.insert(bits.to_le_bytes().as_slice().into());
        self.cursor.ins().vconst(ty, constant)
    }

    fn cast(&mut self, ty: ir::Type, x: ir::Value) -> ir::Value {
        if self.cursor.func.dfg.value_type(x) == ty {
            return x;
        }
        self.cursor.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), x)
    }
}

pub(super) fn filled_with(lane: ir::Type) -> ir::Type {
    lane.by(16 / lane.bytes()).expect("a 128-bit vector is a type")
}
