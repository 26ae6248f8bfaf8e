//! Describes HLO's host routines to the library that runs them.

use xlift_hlo::{DType, Factorization, FftKind, HostCall, Routine, Transposition, Type};
use xlift_library::{self as library, Descriptor, MAX_BUFFERS, Triangle};

/// `None` for a callback, which is not the library's to run.
pub(crate) fn describe(call: &HostCall, operands: &[Type]) -> Option<Descriptor> {
    let (routine, triangle) = routine(&call.routine)?;
    let batch_rank = operands[0].rank() - call.routine.core_rank(0)?;
    let core = match &call.routine {
        Routine::Fft { lengths, .. } => lengths,
        _ => &operands.iter().rfind(|ty| ty.rank() == batch_rank + 2)?.dims[batch_rank..],
    };
    let mut dims = [1; 3];
    dims[3 - core.len()..].copy_from_slice(core);
    let mut bytes = [0; MAX_BUFFERS];
    for (k, ty) in operands.iter().chain(&call.results).enumerate() {
        bytes[k] = ty.with_dims(&ty.dims[batch_rank..]).bytes();
    }
    let dtype = match operands[0].dtype {
        DType::F32 => library::DType::F32,
        DType::F64 => library::DType::F64,
        DType::C64 => library::DType::C64,
        DType::C128 => library::DType::C128,
        other => unreachable!("no routine takes {other}"),
    };
    let batch = operands[0].dims[..batch_rank].iter().product();
    Some(Descriptor { routine, dtype, triangle, operands: operands.len() as u16, batch, dims, bytes })
}

fn routine(routine: &Routine) -> Option<(library::Routine, Triangle)> {
    use library::Routine::*;
    let mut triangle = Triangle::default();
    let routine = match *routine {
        Routine::Callback { .. } => return None,
        Routine::Fft { kind, .. } => match kind {
            FftKind::Forward => Fft,
            FftKind::Inverse => InverseFft,
            FftKind::RealForward => RealFft,
            FftKind::RealInverse => InverseRealFft,
        },
        Routine::Cholesky { lower } => {
            triangle.lower = lower;
            Cholesky
        }
        Routine::TriangularSolve(solve) => {
            triangle = Triangle {
                lower: solve.lower,
                unit_diagonal: solve.unit_diagonal,
                transpose: solve.transpose != Transposition::None,
                conjugate: solve.transpose == Transposition::Adjoint,
            };
            if solve.left { SolveLeft } else { SolveRight }
        }
        Routine::Factor(factorization) => match factorization {
            Factorization::Lu => Lu,
            Factorization::Qr => Qr,
            Factorization::PivotedQr => PivotedQr,
            Factorization::HouseholderProduct => HouseholderProduct,
            Factorization::Hessenberg => Hessenberg,
            Factorization::TridiagonalSolve => TridiagonalSolve,
            Factorization::PerturbedTridiagonalSolve => PerturbedTridiagonalSolve,
            Factorization::Schur => Schur,
            Factorization::Eigh => Eigh,
            Factorization::Eigenvalues | Factorization::Eig => Eig,
            Factorization::SingularValues | Factorization::ThinSvd | Factorization::FullSvd => Svd,
        },
    };
    Some((routine, triangle))
}
