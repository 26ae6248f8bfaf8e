//! Eigenvalues and singular values, by faer. Only real Hermitian and singular value problems run in single
//! precision, which keeps down the amount of faer that is compiled.

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{MatMut, MatRef, Par};
use num_complex::Complex64;

use crate::element::{Element, NAN};
use crate::workspace::Workspace;

pub(crate) fn eigh<T: Element>(
    a: &[T],
    n: usize,
    vectors: &mut [u8],
    values: &mut [u8],
    workspace: &mut Workspace,
) {
    let [copy, u, s] = workspace.buffer.split::<T::Spectral, 3>([n * n, n * n, n]);
    let scale = load(copy, n, |i, j| {
        if i > j {
            a[i * n + j]
        } else if i == j {
            real(a[i * n + j])
        } else {
            T::default()
        }
    });
    let size = || {
        evd::self_adjoint_evd_scratch::<T::Spectral>(
            n,
            ComputeEigenvectors::Yes,
            Par::Seq,
            Default::default(),
        )
    };
    let scale = scale.filter(|_| {
        let (a, stack) = (MatRef::from_column_major_slice(copy, n, n), workspace.stack.get(size));
        evd::self_adjoint_evd(
            a,
            DiagMut::from_slice_mut(s),
            columns(u, n),
            Par::Seq,
            stack,
            Default::default(),
        )
        .is_ok()
    });
    store::<T::Part>(values, 1, scale, |i, _| s[i].widen());
    store::<T>(vectors, n, scale.and(Some(1.0)), |i, j| u[j * n + i].widen());
}

pub(crate) fn svd<T: Element>(
    a: &[T],
    m: usize,
    n: usize,
    results: [&mut [u8]; 3],
    workspace: &mut Workspace,
) {
    let ([values, left, right], k) = (results, m.min(n));
    let (left_len, right_len) = (left.len() / size_of::<T>(), right.len() / size_of::<T>());
    if k == 0 {
        let identity = |i, j| f64::from(i == j).into();
        store::<T>(left, m, Some(1.0), identity);
        return store::<T>(right, n, Some(1.0), identity);
    }
    let [copy, u, v, s] = workspace.buffer.split::<T::Spectral, 4>([m * n, left_len, right_len, k]);
    // faer takes parts of the full vectors of an oblong matrix to be zero already.
    u.fill(Default::default());
    v.fill(Default::default());
    let wanted = |len: usize, rows: usize| match len / rows {
        0 => ComputeSvdVectors::No,
        count if count == k => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let size = || {
        svd::svd_scratch::<T::Spectral>(
            m,
            n,
            wanted(left_len, m),
            wanted(right_len, n),
            Par::Seq,
            Default::default(),
        )
    };
    let scale = load(copy, m, |i, j| a[i * n + j]).filter(|_| {
        let (a, stack) = (MatRef::from_column_major_slice(copy, m, n), workspace.stack.get(size));
        svd::svd(
            a,
            DiagMut::from_slice_mut(s),
            columns(u, m),
            columns(v, n),
            Par::Seq,
            stack,
            Default::default(),
        )
        .is_ok()
    });
    store::<T::Part>(values, 1, scale, |i, _| s[i].widen());
    store::<T>(left, left_len / m, scale.and(Some(1.0)), |i, j| u[j * m + i].widen());
    store::<T>(right, n, scale.and(Some(1.0)), |i, j| v[i * n + j].widen().conj());
}

pub(crate) fn eig<T: Element>(a: &[T], n: usize, results: [&mut [u8]; 3], workspace: &mut Workspace) {
    let [values, left, right] = results;
    let (len, wanted) =
        if left.is_empty() { (0, ComputeEigenvectors::No) } else { (n * n, ComputeEigenvectors::Yes) };
    let [wide, s, u, v, parts] = workspace.buffer.split::<Complex64, 5>([n * n, n, len, len, n + len]);
    let wide = &mut cast_slice_mut::<_, T::Wide>(wide)[..n * n];
    let size = || evd::evd_scratch::<T::Wide>(n, wanted, wanted, Par::Seq, Default::default());
    let scale = load(wide, n, |i, j| a[i * n + j]).filter(|_| {
        let (stack, diagonal) = (workspace.stack.get(size), DiagMut::<f64>::from_slice_mut);
        if !T::IS_REAL {
            let (a, s) =
                (MatRef::from_column_major_slice(cast_slice_mut(wide), n, n), DiagMut::from_slice_mut(s));
            return evd::evd_cplx(a, s, columns(u, n), columns(v, n), Par::Seq, stack, Default::default())
                .is_ok();
        }
        let a = MatRef::from_column_major_slice(cast_slice_mut(wide), n, n);
        let Ok([re, im, real_u, real_v]) = cast_slice_mut::<_, f64>(parts).get_disjoint_mut([
            0..n,
            n..2 * n,
            2 * n..2 * n + len,
            2 * n + len..2 * (n + len),
        ]) else {
            unreachable!("the ranges are consecutive")
        };
        let (left, right) = (columns(real_u, n), columns(real_v, n));
        let outcome =
            evd::evd_real(a, diagonal(re), diagonal(im), left, right, Par::Seq, stack, Default::default());
        (0..n).for_each(|i| s[i] = Complex64::new(re[i], im[i]));
        pair_up(real_u, im, u);
        pair_up(real_v, im, v);
        outcome.is_ok()
    });
    store::<T::Pair>(values, 1, scale, |i, _| s[i]);
    for (result, vectors) in [(left, u), (right, v)] {
        vectors.chunks_exact_mut(n).for_each(normalize);
        store::<T::Pair>(result, n, scale.and(Some(1.0)), |i, j| vectors[j * n + i]);
    }
}

/// A real matrix's conjugate eigenvectors come as two columns: the real and the imaginary part.
fn pair_up(real: &[f64], imaginary_values: &[f64], vectors: &mut [Complex64]) {
    let (n, mut second) = (imaginary_values.len(), false);
    for (j, vector) in vectors.chunks_exact_mut(n).enumerate() {
        let first = !second && imaginary_values[j] != 0.0 && j + 1 < n;
        for (i, x) in (j * n..).zip(vector) {
            *x = match (first, second) {
                (true, _) => Complex64::new(real[i], real[i + n]),
                (_, true) => Complex64::new(real[i - n], -real[i]),
                _ => real[i].into(),
            };
        }
        second = first;
    }
}

/// Gives a vector length 1, and makes its largest entry real.
fn normalize(vector: &mut [Complex64]) {
    let largest = vector.iter().copied().max_by(|x, y| x.norm().total_cmp(&y.norm())).unwrap_or_default();
    vector.iter_mut().for_each(|x| *x = x.over(largest));
    let length = vector.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|x| *x /= length);
}

fn real<T: Element>(x: T) -> T {
    T::of(x.widen().re)
}

fn columns<T>(data: &mut [T], rows: usize) -> Option<MatMut<'_, T>> {
    let count = data.len() / rows;
    (count > 0).then(|| MatMut::from_column_major_slice_mut(data, rows, count))
}

/// Fills a column-major matrix, divided by a power of two that keeps squares of its entries in range.
/// Returns that power, or `None` if an entry is not finite.
fn load<T: Element, W: Element>(
    matrix: &mut [W],
    rows: usize,
    entry: impl Fn(usize, usize) -> T,
) -> Option<f64> {
    for (j, column) in matrix.chunks_exact_mut(rows).enumerate() {
        column.iter_mut().enumerate().for_each(|(i, x)| *x = entry(i, j).cast());
    }
    let parts = cast_slice_mut::<_, W::Part>(matrix);
    let mut sizes = parts.iter().map(|x| x.weight());
    let largest = sizes.try_fold(f64::MIN_POSITIVE, |most, x| x.is_finite().then(|| most.max(x)))?;
    let scale = f64::from_bits(largest.to_bits() & f64::INFINITY.to_bits());
    parts.iter_mut().for_each(|x| *x = W::Part::narrow(x.widen() * scale.recip()));
    Some(scale)
}

/// Fills a row-major matrix with scaled entries, or with NaN if there is no scale.
fn store<T: Element>(
    result: &mut [u8],
    columns: usize,
    scale: Option<f64>,
    entry: impl Fn(usize, usize) -> Complex64,
) {
    for (i, row) in cast_slice_mut::<u8, T>(result).chunks_exact_mut(columns.max(1)).enumerate() {
        for (j, x) in row.iter_mut().enumerate() {
            *x = T::narrow(scale.map_or(NAN, |scale| entry(i, j) * scale));
        }
    }
}
