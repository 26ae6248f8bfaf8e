//! The FFTs and matrix routines that compiled code calls.
//!
//! A [`Descriptor`] is plain data, so it can be stored in an object file. This crate knows nothing of the
//! compiler, and is also the static library that ahead-of-time code links with.
//!
//! Matrices are dense and row-major. Factorizations pack their results as LAPACK does, and fill them with
//! NaN where LAPACK would report a failure. Only the first call with a descriptor allocates.

mod element;
mod entry;
mod fft;
mod householder;
mod schur;
mod solve;
mod spectral;

use std::sync::{Mutex, PoisonError};

use bytemuck::{NoUninit, cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use element::{Element, Workspace};
pub use entry::xlift_library_call;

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

/// A routine with its FFT plans, and a workspace for each thread that has called it at once.
pub struct Prepared {
    descriptor: Descriptor,
    plan: Option<Box<dyn fft::Transform>>,
    workspaces: Mutex<Vec<Workspace>>,
}

impl Prepared {
    pub fn new(descriptor: Descriptor) -> Self {
        Self { plan: fft::plan(&descriptor), descriptor, workspaces: Mutex::default() }
    }

    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Runs the routine on `count` items, which fill the buffers. Empty buffers may follow the real ones.
    fn run(&self, count: usize, operands: &[&[u8]; MAX_BUFFERS], results: &mut [&mut [u8]; MAX_BUFFERS]) {
        if results.iter().all(|result| result.is_empty()) {
            return;
        }
        let idle = || self.workspaces.lock().unwrap_or_else(PoisonError::into_inner);
        let mut workspace = idle().pop().unwrap_or_default();
        let apply = match self.descriptor.dtype {
            DType::F32 => apply::<f32>,
            DType::F64 => apply::<f64>,
            DType::C64 => apply::<Complex32>,
            DType::C128 => apply::<Complex64>,
        };
        for i in 0..count {
            let item = |len: usize| len / count * i..len / count * (i + 1);
            let operands = operands.map(|operand| &operand[item(operand.len())]);
            let results = results.each_mut().map(|result| {
                let item = item(result.len());
                &mut result[item]
            });
            match &self.plan {
                Some(plan) => plan.apply(operands[0], results[0], &mut workspace),
                None => apply(&self.descriptor, operands, results, &mut workspace),
            }
        }
        idle().push(workspace);
    }
}

fn apply<T: Element>(
    descriptor: &Descriptor,
    operands: [&[u8]; MAX_BUFFERS],
    [first, second, third, ..]: [&mut [u8]; MAX_BUFFERS],
    workspace: &mut Workspace,
) {
    let Descriptor { routine, triangle, dims: [_, rows, columns], .. } = *descriptor;
    let operand = |k: usize| cast_slice::<u8, T>(operands[k]);
    match routine {
        Routine::Eigh => return spectral::eigh(operand(0), rows, first, second, workspace),
        Routine::Eig => return spectral::eig(operand(0), rows, [first, second, third], workspace),
        Routine::Svd => return spectral::svd(operand(0), rows, columns, [first, second, third], workspace),
        Routine::SolveLeft | Routine::SolveRight => first.copy_from_slice(operands[1]),
        Routine::TridiagonalSolve | Routine::PerturbedTridiagonalSolve => first.copy_from_slice(operands[3]),
        Routine::Fft | Routine::InverseFft | Routine::RealFft | Routine::InverseRealFft => {
            return first.fill(0);
        }
        _ => first.copy_from_slice(operands[0]),
    }
    let a = &mut element::Matrix { data: cast_slice_mut::<u8, T>(first), rows, columns };
    match routine {
        Routine::Cholesky => solve::cholesky(a, triangle.lower, workspace),
        Routine::SolveLeft => solve::triangular(operand(0), triangle, a.view()),
        Routine::SolveRight => {
            let triangle = Triangle { transpose: !triangle.transpose, ..triangle };
            solve::triangular(operand(0), triangle, a.view().transpose_mut());
        }
        Routine::TridiagonalSolve => solve::tridiagonal([0, 1, 2].map(operand), a, false, workspace),
        Routine::PerturbedTridiagonalSolve => solve::tridiagonal([0, 1, 2].map(operand), a, true, workspace),
        Routine::Schur => {
            schur::schur(a, &mut element::Matrix { data: cast_slice_mut(second), rows, columns })
        }
        Routine::Lu => solve::lu(a, cast_slice_mut(second)),
        Routine::Qr => householder::qr(a, cast_slice_mut(second), workspace),
        Routine::PivotedQr => {
            let (order, scales) = (cast_slice_mut(second), cast_slice_mut(third));
            householder::pivoted_qr(a, cast_slice(operands[1]), order, scales, workspace);
        }
        Routine::HouseholderProduct => householder::product(a, operand(1), workspace),
        Routine::Hessenberg => householder::hessenberg(a, cast_slice_mut(second), workspace),
        _ => unreachable!("{routine:?} does not work in place"),
    }
}

#[cfg(test)]
mod tests;
