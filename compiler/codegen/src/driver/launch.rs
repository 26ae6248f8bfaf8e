//! Wraps kernels in functions, and calls them on one thread or many.
//!
//! A kernel finds its operands through a constant table of (slot, offset) pairs, so one function serves
//! every use of it and a call costs the driver a few instructions.

use std::mem::offset_of;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xlift_passes::Kernel;
use xlift_passes::plan::{Operand, Plan, Run, Stage, Step};

use super::{Frame, Header, slot_offset};
use crate::kernel::KernelCall;
use crate::kir::{Builder, FuncId, Mem, Ty, Unit, Value};

/// A task's data is the frame and the table.
pub(super) const JOB_BYTES: usize = 16;

const ENTRY_BYTES: usize = 16;

/// With fewer kernels than this, waking another thread takes longer than emitting them.
const MIN_PARALLEL_KERNELS: usize = 8;

/// How a kernel's function is called.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Convention {
    /// `(frame, table)` does all units.
    Whole,
    /// `(job, begin, end, worker)` does a range of tiles of this many units.
    Task { tile: usize },
    /// `(frame, table, lo, hi, scratch)` does one tile. This has the row size of each operand that lives in scratch.
    Tile(Vec<Option<usize>>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    kernel: usize,
    operands: usize,
    convention: Convention,
}

impl Signature {
    fn new(run: &Run, stage: &Stage) -> Self {
        let row_bytes = |operand: &Operand| {
            if let Operand::Tile { row_bytes, .. } = operand { Some(*row_bytes) } else { None }
        };
        let convention = match run {
            Run { stages, .. } if stages.len() > 1 => {
                Convention::Tile(stage.operands.iter().map(row_bytes).collect())
            }
            Run { parallel: true, tile, .. } => Convention::Task { tile: *tile },
            _ => Convention::Whole,
        };
        Self { kernel: stage.kernel, operands: stage.operands.len(), convention }
    }
}

pub(super) struct Kernels<'a> {
    plan: &'a Plan,
    unit: &'a Unit,
    functions: FxHashMap<Signature, FuncId>,
}

impl<'a> Kernels<'a> {
    pub fn emit(plan: &'a Plan, unit: &'a Unit) -> Self {
        let mut signatures = Vec::new();
        plan.callees.iter().chain([&plan.steps]).for_each(|steps| collect(plan, steps, &mut signatures));
        let signatures = signatures.into_iter().unique().collect_vec();
        let emit = |signature: Signature| {
            let function = function(plan, unit, &signature);
            (signature, function)
        };
        let functions = match signatures.len() {
            ..MIN_PARALLEL_KERNELS => signatures.into_iter().map(emit).collect(),
            _ => signatures.into_par_iter().map(emit).collect(),
        };
        Self { plan, unit, functions }
    }

    pub fn launch(&self, frame: &Frame, run: &Run) {
        let b = frame.b;
        let entries =
            run.stages.iter().flat_map(|stage| &stage.operands).flat_map(|operand| match *operand {
                Operand::Whole(place) => [slot_offset(place.slot), place.offset],
                Operand::Tile { offset, .. } => [0, offset],
            });
        let table =
            b.address(self.unit.data(&entries.flat_map(|word| (word as u64).to_le_bytes()).collect_vec()));
        let task = match &run.stages[..] {
            [only] if !run.parallel => {
                b.call(self.functions[&Signature::new(run, only)], &[frame.address, table]);
                return;
            }
            [only] => self.functions[&Signature::new(run, only)],
            _ => self.group(run),
        };
        b.store(frame.job, frame.address);
        b.store(b.add(frame.job, size_of::<usize>()), table);
        let tiles = b.i64(run.units.div_ceil(run.tile));
        if run.parallel {
            let args = [frame.word(offset_of!(Header, threads)), b.address(task), frame.job, tiles];
            b.call_indirect(frame.word(offset_of!(Header, parallel_for)), &args, None);
        } else {
            b.call(task, &[frame.job, b.i64(0), tiles, b.i64(0)]);
        }
    }

    /// The task that takes each of its tiles through all the stages.
    fn group(&self, run: &Run) -> FuncId {
        let stages = run
            .stages
            .iter()
            .map(|stage| (self.functions[&Signature::new(run, stage)], stage.operands.len()))
            .collect_vec();
        self.unit.function_once(
            (stages.clone(), run.units, run.tile),
            "tiles",
            &[Ty::I64; 4],
            None,
            |b, params| {
                let Share { frame, table, lo, hi, scratch } =
                    Share::of_task(b, params, self.plan, run.units, run.tile);
                b.each(lo, hi, run.tile, |lo| {
                    let hi = b.min(b.add(lo, run.tile), hi);
                    let mut entries = 0;
                    for &(function, operands) in &stages {
                        b.call(function, &[frame, b.add(table, entries * ENTRY_BYTES), lo, hi, scratch]);
                        entries += operands;
                    }
                });
            },
        )
    }
}

fn collect(plan: &Plan, steps: &[Step], signatures: &mut Vec<Signature>) {
    for step in steps {
        match step {
            Step::Run(run) => signatures.extend(run.stages.iter().map(|stage| Signature::new(run, stage))),
            Step::While(repeated) if super::small_loop::is_small(plan, repeated) => {}
            _ => step.nested().for_each(|steps| collect(plan, steps, signatures)),
        }
    }
}

/// The part of a run that one call does.
struct Share {
    frame: Value,
    table: Value,
    lo: Value,
    hi: Value,
    scratch: Value,
}

impl Share {
    fn of_task(b: &Builder, params: &[Value], plan: &Plan, units: usize, tile: usize) -> Self {
        let (job, begin, end, worker) = (params[0], params[1], params[2], params[3]);
        let frame = fixed_word(b, job, 0);
        let scratch = b.index(fixed_word(b, frame, offset_of!(Header, scratch)), worker, plan.scratch_bytes);
        Self {
            frame,
            table: fixed_word(b, job, size_of::<usize>()),
            lo: b.mul(begin, tile),
            hi: b.min(b.mul(end, tile), units),
            scratch,
        }
    }
}

/// A word that nothing writes while a kernel runs.
fn fixed_word(b: &Builder, address: Value, offset: usize) -> Value {
    b.load(Mem::new(Ty::I64).invariant(), b.add(address, offset))
}

fn function(plan: &Plan, unit: &Unit, signature: &Signature) -> FuncId {
    let kernel = &plan.kernels[signature.kernel];
    let params = match signature.convention {
        Convention::Whole => 2,
        Convention::Task { .. } => 4,
        Convention::Tile(_) => 5,
    };
    let name = format!("kernel {} {}", signature.kernel, kernel.name());
    unit.function(&name, &[Ty::I64; 5][..params], None, |b, params| {
        let (frame, table, units) = (params[0], params[1], kernel.work().units);
        let Share { frame, table, lo, hi, scratch } = match signature.convention {
            Convention::Whole => Share {
                frame,
                table,
                lo: b.i64(0),
                hi: b.i64(units),
                scratch: fixed_word(b, frame, offset_of!(Header, scratch)),
            },
            Convention::Task { tile } => Share::of_task(b, params, plan, units, tile),
            Convention::Tile(_) => Share { frame, table, lo: params[2], hi: params[3], scratch: params[4] },
        };
        let pointer = |k: usize| {
            let base = match &signature.convention {
                // The kernel counts rows from the start of the tensor, where no tile is.
                Convention::Tile(row_bytes) if let Some(row) = row_bytes[k] => b.sub(scratch, b.mul(lo, row)),
                _ => fixed_word(b, b.add(frame, fixed_word(b, table, k * ENTRY_BYTES)), 0),
            };
            b.add(base, fixed_word(b, table, k * ENTRY_BYTES + size_of::<usize>()))
        };
        let call = KernelCall { pointers: (0..signature.operands).map(pointer).collect(), lo, hi, scratch };
        match kernel {
            Kernel::Nest(nest) => drop(crate::nest::emit(nest, &call, &[], b)),
            Kernel::Contraction(contraction) => crate::contraction::emit(contraction, &call, b, unit),
            Kernel::Sort(sort) => crate::ordering::sort(sort, &call, b, unit),
            Kernel::Scan(scan) => crate::ordering::scan(scan, &call, b),
        }
    })
}
