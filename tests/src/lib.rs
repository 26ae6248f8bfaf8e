//! End-to-end and property tests of xlift.

mod compiled;
mod hostile;
mod random;

pub use compiled::{check_random_program, run_compiled};
pub use hostile::{Fuzzer, Mutant, Parser, Stage};
pub use random::{Accuracy, Program, Recipe, Runner, random_program};
