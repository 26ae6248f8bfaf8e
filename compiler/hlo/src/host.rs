//! Calls from generated code to its host: FFTs, matrix routines and callbacks.
//!
//! Matrices are the last two dimensions of a tensor, and the dimensions before them are a batch.
//! A routine that fails on a matrix fills that matrix's inexact results with NaN.

use itertools::Itertools;

use crate::infer::same_types;
use crate::op::named;
use crate::{Builder, DType, Dims, Op, Result, Type, Value, Values, bail, ensure};

/// A routine and the types that it returns. Operands and results are whole row-major buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostCall {
    pub routine: Routine,
    pub results: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// A function that the caller of the program supplies under this number.
    Callback {
        id: u64,
        has_effects: bool,
    },
    /// Transforms the last dimensions, whose sizes in the time domain are `lengths`.
    Fft {
        kind: FftKind,
        lengths: Dims,
    },
    /// Reads one triangle, and leaves zeros in the other.
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    Factor(Factorization),
}

named!(FftKind { Forward "FFT", Inverse "IFFT", RealForward "RFFT", RealInverse "IRFFT" });

named!(Transposition { None "NO_TRANSPOSE", Transpose "TRANSPOSE", Adjoint "ADJOINT" });

/// Solves `op(a) x = b`, or `x op(a) = b` if not `left`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose: Transposition,
}

named!(Factorization {
    /// `a` to the packed factors and 1-based row swaps of LAPACK's `getrf`.
    Lu "xlift.lu",
    /// `a` to the packed reflectors and their scales, as `geqrf`.
    Qr "xlift.qr",
    /// `a` and flags for the columns that go first, to reflectors, 1-based columns and scales, as `geqp3`.
    PivotedQr "xlift.pivoted_qr",
    /// Reflectors and their scales to the first columns of their product, as `orgqr`.
    HouseholderProduct "xlift.householder_product",
    /// `a` to its Hessenberg form with packed reflectors, and their scales, as `gehrd`.
    Hessenberg "xlift.hessenberg",
    /// The lower, main and upper diagonals and `b`, to the solution. All three are as long as the main one.
    TridiagonalSolve "xlift.tridiagonal_solve",
    /// The same, but tiny pivots are enlarged so that a singular system has a finite solution.
    PerturbedTridiagonalSolve "xlift.perturbed_tridiagonal_solve",
    /// A Hessenberg matrix, whatever is below its subdiagonal, to its Schur form and Schur vectors.
    Schur "xlift.schur",
    /// The lower triangle of a Hermitian matrix to its eigenvectors and ascending eigenvalues.
    Eigh "xlift.eigh",
    /// `a` to its complex eigenvalues.
    Eigenvalues "xlift.eigenvalues",
    /// `a` to its complex eigenvalues, and left and right eigenvectors of length 1.
    Eig "xlift.eig",
    /// `a` to its singular values, in descending order.
    SingularValues "xlift.singular_values",
    /// `a` to `s`, `u` and `vᴴ`, with one vector for each singular value.
    ThinSvd "xlift.thin_svd",
    /// `a` to `s`, and square `u` and `vᴴ`.
    FullSvd "xlift.full_svd",
});

impl Routine {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Callback { .. } => "callback",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::Factor(factorization) => factorization.name(),
        }
    }

    pub fn has_effects(&self) -> bool {
        matches!(self, Self::Callback { has_effects: true, .. })
    }

    /// How many of an operand's last dimensions are not the batch, which all operands and results share.
    pub fn core_rank(&self, operand: usize) -> Option<usize> {
        use Factorization::*;
        match (self, operand) {
            (Self::Callback { .. }, _) => None,
            (Self::Fft { lengths, .. }, _) => Some(lengths.len()),
            (Self::Factor(PivotedQr | HouseholderProduct), 1)
            | (Self::Factor(TridiagonalSolve | PerturbedTridiagonalSolve), 0..3) => Some(1),
            _ => Some(2),
        }
    }

    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        match (self, operands) {
            (Self::Fft { kind, lengths }, [x]) => Ok(vec![fft(*kind, lengths, x)?]),
            (Self::Cholesky { .. }, [a]) => square(a).map(|_| vec![(*a).clone()]),
            (Self::TriangularSolve(options), [a, b]) => {
                let (n, (batch, rows, columns)) = (square(a)?, matrix(b)?);
                let shared = if options.left { rows } else { columns };
                ensure!(
                    **a == b.with_dims(&[batch, &[n, n]].concat()) && shared == n,
                    "{a} does not fit {b}"
                );
                Ok(vec![(*b).clone()])
            }
            (Self::Factor(factorization), [_, ..]) => factor(*factorization, operands),
            _ => bail!("{} is the wrong number of operands", operands.len()),
        }
    }
}

impl HostCall {
    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        if !matches!(self.routine, Routine::Callback { .. }) {
            same_types("the results", self.results.iter(), &self.routine.infer(operands)?)?;
        }
        Ok(self.results.clone())
    }
}

impl Builder {
    /// Calls any routine but a callback, whose results cannot be inferred.
    pub fn host(&self, routine: Routine, operands: &[Value]) -> Result<Values> {
        let types = operands.iter().map(|&operand| self.ty(operand)).collect_vec();
        let results = routine.infer(&types.iter().collect_vec());
        let results = results.map_err(|error| error.context(routine.name()).at(&self.origin()))?;
        self.push(Op::Host(Box::new(HostCall { routine, results })), operands)
    }

    pub fn fft(&self, x: Value, kind: FftKind, lengths: &[usize]) -> Result<Value> {
        Ok(self.host(Routine::Fft { kind, lengths: lengths.into() }, &[x])?[0])
    }

    pub fn cholesky(&self, a: Value, lower: bool) -> Result<Value> {
        self.widened(&[a], |wide| Ok(self.host(Routine::Cholesky { lower }, wide)?[0]))
    }

    pub fn triangular_solve(&self, a: Value, b: Value, options: TriangularSolve) -> Result<Value> {
        self.widened(&[a, b], |wide| Ok(self.host(Routine::TriangularSolve(options), wide)?[0]))
    }
}

fn fft(kind: FftKind, lengths: &[usize], x: &Type) -> Result<Type> {
    let valid = (1..=x.rank().min(3)).contains(&lengths.len());
    ensure!(valid, "cannot transform {} dimensions of {x}: the count must be from 1 to 3", lengths.len());
    let real = x.dtype.real();
    let Some(complex) = real.complex() else { bail!("the elements of {x} must have 32-bit or 64-bit parts") };
    let signal = [&x.dims[..x.rank() - lengths.len()], lengths].concat();
    let mut half = signal.clone();
    half[x.rank() - 1] = signal[x.rank() - 1].checked_sub(1).map_or(0, |last| last.div_ceil(2) + 1);
    let (operand, result) = match kind {
        FftKind::Forward | FftKind::Inverse => (Type::new(complex, &signal), Type::new(complex, &signal)),
        FftKind::RealForward => (Type::new(real, &signal), Type::new(complex, &half)),
        FftKind::RealInverse => (Type::new(complex, &half), Type::new(real, &signal)),
    };
    ensure!(*x == operand, "an {} of length {lengths:?} takes {operand}, not {x}", kind.name());
    Ok(result)
}

fn factor(factorization: Factorization, operands: &[&Type]) -> Result<Vec<Type>> {
    use Factorization::*;
    let solves = matches!(factorization, TridiagonalSolve | PerturbedTridiagonalSolve);
    let a = operands[if solves { operands.len() - 1 } else { 0 }];
    let (batch, m, n) = matrix(a)?;
    if matches!(factorization, Hessenberg | Schur | Eigh | Eigenvalues | Eig) {
        square(a)?;
    }
    let of = |dtype, dims: &[usize]| Type::new(dtype, &[batch, dims].concat());
    let (a, k, dtype, real) = (a.clone(), m.min(n), a.dtype, a.dtype.real());
    let complex = real.complex().unwrap_or(dtype);
    let expected = match factorization {
        PivotedQr => vec![a.clone(), of(DType::I32, &[n])],
        HouseholderProduct => {
            let count = operands.get(1).and_then(|scales| scales.dims.last().copied()).unwrap_or(n);
            ensure!(count <= n && n <= m, "{a} cannot hold the product of {count} reflectors");
            vec![a.clone(), of(dtype, &[count])]
        }
        _ if solves => vec![of(dtype, &[m]), of(dtype, &[m]), of(dtype, &[m]), a.clone()],
        _ => vec![a.clone()],
    };
    same_types("the operands", operands.iter().copied(), &expected)?;
    Ok(match factorization {
        Lu => vec![a, of(DType::I32, &[k])],
        Qr => vec![a, of(dtype, &[k])],
        PivotedQr => vec![a, of(DType::I32, &[n]), of(dtype, &[k])],
        HouseholderProduct | TridiagonalSolve | PerturbedTridiagonalSolve => vec![a],
        Schur => vec![a.clone(), a],
        Hessenberg => vec![a, of(dtype, &[n.saturating_sub(1)])],
        Eigh => vec![a, of(real, &[n])],
        Eigenvalues => vec![of(complex, &[n])],
        Eig => vec![of(complex, &[n]), of(complex, &[n, n]), of(complex, &[n, n])],
        SingularValues => vec![of(real, &[k])],
        ThinSvd => vec![of(real, &[k]), of(dtype, &[m, k]), of(dtype, &[k, n])],
        FullSvd => vec![of(real, &[k]), of(dtype, &[m, m]), of(dtype, &[n, n])],
    })
}

/// The batch, the rows and the columns.
fn matrix(a: &Type) -> Result<(&[usize], usize, usize)> {
    ensure!(a.dtype.real().complex().is_some(), "the elements of {a} must be f32, f64 or complex");
    let [batch @ .., rows, columns] = &a.dims[..] else { bail!("{a} must have at least two dimensions") };
    Ok((batch, *rows, *columns))
}

fn square(a: &Type) -> Result<usize> {
    let (_, rows, columns) = matrix(a)?;
    ensure!(rows == columns, "the matrices of {a} must be square");
    Ok(rows)
}
