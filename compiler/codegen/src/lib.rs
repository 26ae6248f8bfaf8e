//! The kernel IR of xlift and its lowering to native code.

pub mod contraction;
pub mod driver;
pub mod element;
pub mod entry;
#[cfg(test)]
mod fenced;
pub mod kernel;
pub mod kir;
mod lower;
mod math;
mod nest;
mod ordering;

pub use lower::{Cpu, Export, Isa, Jit, Object};
