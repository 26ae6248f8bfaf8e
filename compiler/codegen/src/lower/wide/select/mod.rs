//! Instruction selection.
//!
//! It walks a function backwards and skips what nothing has asked for in a register. So a load, an address
//! or a comparison disappears once all of its users have folded it in.

mod memory;
mod scalar;
mod shuffle;
mod vector;

use rustc_hash::FxHashMap;

pub use shuffle::has_shuffle;

use super::inst::{
    Address, Base, Carried, Constant, Control, Inst, Known, Reg, Region, Selected, Step, Var, VarInfo, XMM0,
};
use super::opcode as op;
use crate::kir::{self, Elem, Function, Op, Ty, Value};
use crate::lower::Reach;

pub fn select(function: &Function, reach: &Reach) -> Selected {
    let mut selector = Selector {
        function,
        reach,
        facts: facts(function),
        here: Facts::default(),
        constants: FxHashMap::default(),
        out: Selected {
            steps: Vec::with_capacity(function.order.len() + 16),
            vars: Vec::with_capacity(function.order.len() + 16),
            regions: vec![Region::default(); function.regions.len()],
            ..Selected::default()
        },
    };
    for &value in function.order.iter().rev() {
        let start = selector.out.steps.len();
        selector.here = selector.facts[value.index()];
        selector.step(value);
        selector.out.steps[start..].reverse();
    }
    selector.parameters();
    selector.out.steps.reverse();
    selector.out
}

/// What decides whether a value can be folded into its user.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// The value whose register already holds this one.
    same_as: Option<Value>,
    uses: u32,
    /// Numbers the stretches of code that have no store or marker within them.
    stretch: u32,
    /// Numbers the innermost loop.
    inside: u32,
    var: Option<Var>,
}

fn facts(function: &Function) -> Vec<Facts> {
    let mut facts = vec![Facts::default(); function.insts.len()];
    let (mut stretch, mut loops) = (0, vec![0]);
    for &value in &function.order {
        let inst = function.inst(value);
        let holder = |facts: &[Facts], value: Value| facts[value.index()].same_as.unwrap_or(value);
        let same_as = is_free(function, inst).then(|| holder(&facts, inst.args[0]));
        let inside = loops[loops.len() - 1];
        facts[value.index()] = Facts { same_as, stretch, inside, ..Facts::default() };
        let mut count = |value, uses| {
            let holder = holder(&facts, value);
            facts[holder.index()].uses += uses;
        };
        match inst.op {
            Op::Begin(region) => loops.push(match function.region(region).control {
                kir::Control::If { .. } => inside,
                _ => region + 1,
            }),
            Op::End(region) => {
                loops.pop();
                let region = function.region(region);
                region.carried.iter().flat_map(|c| [c.first, c.second]).for_each(|value| count(value, 2));
            }
            _ if same_as.is_none() => inst.args.iter().for_each(|&arg| count(arg, 1)),
            _ => {}
        }
        stretch += u32::from(matches!(inst.op, Op::Store(..) | Op::Begin(_) | Op::Middle(_) | Op::End(_)));
    }
    facts
}

/// Whether the result is just the low bits of the first operand's register.
fn is_free(function: &Function, inst: &kir::Inst) -> bool {
    match inst.op {
        Op::Bitcast => inst.ty.is_vector(),
        Op::Extract(0) => inst.ty.elem.is_float(),
        Op::Convert { .. } => inst.ty == Ty::I32 && inst.args[0].elem() == Elem::I64,
        Op::Shuffle(list) => {
            inst.ty.lanes() < inst.args[0].lanes() && (0..).zip(function.list(list)).all(|(i, &j)| i == j)
        }
        _ => false,
    }
}

/// Whether values of a type live in general registers. The upper half of one that holds an `I32` is unspecified.
fn is_general(ty: Ty) -> bool {
    ty == Ty::I32 || ty == Ty::I64
}

fn register_bytes(ty: Ty) -> u8 {
    if is_general(ty) { 8 } else { ty.bytes().max(16) as u8 }
}

fn is_long(ty: Ty) -> bool {
    ty.elem.bytes() == 8
}

struct Selector<'a> {
    function: &'a Function,
    reach: &'a Reach,
    facts: Vec<Facts>,
    /// The facts of the instruction that is being selected.
    here: Facts,
    constants: FxHashMap<(Constant, u8), Var>,
    out: Selected,
}

impl Selector<'_> {
    fn step(&mut self, value: Value) {
        let inst = self.function.inst(value);
        match inst.op {
            Op::Begin(id) => self.begin(id),
            Op::Middle(id) => {
                if let kir::Control::While { cond } = self.function.region(id).control {
                    self.out.regions[id as usize].control = Control::While(self.flags(cond));
                }
                self.out.steps.push(Step::Middle(id));
            }
            Op::End(id) => self.end(id),
            Op::Return => {
                let result = inst.args.first().map(|&result| self.var(result));
                self.out.steps.push(Step::Return(result));
            }
            Op::Store(mem, offset) => self.store(mem, inst.args[0], offset, inst.args[1]),
            Op::Prefetch(offset) => {
                let address = self.address(inst.args[0], offset);
                self.effect(Inst::unary(op::PREFETCHT0, address));
            }
            Op::Stack(_) => {}
            _ if let Some(dst) = self.here.var => {
                let last = match inst.op {
                    Op::Load(mem, offset) => self.load(mem, inst.args[0], offset),
                    _ if is_general(inst.ty) => self.general(value),
                    _ => self.vector(inst),
                };
                self.define(dst, last);
            }
            _ => {}
        }
    }

    fn begin(&mut self, id: u32) {
        if let kir::Control::If { cond } = self.function.region(id).control {
            self.out.regions[id as usize].control = Control::If(self.flags(cond));
        }
        self.out.steps.push(Step::Begin(id));
    }

    fn end(&mut self, id: u32) {
        let region = self.function.region(id);
        let mut carried = Vec::with_capacity(region.carried.len() + 1);
        if let kir::Control::For { index, lo, hi, step } = region.control {
            let (first, param) = (self.var(lo), self.var(index));
            let second = self.temporary(8, Inst::unary(op::LEA.w(true), Address::at(Base::Reg(param), step)));
            carried.push(Carried { first, second, param, result: self.fresh(8, None) });
            let may_be_empty =
                self.function.as_int(lo).zip(self.function.as_int(hi)).is_none_or(|(lo, hi)| lo >= hi);
            self.out.regions[id as usize].control = Control::For { hi: self.var(hi), may_be_empty };
        }
        for value in &region.carried {
            let [first, second, param, result] =
                [value.first, value.second, value.param, value.result].map(|v| self.var(v));
            carried.push(Carried { first, second, param, result });
        }
        self.out.regions[id as usize].carried = carried;
        self.out.steps.push(Step::End(id));
    }

    /// Follows the System V calling convention.
    fn parameters(&mut self) {
        const GENERAL: [Reg; 6] = [7, 6, 2, 1, 8, 9];
        let (mut general, mut vector) = (GENERAL.into_iter(), XMM0..XMM0 + 8);
        let mut offset = 0;
        for &param in &self.function.params {
            let reg = if is_general(param.ty()) { general.next() } else { vector.next() };
            offset += if reg.is_none() { 8 } else { 0 };
            match (self.facts[param.index()].var, reg) {
                (Some(var), Some(reg)) => self.out.params.push((var, reg)),
                (Some(var), None) => {
                    let opcode =
                        if is_general(param.ty()) { op::MOV.w(true) } else { op::VLOAD.on(param.ty()) };
                    self.define(var, Inst::unary(opcode, Address::at(Base::Entry, offset)));
                }
                (None, _) => {}
            }
        }
    }

    fn holder(&self, value: Value) -> Value {
        self.facts[value.index()].same_as.unwrap_or(value)
    }

    /// Asks for a value in a register.
    fn var(&mut self, value: Value) -> Var {
        let (value, function) = (self.holder(value), self.function);
        if let Some(var) = self.facts[value.index()].var {
            return var;
        }
        let var = match function.op(value) {
            Op::Const(bits) => self.splat(value.ty(), bits),
            Op::Lanes(list) => {
                let lanes = function.list(list);
                self.lanes(value.ty(), |lane| lanes[lane % lanes.len()])
            }
            Op::Stack(offset) => self.fresh(8, Some(Known::Frame(offset))),
            _ => self.fresh(register_bytes(value.ty()), None),
        };
        *self.facts[value.index()].var.insert(var)
    }

    /// The instruction that makes `value`, unless it has been hoisted out of the current loop.
    fn nearby(&self, value: Value) -> Option<&'_ kir::Inst> {
        (self.facts[value.index()].inside == self.here.inside).then(|| self.function.inst(value))
    }

    fn splat(&mut self, ty: Ty, bits: u64) -> Var {
        if is_general(ty) {
            self.constant([ty.elem.signed(bits) as u64; 4], 8)
        } else {
            self.lanes(ty, |_| bits)
        }
    }

    fn lanes(&mut self, ty: Ty, lane: impl Fn(usize) -> u64) -> Var {
        let per_word = 8 / ty.elem.bytes();
        let word = |i| (0..per_word).map(|k| lane(i * per_word + k) << (k * ty.elem.bits())).sum();
        self.constant(std::array::from_fn(word), register_bytes(ty))
    }

    fn constant(&mut self, bits: Constant, bytes: u8) -> Var {
        *self.constants.entry((bits, bytes)).or_insert_with(|| {
            self.out.vars.push(VarInfo { bytes, known: Some(Known::Constant(self.out.pool.len() as u32)) });
            self.out.pool.push(bits);
            Var(self.out.vars.len() as u32 - 1)
        })
    }

    fn fresh(&mut self, bytes: u8, known: Option<Known>) -> Var {
        self.out.vars.push(VarInfo { bytes, known });
        Var(self.out.vars.len() as u32 - 1)
    }

    fn define(&mut self, dst: Var, inst: Inst) {
        self.out.steps.push(Step::Inst(Inst { dst: Some(dst), ..inst }));
    }

    fn temporary(&mut self, bytes: u8, inst: Inst) -> Var {
        let dst = self.fresh(bytes, None);
        self.define(dst, inst);
        dst
    }

    fn effect(&mut self, inst: Inst) {
        self.out.steps.push(Step::Inst(inst.form(super::inst::Form::Effect)));
    }
}
