//! Kernels, the pieces of a program that each become one native function.

use xlift_hlo::{NodeId, Value};

use crate::contraction::Contraction;

/// What to compute, apart from where the operands are. Equal kernels are compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Contraction(Box<Contraction>),
}

/// How a kernel divides among threads, and what it costs.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Independent pieces. The kernel is called on disjoint ranges that cover `0..units`.
    pub units: usize,
    /// Every range starts at a multiple of this.
    pub granule: usize,
    /// A rough time for all units on one core.
    pub cycles: f64,
    pub flops: f64,
    /// The bytes of scratch memory that each worker needs.
    pub scratch: usize,
}

/// A pointer that a kernel reads through: `offset` bytes into a dense row-major value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input {
    pub value: Value,
    pub offset: usize,
}

/// A specialized kernel's offer to compute some nodes of a function.
pub struct Claim {
    pub kernel: Kernel,
    pub inputs: Vec<Input>,
    /// Written dense and row-major, to memory that no input shares.
    pub outputs: Vec<Value>,
    /// The nodes that need no kernel of their own. The kernel runs in the place of the last.
    pub absorbed: Vec<NodeId>,
}
