//! Copies between registers, stack slots and constants.

use smallvec::SmallVec;

use super::super::inst::{Address, Base, Imm, Known, Machine, RAX, Reg, Rm, Var, XMM0};
use super::super::{encode, opcode as op};
use super::{Allocator, State, VECTOR, members};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spot {
    Reg(Reg),
    Slot(u32),
    Known(Var),
}

struct Move {
    to: Spot,
    from: Spot,
    bytes: u8,
}

impl Allocator<'_> {
    /// A variable as an operand. It must not be the address of a stack slot.
    pub(super) fn locate(&mut self, var: Var) -> Rm<Reg> {
        match (self.reg(var), self.function.vars[var.index()].known) {
            (Some(reg), _) => Rm::Reg(reg),
            (None, Some(Known::Constant(entry))) => Address::at(Base::Pool(entry), 0).into(),
            (None, _) => encode::in_frame(self.slot(var)),
        }
    }

    /// The value of an integer constant that fits an immediate.
    pub(super) fn immediate(&self, var: Var) -> Option<i32> {
        let Some(Known::Constant(entry)) = self.function.vars[var.index()].known else { return None };
        (self.function.pool[entry as usize][0] as i64).try_into().ok()
    }

    pub(super) fn copy(&mut self, to: Reg, var: Var) {
        let from = self.spot(var);
        self.load(to, from, self.bytes(var));
    }

    /// Sets all or none of the bits of a vector register.
    fn fill(&mut self, reg: Reg, ones: bool, bytes: u8) {
        let opcode = if ones { op::VPCMPEQD.sized(bytes.into()) } else { op::VXOR };
        self.emit(Machine { vvvv: reg, ..Machine::new(opcode, reg, Rm::Reg(reg)) });
    }

    /// Brings about `target`, in which each carried value gets what its pair names. Carried values that
    /// have no register there go to their slots. The current state is left as it was.
    pub(super) fn conform(&mut self, target: &State, flows: impl Iterator<Item = (Var, Var)>) {
        let mut moves = SmallVec::<Move, 16>::new();
        let mut others = target.taken;
        for (carried, source) in flows {
            let meeting = self.places[carried.index()].meeting;
            others &= !meeting.map_or(0, |reg| 1 << reg);
            let to = meeting.map_or_else(|| Spot::Slot(self.slot(carried)), Spot::Reg);
            moves.push(Move { to, from: self.spot(source), bytes: self.bytes(carried) });
        }
        for (reg, var) in members(others).map(|reg| (reg, target.holders[usize::from(reg)])) {
            moves.push(Move { to: Spot::Reg(reg), from: self.spot(var), bytes: self.bytes(var) });
        }
        moves.retain(|step| step.to != step.from);
        self.out.written |= target.taken;
        let idle = members(VECTOR & !self.state.taken & !target.taken).next();
        while !moves.is_empty() {
            match moves.iter().position(|step| moves.iter().all(|other| other.from != step.to)) {
                Some(ready) => self.transfer(&moves.swap_remove(ready), idle),
                None => {
                    // Only cycles are left. Setting one value aside opens one of them.
                    let is_general = |step: &Move| step.bytes == 8 && matches!(step.to, Spot::Reg(_));
                    let spare = if moves.iter().all(is_general) {
                        Spot::Reg(RAX)
                    } else {
                        Spot::Slot(self.spare_slots())
                    };
                    let blocked = moves[0].to;
                    let reader =
                        moves.iter_mut().find(|step| step.from == blocked).expect("it is part of a cycle");
                    reader.from = spare;
                    let bytes = reader.bytes;
                    self.transfer(&Move { to: spare, from: blocked, bytes }, idle);
                }
            }
        }
    }

    fn spot(&mut self, var: Var) -> Spot {
        match self.reg(var) {
            Some(reg) => Spot::Reg(reg),
            None if self.function.vars[var.index()].known.is_some() => Spot::Known(var),
            None => Spot::Slot(self.slot(var)),
        }
    }

    /// `idle` is a vector register that holds nothing, if there is one.
    fn transfer(&mut self, &Move { to, from, bytes }: &Move, idle: Option<Reg>) {
        match (to, from, if bytes == 8 { Some(RAX) } else { idle }) {
            (Spot::Reg(reg), ..) => self.load(reg, from, bytes),
            (Spot::Slot(slot), Spot::Reg(reg), _) => self.emit(encode::store(bytes, slot, reg)),
            (Spot::Slot(slot), _, Some(scratch)) => {
                self.load(scratch, from, bytes);
                self.emit(encode::store(bytes, slot, scratch));
            }
            _ => {
                let (widest, saved) = (self.widest, self.spare_slots() + u32::from(self.widest));
                self.emit(encode::store(widest, saved, XMM0));
                self.transfer(&Move { to, from, bytes }, Some(XMM0));
                self.load(XMM0, Spot::Slot(saved), widest);
            }
        }
    }

    fn load(&mut self, to: Reg, from: Spot, bytes: u8) {
        let var = match from {
            Spot::Reg(reg) if reg == to => return,
            Spot::Reg(reg) => return self.emit(encode::load(bytes, to, Rm::Reg(reg))),
            Spot::Slot(slot) => return self.emit(encode::load(bytes, to, encode::in_frame(slot))),
            Spot::Known(var) => var,
        };
        let entry = match self.function.vars[var.index()].known.expect("the variable is known") {
            Known::Frame(offset) => {
                return self.emit(Machine::new(op::LEA.w(true), to, encode::in_frame(offset)));
            }
            Known::Constant(entry) => entry,
        };
        match (self.function.pool[entry as usize], self.immediate(var)) {
            (_, Some(value)) if bytes == 8 => {
                self.emit(Machine {
                    imm: Imm::Word(value),
                    ..Machine::new(op::MOV_IMM.w(value < 0), 0, Rm::Reg(to))
                });
            }
            (bits, _) if bits == [0; 4] || bits == [u64::MAX; 4] => self.fill(to, bits[0] != 0, bytes),
            _ => self.emit(encode::load(bytes, to, Address::at(Base::Pool(entry), 0).into())),
        }
    }

    fn spare_slots(&mut self) -> u32 {
        self.spare_slots.unwrap_or_else(|| {
            let slots = self.new_slot(2 * u32::from(self.widest));
            *self.spare_slots.insert(slots)
        })
    }
}
