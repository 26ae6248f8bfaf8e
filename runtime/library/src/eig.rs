//! The eigenvalues and eigenvectors of a general matrix, by faer.

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::dyn_stack::StackReq;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::traits::RealField;
use faer::{MatRef, Par};
use num_complex::Complex64;

use crate::balance::{Move, balance};
use crate::defective;
use crate::element::Element;
use crate::scaled::{columns, load, store};
use crate::workspace::{Buffer, Stack, Workspace};

/// Below this size faer's loops are scalar, and single precision would lose digits without saving time.
const BLOCKED_SIZE: usize = 75;

pub(crate) fn eig<T: Element>(a: &[T], n: usize, results: [&mut [u8]; 3], workspace: &mut Workspace) {
    let ([values, left, right], Workspace { buffer, copy, stack }) = (results, workspace);
    let len = if left.is_empty() { 0 } else { n * n };
    let [wide, moves, s, u, v, restored] = copy.split::<Complex64, 6>([n * n, n, n, len, len, n]);
    let (wide, moves) = (&mut cast_slice_mut::<_, T::Wide>(wide)[..n * n], cast_slice_mut(moves));
    let scale = load(wide, n, |i, j| a[i * n + j]).filter(|_| {
        balance(wide, moves);
        let are_finite = |vectors: [&[Complex64]; 2]| vectors.into_iter().flatten().all(|x| x.is_finite());
        let is_solved = if T::IS_REAL {
            let a = cast_slice_mut(wide);
            let is_single = T::IS_NATIVE_F32 && n >= BLOCKED_SIZE;
            (is_single && solve_real::<f32>(a, [s, u, v], buffer, stack) && are_finite([u, v]))
                || solve_real::<f64>(a, [s, u, v], buffer, stack)
        } else {
            solve_complex(cast_slice_mut(wide), [s, u, v], stack)
        };
        if is_solved && !are_finite([u, v]) {
            defective::solve(wide.iter().map(|x| x.widen()).collect(), [s, u, v], buffer);
        }
        is_solved
    });
    store::<T::Pair>(values, 1, scale, |i, _| s[i]);
    for (result, vectors, is_left) in [(left, u, true), (right, v, false)] {
        for vector in vectors.chunks_exact_mut(n).filter(|_| scale.is_some()) {
            for (x, &Move { from, stretch }) in vector.iter().zip(&*moves) {
                restored[from] = x * if is_left { stretch.recip() } else { stretch };
            }
            vector.copy_from_slice(restored);
            normalize(vector);
        }
        store::<T::Pair>(result, n, scale.and(Some(1.0)), |i, j| vectors[j * n + i]);
    }
}

/// Finds the values, and the left and right vectors if there is room for them. Returns whether it could.
fn solve_complex(a: &[Complex64], [values, left, right]: [&mut [Complex64]; 3], stack: &mut Stack) -> bool {
    let n = values.len();
    let stack = stack.get(|| scratch::<Complex64>(n, left));
    let (a, values) = (MatRef::from_column_major_slice(a, n, n), DiagMut::from_slice_mut(values));
    evd::evd_cplx(a, values, columns(left, n), columns(right, n), Par::Seq, stack, Default::default()).is_ok()
}

/// As [`solve_complex`], in the precision of `R`.
fn solve_real<R: Element + RealField>(
    a: &[f64],
    [values, left, right]: [&mut [Complex64]; 3],
    buffer: &mut Buffer,
    stack: &mut Stack,
) -> bool {
    let n = values.len();
    let [copy, re, im, u, v] = buffer.split::<R, 5>([n * n, n, n, left.len(), right.len()]);
    let Some(scale) = load(copy, n, |i, j| a[j * n + i]) else { return false };
    let outcome = evd::evd_real(
        MatRef::from_column_major_slice(copy, n, n),
        DiagMut::from_slice_mut(re),
        DiagMut::from_slice_mut(im),
        columns(u, n),
        columns(v, n),
        Par::Seq,
        stack.get(|| scratch::<R>(n, left).or(scratch::<f64>(n, left))),
        Default::default(),
    );
    (0..n).for_each(|i| values[i] = Complex64::new(re[i].cast(), im[i].cast()) * scale);
    pair_up(u, im, left);
    pair_up(v, im, right);
    outcome.is_ok()
}

fn scratch<T: Element>(n: usize, vectors: &[Complex64]) -> StackReq {
    let wanted = if vectors.is_empty() { ComputeEigenvectors::No } else { ComputeEigenvectors::Yes };
    evd::evd_scratch::<T>(n, wanted, wanted, Par::Seq, Default::default())
}

/// A real matrix's conjugate eigenvectors come as two columns: the real and the imaginary part.
fn pair_up<R: Element>(real: &[R], imaginary_values: &[R], vectors: &mut [Complex64]) {
    let (n, mut second) = (imaginary_values.len(), false);
    for (j, vector) in vectors.chunks_exact_mut(n).enumerate() {
        let first = !second && imaginary_values[j] != R::default() && j + 1 < n;
        for (i, x) in (j * n..).zip(vector) {
            *x = match (first, second) {
                (true, _) => Complex64::new(real[i].cast(), real[i + n].cast()),
                (_, true) => Complex64::new(real[i - n].cast(), -real[i].cast::<f64>()),
                _ => real[i].widen(),
            };
        }
        second = first;
    }
}

/// Gives a vector length 1, and makes its largest entry real.
fn normalize(vector: &mut [Complex64]) {
    let shrink = vector.iter().fold(0.0, |size, x| x.weight().max(size)).recip();
    vector.iter_mut().for_each(|x| *x *= shrink);
    let largest =
        vector.iter().copied().max_by(|x, y| x.norm_sqr().total_cmp(&y.norm_sqr())).unwrap_or_default();
    let length = (largest.norm_sqr() * vector.iter().map(Complex64::norm_sqr).sum::<f64>()).sqrt();
    vector.iter_mut().for_each(|x| *x = *x * largest.conj() * length.recip());
}
