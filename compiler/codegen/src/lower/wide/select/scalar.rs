//! Instructions whose result is in a general register or in the flags.

use super::super::encode::with_immediate;
use super::super::inst::{Address, Base, Form, Imm, Inst, RAX, RDX};
use super::super::opcode::{self as op, Flags, Opcode};
use super::{Selector, is_long};
use crate::kir::{BinaryOp, Cond, Elem, Op, Ty, UnaryOp, Value};

impl Selector<'_> {
    pub(super) fn general(&mut self, value: Value) -> Inst {
        let inst = self.function.inst(value);
        let (ty, args, w) = (inst.ty, &inst.args, is_long(inst.ty));
        match inst.op {
            Op::Binary(op) => self.arithmetic(op, args[0], args[1]),
            Op::Unary(UnaryOp::Popcnt) => Inst::unary(op::POPCNT.w(w), self.var(args[0])),
            Op::Unary(UnaryOp::Clz) => Inst::unary(op::LZCNT.w(w), self.var(args[0])),
            Op::Unary(UnaryOp::Ctz) => Inst::unary(op::TZCNT.w(w), self.var(args[0])),
            Op::Unary(UnaryOp::ToHalf) => {
                let half = Inst::unary(op::VCVTPS2PH, self.var(args[0])).form(Form::Extract).imm(0);
                Inst::unary(op::VPEXTRW, self.temporary(16, half)).form(Form::Extract).imm(0)
            }
            Op::Compare(cond) if args[0].elem().is_float() => {
                let mask = self.compare_floats(cond, args[0], args[1]);
                Inst::unary(op::VMOVD_OUT.w(w), self.temporary(16, mask)).form(Form::Extract)
            }
            Op::Compare(cond) => {
                let flags = self.compare_integers(cond, args[0], args[1]);
                let [no, yes] = [0, u64::MAX].map(|bits| self.splat(ty, bits));
                Inst::binary(op::CMOV.plus(flags.0).w(w), no, yes).form(Form::Update)
            }
            Op::Select => {
                let flags = self.flags(args[0]);
                self.pair(op::CMOV.plus(flags.0).w(w), [args[2], args[1]], ty.bytes(), false)
                    .form(Form::Update)
            }
            Op::Convert { signed } => {
                let from = args[0].ty();
                let extend = if signed { op::MOVSXD.w(true) } else { op::MOV };
                let opcode = if from.elem.is_float() { op::VCVTT2SI.on(from).w(w) } else { extend };
                Inst::unary(opcode, self.rm(args[0], from.bytes()))
            }
            Op::Bitcast | Op::Extract(0) => {
                Inst::unary(op::VMOVD_OUT.w(w), self.var(args[0])).form(Form::Extract)
            }
            Op::Extract(lane) => {
                Inst::unary(op::VPEXTRD.w(w), self.var(args[0])).form(Form::Extract).imm(lane)
            }
            Op::MaskBits => {
                let mask = args[0].ty();
                let bits = Inst::unary(op::VMOVMSK.on(mask), self.var(args[0])).form(Form::FromRegister);
                if mask.bytes() >= 16 {
                    return bits;
                }
                let (opcode, imm) = with_immediate(op::AND, (1 << mask.lanes()) - 1);
                Inst { imm, ..Inst::unary(opcode, self.temporary(8, bits)).form(Form::UpdateSelf) }
            }
            Op::Address(symbol) if self.reach.is_far(symbol) => {
                Inst::unary(op::MOV.w(true), Address::at(Base::Far(symbol), 0))
            }
            Op::Address(symbol) => Inst::unary(op::LEA.w(true), Address::at(Base::Near(symbol), 0)),
            other => unreachable!("{other:?} is not legal for {ty}"),
        }
    }

    /// Sets the flags, and says which of them mean that `cond` is not zero.
    pub(super) fn flags(&mut self, cond: Value) -> Flags {
        if let Some(inst) = self.nearby(cond)
            && let (Op::Compare(how), &[a, b]) = (inst.op, &inst.args[..])
        {
            if !a.elem().is_float() {
                return self.compare_integers(how, a, b);
            }
            // "Above" is false for a NaN. Equality would need a second flag.
            if matches!(how, Cond::Lt | Cond::Le) {
                let compare = self.pair(op::VUCOMI.on(a.elem().x(2)), [b, a], a.ty().bytes(), false);
                self.effect(compare);
                return if how == Cond::Lt { Flags::ABOVE } else { Flags::ABOVE_OR_EQUAL };
            }
        }
        self.compare_with(cond, 0);
        Flags::NOT_EQUAL
    }

    fn compare_integers(&mut self, cond: Cond, a: Value, b: Value) -> Flags {
        let (straight, mirrored) = match cond {
            Cond::Eq => (Flags::EQUAL, Flags::EQUAL),
            Cond::Ne => (Flags::NOT_EQUAL, Flags::NOT_EQUAL),
            Cond::Lt => (Flags::LESS, Flags::GREATER),
            Cond::Le => (Flags::LESS_OR_EQUAL, Flags::GREATER_OR_EQUAL),
            Cond::ULt => (Flags::BELOW, Flags::ABOVE),
            Cond::ULe => (Flags::BELOW_OR_EQUAL, Flags::ABOVE_OR_EQUAL),
        };
        if let Some(immediate) = self.immediate(a) {
            self.compare_with(b, immediate);
            return mirrored;
        }
        if let Some(immediate) = self.immediate(b) {
            self.compare_with(a, immediate);
        } else {
            let compare = self.pair(op::CMP.w(is_long(a.ty())), [a, b], a.ty().bytes(), false);
            self.effect(compare);
        }
        straight
    }

    fn compare_with(&mut self, a: Value, immediate: i32) {
        let (opcode, imm) = with_immediate(op::CMP.w(is_long(a.ty())), immediate);
        let a = self.rm(a, a.ty().bytes());
        self.effect(Inst { imm, ..Inst::unary(opcode, a) });
    }

    fn immediate(&self, value: Value) -> Option<i32> {
        self.function.as_int(value)?.try_into().ok()
    }

    fn arithmetic(&mut self, op: BinaryOp, a: Value, b: Value) -> Inst {
        use BinaryOp::*;
        let (ty, w) = (a.ty(), is_long(a.ty()));
        if let Some(inst) = self.immediate(b).and_then(|immediate| self.with_constant(op, a, immediate)) {
            return inst;
        }
        let (opcode, form) = match op {
            Add if self.scaled(a).or(self.scaled(b)).is_some() => {
                return Inst::unary(op::LEA.w(w), self.sum(a, b, 0));
            }
            And if ty == Ty::I64 && self.function.as_bits(b) == Some(Elem::I32.ones()) => {
                return Inst::unary(op::MOV, self.rm(a, 4));
            }
            AndNot => return self.pair(op::ANDN.w(w), [b, a], ty.bytes(), false),
            Shl => return self.pair(op::SHLX.w(w), [b, a], ty.bytes(), false),
            UShr => return self.pair(op::SHRX.w(w), [b, a], ty.bytes(), false),
            SShr => return self.pair(op::SARX.w(w), [b, a], ty.bytes(), false),
            Add => (op::ADD, Form::Update),
            Sub => (op::SUB, Form::Update),
            Mul => (op::IMUL, Form::Update),
            And => (op::AND, Form::Update),
            Or => (op::OR, Form::Update),
            Xor => (op::XOR, Form::Update),
            Div => (op::IDIV, Form::Double { result: RAX }),
            Rem => (op::IDIV, Form::Double { result: RDX }),
            UDiv => (op::DIV, Form::Double { result: RAX }),
            URem => (op::DIV, Form::Double { result: RDX }),
            SMulHigh => (op::IMUL_WIDE, Form::Double { result: RDX }),
            UMulHigh => (op::MUL_WIDE, Form::Double { result: RDX }),
            Min | Max | UMin | UMax | DotPairs | MulHalves | LookUp => {
                unreachable!("{op:?} is not legal for {ty}")
            }
        };
        self.pair(opcode.w(w), [a, b], ty.bytes(), op.commutes(ty.elem)).form(form)
    }

    fn with_constant(&mut self, op: BinaryOp, a: Value, constant: i32) -> Option<Inst> {
        let w = is_long(a.ty());
        let shift = |opcode: Opcode, count: i32| (opcode.w(w), Imm::Byte(count as u8));
        let (opcode, imm) = match op {
            BinaryOp::Add => {
                let is_small = constant.unsigned_abs() < 1 << 30;
                let address = if is_small {
                    self.address(a, constant)
                } else {
                    Address::at(Base::Reg(self.var(a)), constant)
                };
                return Some(Inst::unary(op::LEA.w(w), address));
            }
            BinaryOp::Mul if constant > 0 && constant.count_ones() == 1 => {
                shift(op::SHL_IMM, constant.ilog2() as i32)
            }
            BinaryOp::Mul => {
                return Some(Inst {
                    imm: Imm::Word(constant),
                    ..Inst::unary(op::IMUL_IMM.w(w), self.rm(a, a.ty().bytes()))
                });
            }
            BinaryOp::Shl => shift(op::SHL_IMM, constant),
            BinaryOp::UShr => shift(op::SHR_IMM, constant),
            BinaryOp::SShr => shift(op::SAR_IMM, constant),
            BinaryOp::And => with_immediate(op::AND.w(w), constant),
            BinaryOp::Or => with_immediate(op::OR.w(w), constant),
            BinaryOp::Xor => with_immediate(op::XOR.w(w), constant),
            _ => return None,
        };
        Some(Inst { imm, ..Inst::unary(opcode, self.var(a)).form(Form::UpdateSelf) })
    }
}
