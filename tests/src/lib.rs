//! End-to-end and property tests of xlift.

mod compiled;
mod random;

pub use compiled::{check_random_program, run_compiled};
pub use random::{Accuracy, Program, Recipe, Runner, random_program};
