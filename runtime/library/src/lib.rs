//! The FFTs and matrix routines that compiled code calls.
//!
//! A [`Descriptor`] is plain data, so it can be stored in an object file. This crate knows nothing of the
//! compiler, and is also the static library that ahead-of-time code links with.
//!
//! Matrices are dense and row-major. Factorizations pack their results as LAPACK does, and fill them with
//! NaN where LAPACK would report a failure. On one thread, only the first call with a descriptor allocates.

mod balance;
mod defective;
mod eig;
mod element;
mod entry;
mod fft;
mod group;
mod householder;
mod iteration;
mod lanes;
mod matrix;
mod prepared;
mod scaled;
mod schur;
mod solve;
mod spectral;
mod threads;
mod workspace;

use bytemuck::NoUninit;

pub use entry::xlift_library_call;
pub use prepared::Prepared;
pub use threads::{Task, Threads};

/// The most operands and results that a routine has.
pub const MAX_BUFFERS: usize = 5;

/// One call: a routine applied to each item of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
#[repr(C)]
pub struct Descriptor {
    pub routine: Routine,
    /// The type of the first operand.
    pub dtype: DType,
    pub triangle: Triangle,
    /// How many of the buffers are operands. The results follow them.
    pub operands: u16,
    pub batch: usize,
    /// An FFT's lengths, padded at the front with ones. Otherwise 1, and the rows and columns of the last
    /// operand that is a matrix.
    pub dims: [usize; 3],
    /// The size of one item of the batch in each buffer, and 0 for the buffers that the routine lacks.
    pub bytes: [usize; MAX_BUFFERS],
}

/// These have the operands and results of the HLO routines of the same names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
#[repr(u8)]
pub enum Routine {
    Fft,
    InverseFft,
    RealFft,
    InverseRealFft,
    Cholesky,
    SolveLeft,
    SolveRight,
    TridiagonalSolve,
    PerturbedTridiagonalSolve,
    Lu,
    Qr,
    PivotedQr,
    HouseholderProduct,
    Hessenberg,
    Schur,
    Eigh,
    /// Computes vectors if it has buffers for them, as does `Svd`.
    Eig,
    Svd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
#[repr(u8)]
pub enum DType {
    F32,
    F64,
    C64,
    C128,
}

/// How to read a triangular operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, NoUninit)]
#[repr(C)]
pub struct Triangle {
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose: bool,
    pub conjugate: bool,
}

#[cfg(test)]
mod tests;
