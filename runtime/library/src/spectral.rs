//! Hermitian eigenvalues and singular values. faer finds the singular vectors, and the eigenvectors of large matrices.

use std::cmp::Ordering;

use bytemuck::cast_slice_mut;
use faer::diag::DiagMut;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{MatRef, Par, Spec};

use crate::element::Element;
use crate::matrix::{Columns, padded, turn_all};
use crate::scaled::{columns, load, store};
use crate::workspace::{Buffer, Workspace};
use crate::{householder, iteration};

/// Longer columns repay faer's divide and conquer, which makes the vectors by matrix products.
const LONGEST_ROTATED_BYTES: usize = 768;

/// Reads the lower triangle.
pub(crate) fn eigh<T: Element>(
    a: &[T],
    n: usize,
    vectors: &mut [u8],
    values: &mut [u8],
    workspace: &mut Workspace,
) {
    let entry = |i: usize, j: usize| match i.cmp(&j) {
        _ if i >= n => T::default(),
        Ordering::Greater => a[i * n + j],
        Ordering::Equal => T::of(a[i * n + j].widen().re),
        Ordering::Less => a[j * n + i].conj(),
    };
    if n * size_of::<T::Part>() <= LONGEST_ROTATED_BYTES {
        return eigh_by_rotations(entry, n, vectors, values, workspace);
    }
    let [copy, u, s] = workspace.buffer.split::<T::Spectral, 3>([n * n, n * n, n]);
    let scale = load(copy, n, entry);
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

fn eigh_by_rotations<T: Element>(
    entry: impl Fn(usize, usize) -> T,
    n: usize,
    vectors: &mut [u8],
    values: &mut [u8],
    workspace: &mut Workspace,
) {
    let (mut q, scales, [diagonal, above]) = room_to_reduce::<T>(n, n, &mut workspace.copy);
    let scale = load(q.data, q.height, entry).filter(|_| {
        householder::tridiagonal(&mut q, [diagonal, above], scales, &mut workspace.buffer);
        iteration::eigenvalues(diagonal, above, T::EPSILON, &mut |unit, j| {
            let (left, right) = q.two_columns(j, j + 1);
            turn_all(unit.map(T::Part::of), cast_slice_mut(left), cast_slice_mut(right));
        })
    });
    for j in 0..n {
        let least = (j..n).min_by(|&i, &k| diagonal[i].total_cmp(&diagonal[k])).unwrap_or(j);
        diagonal.swap(j, least);
        q.swap(j, least);
    }
    store::<T::Part>(values, 1, scale, |i, _| diagonal[i].into());
    store::<T>(vectors, n, scale.and(Some(1.0)), |i, j| q.data[j * q.height + i].widen());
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
    let (mut tall, scales, [diagonal, above]) = room_to_reduce::<T>(m.max(n), m.min(n), &mut workspace.copy);
    // The transpose has the same singular values, and so has the triangle of a QR factorization.
    let entry = |i, j| match i < m.max(n) {
        true => a[if m > n { i * n + j } else { j * n + i }],
        false => T::default(),
    };
    let scale = load(tall.data, tall.height, entry).filter(|_| {
        if tall.height >= 2 * tall.count {
            householder::qr(&mut tall, scales, &mut workspace.buffer);
            tall = tall.into_upper_triangle();
        }
        householder::bidiagonal(&mut tall, [diagonal, above], &mut workspace.buffer);
        iteration::singular_values(diagonal, above, T::EPSILON)
    });
    store::<T::Part>(values, 1, scale, |i, _| diagonal[i].into());
}

/// A matrix with padded columns, the scales of its reflectors, and the two diagonals that they leave.
fn room_to_reduce<T: Element>(
    rows: usize,
    count: usize,
    buffer: &mut Buffer,
) -> (Columns<'_, T>, &mut [T], [&mut [f64]; 2]) {
    let (height, reals) = (padded::<T>(rows), count * size_of::<f64>());
    let [data, scales, diagonal, above] =
        buffer.split::<u8, 4>([height * count * size_of::<T>(), count * size_of::<T>(), reals, reals]);
    (
        Columns { data: cast_slice_mut(data), height, count },
        cast_slice_mut(scales),
        [diagonal, above].map(cast_slice_mut),
    )
}
