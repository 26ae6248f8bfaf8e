//! Emits the driver: the function that runs a plan's steps from entry to return, loops included.
//!
//! It has the C signature `int driver(void *frame)`. The frame is a [`Header`] followed by a pointer for
//! each of the plan's slots. The result is 0, [`HOST_FAILED`], or 1 more than the number of a failed assertion.

mod launch;
mod small_loop;

use std::cell::RefCell;
use std::mem::offset_of;

use xlift_passes::plan::{Loop, Place, Plan, Slot, Step};

use crate::kir::{Builder, Elem, Format, FuncId, Mem, Ty, Unit, Value};

/// The addresses that a driver needs from its caller.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Header {
    /// `void parallel_for(void *threads, task, void *data, size_t count)` calls
    /// `void task(void *data, size_t begin, size_t end, size_t worker)` on ranges that cover `0..count`.
    pub parallel_for: usize,
    pub threads: usize,
    /// `int call_host(void *host, int64_t site, void *const *buffers)` returns 0 for success.
    pub call_host: usize,
    pub host: usize,
    /// [`Plan::scratch_bytes`] for each worker, aligned to 64 bytes.
    pub scratch: usize,
}

pub const HOST_FAILED: i32 = -1;

/// The most steps in one function, because Cranelift's time grows faster than a function's size.
const MAX_STEPS: usize = 100;

pub fn frame_bytes(plan: &Plan) -> usize {
    slot_offset(plan.slots)
}

/// Where in the frame a slot is.
pub fn slot_offset(slot: Slot) -> usize {
    size_of::<Header>() + slot * size_of::<usize>()
}

/// The 64 bits at an offset from an address.
pub(crate) fn word(b: &Builder, address: Value, offset: usize) -> Value {
    b.load(Ty::I64, b.add(address, offset))
}

pub fn emit(plan: &Plan, unit: &Unit) -> FuncId {
    Driver::new(plan, unit, false).main()
}

/// A driver that reports to the host after each step that does work: site `!i` for the `i`th step returned.
pub fn emit_profiled(plan: &Plan, unit: &Unit) -> (FuncId, Vec<Step>) {
    let mut driver = Driver::new(plan, unit, true);
    (driver.main(), driver.marks.map(RefCell::into_inner).unwrap_or_default())
}

struct Driver<'a> {
    plan: &'a Plan,
    unit: &'a Unit,
    kernels: launch::Kernels<'a>,
    callees: Vec<FuncId>,
    marks: Option<RefCell<Vec<Step>>>,
}

/// A function of the driver that is being emitted.
struct Frame<'a> {
    b: &'a Builder,
    address: Value,
    /// Room for what a parallel task is given.
    job: Value,
}

impl Frame<'_> {
    fn word(&self, offset: usize) -> Value {
        word(self.b, self.address, offset)
    }

    fn set(&self, slot: Slot, pointer: Value) {
        self.b.store(self.b.add(self.address, slot_offset(slot)), pointer);
    }

    fn pointer(&self, place: Place) -> Value {
        self.b.add(self.word(slot_offset(place.slot)), place.offset)
    }

    fn flag(&self, place: Place) -> Value {
        self.b.load(Mem::new(Ty::I32).format(Format::U8), self.pointer(place))
    }

    fn call_host(&self, site: i64, buffers: Value) -> Value {
        let args = [self.word(offset_of!(Header, host)), self.b.i64(site), buffers];
        self.b
            .call_indirect(self.word(offset_of!(Header, call_host)), &args, Some(Ty::I32))
            .expect("it has a result")
    }

    fn fail_if(&self, condition: Value, status: Value) {
        self.b.when(condition, || self.b.ret(Some(status)));
    }
}

impl<'a> Driver<'a> {
    fn new(plan: &'a Plan, unit: &'a Unit, profile: bool) -> Self {
        let kernels = launch::Kernels::emit(plan, unit);
        Self { plan, unit, kernels, callees: Vec::new(), marks: profile.then(RefCell::default) }
    }

    fn main(&mut self) -> FuncId {
        for callee in &self.plan.callees {
            self.callees.push(self.function("callee", callee));
        }
        self.function("driver", &self.plan.steps)
    }

    fn function(&self, name: &str, steps: &[Step]) -> FuncId {
        self.unit.function(name, &[Ty::I64], Some(Ty::I32), |b, params| {
            self.steps(&Frame { b, address: params[0], job: b.stack_slot(launch::JOB_BYTES) }, steps);
        })
    }

    fn call(&self, frame: &Frame, function: FuncId) {
        let status = frame.b.call(function, &[frame.address]).expect("it has a result");
        if !self.plan.failures.is_empty() || !self.plan.host_calls.is_empty() {
            frame.fail_if(status, status);
        }
    }

    fn steps(&self, frame: &Frame, steps: &[Step]) {
        let total = size(steps);
        if total <= MAX_STEPS || steps.len() == 1 {
            return steps.iter().for_each(|step| self.step(frame, step));
        }
        let parts = total.div_ceil(MAX_STEPS).min(MAX_STEPS);
        for part in steps.chunks(steps.len().div_ceil(parts)) {
            self.call(frame, self.function("steps", part));
        }
    }

    fn step(&self, frame: &Frame, step: &Step) {
        let b = frame.b;
        match step {
            Step::Run(run) => self.kernels.launch(frame, run),
            Step::Bind(slot, place) => frame.set(*slot, frame.pointer(*place)),
            &Step::Advance { slot, steps: (place, dtype), max, stride } => {
                let steps = b.convert(crate::element::load(b, dtype, frame.pointer(place), 1, 1), Elem::I64);
                frame.set(slot, b.index(frame.pointer(slot.into()), b.min(b.max(steps, 0), max), stride));
            }
            Step::While(repeated) if small_loop::is_small(self.plan, repeated) => {
                let emit =
                    |b: &Builder, params: &[Value]| small_loop::emit(self.plan, repeated, params[0], b);
                self.call(frame, self.unit.function("small loop", &[Ty::I64], Some(Ty::I32), emit));
            }
            Step::While(repeated) => self.repeat(frame, repeated),
            Step::Switch { index, branches } => {
                switch(b, b.load(Ty::I32, frame.pointer(*index)), 0, branches, &|steps| {
                    self.steps(frame, steps)
                })
            }
            Step::IfApart(x, y, steps) => {
                b.when(b.ne(frame.pointer(*x), frame.pointer(*y)), || self.steps(frame, steps))
            }
            Step::Call(callee) => self.call(frame, self.callees[*callee]),
            Step::Host { site, buffers } => {
                let table = b.stack_slot(size_of::<usize>() * buffers.len().max(1));
                for (k, &buffer) in buffers.iter().enumerate() {
                    b.store(b.index(table, k, size_of::<usize>()), frame.pointer(buffer));
                }
                frame.fail_if(frame.call_host(*site as i64, table), b.constant(Ty::I32, HOST_FAILED));
            }
            Step::Assert { condition, failure } => assert(b, frame.flag(*condition), *failure),
        }
        let does_work = match step {
            Step::While(repeated) => small_loop::is_small(self.plan, repeated),
            _ => matches!(step, Step::Run(_) | Step::Host { .. }),
        };
        if let Some(marks) = self.marks.as_ref().filter(|_| does_work) {
            frame.call_host(!(marks.borrow().len() as i64), b.i64(0));
            marks.borrow_mut().push(step.clone());
        }
    }

    fn repeat(&self, frame: &Frame, Loop { test, condition, body, swaps }: &Loop) {
        let test = |_: &[Value]| {
            self.steps(frame, test);
            frame.flag(*condition)
        };
        frame.b.while_(&[], test, |_| {
            self.steps(frame, body);
            for swap in swaps {
                let [old, new] = [swap.slot, swap.spare].map(|slot| frame.pointer(slot.into()));
                frame.set(swap.slot, new);
                frame.set(swap.spare, old);
            }
            Vec::new()
        });
    }
}

/// The comparison is unsigned, so that a negative index reaches the last branch.
fn switch(b: &Builder, index: Value, first: usize, branches: &[Vec<Step>], emit: &dyn Fn(&[Step])) {
    if let [only] = branches {
        return emit(only);
    }
    let (low, high) = branches.split_at(branches.len() / 2);
    let side = |first, branches| {
        switch(b, index, first, branches, emit);
        Vec::new()
    };
    b.if_(b.ult(index, first + low.len()), || side(first, low), || side(first + low.len(), high));
}

fn assert(b: &Builder, condition: Value, failure: usize) {
    b.when(b.eq(condition, 0), || b.ret(Some(b.constant(Ty::I32, failure + 1))));
}

fn size(steps: &[Step]) -> usize {
    steps.iter().map(|step| 1 + step.nested().map(size).sum::<usize>()).sum()
}
