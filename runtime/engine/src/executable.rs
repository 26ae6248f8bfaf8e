//! A program compiled to native code, for one set of argument types.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::time::Instant;

use itertools::Itertools;
use xlift_codegen::driver::{self, Header};
use xlift_codegen::kir::{FuncId, Unit};
use xlift_codegen::{Isa, Jit};
use xlift_hlo::{Bytes, DType, Error, Func, Module, Origin, Result, Tensor, Type, ensure};
use xlift_library::Prepared;
use xlift_passes::plan::{Packing, Plan, Slot, Step};

use crate::crew::{Lease, parallel_for};
use crate::guard::Guard;
use crate::host::{Callbacks, Clock, Host, call_host, is_worth_sharing};
use crate::memory::{Block, check_fits};
use crate::timeline::{Recorder, Timeline, recorded_for};
use crate::{Options, pipeline};

/// Native code. Any number of threads may run it at once.
pub struct Executable {
    plan: Plan,
    params: Vec<Type>,
    results: Vec<Type>,
    routines: Vec<Option<Prepared>>,
    isa: Isa,
    workers: usize,
    code: Code,
}

struct Code {
    jit: Jit,
    entry: FuncId,
}

/// Where one step of a program spends its time, in one run.
#[derive(Clone, Debug)]
pub struct KernelProfile {
    pub name: String,
    /// The source of the last op of each kernel in the step.
    pub origins: Vec<Origin>,
    pub seconds: f64,
    pub flops: f64,
}

impl Executable {
    /// Compiles a module, sharded or not, to take and return whole tensors.
    pub fn compile(module: &Module, options: &Options) -> Result<Self> {
        Self::compile_func(&pipeline::unshard(module, options)?, options)
    }

    /// Compiles a function that has no sharding ops.
    pub fn compile_func(func: &Func, options: &Options) -> Result<Self> {
        Self::compile_donating(func, &[], options)
    }

    /// As [`Self::compile_func`], but a result that is an update of one of the `donated` parameters is computed in
    /// that argument's memory. See [`Self::run_donating`].
    pub fn compile_donating(func: &Func, donated: &[usize], options: &Options) -> Result<Self> {
        let isa = options.isa()?;
        let packing = if Guard::chosen()?.is_some() { Packing::Separate } else { Packing::Arena };
        Self::from_plan(
            pipeline::plan(func, donated, &isa.target(), packing, options, &mut |_, _| {})?,
            isa,
            options,
        )
    }

    pub(crate) fn from_plan(plan: Plan, isa: Isa, options: &Options) -> Result<Self> {
        let unit = Unit::new();
        let entry = driver::emit(&plan, &unit);
        let types = |slots: &[(_, Type)]| slots.iter().map(|(_, ty)| ty.clone()).collect();
        let routines = crate::host::prepare(&plan.host_calls)?;
        let forks = any_step(&plan, &|step| matches!(step, Step::Run(run) if run.parallel))
            || routines.iter().flatten().any(is_worth_sharing);
        Ok(Self {
            params: types(&plan.params),
            results: types(&plan.results),
            routines,
            workers: if forks { options.workers()? } else { 1 },
            code: Code { jit: Jit::compile(unit, &isa)?, entry },
            plan,
            isa,
        })
    }

    pub fn params(&self) -> &[Type] {
        &self.params
    }

    pub fn results(&self) -> &[Type] {
        &self.results
    }

    /// The donated parameters whose memory becomes that of a result.
    pub fn overwritten(&self) -> impl Iterator<Item = usize> {
        self.plan.overwritten.iter().flatten().copied()
    }

    /// The memory that a run needs beside its arguments, constants and results.
    pub fn working_bytes(&self) -> usize {
        let scratch = self.plan.scratch_bytes.saturating_mul(self.workers);
        self.plan.arena_bytes.saturating_add(scratch).saturating_add(driver::frame_bytes(&self.plan))
    }

    /// The float operations of a run, if each loop and branch ran once.
    pub fn flops(&self) -> f64 {
        self.plan.steps.iter().map(|step| self.step_flops(step)).sum()
    }

    fn step_flops(&self, step: &Step) -> f64 {
        match step {
            Step::Run(run) => {
                run.stages.iter().map(|stage| self.plan.kernels[stage.kernel].work().flops).sum()
            }
            Step::Call(callee) => self.plan.callees[*callee].iter().map(|step| self.step_flops(step)).sum(),
            _ => step.nested().flatten().map(|step| self.step_flops(step)).sum(),
        }
    }

    pub fn run(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_with(args, &no_callbacks)
    }

    /// Runs a program that calls back to its host.
    pub fn run_with(&self, args: &[Tensor], callbacks: Callbacks) -> Result<Vec<Tensor>> {
        self.execute(&self.code, args.into(), callbacks, None)
    }

    /// As [`Self::run_with`], but a donated argument need not be copied before it is updated, if an earlier run
    /// made it and nothing else shares it.
    pub fn run_donating(&self, args: Vec<Tensor>, callbacks: Callbacks) -> Result<Vec<Tensor>> {
        self.execute(&self.code, args.into(), callbacks, None)
    }

    /// Times each step, as a mean over `runs` runs, in program order.
    pub fn profile(&self, args: &[Tensor], runs: usize) -> Result<Vec<KernelProfile>> {
        self.profile_on(args, runs, None)
    }

    pub(crate) fn profile_on(
        &self,
        args: &[Tensor],
        runs: usize,
        timeline: Option<&Timeline>,
    ) -> Result<Vec<KernelProfile>> {
        let unit = Unit::new();
        let (entry, steps) = driver::emit_profiled(&self.plan, &unit);
        let code = Code { jit: Jit::compile(unit, &self.isa)?, entry };
        let mut totals = vec![(0.0, 0); steps.len()];
        for _ in 0..runs {
            let clock = Clock { last_mark: Instant::now(), steps: &mut totals, timeline };
            self.execute(&code, args.into(), &no_callbacks, Some(clock))?;
        }
        let describe = |(step, (seconds, times)): (&Step, (f64, u64))| {
            let (name, origins) = match step {
                Step::Run(run) => {
                    let mut names = run
                        .stages
                        .iter()
                        .map(|stage| format!("{} {}", stage.op, self.plan.kernels[stage.kernel].name()));
                    (names.join(" + "), run.stages.iter().map(|stage| stage.origin.clone()).collect())
                }
                Step::Host { site, .. } => {
                    let site = &self.plan.host_calls[*site];
                    (site.call.routine.name().into(), vec![site.origin.clone()])
                }
                _ => ("small loop".into(), Vec::new()),
            };
            KernelProfile {
                name,
                origins,
                seconds: seconds / runs as f64,
                flops: self.step_flops(step) * times as f64 / runs as f64,
            }
        };
        Ok(steps.iter().zip(totals).map(describe).collect())
    }

    /// With guard pages, the temporaries, and copies that take the place of the arguments and constants.
    fn guarded_blocks(&self, args: &[Tensor]) -> Result<Vec<(Slot, Block)>> {
        if Guard::chosen()?.is_none() {
            return Ok(Vec::new());
        }
        let copies = self.tensors(args).map(|(&slot, tensor)| Ok((slot, Block::copy_of(tensor.bytes())?)));
        copies
            .chain(self.plan.temporaries.iter().map(|&(slot, bytes)| Ok((slot, Block::new(bytes)?))))
            .collect()
    }

    fn tensors<'a>(&'a self, args: &'a [Tensor]) -> impl Iterator<Item = (&'a Slot, &'a Tensor)> {
        let constants = self.plan.constants.iter().map(|(slot, tensor)| (slot, tensor));
        self.plan.params.iter().map(|(slot, _)| slot).zip(args).chain(constants)
    }

    fn execute(
        &self,
        code: &Code,
        mut args: Cow<[Tensor]>,
        callbacks: Callbacks,
        clock: Option<Clock>,
    ) -> Result<Vec<Tensor>> {
        let plan = &self.plan;
        ensure!(
            args.len() == self.params.len(),
            "the program takes {} arguments, not {}",
            self.params.len(),
            args.len()
        );
        for (k, (arg, ty)) in args.iter().zip(&self.params).enumerate() {
            ensure!(arg.ty() == ty, "argument {k} is {}, but the program was compiled for {ty}", arg.ty());
        }
        check_fits(self.results.iter().map(Type::bytes).fold(self.working_bytes(), usize::saturating_add))?;
        let result = |(ty, overwritten): (&Type, &Option<usize>)| match *overwritten {
            Some(param) => {
                let nothing = Tensor::zeros(Type::new(DType::Bool, &[0]));
                Block::take_over(std::mem::replace(&mut args.to_mut()[param], nothing).into_bytes())
            }
            None => Block::new(ty.bytes()),
        };
        let mut results: Vec<Block> = self.results.iter().zip(&plan.overwritten).map(result).try_collect()?;
        let mut memory = Block::new(self.working_bytes().next_multiple_of(64))?;
        let mut guarded = self.guarded_blocks(&args)?;
        let arena = memory.as_mut_ptr();
        let scratch = arena.wrapping_add(plan.arena_bytes);
        let frame = scratch.wrapping_add(plan.scratch_bytes * self.workers);
        let lease = (self.workers > 1).then(|| Lease::new(self.workers));
        let timeline = clock.as_ref().and_then(|clock| clock.timeline);
        let recorder = timeline.map(|timeline| Recorder { lease: lease.as_ref(), timeline });
        let (fork, threads) = match &recorder {
            Some(recorder) => (recorded_for as *const (), std::ptr::from_ref(recorder) as usize),
            None => (
                parallel_for as *const (),
                lease.as_ref().map_or(0, |lease| std::ptr::from_ref(lease) as usize),
            ),
        };
        let mut host = Host {
            sites: &plan.host_calls,
            routines: &self.routines,
            callbacks,
            lease: lease.as_ref(),
            error: None,
            clock: clock.map(|clock| Clock { last_mark: Instant::now(), ..clock }),
        };
        let header = Header {
            parallel_for: fork as usize,
            threads,
            call_host: call_host as *const () as usize,
            host: &raw mut host as usize,
            scratch: scratch as usize,
        };
        // Results come last, to take the slots of the arguments that they overwrite.
        let pointers = (self.tensors(&args).map(|(slot, tensor)| (slot, tensor.bytes().as_ptr().cast_mut())))
            .chain([(&plan.arena, arena)])
            .chain(guarded.iter_mut().map(|(slot, block)| (&*slot, block.as_mut_ptr())))
            .chain(
                plan.results.iter().zip(&mut results).map(|((slot, _), block)| (slot, block.as_mut_ptr())),
            );

        // SAFETY: `working_bytes` left room for the frame at a multiple of 64 bytes. `code` was compiled from
        // `plan` and is still mapped. Each slot points to a live buffer of the type that the plan expects, as
        // checked above, and the plan writes only to the results and to `memory`, which this call owns.
        let status = unsafe {
            frame.cast::<Header>().write(header);
            pointers.for_each(|(&slot, pointer)| {
                frame.add(driver::slot_offset(slot)).cast::<*mut u8>().write(pointer)
            });
            code.jit.call(code.entry, &[frame as usize]) as i32
        };
        if let Some(error) = host.error {
            return Err(error);
        }
        if status != 0 {
            let (message, origin) = &plan.failures[status as usize - 1];
            return Err(Error::new(&**message).at(origin));
        }
        self.results
            .iter()
            .zip(results)
            .map(|(ty, block)| Tensor::from_bytes(ty.clone(), Bytes::from_owner(block)))
            .collect()
    }
}

fn any_step(plan: &Plan, test: &dyn Fn(&Step) -> bool) -> bool {
    fn within(steps: &[Step], test: &dyn Fn(&Step) -> bool) -> bool {
        steps.iter().any(|step| test(step) || step.nested().any(|steps| within(steps, test)))
    }
    plan.callees.iter().chain([&plan.steps]).any(|steps| within(steps, test))
}

fn no_callbacks(id: u64, _: &[Tensor]) -> Result<Vec<Tensor>> {
    Err(Error::new(format!(
        "the program calls back to its host (callback {id}), and nothing here can answer"
    ))
    .help("run it from JAX, or remove the callback or debug print before exporting it"))
}
