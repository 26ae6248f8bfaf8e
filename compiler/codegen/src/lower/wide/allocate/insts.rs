//! Finds registers for the operands of one instruction.

use super::super::inst::{Address, Base, Form, Imm, Inst, Item, Known, Machine, RAX, RDX, Reg, Rm, Var};
use super::super::{encode, opcode as op};
use super::{Allocator, GENERAL, choose};

impl Allocator<'_> {
    pub(super) fn inst(&mut self, inst: &Inst) {
        if matches!(inst.form, Form::Double { .. }) {
            self.vacate(RDX);
        }
        inst.for_each_use(|var, _| self.locked |= self.reg(var).map_or(0, |reg| 1 << reg));
        let (mut a, mut rm) = (inst.a, inst.rm);
        if let (true, Some(first), Rm::Reg(second)) = (inst.commutes, a, rm)
            && self.fitness(second, inst.form) > self.fitness(first, inst.form)
        {
            (a, rm) = (Some(second), first.into());
        }
        let machine = |reg, vvvv, rm| Machine { opcode: inst.opcode, reg, vvvv, rm, imm: inst.imm };
        let extension = inst.opcode.extension;
        let (machine, result) = match (inst.form, inst.dst, a, rm) {
            (Form::Effect, ..) => {
                let reg = a.map_or(extension, |a| self.in_register(a));
                (machine(reg, 0, self.operand(rm)), RAX)
            }
            (Form::Plain, Some(dst), ..) => {
                let (vvvv, b) = (a.map_or(0, |a| self.in_register(a)), inst.b.map(|b| self.in_register(b)));
                let (rm, result) = (self.operand(rm), self.destination(dst, inst));
                (
                    Machine { imm: b.map_or(inst.imm, |b| Imm::Byte(b << 4)), ..machine(result, vvvv, rm) },
                    result,
                )
            }
            (Form::FromRegister | Form::VectorShift | Form::Extract, Some(dst), _, Rm::Reg(source)) => {
                let (source, result) = (self.in_register(source), self.destination(dst, inst));
                let machine = match inst.form {
                    Form::FromRegister => machine(result, 0, Rm::Reg(source)),
                    Form::VectorShift => machine(extension, result, Rm::Reg(source)),
                    _ => machine(source, 0, Rm::Reg(result)),
                };
                (machine, result)
            }
            (Form::Update, Some(dst), Some(a), _) => {
                let (rm, result) = (self.operand(rm), self.overwritable(a, dst));
                (machine(result, 0, rm), result)
            }
            (Form::UpdateSelf, Some(dst), _, Rm::Reg(source)) => {
                let result = self.overwritable(source, dst);
                (machine(extension, 0, Rm::Reg(result)), result)
            }
            (Form::MulAdd { adds_rm }, Some(dst), Some(a), _) => {
                let b = inst.b.expect("a multiply-add has three operands").into();
                let machine =
                    self.multiply_add(inst, dst, if adds_rm { [a.into(), b, rm] } else { [a.into(), rm, b] });
                (machine, machine.reg)
            }
            (Form::Double { result }, Some(dst), Some(a), _) => {
                let rm = self.operand(rm);
                self.copy(RAX, a);
                match inst.opcode.w(false) {
                    op::IDIV => self.out.items.push(Item::ExtendSign { w: inst.opcode.w }),
                    op::DIV => self.emit(Machine::new(op::XOR, RDX, Rm::Reg(RDX))),
                    _ => {}
                }
                let machine = machine(extension, 0, rm);
                if result == RDX {
                    (machine, RDX)
                } else {
                    self.emit(machine);
                    let result = self.destination(dst, inst);
                    (encode::load(8, result, Rm::Reg(RAX)), result)
                }
            }
            _ => unreachable!("{inst:?} lacks an operand of its form"),
        };
        self.emit(machine);
        self.release_operands(inst);
        inst.dst.into_iter().for_each(|dst| self.define(dst, result));
    }

    /// How well a variable suits the operand that has to be a register, and that some forms overwrite.
    fn fitness(&self, var: Var, form: Form) -> u8 {
        match self.reg(var) {
            Some(reg) if form == Form::Update && self.is_dead(var) => {
                2 + u8::from(self.reserved() >> reg & 1 == 1)
            }
            Some(_) => 1,
            None => 0,
        }
    }

    fn multiply_add(&mut self, inst: &Inst, dst: Var, operands: [Rm<Var>; 3]) -> Machine {
        const ADDEND: usize = 2;
        let var = |i: usize| if let Rm::Reg(var) = operands[i] { Some(var) } else { None };
        let eagerness = |var: Var| match self.reg(var) {
            Some(reg) if self.is_dead(var) => 2 + u8::from(self.hint(dst) == Some(reg)),
            Some(_) => 0,
            None => 1,
        };
        let overwritten = (0..3).max_by_key(|&i| var(i).map(eagerness)).unwrap_or(ADDEND);
        let (mut kept, mut in_memory) = ((overwritten + 1) % 3, (overwritten + 2) % 3);
        let is_at_hand = |i: usize| var(i).map(|var| self.reg(var).is_some());
        if is_at_hand(kept) < is_at_hand(in_memory) {
            (kept, in_memory) = (in_memory, kept);
        }
        let [kept, source] =
            [kept, overwritten].map(|i| var(i).expect("at most one operand is a folded load"));
        let (vvvv, rm) = (self.in_register(kept), self.operand(operands[in_memory]));
        // The forms 132, 213 and 231 differ in which operand is the addend.
        let order = if overwritten == ADDEND {
            0x20
        } else if in_memory == ADDEND {
            0x10
        } else {
            0
        };
        Machine { vvvv, ..Machine::new(inst.opcode.plus(order), self.overwritable(source, dst), rm) }
    }

    fn in_register(&mut self, var: Var) -> Reg {
        self.reg(var).unwrap_or_else(|| {
            let usual = self.innermost_loop().and_then(|open| open.state.find(var));
            let reg = self.take(self.class(var), usual);
            self.copy(reg, var);
            self.hold(var, reg);
            reg
        })
    }

    pub(super) fn operand(&mut self, rm: Rm<Var>) -> Rm<Reg> {
        let address = match rm {
            Rm::Reg(var) if self.has_no_memory(var) => {
                return Rm::Reg(self.in_register(var));
            }
            Rm::Reg(var) => return self.locate(var),
            Rm::Mem(address) => address,
        };
        let base = match address.base {
            Base::Reg(var) => Base::Reg(self.in_register(var)),
            Base::Frame => Base::Frame,
            Base::Entry => Base::Entry,
            Base::Pool(entry) => Base::Pool(entry),
            Base::Near(symbol) => Base::Near(symbol),
            Base::Far(symbol) => Base::Far(symbol),
        };
        let index = address.index.map(|(var, scale)| (self.in_register(var), scale));
        Address { base, index, offset: address.offset }.into()
    }

    /// Whether a variable can only be made in a register: an address, or a constant too long for the pool.
    fn has_no_memory(&self, var: Var) -> bool {
        let info = self.function.vars[var.index()];
        info.known.is_some_and(|known| matches!(known, Known::Frame(_)) || info.bytes == 64)
    }

    /// A register for the result of an instruction that reads all of its operands first.
    fn destination(&mut self, dst: Var, inst: &Inst) -> Reg {
        let before = self.state.taken;
        self.release_operands(inst);
        self.locked = 0;
        let (class, hint) = (self.class(dst), self.hint(dst));
        let freed = before & !self.state.taken & class;
        // Taking over from a carried value keeps a chain of updates in the register that it has to end in.
        let hint = hint.filter(|reg| self.state.taken >> reg & 1 == 0);
        self.take(class, hint.or_else(|| choose(freed, !self.reserved())))
    }

    /// A register that holds `source` and may be overwritten with `dst`.
    fn overwritable(&mut self, source: Var, dst: Var) -> Reg {
        self.reg(source).filter(|_| self.is_dead(source)).unwrap_or_else(|| {
            let reg = self.take(self.class(dst), self.hint(dst));
            self.copy(reg, source);
            reg
        })
    }

    fn release_operands(&mut self, inst: &Inst) {
        inst.for_each_use(|var, _| {
            if let Some(reg) = self.reg(var).filter(|_| self.is_dead(var)) {
                self.release(reg);
            }
        });
    }

    /// Empties a general register for the current instruction.
    fn vacate(&mut self, reg: Reg) {
        let var = self.state.holders[usize::from(reg)];
        let free = choose(GENERAL & !self.state.taken, self.reserved());
        let refuge = free.filter(|_| self.state.taken >> reg & 1 == 1);
        refuge.into_iter().for_each(|refuge| self.copy(refuge, var));
        self.release(reg);
        refuge.into_iter().for_each(|refuge| self.hold(var, refuge));
        self.locked |= 1 << reg;
    }
}
