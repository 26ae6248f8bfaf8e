//! Runs a function as compiled code.

use xlift::{Executable, Isa, Options};
use xlift_hlo::{Func, Result, Tensor, ensure};

use crate::{Recipe, random_program};

/// Runs on one thread and then twice on several, which must all give the same bits.
pub fn run_compiled(func: &Func, args: &[Tensor], isa: &Isa) -> Result<Vec<Tensor>> {
    let compile = |threads| {
        Executable::compile_func(
            func,
            &Options { threads: Some(threads), isa: Some(isa.clone()), ..Options::default() },
        )
    };
    let (alone, shared) = (compile(1)?.run(args)?, compile(3)?);
    for run in ["first", "second"] {
        ensure!(shared.run(args)? == alone, "the {run} run on three threads differs from a run on one");
    }
    Ok(alone)
}

/// Panics unless a random program agrees with the evaluator on each instruction set of the host.
pub fn check_random_program(seed: u64, recipe: &Recipe) {
    let program = random_program(seed, recipe);
    for isa in Isa::all_on_host() {
        program.check(&format!("seed {seed} on {isa:?}"), &|func, args| run_compiled(func, args, &isa));
    }
}
