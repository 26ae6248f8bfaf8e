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
use crate::element::Element;
use crate::matrix::{Columns, add_scaled, dot, norm, vectorized};
use crate::solve::substitute;
use crate::workspace::Buffer;

/// How many reflectors are applied at once.
const BLOCK: usize = 32;

/// A power of two well above the subnormal numbers of every type.
const TINY: f64 = 1.0 / (1u128 << 90) as f64;

pub(crate) fn qr<T: Element>(a: &mut Columns<T>, scales: &mut [T], buffer: &mut Buffer) {
    for block in blocks(scales.len()) {
        for k in block.clone() {
            scales[k] = make_reflector(&mut a.column(k)[k..]);
            reflect_until(a, k, scales[k].conj(), block.end);
        }
        reflect_by_block(a, block, scales, true, buffer);
    }
}

/// `leading` is nonzero for the columns that must come first.
pub(crate) fn pivoted_qr<T: Element>(
    a: &mut Columns<T>,
    leading: &[i32],
    order: &mut [i32],
    scales: &mut [T],
    buffer: &mut Buffer,
) {
    order.iter_mut().zip(1..).for_each(|(place, column)| *place = column);
    let mut swap = |a: &mut Columns<T>, j, k| {
        order.swap(j, k);
        (0..a.height).for_each(|i| a.data.swap(j * a.height + i, k * a.height + i));
    };
    let fixed = (0..a.count).filter(|&j| leading[j] != 0).enumerate().map(|(k, j)| swap(a, j, k)).count();
    // For each column, the length of what is left of it, and what that was when last summed in full.
    let [lengths] = buffer.split::<[f64; 2], 1>([a.count]);
    lengths.iter_mut().enumerate().for_each(|(j, length)| *length = [norm(a.column(j)); 2]);
    for (k, scale) in scales.iter_mut().enumerate() {
        if k >= fixed {
            let longest =
                (k..a.count).rev().max_by(|&i, &j| lengths[i][0].total_cmp(&lengths[j][0])).unwrap_or(k);
            swap(a, longest, k);
            lengths.swap(longest, k);
        }
        *scale = make_reflector(&mut a.column(k)[k..]);
        reflect_until(a, k, scale.conj(), a.count);
        for (j, [left, summed]) in
            lengths.iter_mut().enumerate().skip(k + 1).filter(|(_, [left, _])| *left != 0.0)
        {
            *left *= (1.0 - (a.column(j)[k].widen() / *left).norm_sqr()).max(0.0).sqrt();
            // Subtracting squares has cancelled half of the digits.
            if (*left / *summed).powi(4) <= T::EPSILON {
                [*left, *summed] = [norm(&a.column(j)[k + 1..]); 2];
            }
        }
    }
}

/// Replaces the reflectors with the first columns of their product.
pub(crate) fn product<T: Element>(a: &mut Columns<T>, scales: &[T], buffer: &mut Buffer) {
    for j in scales.len()..a.count {
        a.column(j).iter_mut().enumerate().for_each(|(i, x)| *x = T::of(f64::from(i == j)));
    }
    for block in blocks(scales.len()).rev() {
        reflect_by_block(a, block.clone(), scales, false, buffer);
        for k in block.clone().rev() {
            reflect_until(a, k, scales[k], block.end);
            let column = a.column(k);
            column[..k].fill(T::default());
            column[k] = T::of(1.0) - scales[k];
            column[k + 1..].iter_mut().for_each(|x| *x *= -scales[k]);
        }
    }
}

pub(crate) fn hessenberg<T: Element>(a: &mut Columns<T>, scales: &mut [T], buffer: &mut Buffer) {
    let n = a.height;
    for (k, scale) in scales.iter_mut().enumerate() {
        let (done, rest) = a.data.split_at_mut((k + 1) * n);
        let stored = &mut done[k * n + k + 1..];
        *scale = make_reflector(stored);
        let [v, image] = buffer.split([stored.len(), n]);
        v.copy_from_slice(stored);
        v[0] = T::of(1.0);
        image.fill(T::default());
        vectorized(
            #[inline(always)]
            || {
                for (column, &weight) in rest.chunks_exact(n).zip(&*v) {
                    add_scaled(image, weight, column);
                }
                for (column, weight) in rest.chunks_exact_mut(n).zip(&*v) {
                    add_scaled(column, -*scale * weight.conj(), image);
                    reflect(v, scale.conj(), &mut column[k + 1..]);
                }
            },
        );
    }
}

fn blocks(count: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..count).step_by(BLOCK).map(move |first| first..count.min(first + BLOCK))
}

/// Stores the reflector that clears all of `x` but its first entry, and returns its `τ`.
fn make_reflector<T: Element>(x: &mut [T]) -> T {
    let (head, tail) = (x[0].widen(), norm(&x[1..]));
    if tail == 0.0 && head.im == 0.0 {
        return T::default();
    }
    let diagonal = -head.abs().hypot(tail).copysign(head.re);
    // Subnormal numbers have too few digits to give a reflector of the right length.
    if diagonal.abs() < TINY {
        x.iter_mut().for_each(|x| *x *= T::of(TINY.recip()));
        let scale = make_reflector(x);
        x[0] *= T::of(TINY);
        return scale;
    }
    let divisor = T::narrow(head - diagonal);
    x[1..].iter_mut().for_each(|x| *x = x.over(divisor));
    x[0] = T::of(diagonal);
    T::narrow((diagonal - head) / diagonal)
}

/// Applies a stored reflector to `x`.
#[inline(always)]
fn reflect<T: Element>(v: &[T], scale: T, x: &mut [T]) {
    if scale != T::default() {
        let factor = -scale * (x[0] + dot(&v[1..], &x[1..]));
        x[0] += factor;
        add_scaled(&mut x[1..], factor, &v[1..]);
    }
}

/// Applies the reflector that starts at diagonal entry `k` to the columns between it and `end`.
fn reflect_until<T: Element>(a: &mut Columns<T>, k: usize, scale: T, end: usize) {
    let height = a.height;
    let (v, columns) = a.data[k * height..end * height].split_at_mut(height);
    vectorized(
        #[inline(always)]
        || {
            for column in columns.chunks_exact_mut(height) {
                reflect(&v[k..], scale, &mut column[k..]);
            }
        },
    );
}

/// Applies the product of a block of reflectors, or its adjoint, to all columns right of the block.
fn reflect_by_block<T: Element>(
    a: &mut Columns<T>,
    block: Range<usize>,
    scales: &[T],
    adjoint: bool,
    buffer: &mut Buffer,
) {
    let (count, height, width) = (block.len(), a.height - block.start, a.count - block.end);
    if width == 0 {
        return;
    }
    let [v, gram, sums] = buffer.split([height * count, count * count, count * width]);
    for (j, column) in v.chunks_exact_mut(height).enumerate() {
        column.copy_from_slice(&a.column(block.start + j)[block.start..]);
        column[..j].fill(T::default());
        column[j] = T::of(1.0);
    }
    let v = MatMut::from_column_major_slice_mut(v, height, count);
    let mut gram = MatMut::from_row_major_slice_mut(gram, count, count);
    let mut sums = MatMut::from_row_major_slice_mut(sums, count, width);
    let target = a.view().get_mut(block.start.., block.end..);
    // Each reflector's weights are its scaled products with the columns, less what the others take away.
    for (mut products, with) in [(gram.rb_mut(), v.rb()), (sums.rb_mut(), target.rb())] {
        let (result, rows, one) = (products.rb_mut(), v.rb().transpose(), T::of(1.0));
        matmul_with_conj(result, Accum::Replace, rows, Conj::Yes, with, Conj::No, one, Par::Seq);
        for (row, &scale) in products.row_iter_mut().zip(&scales[block.clone()]) {
            row.iter_mut().for_each(|x| *x *= if adjoint { scale.conj() } else { scale });
        }
    }
    let triangle = Triangle { lower: adjoint, unit_diagonal: true, ..Triangle::default() };
    substitute(gram.rb(), triangle, sums.rb_mut());
    matmul(target, Accum::Add, v.rb(), sums.rb(), T::of(-1.0), Par::Seq);
}
