//! The C functions of an ahead-of-time library, which do for a driver what the engine does in process.
//!
//! Scratch memory holds the driver's frame, the arena, room for each variable's new value, and then each
//! worker's own scratch.

use std::mem::offset_of;

use itertools::Itertools;
use xlift_hlo::{Result, Tensor, ensure};
use xlift_passes::plan::Plan;

use crate::Export;
use crate::driver::{self, Header, slot_offset, word};
use crate::kir::{Builder, FuncId, Ty, Unit, Value};

/// A status of `NAME_run` that does not depend on the program.
pub struct Refusal {
    /// Its macro in the header.
    pub name: &'static str,
    pub status: i32,
    pub message: &'static str,
}

const UNSUPPORTED_CPU: Refusal = Refusal {
    name: "XLIFT_UNSUPPORTED_CPU",
    status: -1,
    message: "this CPU lacks instructions that the model uses; compile it again with a lower --cpu",
};
const BAD_SCRATCH: Refusal = Refusal {
    name: "XLIFT_BAD_SCRATCH",
    status: -2,
    message: "the scratch memory is null or not aligned to 64 bytes",
};
const NULL_BUFFER: Refusal =
    Refusal { name: "XLIFT_NULL_BUFFER", status: -3, message: "an argument or a result is null" };

pub const REFUSALS: [Refusal; 3] = [UNSUPPORTED_CPU, BAD_SCRATCH, NULL_BUFFER];

const ALIGN: usize = 64;
const WORD: usize = 8;

/// The C `xlift_threads`.
#[repr(C)]
struct Threads {
    context: usize,
    workers: usize,
    parallel_for: usize,
}

/// What a library needs beside its plan.
pub struct Library<'a> {
    /// Begins the name of each export.
    pub name: &'a str,
    /// The first values of the variables, which are the last parameters and the last results.
    pub variables: &'a [Tensor],
    /// For each of the plan's host calls, what `xlift_library_call` takes to describe it. All are of one size.
    pub routines: &'a [Vec<u8>],
}

/// Emits the driver, and `NAME_run`, `NAME_scratch_bytes`, `NAME_error` and `NAME_initial_value`.
pub fn emit(plan: &Plan, library: &Library, unit: &Unit) -> Result<Vec<Export>> {
    let arena = driver::frame_bytes(plan).next_multiple_of(ALIGN);
    let mut end = arena.saturating_add(plan.arena_bytes);
    ensure!(end.max(plan.scratch_bytes) < 1 << 48, "the program needs more memory than a machine has");
    let reserve = |value: &Tensor| {
        let start = end;
        end += value.bytes().len().next_multiple_of(ALIGN);
        start
    };
    let updates = library.variables.iter().map(reserve).collect_vec();
    let entry = Entry { plan, library, unit, arena, updates, worker_scratch: end };
    let export = |suffix, function, if_unsupported| Export {
        name: format!("{}_{suffix}", library.name),
        function,
        if_unsupported,
    };
    Ok(vec![
        export("run", entry.run(), Some(UNSUPPORTED_CPU.status)),
        export("scratch_bytes", entry.scratch_bytes(), None),
        export("error", entry.error(), None),
        export("initial_value", entry.initial_value(), None),
    ])
}

struct Entry<'a> {
    plan: &'a Plan,
    library: &'a Library<'a>,
    unit: &'a Unit,
    // Offsets in scratch memory.
    arena: usize,
    updates: Vec<usize>,
    worker_scratch: usize,
}

impl Entry<'_> {
    fn run(&self) -> FuncId {
        let (plan, driver) = (self.plan, driver::emit(self.plan, self.unit));
        self.unit.function("run", &[Ty::I64; 4], Some(Ty::I32), |b, params| {
            let (args, results, frame, threads) = (params[0], params[1], params[2], params[3]);
            refuse_if(b, b.or(b.eq(frame, 0), b.and(frame, ALIGN - 1)), &BAD_SCRATCH);
            self.bind(b, frame, args, &plan.params);
            self.bind(b, frame, results, &plan.results);
            self.bind_constants(b, frame);
            let set = |offset: usize, value| b.store(b.add(frame, offset), value);
            set(slot_offset(plan.arena), b.add(frame, self.arena));
            set(offset_of!(Header, scratch), b.add(frame, self.worker_scratch));
            set(offset_of!(Header, parallel_for), b.address(self.serial_for()));
            b.when(threads, || {
                let parallel_for = word(b, threads, offset_of!(Threads, parallel_for));
                b.when(b.and(parallel_for, b.ugt(word(b, threads, offset_of!(Threads, workers)), 1)), || {
                    set(offset_of!(Header, parallel_for), parallel_for);
                    set(offset_of!(Header, threads), word(b, threads, offset_of!(Threads, context)));
                });
            });
            if !self.library.routines.is_empty() {
                set(offset_of!(Header, call_host), b.address(self.call_library()));
            }

            // A variable's new value is made aside, so that it may replace the old one, and only on success.
            let variables = plan.results.len() - self.updates.len()..plan.results.len();
            for (k, &update) in variables.clone().zip(&self.updates) {
                set(slot_offset(plan.results[k].0), b.add(frame, update));
            }
            let status = b.call(driver, &[frame]).expect("a driver returns a status");
            b.when(status, || b.ret(Some(status)));
            for (k, &update) in variables.zip(&self.updates) {
                let args =
                    [word(b, results, k * WORD), b.add(frame, update), b.i64(plan.results[k].1.bytes())];
                b.call(self.unit.import("memcpy", None), &args);
            }
        })
    }

    /// Copies the caller's pointers to their slots. Only that of an empty tensor may be null.
    fn bind(&self, b: &Builder, frame: Value, pointers: Value, slots: &[(usize, xlift_hlo::Type)]) {
        if slots.is_empty() {
            return;
        }
        refuse_if(b, b.eq(pointers, 0), &NULL_BUFFER);
        let table = self.table(b, slots.iter().flat_map(|(slot, ty)| [slot_offset(*slot), ty.bytes()]));
        b.each(0, slots.len(), 1, |k| {
            let (pointer, row) = (word(b, b.index(pointers, k, WORD), 0), b.index(table, k, 2 * WORD));
            refuse_if(b, b.and(b.eq(pointer, 0), word(b, row, WORD)), &NULL_BUFFER);
            b.store(b.add(frame, word(b, row, 0)), pointer);
        });
    }

    fn bind_constants(&self, b: &Builder, frame: Value) {
        /// Cranelift's time grows faster than a function's size.
        const PER_FUNCTION: usize = 256;
        for constants in self.plan.constants.chunks(PER_FUNCTION) {
            let function = self.unit.function("constants", &[Ty::I64], None, |b, params| {
                for (slot, tensor) in constants {
                    b.store(
                        b.add(params[0], slot_offset(*slot)),
                        b.address(self.unit.tensor(tensor.clone())),
                    );
                }
            });
            b.call(function, &[frame]);
        }
    }

    fn serial_for(&self) -> FuncId {
        self.unit.function("serial for", &[Ty::I64; 4], None, |b, params| {
            let (task, data, count) = (params[1], params[2], params[3]);
            b.call_indirect(task, &[data, b.i64(0), count, b.i64(0)], None);
        })
    }

    fn call_library(&self) -> FuncId {
        let routines = self.library.routines;
        self.unit.function("call the library", &[Ty::I64; 3], Some(Ty::I32), |b, params| {
            let (site, buffers) = (params[1], params[2]);
            let descriptor = b.index(b.address(self.unit.data(&routines.concat())), site, routines[0].len());
            b.call(self.unit.import("xlift_library_call", None), &[descriptor, buffers]);
        })
    }

    fn scratch_bytes(&self) -> FuncId {
        self.unit.function("scratch bytes", &[Ty::I64], Some(Ty::I64), |b, params| {
            let (workers, each) = (b.umax(params[0], 1), self.plan.scratch_bytes);
            // A size that would wrap around becomes one that no allocation gives.
            let fits = b.ule(workers, (usize::MAX - self.worker_scratch) / each.max(1));
            b.ret(Some(b.select(fits, b.add(b.mul(workers, each), self.worker_scratch), usize::MAX)));
        })
    }

    fn error(&self) -> FuncId {
        let refusals = REFUSALS.iter().rev().map(|refusal| refusal.message.to_owned());
        let failures = self
            .plan
            .failures
            .iter()
            .map(|(message, origin)| xlift_hlo::Error::new(&**message).at(origin).to_string());
        let messages = refusals.chain(["success".into()]).chain(failures).chain(["unknown status".into()]);
        let (mut text, mut starts) = (Vec::new(), Vec::new());
        for message in messages {
            starts.push(text.len());
            text.extend(message.replace(char::is_control, " ").bytes().chain([0]));
        }
        self.unit.function("error", &[Ty::I32], Some(Ty::I64), |b, params| {
            let position =
                b.umin(b.add(b.convert(params[0], Ty::I64.elem), REFUSALS.len()), starts.len() - 1);
            let start = word(b, b.index(self.table(b, starts.iter().copied()), position, WORD), 0);
            b.ret(Some(b.add(b.address(self.unit.data(&text)), start)));
        })
    }

    fn initial_value(&self) -> FuncId {
        self.unit.function("initial value", &[Ty::I64], Some(Ty::I64), |b, params| {
            for (k, value) in self.library.variables.iter().enumerate() {
                // Zeros take no room in the file: they are answered with null.
                if value.bytes().iter().any(|&byte| byte != 0) {
                    b.when(b.eq(params[0], k), || b.ret(Some(b.address(self.unit.tensor(value.clone())))));
                }
            }
        })
    }

    fn table(&self, b: &Builder, words: impl Iterator<Item = usize>) -> Value {
        b.address(self.unit.data(&words.flat_map(|word| (word as u64).to_le_bytes()).collect_vec()))
    }
}

fn refuse_if(b: &Builder, condition: Value, refusal: &Refusal) {
    b.when(condition, || b.ret(Some(b.constant(Ty::I32, refusal.status))));
}
