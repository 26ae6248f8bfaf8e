//! Register allocation, in one forward walk.
//!
//! A variable that ever leaves its register is stored once, right where it is defined, so evicting it emits
//! nothing. Within straight code, the one whose next use is furthest goes. At the top of a loop, the registers
//! that its own variables do not need go to the outer variables that it uses most; the rest become memory
//! operands. The end of a body moves everything back to where the top, or the other branch, has it.
//!
//! `rax` is never assigned: it is the scratch register. Nothing emitted here changes the flags.

mod insts;
mod liveness;
mod moves;
mod regions;

use self::liveness::{Liveness, NEVER};
use super::inst::{Allocated, Item, Label, Machine, RAX, RDX, RSP, Reg, Selected, Step, Var, XMM0};

/// A set of registers.
type Regs = u32;

const GENERAL: Regs = 0xffff & !(1 << RAX | 1 << RSP);
const VECTOR: Regs = 0xffff << XMM0;
/// The registers that are taken last: those that have to be saved, and the one that division overwrites.
const COSTLY: Regs = 1 << RDX | 1 << 3 | 1 << 5 | 0xf000;

pub fn allocate(function: &Selected, stack_bytes: u32) -> Allocated {
    let mut allocator = Allocator {
        function,
        liveness: Liveness::new(function),
        position: 0,
        state: State::EMPTY,
        places: vec![Place::default(); function.vars.len()],
        locked: 0,
        open: Vec::new(),
        widest: function.vars.iter().map(|var| var.bytes).fold(32, u8::max),
        spare_slots: None,
        out: Allocated {
            items: Vec::with_capacity(5 * function.steps.len() / 2),
            slots: vec![None; function.vars.len()],
            frame_bytes: stack_bytes,
            ..Allocated::default()
        },
    };
    function.params.iter().for_each(|&(var, reg)| allocator.define(var, reg));
    for step in &function.steps {
        allocator.position += 1;
        allocator.locked = 0;
        match *step {
            Step::Inst(ref inst) => allocator.inst(inst),
            Step::Begin(id) => allocator.begin(id as usize),
            Step::Middle(id) => allocator.middle(id as usize),
            Step::End(id) => allocator.end(id as usize),
            Step::Return(result) => {
                if let Some(var) = result {
                    allocator.copy(if function.vars[var.index()].is_vector() { XMM0 } else { RAX }, var);
                }
                allocator.out.items.push(Item::Return);
            }
        }
    }
    allocator.out
}

/// What each register holds.
#[derive(Clone, Copy)]
struct State {
    taken: Regs,
    holders: [Var; 32],
}

impl State {
    const EMPTY: Self = Self { taken: 0, holders: [Var(0); 32] };

    fn put(&mut self, reg: Reg, var: Var) {
        self.taken |= 1 << reg;
        self.holders[usize::from(reg)] = var;
    }

    fn entries(self) -> impl Iterator<Item = (Reg, Var)> {
        members(self.taken).map(move |reg| (reg, self.holders[usize::from(reg)]))
    }

    fn find(&self, var: Var) -> Option<Reg> {
        members(self.taken).find(|&reg| self.holders[usize::from(reg)] == var)
    }
}

fn members(mut regs: Regs) -> impl Iterator<Item = Reg> {
    std::iter::from_fn(move || {
        let reg = (regs != 0).then(|| regs.trailing_zeros() as Reg)?;
        regs &= regs - 1;
        Some(reg)
    })
}

/// The best of `free`, outside `avoid` if possible.
fn choose(free: Regs, avoid: Regs) -> Option<Reg> {
    [free & !avoid & !COSTLY, free & !avoid & !(1 << RDX), free & !avoid, free]
        .into_iter()
        .find_map(|regs| members(regs).next())
}

#[derive(Clone, Copy, Default)]
struct Place {
    reg: Option<Reg>,
    /// Where a carried value is at the top of its loop, or after its branches.
    meeting: Option<Reg>,
    /// The variable's own stack slot, or one that a loop has left it in.
    slot: Option<u32>,
    /// Its index in the list of what a loop uses, while that is being made.
    rank: u32,
}

struct Allocator<'a> {
    function: &'a Selected,
    liveness: Liveness,
    position: u32,
    state: State,
    places: Vec<Place>,
    /// The registers that the current instruction needs.
    locked: Regs,
    open: Vec<regions::Open>,
    /// The bytes of the longest register in use.
    widest: u8,
    /// Two slots of that size for untangling moves.
    spare_slots: Option<u32>,
    out: Allocated,
}

impl Allocator<'_> {
    fn class(&self, var: Var) -> Regs {
        if self.function.vars[var.index()].is_vector() { VECTOR } else { GENERAL }
    }

    fn bytes(&self, var: Var) -> u8 {
        self.function.vars[var.index()].bytes
    }

    fn reg(&self, var: Var) -> Option<Reg> {
        self.places[var.index()].reg
    }

    fn is_dead(&self, var: Var) -> bool {
        self.liveness.vars[var.index()].end <= self.position
    }

    /// The register that a variable should be in when it reaches the end of its body.
    fn hint(&self, var: Var) -> Option<Reg> {
        self.places[self.liveness.vars[var.index()].flows_to?.index()].meeting
    }

    /// The registers that are in use at the top of the innermost loop.
    fn reserved(&self) -> Regs {
        self.innermost_loop().map_or(0, |open| open.state.taken)
    }

    fn emit(&mut self, machine: Machine) {
        self.out.items.push(Item::Machine(machine));
    }

    fn label(&mut self) -> Label {
        self.out.labels += 1;
        Label(self.out.labels - 1)
    }

    fn hold(&mut self, var: Var, reg: Reg) {
        self.release(reg);
        self.state.put(reg, var);
        self.places[var.index()].reg = Some(reg);
        self.out.written |= 1 << reg;
    }

    /// Records that a variable has just been computed.
    fn define(&mut self, var: Var, reg: Reg) {
        self.hold(var, reg);
        self.out.items.push(Item::Defined(var, reg));
        if self.is_dead(var) {
            self.release(reg);
        }
    }

    fn release(&mut self, reg: Reg) {
        if self.state.taken >> reg & 1 == 1 {
            self.places[self.state.holders[usize::from(reg)].index()].reg = None;
            self.state.taken &= !(1 << reg);
        }
    }

    fn switch_to(&mut self, state: State) {
        members(self.state.taken).for_each(|reg| self.release(reg));
        state.entries().for_each(|(reg, var)| self.hold(var, reg));
    }

    fn release_dead(&mut self) {
        for (reg, var) in self.state.entries() {
            if self.is_dead(var) {
                self.release(reg);
            }
        }
    }

    fn new_slot(&mut self, bytes: u32) -> u32 {
        let slot = self.out.frame_bytes.next_multiple_of(bytes);
        self.out.frame_bytes = slot + bytes;
        slot
    }

    /// The slot that holds a variable wherever it is live. Asking for it makes its definition store it.
    fn slot(&mut self, var: Var) -> u32 {
        self.places[var.index()].slot.unwrap_or_else(|| {
            let slot = self.new_slot(self.bytes(var).into());
            self.out.slots[var.index()] = Some((slot, self.bytes(var)));
            *self.places[var.index()].slot.insert(slot)
        })
    }

    /// An empty register of a class, which stays locked for the current instruction.
    fn take(&mut self, class: Regs, hint: Option<Reg>) -> Reg {
        let free = class & !self.state.taken & !self.locked;
        let hint = hint.filter(|reg| free >> reg & 1 == 1);
        let reg = hint.or_else(|| choose(free, self.reserved())).unwrap_or_else(|| {
            let state = self.state;
            self.least_needed(&state, class & !self.locked)
        });
        self.release(reg);
        self.locked |= 1 << reg;
        self.out.written |= 1 << reg;
        reg
    }

    /// The one of `candidates` whose variable is cheapest to do without.
    fn least_needed(&mut self, state: &State, candidates: Regs) -> Reg {
        let (top, begin, end) = self.innermost_loop().map_or((State::EMPTY, 0, NEVER), |open| {
            let extent = &self.liveness.regions[open.id];
            (open.state, extent.begin, extent.end)
        });
        let slack = |&reg: &Reg| {
            let var = state.holders[usize::from(reg)];
            let is_outer = self.liveness.vars[var.index()].start < begin;
            let mut next = self.liveness.next_use(var, self.position);
            if is_outer && top.taken >> reg & 1 == 1 && top.holders[usize::from(reg)] == var {
                next = next.min(end);
            }
            let needs_no_store = is_outer
                || self.places[var.index()].slot.is_some()
                || self.function.vars[var.index()].known.is_some();
            u64::from(next - self.position) << u32::from(needs_no_store)
        };
        members(candidates).max_by_key(slack).expect("an instruction needs only a few registers")
    }
}
