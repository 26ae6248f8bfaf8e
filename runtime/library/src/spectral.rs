//! Hermitian eigenvalues and singular values, with their vectors by faer.

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{MatRef, Par, Spec};

use crate::element::Element;
use crate::matrix::{Columns, padded};
use crate::scaled::{columns, load, store};
use crate::workspace::Workspace;
use crate::{bidiagonal, householder};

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
    let mut params = Spec::<evd::SelfAdjointEvdParams, _>::default();
    params.recursion_threshold = 64;
    let size = || evd::self_adjoint_evd_scratch::<T::Spectral>(n, ComputeEigenvectors::Yes, Par::Seq, params);
    let scale = scale.filter(|_| {
        let (a, stack) = (MatRef::from_column_major_slice(copy, n, n), workspace.stack.get(size));
        evd::self_adjoint_evd(a, DiagMut::from_slice_mut(s), columns(u, n), Par::Seq, stack, params).is_ok()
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
    if left.is_empty() {
        return singular_values(a, m, n, values, workspace);
    }
    let [copy, u, v, s] = workspace.buffer.split::<T::Spectral, 4>([m * n, left_len, right_len, k]);
    // faer takes parts of the full vectors of an oblong matrix to be zero already.
    u.fill(Default::default());
    v.fill(Default::default());
    let wanted = |len: usize, rows: usize| {
        if len / rows == k { ComputeSvdVectors::Thin } else { ComputeSvdVectors::Full }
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

fn singular_values<T: Element>(a: &[T], m: usize, n: usize, values: &mut [u8], workspace: &mut Workspace) {
    let (height, count) = (padded::<T>(m.max(n)), m.min(n));
    let [data, scales, reals] = workspace.copy.split::<u8, 3>([
        height * count * size_of::<T>(),
        count * size_of::<T>(),
        2 * count * size_of::<f64>(),
    ]);
    let (data, (diagonal, above)) = (cast_slice_mut::<_, T>(data), cast_slice_mut(reals).split_at_mut(count));
    // The transpose has the same singular values, and so has the triangle of a QR factorization.
    let entry = |i, j| {
        if i >= m.max(n) {
            T::default()
        } else if m > n {
            a[i * n + j]
        } else {
            a[j * n + i]
        }
    };
    let scale = load(data, height, entry).filter(|_| {
        let mut a = Columns { data, height, count };
        if height >= 2 * count {
            householder::qr(&mut a, cast_slice_mut(scales), &mut workspace.buffer);
            a = a.into_upper_triangle();
        }
        householder::bidiagonal(&mut a, diagonal, above, &mut workspace.buffer);
        bidiagonal::singular_values(diagonal, above, T::EPSILON)
    });
    store::<T::Part>(values, 1, scale, |i, _| diagonal[i].into());
}

fn real<T: Element>(x: T) -> T {
    T::of(x.widen().re)
}
