//! Turns an HLO function into a plan: which kernels run, in what order and on which memory.

mod complex;
pub mod contraction;
mod kernel;
mod target;
mod uses;

pub use complex::split_complex;
pub use kernel::{Claim, Input, Kernel, Work};
pub use target::Target;
pub use uses::Uses;
