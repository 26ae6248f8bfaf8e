//! Turns an HLO function into a plan: which kernels run, in what order and on which memory.
//!
//! [`optimize`] rewrites the function, and [`plan::plan`] fuses it into kernels and gives them memory.

mod complex;
pub mod contraction;
mod cost;
mod dce;
mod fusion;
mod hoist;
mod kernel;
pub mod nest;
pub mod ordering;
pub mod plan;
mod scalar_region;
mod simplify;
mod target;
mod uses;

use xlift_hlo::{Func, Result, verify};

pub use complex::split_complex;
pub use hoist::Precompute;
pub use kernel::{Claim, Input, Kernel, Work};
pub use target::Target;
pub use uses::Uses;

/// Runs the passes that keep a function HLO. `observe` sees the function after each.
pub fn optimize(
    func: &Func,
    target: &Target,
    precompute: Precompute,
    observe: &mut dyn FnMut(&'static str, &Func),
) -> Result<Func> {
    let mut checked = |pass, func: Func| {
        if cfg!(debug_assertions) {
            verify(&func).map_err(|error| error.context(format_args!("invalid once {pass}")))?;
        }
        observe(pass, &func);
        Ok(func)
    };
    let func = checked("simplified", simplify::simplify(&split_complex(func)?)?)?;
    // Last, because simplifying would undo the packing that it adds.
    checked("hoisted", hoist::hoist(func, target, precompute)?)
}
