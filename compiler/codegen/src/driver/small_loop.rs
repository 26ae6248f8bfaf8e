//! A loop of small kernels as one function that calls nothing. Slots live in registers, and so does each
//! scalar on its way from the kernel that computes it to those that read it, across trips too.
//! Scalars are still stored, so memory is right whenever a register is forgotten.

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::DType;
use xlift_passes::Kernel;
use xlift_passes::nest::Nest;
use xlift_passes::plan::{Loop, Operand, Place, Plan, Run, Slot, Step};

use super::{slot_offset, switch};
use crate::kernel::KernelCall;
use crate::kir::{Builder, Ty, Value};
use crate::{element, nest};

/// The most expressions in one such function. Its kernels are copies that no other code shares.
const MAX_EXPRS: usize = 2000;

/// A kernel that takes longer than this does not notice the cost of a call.
const MAX_CYCLES: f64 = 5000.0;

pub(super) fn is_small(plan: &Plan, repeated: &Loop) -> bool {
    let total = || Some(size(plan, &repeated.test)? + size(plan, &repeated.body)?);
    total().is_some_and(|total| total <= MAX_EXPRS)
}

/// `None` if a step makes a call or prepares for one.
fn size(plan: &Plan, steps: &[Step]) -> Option<usize> {
    let size = |step: &Step| match step {
        Step::Run(run) => small_nest(plan, run).map(|nest| nest.body.exprs.ids().len()),
        Step::Call(_) | Step::Host { .. } | Step::Advance { .. } => None,
        _ => step.nested().try_fold(1, |total, steps| Some(total + size(plan, steps)?)),
    };
    steps.iter().map(size).sum()
}

fn small_nest<'a>(plan: &'a Plan, run: &Run) -> Option<&'a Nest> {
    let [stage] = &run.stages[..] else { return None };
    match &plan.kernels[stage.kernel] {
        kernel @ Kernel::Nest(nest) if kernel.work().cycles <= MAX_CYCLES => Some(nest),
        _ => None,
    }
}

/// The body of a function `int (void *frame)`, as the driver's others are.
pub(super) fn emit(plan: &Plan, repeated: &Loop, frame: Value, b: &Builder) {
    let (mut bound, mut read) = (Vec::new(), Vec::new());
    find_slots(std::slice::from_ref(&Step::While(repeated.clone())), &mut bound, &mut read);
    let in_frame = |slot: Slot| b.add(frame, slot_offset(slot));
    let outer = read.into_iter().unique().filter(|slot| !bound.contains(slot));
    let slots = outer.map(|slot| (slot, b.load(Ty::I64, in_frame(slot)))).collect();
    let emitter = Emitter { b, plan, slots: RefCell::new(slots), scalars: RefCell::default() };
    emitter.repeat(repeated);
    repeated.swaps.iter().for_each(|swap| b.store(in_frame(swap.slot), emitter.pointer(swap.slot.into())));
}

fn find_slots(steps: &[Step], bound: &mut Vec<Slot>, read: &mut Vec<Slot>) {
    for step in steps {
        match step {
            Step::Run(run) => read.extend(places(run).map(|place| place.slot)),
            Step::Bind(slot, place) => {
                bound.push(*slot);
                read.push(place.slot);
            }
            Step::While(repeated) => {
                read.extend(
                    repeated
                        .swaps
                        .iter()
                        .flat_map(|swap| [swap.slot, swap.spare])
                        .chain([repeated.condition.slot]),
                );
            }
            Step::Switch { index: place, .. } | Step::Assert { condition: place, .. } => {
                read.push(place.slot)
            }
            Step::IfApart(a, b, _) => read.extend([a.slot, b.slot]),
            Step::Call(_) | Step::Host { .. } | Step::Advance { .. } => {}
        }
        step.nested().for_each(|steps| find_slots(steps, bound, read));
    }
}

fn places(run: &Run) -> impl Iterator<Item = Place> {
    run.stages[0]
        .operands
        .iter()
        .filter_map(|operand| if let Operand::Whole(place) = operand { Some(*place) } else { None })
}

struct Emitter<'a> {
    b: &'a Builder,
    plan: &'a Plan,
    slots: RefCell<FxHashMap<Slot, Value>>,
    /// The first element at each place, where that is in a register.
    scalars: RefCell<FxHashMap<Place, (DType, Value)>>,
}

impl Emitter<'_> {
    fn pointer(&self, place: Place) -> Value {
        self.b.add(self.slots.borrow()[&place.slot], place.offset)
    }

    fn scalar(&self, place: Place, dtype: DType) -> Value {
        match self.scalars.borrow().get(&place) {
            Some(&(known, value)) if known == dtype => value,
            _ => element::load(self.b, dtype, self.pointer(place), 1, 1),
        }
    }

    /// Steps that may write through other slots, and whose registers end with them.
    fn apart(&self, steps: &[Step]) {
        self.scalars.take();
        steps.iter().for_each(|step| self.step(step));
        self.scalars.take();
    }

    fn step(&self, step: &Step) {
        let b = self.b;
        match step {
            Step::Run(run) => self.run(run),
            Step::Bind(slot, place) => {
                let pointer = self.pointer(*place);
                self.slots.borrow_mut().insert(*slot, pointer);
            }
            Step::While(repeated) => self.repeat(repeated),
            Step::Switch { index, branches } => {
                switch(b, self.scalar(*index, DType::I32), 0, branches, &|steps| self.apart(steps))
            }
            Step::IfApart(x, y, steps) => {
                b.when(b.ne(self.pointer(*x), self.pointer(*y)), || self.apart(steps))
            }
            Step::Assert { condition, failure } => {
                super::assert(b, self.scalar(*condition, DType::Bool), *failure)
            }
            Step::Call(_) | Step::Host { .. } | Step::Advance { .. } => {
                unreachable!("a small loop has no such step")
            }
        }
    }

    fn run(&self, run: &Run) {
        let (b, nest) = (self.b, small_nest(self.plan, run).expect("the loop is small"));
        let pointers = places(run).map(|place| self.pointer(place)).collect();
        let call = KernelCall { pointers, lo: b.i64(0), hi: b.i64(run.units), scratch: b.i64(0) };
        let known = places(run)
            .take(nest.body.inputs)
            .map(|place| self.scalars.borrow().get(&place).copied())
            .collect_vec();
        let stored = nest::emit(nest, &call, &known, b);
        b.forget_loads();
        for (place, scalar) in places(run).skip(nest.body.inputs).zip(stored) {
            match scalar {
                Some(scalar) => self.scalars.borrow_mut().insert(place, scalar),
                None => self.scalars.borrow_mut().remove(&place),
            };
        }
    }

    /// The loop carries the pointers of the buffers that swap, and then the scalars in them.
    fn repeat(&self, Loop { test, condition, body, swaps }: &Loop) {
        let slots = || swaps.iter().flat_map(|swap| [swap.slot, swap.spare]).unique();
        let scalars = || swaps.iter().filter_map(|swap| Some((swap, swap.scalar?)));
        let enter = |carried: &[Value]| {
            self.slots.borrow_mut().extend(slots().zip(carried.iter().copied()));
            let values = scalars().zip(&carried[slots().count()..]);
            self.scalars
                .replace(values.map(|((swap, dtype), &value)| (swap.slot.into(), (dtype, value))).collect());
        };
        self.scalars.take();
        let first = slots()
            .map(|slot| self.pointer(slot.into()))
            .chain(scalars().map(|(swap, dtype)| self.scalar(swap.slot.into(), dtype)));
        let test = |carried: &[Value]| {
            enter(carried);
            test.iter().for_each(|step| self.step(step));
            self.scalar(*condition, DType::Bool)
        };
        let body = |carried: &[Value]| {
            enter(carried);
            body.iter().for_each(|step| self.step(step));
            let new_scalars =
                scalars().map(|(swap, dtype)| self.scalar(swap.spare.into(), dtype)).collect_vec();
            for swap in swaps {
                let [old, new] = [swap.slot, swap.spare].map(|slot| self.pointer(slot.into()));
                self.slots.borrow_mut().extend([(swap.slot, new), (swap.spare, old)]);
            }
            slots().map(|slot| self.pointer(slot.into())).chain(new_scalars).collect()
        };
        enter(&self.b.while_(&first.collect_vec(), test, body));
        self.scalars.take();
    }
}
