//! Loops and branches: where variables are when paths meet, and the jumps between them.

use smallvec::SmallVec;

use super::super::inst::{Control, Item, Known, Label, Machine, RAX, Reg, Rm, Var};
use super::super::{encode, opcode as op};
use super::{Allocator, GENERAL, Regs, State, VECTOR, choose};

/// The registers that carried values leave to others when not everything fits.
const ELBOW_ROOM: i32 = 3;

/// A region that has begun.
pub(super) struct Open {
    pub id: usize,
    is_loop: bool,
    /// The state at the top of a loop, or before a branch.
    pub state: State,
    /// The state in which a `while` is left, or in which branches meet.
    after: State,
    /// The top of a loop, or the start of the second branch.
    start: Label,
    exit: Label,
}

/// An outer variable that a loop uses.
#[derive(Clone, Copy)]
struct Wanted {
    var: Var,
    weight: f32,
    needs_register: bool,
}

impl Allocator<'_> {
    pub(super) fn innermost_loop(&self) -> Option<&Open> {
        self.open.iter().rfind(|open| open.is_loop)
    }

    pub(super) fn begin(&mut self, id: usize) {
        let region = &self.function.regions[id];
        let (start, exit) = (self.label(), self.label());
        if let Control::If(flags) = region.control {
            self.out.items.push(Item::Jump(Some(flags.negated()), start));
            return self.open.push(Open {
                id,
                is_loop: false,
                state: self.state,
                after: self.state,
                start,
                exit,
            });
        }
        let top = self.plan_loop(id);
        self.conform(&top, region.carried.iter().map(|carried| (carried.param, carried.first)));
        self.switch_to(top);
        if let Control::For { hi, may_be_empty: true } = region.control {
            self.compare_index(region.carried[0].param, hi);
            self.out.items.push(Item::Jump(Some(op::Flags::GREATER_OR_EQUAL), exit));
        }
        if !self.liveness.regions[id].has_inner_loop {
            self.out.items.push(Item::AlignLoop);
        }
        self.out.items.push(Item::Label(start));
        for carried in &region.carried {
            self.reg(carried.param).into_iter().for_each(|reg| self.define(carried.param, reg));
        }
        self.open.push(Open { id, is_loop: true, state: top, after: top, start, exit });
    }

    pub(super) fn middle(&mut self, id: usize) {
        let region = &self.function.regions[id];
        let mut open = self.open.pop().expect("a region is open");
        if let Control::While(flags) = region.control {
            self.out.items.push(Item::Jump(Some(flags.negated()), open.exit));
            open.after = self.state;
        } else {
            open.after = self.plan_meeting(id, &open.state);
            self.conform(&open.after, region.carried.iter().map(|carried| (carried.result, carried.first)));
            self.out.items.extend([Item::Jump(None, open.exit), Item::Label(open.start)]);
            self.switch_to(open.state);
        }
        self.release_dead();
        self.open.push(open);
    }

    pub(super) fn end(&mut self, id: usize) {
        let region = &self.function.regions[id];
        let open = self.open.pop().expect("a region is open");
        let target = if open.is_loop { &open.state } else { &open.after };
        self.conform(target, region.carried.iter().map(|carried| (carried.param, carried.second)));
        self.switch_to(open.after);
        match (region.control, &mut self.out.items[..]) {
            (Control::For { hi, .. }, _) => {
                self.compare_index(region.carried[0].param, hi);
                self.out.items.push(Item::Jump(Some(op::Flags::LESS), open.start));
            }
            (Control::While(_), _) => self.out.items.push(Item::Jump(None, open.start)),
            // An empty second branch needs no jump over it.
            (_, [.., Item::Jump(None, _), Item::Label(label)]) if *label == open.start => {
                self.out.items.swap_remove(self.out.items.len() - 2);
            }
            _ => {}
        }
        self.out.items.push(Item::Label(open.exit));
        for carried in &region.carried {
            match self.reg(carried.param) {
                Some(reg) if carried.param == carried.result => {
                    self.out.items.push(Item::Defined(carried.result, reg))
                }
                Some(reg) => self.define(carried.result, reg),
                None => self.places[carried.result.index()].slot = Some(self.slot(carried.param)),
            }
        }
        self.release_dead();
    }

    fn compare_index(&mut self, index: Var, hi: Var) {
        let (compare, left) = (op::CMP.w(true), self.locate(index));
        if let Some(hi) = self.immediate(hi) {
            let (opcode, imm) = encode::with_immediate(compare, hi);
            return self.emit(Machine { imm, ..Machine::new(opcode, opcode.extension, left) });
        }
        let Rm::Reg(left) = left else { unreachable!("an index is the first to get a register") };
        let right = if matches!(self.function.vars[hi.index()].known, Some(Known::Frame(_))) {
            self.copy(RAX, hi);
            Rm::Reg(RAX)
        } else {
            self.locate(hi)
        };
        self.emit(Machine::new(compare, left, right));
    }

    /// Decides what the registers hold at the top of a loop.
    fn plan_loop(&mut self, id: usize) -> State {
        let (mut top, wanted) = (State::EMPTY, self.wanted(id));
        for (class, pressure) in [GENERAL, VECTOR].into_iter().zip(self.liveness.regions[id].pressure) {
            let size = class.count_ones() as i32;
            let carried = self.function.regions[id].carried.iter();
            let carried: SmallVec<_, 16> = carried
                .filter(|carried| self.class(carried.param) == class)
                .take(if pressure > size { size - ELBOW_ROOM } else { size } as usize)
                .collect();
            let mut room = (size - pressure.max(carried.len() as i32)).max(0) as usize;
            let mut outer: SmallVec<&Wanted, 16> =
                wanted.iter().filter(|it| self.class(it.var) == class).collect();
            if outer.iter().skip(room).any(|left_out| left_out.needs_register) {
                room = room.saturating_sub(1);
            }
            outer.truncate(room);
            for wanted in &outer {
                self.reg(wanted.var).into_iter().for_each(|reg| top.put(reg, wanted.var));
            }
            // What only passes through may stay where it is, as long as there is room.
            let mut passing: SmallVec<_, 16> = (self.state.entries())
                .filter(|&(reg, var)| (class & !top.taken) >> reg & 1 == 1 && !self.is_dead(var))
                .filter(|&(_, var)| self.function.vars[var.index()].known.is_none())
                .collect();
            passing.sort_by_key(|&(_, var)| self.liveness.next_use(var, self.position + 1));
            passing.iter().take(room - outer.len()).for_each(|&(reg, var)| top.put(reg, var));

            for carried in &carried {
                let inherited = self.reg(carried.first).filter(|reg| top.taken >> reg & 1 == 0);
                inherited.into_iter().for_each(|reg| self.meet(&mut top, carried.param, reg));
            }
            for carried in carried {
                if self.places[carried.param.index()].meeting.is_none() {
                    let reg = self.spare(&top, class, [self.hint(carried.result)]).expect("room was left");
                    self.meet(&mut top, carried.param, reg);
                }
            }
            for wanted in outer.iter().filter(|wanted| self.reg(wanted.var).is_none()) {
                top.put(self.spare(&top, class, []).expect("room was left"), wanted.var);
            }
        }
        top
    }

    /// The outer variables that a loop uses, the most used first.
    fn wanted(&mut self, id: usize) -> Vec<Wanted> {
        let extent = &self.liveness.regions[id];
        let mut wanted: Vec<Wanted> = Vec::new();
        for usage in &self.liveness.uses[extent.uses.clone()] {
            let (var, info) = (usage.var, self.function.vars[usage.var.index()]);
            // Inner loops would only evict a constant, and a small integer is as quickly made as kept.
            let is_not_worth_keeping =
                || extent.has_inner_loop || (!info.is_vector() && !usage.needs_register);
            if self.liveness.vars[var.index()].start >= extent.begin
                || (info.known.is_some() && is_not_worth_keeping())
            {
                continue;
            }
            let rank = &mut self.places[var.index()].rank;
            if wanted.get(*rank as usize).is_none_or(|known| known.var != var) {
                *rank = wanted.len() as u32;
                wanted.push(Wanted { var, weight: 0.0, needs_register: false });
            }
            let entry = &mut wanted[*rank as usize];
            entry.weight += if usage.needs_register { 2.0 * usage.weight } else { usage.weight };
            entry.needs_register |= usage.needs_register;
        }
        wanted.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        wanted
    }

    /// Decides what the registers hold after two branches: what they held `before`, and the results.
    fn plan_meeting(&mut self, id: usize, before: &State) -> State {
        let mut after = State::EMPTY;
        let end = self.liveness.regions[id].end;
        let outlives = |&(_, var): &(Reg, Var)| self.liveness.vars[var.index()].end > end;
        before.entries().filter(outlives).for_each(|(reg, var)| after.put(reg, var));
        let mut results: Regs = 0;
        for carried in &self.function.regions[id].carried {
            let class = self.class(carried.result);
            if (class & !results).count_ones() as i32 > ELBOW_ROOM {
                let hints = [before.find(carried.second), self.hint(carried.result), self.reg(carried.first)];
                let reg = self
                    .spare(&after, class, hints)
                    .unwrap_or_else(|| self.least_needed(&after, class & !results));
                self.meet(&mut after, carried.result, reg);
                results |= 1 << reg;
            }
        }
        after
    }

    /// A register that is empty in `state`: the first such among `hints`, if there is one.
    fn spare<const N: usize>(&self, state: &State, class: Regs, hints: [Option<Reg>; N]) -> Option<Reg> {
        let free = class & !state.taken;
        hints.into_iter().flatten().find(|reg| free >> reg & 1 == 1).or_else(|| choose(free, self.reserved()))
    }

    fn meet(&mut self, state: &mut State, carried: Var, reg: Reg) {
        state.put(reg, carried);
        self.places[carried.index()].meeting = Some(reg);
    }
}
