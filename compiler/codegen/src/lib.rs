//! The kernel IR of xlift and its lowering to native code.

pub mod contraction;
pub mod element;
pub mod kernel;
pub mod kir;
mod math;
mod lower;

pub use lower::{Cpu, Isa, Jit};
