//! Textbook versions of the host routines that are ops of StableHLO.

use std::f64::consts::TAU;

use itertools::Itertools;
use num_complex::Complex64;

use super::complex::divide;
use super::reduction::lines;
use crate::{FftKind, Result, Routine, Tensor, Transposition, TriangularSolve, Type, bail};

pub(super) fn call(routine: &Routine, operands: &[&Tensor], types: &[Type]) -> Result<Tensor> {
    let result = match routine {
        Routine::Fft { kind, lengths } => fft(*kind, lengths, operands[0], &types[0]),
        Routine::Cholesky { lower } => cholesky(operands[0], *lower),
        Routine::TriangularSolve(options) => solve(operands[0], operands[1], options),
        Routine::Factor(_) | Routine::Callback { .. } => {
            bail!("the evaluator cannot call {}; run the program as compiled code", routine.name())
        }
    };
    Ok(Tensor::from_fn(types[0].clone(), |i| result[i]))
}

fn widen(x: &Tensor) -> Vec<Complex64> {
    x.numbers().map(|x| x.to_complex()).collect()
}

fn fft(kind: FftKind, lengths: &[usize], x: &Tensor, ty: &Type) -> Vec<Complex64> {
    if x.ty().count() == 0 {
        return vec![Complex64::ZERO; ty.count()];
    }
    let inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
    let (mut data, mut dims) = (widen(x), x.dims().to_vec());
    for (dim, &n) in (ty.rank() - lengths.len()..).zip(lengths) {
        let (turn, scale) = if inverse { (TAU, 1.0 / n as f64) } else { (-TAU, 1.0) };
        let roots = (0..n).map(|k| Complex64::cis(turn * k as f64 / n as f64)).collect_vec();
        let sources = lines(&dims, dim);
        dims[dim] = ty.dims[dim];
        let mut next = vec![Complex64::ZERO; dims.iter().product()];
        for (from, to) in sources.zip(lines(&dims, dim)) {
            // A real signal's spectrum holds only its first half.
            let term = |j: usize| from.get(j).map_or_else(|| data[from[n - j]].conj(), |&i| data[i]);
            for (k, i) in to.into_iter().enumerate() {
                next[i] = (0..n).map(|j| term(j) * roots[j * k % n]).sum::<Complex64>() * scale;
            }
        }
        data = next;
    }
    data
}

fn cholesky(a: &Tensor, lower: bool) -> Vec<Complex64> {
    let (mut data, n) = (widen(a), a.dims()[a.dims().len() - 1]);
    let at = |i: usize, j: usize| if lower { i * n + j } else { j * n + i };
    for m in data.chunks_mut(n * n) {
        for (j, i) in (0..n).cartesian_product(0..n) {
            let rest = m[at(i, j)] - (0..j).map(|k| m[at(i, k)] * m[at(j, k)].conj()).sum::<Complex64>();
            m[at(i, j)] = match i.cmp(&j) {
                std::cmp::Ordering::Less => Complex64::ZERO,
                std::cmp::Ordering::Equal => rest.re.sqrt().into(),
                std::cmp::Ordering::Greater => rest / m[at(j, j)].re,
            };
        }
        if !(0..n).all(|j| m[at(j, j)].re > 0.0) {
            m.fill(Complex64::new(f64::NAN, f64::NAN));
        }
    }
    data
}

fn solve(a: &Tensor, b: &Tensor, options: &TriangularSolve) -> Vec<Complex64> {
    let &[.., rows, columns] = b.dims() else { unreachable!("the operands are matrices") };
    // Solving from the right is solving the transposed system from the left.
    let (n, systems) = if options.left { (rows, columns) } else { (columns, rows) };
    let at = |i: usize, system: usize| if options.left { i * columns + system } else { system * columns + i };
    let flipped = (options.transpose != Transposition::None) == options.left;
    let mut order = (0..n).collect_vec();
    if options.lower == flipped {
        order.reverse();
    }
    let mut result = widen(b);
    for (a, x) in widen(a).chunks(n * n).zip(result.chunks_mut(rows * columns)) {
        let entry = |i: usize, j: usize| {
            let entry = a[if flipped { j * n + i } else { i * n + j }];
            if options.transpose == Transposition::Adjoint { entry.conj() } else { entry }
        };
        for (system, (done, &i)) in (0..systems).cartesian_product(order.iter().enumerate()) {
            let known: Complex64 = order[..done].iter().map(|&j| entry(i, j) * x[at(j, system)]).sum();
            let rest = x[at(i, system)] - known;
            x[at(i, system)] = if options.unit_diagonal { rest } else { divide(rest, entry(i, i)) };
        }
    }
    result
}
