//! Addresses, loads and stores, and loads that become operands.

use super::super::inst::{Address, Base, Inst, Rm, Var};
use super::super::opcode::{self as op, Opcode};
use super::{Selector, is_general, is_long, register_bytes};
use crate::kir::{BinaryOp, Elem, Format, Mem, Op, Ty, UnaryOp, Value};

impl Selector<'_> {
    pub(super) fn address(&mut self, pointer: Value, offset: i32) -> Address<Var> {
        match self.nearby(pointer) {
            Some(sum)
                if sum.op == Op::Binary(BinaryOp::Add) && self.function.as_int(sum.args[1]).is_none() =>
            {
                self.sum(sum.args[0], sum.args[1], offset)
            }
            _ => self.based(pointer, offset),
        }
    }

    /// `a + b + offset`.
    pub(super) fn sum(&mut self, a: Value, b: Value, offset: i32) -> Address<Var> {
        let swaps = self.scaled(a).is_some() || matches!(self.function.op(b), Op::Stack(_));
        let (base, index) = if swaps { (b, a) } else { (a, b) };
        let (index, scale) = self.scaled(index).unwrap_or((index, 0));
        Address { index: Some((self.var(index), scale)), ..self.based(base, offset) }
    }

    /// A product that an address can compute, as a value and the logarithm of its factor.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, u8)> {
        let product = self.nearby(value).filter(|inst| inst.op == Op::Binary(BinaryOp::Mul))?;
        let factor = self.function.as_int(product.args[1]).filter(|factor| matches!(factor, 2 | 4 | 8))?;
        Some((product.args[0], factor.ilog2() as u8))
    }

    fn based(&mut self, base: Value, offset: i32) -> Address<Var> {
        match self.function.op(base) {
            Op::Stack(slot) => Address::at(Base::Frame, offset + slot as i32),
            _ => Address::at(Base::Reg(self.var(base)), offset),
        }
    }

    /// The load that makes `value`, if the current instruction may do it instead.
    fn foldable(&self, value: Value) -> Option<(Mem, Value, i32)> {
        let value = self.holder(value);
        let (facts, inst) = (&self.facts[value.index()], self.function.inst(value));
        let Op::Load(mem, offset) = inst.op else { return None };
        (facts.uses == 1 && facts.stretch == self.here.stretch).then(|| (mem, inst.args[0], offset))
    }

    pub(super) fn can_fold(&self, value: Value, bytes: usize) -> bool {
        self.foldable(value).is_some_and(|(mem, ..)| mem.is_plain() && mem.bytes() >= bytes)
    }

    /// An operand of which the instruction would read `bytes` from memory.
    pub(super) fn rm(&mut self, value: Value, bytes: usize) -> Rm<Var> {
        match self.foldable(value) {
            Some((_, pointer, offset)) if self.can_fold(value, bytes) => self.address(pointer, offset).into(),
            _ => self.var(value).into(),
        }
    }

    /// An instruction on two operands, of which it folds a load if it can.
    pub(super) fn pair(&mut self, opcode: Opcode, [a, b]: [Value; 2], bytes: usize, commutes: bool) -> Inst {
        let (a, b) =
            if commutes && self.can_fold(a, bytes) && !self.can_fold(b, bytes) { (b, a) } else { (a, b) };
        Inst { commutes, ..Inst::binary(opcode, self.var(a), self.rm(b, bytes)) }
    }

    pub(super) fn load(&mut self, mem: Mem, pointer: Value, offset: i32) -> Inst {
        let (address, ty) = (self.address(pointer, offset), mem.ty);
        let extension =
            |scalar, vector: Opcode| if ty.is_vector() { vector.sized(ty.bytes()) } else { scalar };
        let opcode = match mem.format {
            Format::Native if is_general(ty) => op::MOV.w(is_long(ty)),
            Format::Native if mem.bytes().is_power_of_two() => moving(op::VLOAD, mem.bytes()),
            Format::Native => {
                let mask = self.lanes(ty, |lane| if lane < mem.count.into() { ty.elem.ones() } else { 0 });
                return Inst::binary(op::VMASKMOVPS.sized(ty.bytes()), mask, address);
            }
            Format::I8 => extension(op::MOVSX8, op::VPMOVSXBD),
            Format::U8 => extension(op::MOVZX8, op::VPMOVZXBD),
            Format::I16 => extension(op::MOVSX16, op::VPMOVSXWD),
            Format::U16 => extension(op::MOVZX16, op::VPMOVZXWD),
            Format::I8Pair => op::VPMOVSXBW.sized(ty.bytes()),
            Format::U8Pair => op::VPMOVZXBW.sized(ty.bytes()),
        };
        Inst::unary(opcode, address)
    }

    pub(super) fn store(&mut self, mem: Mem, pointer: Value, offset: i32, value: Value) {
        let (address, ty) = (self.address(pointer, offset), mem.ty);
        let inst = self.function.inst(value);
        if inst.op == Op::Unary(UnaryOp::ToHalf) && ty.is_vector() && mem.lane_bytes() == 2 {
            let floats = self.var(inst.args[0]);
            return self.effect(Inst::binary(op::VCVTPS2PH.sized(ty.bytes()), floats, address).imm(0));
        }
        let (opcode, var) = match (is_general(ty), mem.lane_bytes()) {
            (true, 1) => (op::STORE8, self.var(value)),
            (true, 2) => (op::STORE16, self.var(value)),
            (true, _) => (op::STORE.w(is_long(ty)), self.var(value)),
            (false, bytes @ (1 | 2)) => (moving(op::VSTORE, mem.bytes()), self.packed(value, bytes)),
            (false, _) => (moving(op::VSTORE, mem.bytes()), self.var(value)),
        };
        self.effect(Inst::binary(opcode, var, address));
    }

    /// The 16-bit lanes that `value` extends, side by side.
    pub(super) fn halves(&mut self, value: Value) -> Rm<Var> {
        match self.foldable(value) {
            Some((mem, pointer, offset)) if mem.format == Format::U16 && mem.ty == value.ty() => {
                self.address(pointer, offset).into()
            }
            _ => self.packed(value, 2).into(),
        }
    }

    /// The low `bytes` of each 32-bit lane, side by side.
    fn packed(&mut self, value: Value, bytes: usize) -> Var {
        let (ty, lanes) = (value.ty(), self.var(value));
        let picks = if bytes == 1 { 0x0c08_0400 } else { 0x0d0c_0908_0504_0100 };
        let picks = self.constant([picks; 4], register_bytes(ty));
        let within =
            self.temporary(register_bytes(ty), Inst::binary(op::VPSHUFB.sized(ty.bytes()), lanes, picks));
        if ty.bytes() <= 16 {
            return within;
        }
        let high = self.high_half(within);
        let elem = if bytes == 1 { Elem::F32 } else { Elem::F64 };
        self.temporary(16, Inst::binary(op::VUNPCKL.on(elem.x(2)), within, high))
    }
}

/// The load or store that moves the first `bytes` of a vector register.
fn moving(opcode: Opcode, bytes: usize) -> Opcode {
    match bytes {
        4 => opcode.on(Ty::F32),
        8 => opcode.on(Ty::F64),
        _ => opcode.sized(bytes),
    }
}
