//! Runs a function as compiled code.

use xlift::{Executable, Isa, Options};
use xlift_hlo::{Func, Result, Tensor, ensure};

use crate::{Recipe, random_program};

/// Runs on one thread and, unless the work is too small to share, twice on several. All must give the same bits.
pub fn run_compiled(func: &Func, args: &[Tensor], isa: &Isa) -> Result<Vec<Tensor>> {
    let compile = |threads| {
        Executable::compile_func(
            func,
            &Options { threads: Some(threads), isa: Some(isa.clone()), ..Options::default() },
        )
    };
    let alone = compile(1)?.run(args)?;
    if func.values().all(|value| func.ty(value).count() <= 2 * Recipe::SMALL.elements) {
        return Ok(alone);
    }
    let shared = compile(3)?;
    for run in ["first", "second"] {
        ensure!(shared.run(args)? == alone, "the {run} run on three threads differs from a run on one");
    }
    Ok(alone)
}

/// Panics unless a random program agrees with the evaluator on the host's best instruction set, and on
/// one of its others.
pub fn check_random_program(seed: u64, recipe: &Recipe) {
    let program = random_program(seed, recipe);
    let isas = Isa::all_on_host();
    let other = isas[1..].iter().cycle().nth(seed as usize % 2);
    for isa in isas[..1].iter().chain(other) {
        program.check(&format!("seed {seed} on {isa:?}"), &|func, args| run_compiled(func, args, isa));
    }
}
