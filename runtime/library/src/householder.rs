//! The factorizations that are products of reflectors `I - τ v vᴴ`.
//!
//! Programs see the reflectors, so these follow LAPACK's conventions where faer has its own: `v` starts
//! with an implicit 1 and is stored below the diagonal, and the diagonal is real. faer does the block updates.

use std::array::from_fn;
use std::mem::{replace, take};
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use faer::linalg::matmul::{matmul, matmul_with_conj};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, Par};
use num_complex::ComplexFloat;

use crate::Triangle;
use crate::element::Element;
use crate::group::{WIDTH, groups, whole};
use crate::matrix::{Columns, add_scaled, dot, norm};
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
    let (height, count) = (a.height, a.count);
    order.iter_mut().zip(1..).for_each(|(place, column)| *place = column);
    let mut swap = |a: &mut Columns<T>, j, k| {
        order.swap(j, k);
        a.swap(j, k);
    };
    let fixed = (0..count).filter(|&j| leading[j] != 0).enumerate().map(|(k, j)| swap(a, j, k)).count();
    let bytes = [count * size_of::<Length>(), count * size_of::<T>(), height * size_of::<T>()];
    let [lengths, owed, previous] = buffer.split::<u8, 3>(bytes);
    owed.fill(0);
    previous.fill(0);
    // A reflector is applied to the top row at once, since that decides the next pivot. The other rows get the
    // multiple of it that they are owed as the next reflector reads them.
    let (owed, previous): (&mut [T], &mut [T]) = (cast_slice_mut(owed), cast_slice_mut(previous));
    let lengths: &mut [Length] = cast_slice_mut(lengths);
    lengths.iter_mut().enumerate().for_each(|(j, length)| *length = Length::of(a.column(j)));
    for (k, scale) in scales.iter_mut().enumerate() {
        if k >= fixed {
            let longest = (k..count).rev().max_by_key(|&j| lengths[j].left.to_bits()).unwrap_or(k);
            swap(a, longest, k);
            lengths.swap(longest, k);
            owed.swap(longest, k);
        }
        let (v, rest) = a.data[k * height + k..].split_at_mut(height - k);
        add_scaled(v, owed[k], &previous[k..]);
        *scale = make_reflector(v);
        let diagonal = replace(&mut v[0], T::of(1.0));
        for (mut group, owed) in groups(rest, height).zip(owed[k + 1..].chunks_mut(WIDTH)) {
            let products = group.add_then_multiply([&previous[k..]], whole(owed).map(|factor| [factor]), [v]);
            owed.iter_mut().zip(products).for_each(|(factor, [product])| *factor = -scale.conj() * product);
        }
        previous[k..].copy_from_slice(v);
        v[0] = diagonal;
        for (j, column) in (k + 1..).zip(rest.chunks_exact_mut(height)) {
            column[k] += owed[j];
            if !lengths[j].remove(column[k]) {
                add_scaled(&mut column[k + 1..], take(&mut owed[j]), &previous[k + 1..]);
                lengths[j] = Length::of(&column[k + 1..]);
            }
        }
    }
}

/// The length of a column that loses its entries one by one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Length {
    left: f64,
    /// Below this, subtracting squares has cancelled half of the digits.
    least: f64,
}

impl Length {
    fn of<T: Element>(column: &[T]) -> Self {
        let left = norm(column);
        Self { left, least: left * T::EPSILON.sqrt().sqrt() }
    }

    /// Returns whether the length is still accurate.
    fn remove<T: Element>(&mut self, entry: T) -> bool {
        self.left *= (1.0 - (entry.widen() * self.left.recip()).norm_sqr()).max(0.0).sqrt();
        self.left >= self.least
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
    let [v, image] = buffer.split([n, n]);
    for (k, scale) in scales.iter_mut().enumerate() {
        let (done, rest) = a.data.split_at_mut((k + 1) * n);
        let stored = &mut done[k * n + k + 1..];
        *scale = make_reflector(stored);
        v[k + 1..].copy_from_slice(stored);
        (v[k], v[k + 1]) = (T::default(), T::of(1.0));
        multiply(rest, n, &v[k + 1..], image);
        reflect_both_sides(rest, n, (v, scale.conj()), (&v[k + 1..], *scale), image);
    }
}

/// Finds the diagonals of a real tridiagonal `t`, and replaces `a` with the `q` for which it was `q t qᴴ`.
/// Both triangles of `a` are read.
pub(crate) fn tridiagonal<T: Element>(
    a: &mut Columns<T>,
    [diagonal, above]: [&mut [f64]; 2],
    scales: &mut [T],
    buffer: &mut Buffer,
) {
    let (height, n) = (a.height, a.count);
    // Each reflector takes `u wᴴ + w uᴴ` from the matrix, as the next one reads it.
    let [u, w, image] = buffer.split::<T, 3>([height; 3]);
    [&mut *u, w, image, scales].iter_mut().for_each(|vector| vector.fill(T::default()));
    for k in 0..n {
        let (column, rest) = a.data[k * height + k..].split_at_mut(height - k);
        add_scaled(column, -w[k].conj(), &u[k..]);
        add_scaled(column, -u[k].conj(), &w[k..]);
        diagonal[k] = column[0].widen().re;
        let Some(scale) = scales.get_mut(k + 1) else { break };
        let (v, u, w, image) = (&mut column[1..], &mut u[k + 1..], &mut w[k + 1..], &mut image[k + 1..]);
        *scale = make_reflector(v);
        above[k] = replace(&mut v[0], T::of(1.0)).widen().re;
        for (first, mut group) in (0..).step_by(WIDTH).zip(groups(rest, height)) {
            let (us, ws) = (whole(&u[first..]), whole(&w[first..]));
            let products = group.add_then_multiply([u, w], from_fn(|j| [-ws[j].conj(), -us[j].conj()]), [v]);
            image[first..].iter_mut().zip(products).for_each(|(x, [product])| *x = *scale * product.conj());
        }
        u.copy_from_slice(v);
        w.copy_from_slice(image);
        add_scaled(w, T::of(-0.5) * scale.conj() * dot(v, image), v);
    }
    // One column further right, behind a reflector that does nothing, they are those of a QR factorization.
    a.data.copy_within(..(n - 1) * height, height);
    a.column(0).fill(T::default());
    product(a, scales, buffer);
}

/// Finds the diagonal of a bidiagonal matrix with the singular values of `a`, and the entries above it.
/// `a` is not wide, and is overwritten.
pub(crate) fn bidiagonal<T: Element>(
    a: &mut Columns<T>,
    [diagonal, above]: [&mut [f64]; 2],
    buffer: &mut Buffer,
) {
    let (m, n) = (a.height, a.count);
    let [u, image] = buffer.split([n, m]);
    u.fill(T::default());
    image.fill(T::default());
    // Each reflector on the right is applied along with the next one on the left.
    let mut right_scale = T::default();
    for k in 0..n {
        let (v, rest) = a.data[k * m + k..].split_at_mut(m - k);
        add_scaled(v, -right_scale, &image[k..]);
        let (scale, u) = (make_reflector(v), &mut u[k + 1..]);
        diagonal[k] = replace(&mut v[0], T::of(1.0)).widen().re;
        if k + 1 < n {
            reflect_both_sides(rest, m, (v, scale.conj()), (u, right_scale), &image[k..]);
            u.iter_mut().zip(rest.chunks_exact(m)).for_each(|(x, column)| *x = column[k].conj());
            right_scale = make_reflector(u);
            above[k] = replace(&mut u[0], T::of(1.0)).widen().re;
            multiply(rest, m, u, &mut image[k + 1..]);
        }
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

/// Applies the reflector that starts at diagonal entry `k` to the columns between it and `end`.
fn reflect_until<T: Element>(a: &mut Columns<T>, k: usize, scale: T, end: usize) {
    if scale == T::default() {
        return;
    }
    let (v, columns) = a.data[k * a.height + k..end * a.height].split_at_mut(a.height - k);
    let diagonal = replace(&mut v[0], T::of(1.0));
    for mut group in groups(columns, a.height) {
        let factors = group.products(v).map(|product| [-scale * product]);
        group.add([v], factors);
    }
    v[0] = diagonal;
}

/// Stores the last rows of the product of some columns and `u` in `image`.
fn multiply<T: Element>(columns: &mut [T], height: usize, u: &[T], image: &mut [T]) {
    image.fill(T::default());
    // Going backwards starts with the columns that the last pass left in the cache, and leaves the next its first.
    for (group, weights) in groups(columns, height).zip(u.chunks(WIDTH)).rev() {
        group.add_to(image, weights);
    }
}

/// Applies one reflector on the left and one on the right, to the last rows of some columns, in one pass over them.
/// `image` is their product with `u`.
fn reflect_both_sides<T: Element>(
    columns: &mut [T],
    height: usize,
    (v, left_scale): (&[T], T),
    (u, right_scale): (&[T], T),
    image: &[T],
) {
    let (overlap, zeros) = (dot(v, image), v.iter().take_while(|&&x| x == T::default()).count());
    for (mut group, u) in groups(columns, height).zip(u.chunks(WIDTH)) {
        let (products, right) = (group.products(&v[zeros..]), whole(u).map(|u| -right_scale * u.conj()));
        let factors = from_fn(|j| [right[j], -left_scale * (products[j] + overlap * right[j])]);
        group.add([image, v], factors);
    }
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
