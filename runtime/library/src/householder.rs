//! The factorizations that are products of reflectors `I - τ v vᴴ`.
//!
//! Programs see the reflectors, so these follow LAPACK's conventions where faer has its own: `v` starts
//! with an implicit 1 and is stored below the diagonal, and the diagonal is real. faer does the block updates.

use std::ops::Range;

use faer::linalg::matmul::{matmul, matmul_with_conj};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, Par};
use num_complex::ComplexFloat;

use crate::Triangle;
use crate::element::{Element, Matrix, Workspace, add_scaled};
use crate::solve::substitute;

/// How many reflectors are applied at once.
const BLOCK: usize = 32;

pub(crate) fn qr<T: Element>(a: &mut Matrix<T>, scales: &mut [T], workspace: &mut Workspace) {
    for first in (0..scales.len()).step_by(BLOCK) {
        let block = first..(first + BLOCK).min(scales.len());
        for k in block.clone() {
            scales[k] = make_reflector(a, k, k);
            reflect(a, (k, k), scales[k].conj(), k + 1..block.end, workspace);
        }
        reflect_by_block(a, block, scales, true, workspace);
    }
}

/// `leading` is nonzero for the columns that must come first.
pub(crate) fn pivoted_qr<T: Element>(
    a: &mut Matrix<T>,
    leading: &[i32],
    order: &mut [i32],
    scales: &mut [T],
    workspace: &mut Workspace,
) {
    order.iter_mut().zip(1..).for_each(|(place, column)| *place = column);
    let mut swap = |a: &mut Matrix<T>, j, k| {
        order.swap(j, k);
        (0..a.rows).for_each(|i| a.row(i).swap(j, k));
    };
    let fixed = (0..a.columns).filter(|&j| leading[j] != 0).enumerate().map(|(k, j)| swap(a, j, k)).count();
    for (k, scale) in scales.iter_mut().enumerate() {
        if k >= fixed {
            let norms = (k..a.columns).map(|j| (j, norm(a, k, j)));
            swap(a, norms.rev().max_by(|x, y| x.1.total_cmp(&y.1)).map_or(k, |longest| longest.0), k);
        }
        *scale = make_reflector(a, k, k);
        reflect(a, (k, k), scale.conj(), k + 1..a.columns, workspace);
    }
}

/// Replaces the reflectors with the first columns of their product.
pub(crate) fn product<T: Element>(a: &mut Matrix<T>, scales: &[T], workspace: &mut Workspace) {
    for j in scales.len()..a.columns {
        (0..a.rows).for_each(|i| a[(i, j)] = T::of(f64::from(i == j)));
    }
    for first in (0..scales.len()).step_by(BLOCK).rev() {
        let block = first..(first + BLOCK).min(scales.len());
        reflect_by_block(a, block.clone(), scales, false, workspace);
        for k in block.clone().rev() {
            reflect(a, (k, k), scales[k], k + 1..block.end, workspace);
            (0..k).for_each(|i| a[(i, k)] = T::default());
            a[(k, k)] = T::of(1.0) - scales[k];
            (k + 1..a.rows).for_each(|i| a[(i, k)] = -scales[k] * a[(i, k)]);
        }
    }
}

pub(crate) fn hessenberg<T: Element>(a: &mut Matrix<T>, scales: &mut [T], workspace: &mut Workspace) {
    for (k, scale) in scales.iter_mut().enumerate() {
        *scale = make_reflector(a, k + 1, k);
        let [v, conjugate] = workspace.buffer.split([a.rows - k - 1; 2]);
        for (i, (v, conjugate)) in (k + 1..).zip(v.iter_mut().zip(&mut *conjugate)) {
            *v = if i == k + 1 { T::of(1.0) } else { a[(i, k)] };
            *conjugate = v.conj();
        }
        for i in 0..a.rows {
            let row = &mut a.row(i)[k + 1..];
            let dot = row.iter().zip(&*v).fold(T::default(), |sum, (&x, &v)| sum + x * v);
            add_scaled(row, -*scale * dot, conjugate);
        }
        reflect(a, (k + 1, k), scale.conj(), k + 1..a.columns, workspace);
    }
}

/// The length of a column from row `top` down.
fn norm<T: Element>(a: &Matrix<T>, top: usize, column: usize) -> f64 {
    let entries = || (top..a.rows).map(|i| a[(i, column)].widen());
    let squares: f64 = entries().map(|x| x.norm_sqr()).sum();
    if (1e-280..1e280).contains(&squares) {
        squares.sqrt()
    } else {
        entries().fold(0.0, |sum, x| sum.hypot(x.abs()))
    }
}

/// Stores the reflector that clears a column below row `top`, and returns its `τ`.
fn make_reflector<T: Element>(a: &mut Matrix<T>, top: usize, column: usize) -> T {
    let (head, tail) = (a[(top, column)].widen(), norm(a, top + 1, column));
    if tail == 0.0 && head.im == 0.0 {
        return T::default();
    }
    let diagonal = -head.abs().hypot(tail).copysign(head.re);
    let divisor = T::narrow(head - diagonal);
    (top + 1..a.rows).for_each(|i| a[(i, column)] = a[(i, column)].over(divisor));
    a[(top, column)] = T::of(diagonal);
    T::narrow((diagonal - head) / diagonal)
}

/// Applies one stored reflector, from the left, to some columns.
fn reflect<T: Element>(
    a: &mut Matrix<T>,
    (top, column): (usize, usize),
    scale: T,
    columns: Range<usize>,
    workspace: &mut Workspace,
) {
    if scale == T::default() {
        return;
    }
    let [sums] = workspace.buffer.split([columns.len()]);
    sums.copy_from_slice(&a.row(top)[columns.clone()]);
    for i in top + 1..a.rows {
        add_scaled(sums, a[(i, column)].conj(), &a.row(i)[columns.clone()]);
    }
    for i in top..a.rows {
        let factor = if i == top { -scale } else { -scale * a[(i, column)] };
        add_scaled(&mut a.row(i)[columns.clone()], factor, sums);
    }
}

/// Applies the product of a block of reflectors, or its adjoint, to all columns right of the block.
fn reflect_by_block<T: Element>(
    a: &mut Matrix<T>,
    block: Range<usize>,
    scales: &[T],
    adjoint: bool,
    workspace: &mut Workspace,
) {
    let (count, height, width) = (block.len(), a.rows - block.start, a.columns - block.end);
    if width == 0 {
        return;
    }
    let [v, gram, sums] = workspace.buffer.split([height * count, count * count, count * width]);
    for (i, row) in v.chunks_exact_mut(count).enumerate() {
        row.copy_from_slice(&a.row(block.start + i)[block.clone()]);
        row.iter_mut().enumerate().skip(i).for_each(|(j, x)| *x = T::of(f64::from(i == j)));
    }
    let matrix = |data, rows, columns| MatMut::from_row_major_slice_mut(data, rows, columns);
    let (v, mut gram, mut sums) =
        (matrix(v, height, count), matrix(gram, count, count), matrix(sums, count, width));
    let target = a.view().get_mut(block.start.., block.end..);
    // Each reflector's weights are its scaled products with the columns, less what the others take away.
    for (mut products, with) in [(gram.rb_mut(), v.rb()), (sums.rb_mut(), target.rb())] {
        let (result, one) = (products.rb_mut(), T::of(1.0));
        matmul_with_conj(
            result,
            Accum::Replace,
            v.rb().transpose(),
            Conj::Yes,
            with,
            Conj::No,
            one,
            Par::Seq,
        );
        for (row, &scale) in products.row_iter_mut().zip(&scales[block.clone()]) {
            row.iter_mut().for_each(|x| *x *= if adjoint { scale.conj() } else { scale });
        }
    }
    substitute(
        gram.rb(),
        Triangle { lower: adjoint, unit_diagonal: true, ..Triangle::default() },
        sums.rb_mut(),
    );
    matmul(target, Accum::Add, v.rb(), sums.rb(), T::of(-1.0), Par::Seq);
}
