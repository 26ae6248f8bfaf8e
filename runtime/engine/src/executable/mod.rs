//! A program compiled to native code, for one set of argument types.

mod call;
mod profile;

use xlift_codegen::driver;
use xlift_codegen::kir::{FuncId, Unit};
use xlift_codegen::{Isa, Jit};
use xlift_hlo::{Error, Func, Module, Result, Tensor, Type};
use xlift_library::Prepared;
use xlift_passes::plan::{Packing, Plan, Step};

pub use profile::KernelProfile;

use crate::guard::Guard;
use crate::host::Callbacks;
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
            || routines.iter().flatten().any(Prepared::is_worth_sharing);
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
