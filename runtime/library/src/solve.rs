//! Triangular and tridiagonal systems, and the factorizations into triangles.

use std::ops::Range;

use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj, solve_unit_lower_triangular_in_place_with_conj,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use crate::Triangle;
use crate::element::{Element, NAN};
use crate::matrix::{Matrix, add_scaled};
use crate::workspace::Workspace;

/// The widest panel that is eliminated column by column.
const PANEL: usize = 16;

/// Solves `op(a) x = b` in place.
pub(crate) fn triangular<T: Element>(a: &[T], triangle: Triangle, b: MatMut<T>) {
    substitute(MatRef::from_row_major_slice(a, b.nrows(), b.nrows()), triangle, b);
}

pub(crate) fn substitute<T: Element>(a: MatRef<T>, triangle: Triangle, b: MatMut<T>) {
    let a = if triangle.transpose { a.transpose() } else { a };
    // An upper triangle is a lower one read backwards.
    let lower = triangle.lower != triangle.transpose;
    let (a, b) = if lower { (a, b) } else { (a.reverse_rows_and_cols(), b.reverse_rows_mut()) };
    let conj = if triangle.conjugate { Conj::Yes } else { Conj::No };
    if triangle.unit_diagonal {
        solve_unit_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
    } else {
        solve_lower_triangular_in_place_with_conj(a, conj, b, Par::Seq);
    }
}

pub(crate) fn cholesky<T: Element>(a: &mut Matrix<T>, lower: bool, workspace: &mut Workspace) {
    let n = a.rows;
    let stack = workspace.stack.get(|| cholesky_in_place_scratch::<T>(n, Par::Seq, Default::default()));
    // faer wants columns. The upper triangle, transposed, is the lower one of the conjugate.
    let [copy] = workspace.buffer.split::<T, 1>([n * n]);
    let mut factor = MatMut::from_column_major_slice_mut(copy, n, n);
    let mut a = if lower { a.view() } else { a.view().transpose_mut() };
    factor.copy_from(&a);
    let outcome = cholesky_in_place(factor.rb_mut(), Default::default(), Par::Seq, stack, Default::default());
    if outcome.is_ok() {
        a.fill(T::default());
        a.copy_from_triangular_lower(factor);
    } else {
        a.fill(T::narrow(NAN));
    }
}

/// Unlike faer's, this goes on past a zero pivot, so a singular matrix has factors too.
pub(crate) fn lu<T: Element>(a: &mut Matrix<T>, swaps: &mut [i32]) {
    let pivots = swaps.len();
    if a.columns <= PANEL {
        return eliminate(a, 0..pivots, a.columns, swaps);
    }
    factor_columns(a, 0..pivots, swaps);
    update(a, 0..pivots, a.columns);
}

fn factor_columns<T: Element>(a: &mut Matrix<T>, columns: Range<usize>, swaps: &mut [i32]) {
    if columns.len() <= PANEL {
        return eliminate(a, columns.clone(), columns.end, swaps);
    }
    let middle = columns.start + (columns.len() / 2).next_multiple_of(PANEL);
    factor_columns(a, columns.start..middle, swaps);
    update(a, columns.start..middle, columns.end);
    factor_columns(a, middle..columns.end, swaps);
}

/// Eliminates below each of these pivots, in the columns before `end`.
fn eliminate<T: Element>(a: &mut Matrix<T>, pivots: Range<usize>, end: usize, swaps: &mut [i32]) {
    for k in pivots {
        let heavier = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
        let (best, weight) = (k..a.rows).map(|i| (i, a[(i, k)].weight())).reduce(heavier).unwrap_or((k, 0.0));
        swaps[k] = best as i32 + 1;
        if best != k {
            let (upper, lower) = a.two_rows(k, best);
            upper.swap_with_slice(lower);
        }
        for i in (k + 1..a.rows).filter(|_| weight != 0.0) {
            let (pivot, row) = a.two_rows(k, i);
            let factor = row[k].over(pivot[k]);
            row[k] = factor;
            add_scaled(&mut row[k + 1..end], -factor, &pivot[k + 1..end]);
        }
    }
}

/// Applies the elimination in the columns `done` to those from there to `end`.
fn update<T: Element>(a: &mut Matrix<T>, done: Range<usize>, end: usize) {
    let (diagonal, mut right, below, rest) =
        a.view().get_mut(done.start.., done.start..end).split_at_mut(done.len(), done.len());
    substitute(
        diagonal.rb(),
        Triangle { lower: true, unit_diagonal: true, ..Triangle::default() },
        right.rb_mut(),
    );
    matmul(rest, Accum::Add, below.rb(), right.rb(), T::of(-1.0), Par::Seq);
}

/// Gaussian elimination with partial pivoting. To `perturb` is to enlarge pivots that are lost in rounding.
pub(crate) fn tridiagonal<T: Element>(
    [lower, main, upper]: [&[T]; 3],
    b: &mut Matrix<T>,
    perturb: bool,
    workspace: &mut Workspace,
) {
    let (n, zero) = (b.rows, T::default());
    // Each row of the triangular factor has three entries, from its diagonal on.
    let [factor] = workspace.buffer.split::<T, 1>([3 * n]);
    let factor = factor.as_chunks_mut::<3>().0;
    factor[0] = [main[0], upper[0], zero];
    for i in 1..n {
        let (mut next, (above, below)) = ([lower[i], main[i], upper[i]], b.two_rows(i - 1, i));
        if next[0].weight() > factor[i - 1][0].weight() {
            std::mem::swap(&mut next, &mut factor[i - 1]);
            above.swap_with_slice(below);
        }
        let pivot = factor[i - 1];
        let ratio = if next[0] == zero { zero } else { next[0].over(pivot[0]) };
        factor[i] = [next[1] - ratio * pivot[1], next[2] - ratio * pivot[2], zero];
        add_scaled(below, -ratio, above);
    }
    if perturb {
        let entries = factor.iter().enumerate().flat_map(|(i, row)| row.iter().take(n - i));
        let least = T::EPSILON * entries.fold(T::EPSILON, |largest, x| largest.max(x.weight()));
        for row in factor.iter_mut().filter(|row| row[0].weight() < least) {
            row[0] = T::of(least.copysign(row[0].widen().re));
        }
    }
    if factor.iter().any(|row| row[0] == zero) {
        return b.data.fill(T::narrow(NAN));
    }
    for i in (0..n).rev() {
        for j in i + 1..n.min(i + 3) {
            let (row, solved) = b.two_rows(i, j);
            add_scaled(row, -factor[i][j - i], solved);
        }
        b.row(i).iter_mut().for_each(|x| *x = x.over(factor[i][0]));
    }
}
