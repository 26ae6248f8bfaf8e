//! Instructions whose result is in a vector register: vectors and float scalars.

use super::super::inst::{Form, Inst, Var};
use super::super::opcode as op;
use super::{Selector, is_general, is_long, register_bytes};
use crate::kir::{self, BinaryOp, Cond, Elem, Op, Ty, UnaryOp, Value};

/// How much of a memory operand an arithmetic instruction reads.
fn span(ty: Ty) -> usize {
    if ty.is_vector() { ty.bytes().max(16) } else { ty.bytes() }
}

/// How far the opcode for lanes of this type is past that for bytes, in a family of integer instructions.
fn width(ty: Ty) -> u8 {
    ty.elem.bytes().ilog2() as u8
}

impl Selector<'_> {
    pub(super) fn vector(&mut self, inst: &kir::Inst) -> Inst {
        let (ty, args, w) = (inst.ty, &inst.args, is_long(inst.ty));
        match inst.op {
            Op::Unary(op) => self.unary(op, ty, args[0]),
            Op::Binary(op) => self.binary(op, args[0], args[1]),
            Op::MulAdd { .. } => self.multiply_add([args[0], args[1], args[2]]),
            Op::Compare(cond) if args[0].elem().is_float() => self.compare_floats(cond, args[0], args[1]),
            Op::Compare(cond) => {
                let short = [op::VPCMPGTB, op::VPCMPEQB].map(|opcode| opcode.plus(width(ty)));
                let opcodes = if w { [op::VPCMPGTQ, op::VPCMPEQQ] } else { short };
                let opcode = opcodes[usize::from(cond == Cond::Eq)].sized(ty.bytes());
                self.pair(opcode, [args[1], args[0]], span(ty), cond == Cond::Eq)
            }
            Op::Select => {
                let mask = if ty.is_vector() { self.var(args[0]) } else { self.scalar_mask(args[0], ty) };
                let opcode = if ty.elem.is_narrow() { op::VPBLENDVB } else { op::VBLENDVPS.plus(w.into()) };
                let opcode = opcode.sized(ty.bytes());
                Inst { b: Some(mask), ..self.pair(opcode, [args[2], args[1]], span(ty).max(16), false) }
            }
            Op::Convert { signed } => self.convert(signed, args[0], ty),
            Op::Bitcast => self.low_lane(args[0]),
            Op::Splat => {
                let opcode = match (w, ty.bytes()) {
                    (false, bytes) => op::VBROADCASTSS.sized(bytes),
                    (true, bytes @ 32..) => op::VBROADCASTSD.sized(bytes).w(bytes == 64),
                    (true, _) => op::VMOVDDUP,
                };
                if self.can_fold(args[0], ty.elem.bytes()) {
                    Inst::unary(opcode, self.rm(args[0], ty.elem.bytes()))
                } else {
                    Inst::unary(opcode, self.in_low_lane(args[0]))
                }
            }
            Op::Extract(lane) => {
                let vector = self.var(args[0]);
                Inst::binary(op::VSHUF.on(ty.with_lanes(2)), vector, vector).imm(lane)
            }
            Op::Build => self.build(args),
            Op::Shuffle(list) => self.shuffle([args[0], args[1]], self.function.list(list)),
            Op::Permute => self.pair(op::VPERMPS.sized(32), [args[1], args[0]], 32, false),
            other => unreachable!("{other:?} is not legal for {ty}"),
        }
    }

    pub(super) fn compare_floats(&mut self, cond: Cond, a: Value, b: Value) -> Inst {
        let ty = a.ty();
        let (straight, mirrored) = match cond {
            Cond::Eq => (0x00, 0x00),
            Cond::Ne => (0x04, 0x04),
            Cond::Lt | Cond::ULt => (0x11, 0x1e),
            Cond::Le | Cond::ULe => (0x12, 0x1d),
        };
        let is_in_memory = self.function.op(a).is_constant() || self.can_fold(a, span(ty));
        let (operands, predicate) = if is_in_memory { ([b, a], mirrored) } else { ([a, b], straight) };
        self.pair(op::VCMP.on(ty), operands, span(ty), false).imm(predicate)
    }

    pub(super) fn high_half(&mut self, vector: Var) -> Var {
        self.temporary(16, Inst::unary(op::VEXTRACTF128.sized(32), vector).form(Form::Extract).imm(1))
    }

    /// A scalar in a vector register.
    fn in_low_lane(&mut self, scalar: Value) -> Var {
        let ty = scalar.ty();
        if !is_general(ty) {
            return self.var(scalar);
        }
        match self.nearby(scalar) {
            Some(inst) if inst.op == Op::Bitcast => self.var(inst.args[0]),
            _ if let Some(bits) = self.function.as_bits(scalar) => self.lanes(ty.with_lanes(2), |_| bits),
            _ => {
                let inst = self.low_lane(scalar);
                self.temporary(16, inst)
            }
        }
    }

    /// Makes an integer scalar in a vector register. Work on the bits of floats never leaves those registers,
    /// as the way out and back takes longer than most of it.
    fn low_lane(&mut self, scalar: Value) -> Inst {
        let (inst, ty) = (self.function.inst(scalar), scalar.ty().with_lanes(16 / scalar.ty().bytes()));
        match (inst.op, &inst.args[..]) {
            (Op::Compare(cond), &[a, b]) if self.is_of_floats(scalar, 1) => self.compare_floats(cond, a, b),
            (Op::Binary(op), &[a, b]) if self.is_of_floats(scalar, 3) => match self.function.as_bits(b) {
                Some(count) if op.is_shift() => shift(op, ty, self.in_low_lane(a), count),
                _ => {
                    let [a, b] =
                        if op == BinaryOp::AndNot { [b, a] } else { [a, b] }.map(|x| self.in_low_lane(x));
                    Inst::binary(binary_opcode(op, ty), a, b)
                }
            },
            _ => Inst::unary(op::VMOVD_IN.w(is_long(ty)), self.rm(scalar, scalar.ty().bytes())),
        }
    }

    /// Whether an integer scalar is made of floats and constants, by at most `depth` ops that vectors have too.
    fn is_of_floats(&self, scalar: Value, depth: usize) -> bool {
        use BinaryOp::*;
        let all = |args: &[Value]| depth > 0 && args.iter().all(|&arg| self.is_of_floats(arg, depth - 1));
        self.function.as_bits(scalar).is_some()
            || self.nearby(scalar).is_some_and(|inst| match inst.op {
                Op::Bitcast => true,
                Op::Compare(_) => inst.args[0].elem().is_float(),
                Op::Binary(And | AndNot | Or | Xor | Add | Sub) => all(&inst.args),
                Op::Binary(Shl | UShr) => self.function.as_bits(inst.args[1]).is_some() && all(&inst.args),
                _ => false,
            })
    }

    /// A scalar mask in a vector register, for choosing between scalars of type `ty`.
    fn scalar_mask(&mut self, mask: Value, ty: Ty) -> Var {
        let low = self.in_low_lane(mask);
        if mask.ty().bytes() < ty.bytes() {
            self.temporary(16, Inst::unary(op::VBROADCASTSS, low))
        } else {
            low
        }
    }

    fn unary(&mut self, op: UnaryOp, ty: Ty, a: Value) -> Inst {
        const QUIETLY: u8 = 8;
        let round =
            op::VROUNDPS.plus(u8::from(is_long(ty)) + 2 * u8::from(!ty.is_vector())).sized(ty.bytes());
        match op {
            UnaryOp::Neg | UnaryOp::Abs if ty.elem.is_float() => {
                let sign = ty.elem.sign_bit();
                let (opcode, bits) = if op == UnaryOp::Neg { (op::VXOR, sign) } else { (op::VAND, sign - 1) };
                let mask = self.splat(ty, bits);
                Inst { commutes: true, ..Inst::binary(opcode.sized(ty.bytes()), self.var(a), mask) }
            }
            UnaryOp::Abs => Inst::unary(op::VPABSB.plus(width(ty)).sized(ty.bytes()), self.rm(a, span(ty))),
            UnaryOp::Sqrt => self.in_place(op::VSQRT.on(ty), a),
            UnaryOp::Nearest => self.in_place(round, a).imm(QUIETLY),
            UnaryOp::Floor => self.in_place(round, a).imm(QUIETLY | 1),
            UnaryOp::Ceil => self.in_place(round, a).imm(QUIETLY | 2),
            UnaryOp::Trunc => self.in_place(round, a).imm(QUIETLY | 3),
            UnaryOp::FromHalf if ty.is_vector() => {
                Inst::unary(op::VCVTPH2PS.sized(ty.bytes()), self.halves(a))
            }
            UnaryOp::FromHalf => Inst::unary(op::VCVTPH2PS, self.in_low_lane(a)),
            UnaryOp::ToHalf => {
                let halves =
                    Inst::unary(op::VCVTPS2PH.sized(ty.bytes()), self.var(a)).form(Form::Extract).imm(0);
                Inst::unary(op::VPMOVZXWD.sized(ty.bytes()), self.temporary(16, halves))
            }
            UnaryOp::Neg | UnaryOp::Popcnt | UnaryOp::Clz | UnaryOp::Ctz => {
                unreachable!("{op:?} is not legal for {ty}")
            }
        }
    }

    /// A unary instruction. The scalar forms copy their upper lanes from a second operand, and naming the
    /// same one keeps them from waiting for anything else.
    fn in_place(&mut self, opcode: op::Opcode, a: Value) -> Inst {
        if a.ty().is_vector() {
            return Inst::unary(opcode, self.rm(a, span(a.ty())));
        }
        let a = self.var(a);
        Inst::binary(opcode, a, a)
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Inst {
        let ty = a.ty();
        if let (true, Some(count)) = (op.is_shift(), self.function.as_bits(b)) {
            return shift(op, ty, self.var(a), count);
        }
        let operands = if op == BinaryOp::AndNot { [b, a] } else { [a, b] };
        self.pair(binary_opcode(op, ty), operands, span(ty), op.commutes(ty.elem))
    }

    fn multiply_add(&mut self, operands: [Value; 3]) -> Inst {
        let ty = operands[0].ty();
        let [(mut x, x_negated), (mut y, y_negated), (z, subtracts)] =
            operands.map(|value| match self.nearby(value) {
                Some(inst) if inst.op == Op::Unary(UnaryOp::Neg) => (inst.args[0], true),
                _ => (value, false),
            });
        let variant =
            u8::from(!ty.is_vector()) + 2 * u8::from(subtracts) + 4 * u8::from(x_negated != y_negated);
        let opcode = op::VFMADD132.plus(variant).w(is_long(ty)).sized(ty.bytes());
        if self.can_fold(x, span(ty)) {
            (x, y) = (y, x);
        }
        let adds_rm = !self.can_fold(y, span(ty));
        let (b, rm) = if adds_rm { (y, z) } else { (z, y) };
        Inst {
            b: Some(self.var(b)),
            ..self.pair(opcode, [x, rm], span(ty), false).form(Form::MulAdd { adds_rm })
        }
    }

    fn convert(&mut self, signed: bool, a: Value, to: Ty) -> Inst {
        use Elem::*;
        let from = a.ty();
        if is_general(from) {
            let zero = self.splat(to, 0);
            return Inst::binary(op::VCVTSI2.on(to).w(is_long(from)), zero, self.rm(a, from.bytes()));
        }
        let opcode = match (from.elem, to.elem) {
            _ if !to.is_vector() => return self.in_place(op::VCVT_WIDTH.on(from), a),
            (I64, _) => {
                let low = self.var(a);
                let high = if from.bytes() > 16 { self.high_half(low) } else { low };
                return Inst::binary(op::VSHUF, low, high).imm(0b10_00_10_00);
            }
            (I32, I64) if signed => op::VPMOVSXDQ,
            (I32, I64) => op::VPMOVZXDQ,
            (I32, F32) => op::VCVTDQ2PS,
            (I32, _) => op::VCVTDQ2PD,
            (F32, I32) => op::VCVTTPS2DQ,
            (F64, I32) => op::VCVTTPD2DQ,
            _ => op::VCVT_WIDTH.on(from),
        };
        Inst::unary(opcode.sized(from.bytes().max(to.bytes())), self.rm(a, span(from)))
    }

    fn build(&mut self, lanes: &[Value]) -> Inst {
        let ty = lanes[0].ty();
        let insert = |this: &mut Self, vector, lane: usize| match ty.elem {
            Elem::F32 => Inst::binary(op::VINSERTPS, vector, this.rm(lanes[lane], 4)).imm((lane as u8) << 4),
            Elem::F64 => Inst::binary(op::VUNPCKL.on(ty.with_lanes(2)), vector, this.var(lanes[lane])),
            _ => Inst::binary(op::VPINSRD.w(is_long(ty)), vector, this.rm(lanes[lane], ty.bytes()))
                .imm(lane as u8),
        };
        let mut vector = self.in_low_lane(lanes[0]);
        for lane in 1..lanes.len() - 1 {
            let inst = insert(self, vector, lane);
            vector = self.temporary(register_bytes(ty.with_lanes(lanes.len())), inst);
        }
        insert(self, vector, lanes.len() - 1)
    }
}

fn shift(op: BinaryOp, ty: Ty, a: Var, count: u64) -> Inst {
    let opcode = match op {
        BinaryOp::Shl => op::VPSLLW_IMM,
        BinaryOp::UShr => op::VPSRLW_IMM,
        _ => op::VPSRAW_IMM,
    };
    Inst::unary(opcode.plus(width(ty) - 1).sized(ty.bytes()), a).form(Form::VectorShift).imm(count as u8)
}

fn binary_opcode(op: BinaryOp, ty: Ty) -> op::Opcode {
    use BinaryOp::*;
    let w = is_long(ty);
    let by_width = |opcodes: [op::Opcode; 3]| opcodes[usize::from(width(ty))];
    let opcode = match (op, ty.elem) {
        (Add, Elem::F32 | Elem::F64) => op::VADD.on(ty),
        (Sub, Elem::F32 | Elem::F64) => op::VSUB.on(ty),
        (Mul, Elem::F32 | Elem::F64) => op::VMUL.on(ty),
        (Div, Elem::F32 | Elem::F64) => op::VDIV.on(ty),
        (Min, Elem::F32 | Elem::F64) => op::VMIN.on(ty),
        (Max, Elem::F32 | Elem::F64) => op::VMAX.on(ty),
        (Add, Elem::I64) => op::VPADDQ,
        (Add, _) => op::VPADDB.plus(width(ty)),
        (Sub, _) => op::VPSUBB.plus(width(ty)),
        (Mul, Elem::I16) => op::VPMULLW,
        (Mul, _) => op::VPMULLD,
        (SMulHigh, _) => op::VPMULHW,
        (UMulHigh, _) => op::VPMULHUW,
        (Min, _) => by_width([op::VPMINSB, op::VPMINSW, op::VPMINSD]),
        (Max, _) => by_width([op::VPMAXSB, op::VPMAXSW, op::VPMAXSD]),
        (UMin, _) => by_width([op::VPMINUB, op::VPMINUW, op::VPMINUD]),
        (UMax, _) => by_width([op::VPMAXUB, op::VPMAXUW, op::VPMAXUD]),
        (And, _) => op::VAND,
        (AndNot, _) => op::VANDN,
        (Or, _) => op::VOR,
        (Xor, _) => op::VXOR,
        (Shl, _) => op::VPSLLV.w(w),
        (UShr, _) => op::VPSRLV.w(w),
        (SShr, _) => op::VPSRAV,
        (DotPairs, _) => op::VPMADDWD,
        (MulHalves, _) => op::VPMULUDQ,
        (LookUp, _) => op::VPSHUFB,
        (Div | UDiv | Rem | URem, _) => unreachable!("{op:?} is not legal for {ty}"),
    };
    opcode.sized(ty.bytes())
}
