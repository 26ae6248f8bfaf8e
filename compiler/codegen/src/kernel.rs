//! What the body of every kernel receives from the driver.

use crate::kir::Value;

/// The arguments of a kernel's function, all `I64` scalars.
#[derive(Clone, Debug)]
pub struct KernelCall {
    /// The addresses of the inputs, then of the outputs.
    pub pointers: Vec<Value>,
    /// The first unit of work to do.
    pub lo: Value,
    /// One past the last unit of work to do.
    pub hi: Value,
    /// This worker's scratch memory, aligned to 64 bytes.
    pub scratch: Value,
}
