//! What schedules need to know about a machine.

/// It has no thread count, because how a sum is split must not depend on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The width of a vector register.
    pub vector_bytes: usize,
    /// The width of the registers that the tiles of a product may use instead.
    pub tile_bytes: usize,
    /// The number of vector registers.
    pub registers: usize,
    /// Whether a fused multiply-add is one instruction.
    pub fma: bool,
    /// Whether the core runs each vector instruction as two halves, and has one integer multiplier for them.
    pub splits_vectors: bool,
    /// Data cache sizes in bytes. The first two belong to one core.
    pub l1: usize,
    pub l2: usize,
    pub l3: usize,
}
