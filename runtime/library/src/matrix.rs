//! Dense matrices in either order, and the loops over their rows and columns.

use std::ops::{Index, IndexMut};

use faer::linalg::matmul::dot::inner_prod;
use faer::traits::pulp::Arch;
use faer::{ColRef, Conj, MatMut, RowRef};

use crate::element::Element;
use crate::workspace::Buffer;

/// A row-major matrix.
pub(crate) struct Matrix<'a, T> {
    pub data: &'a mut [T],
    pub rows: usize,
    pub columns: usize,
}

impl<T> Matrix<'_, T> {
    pub fn view(&mut self) -> MatMut<'_, T> {
        MatMut::from_row_major_slice_mut(self.data, self.rows, self.columns)
    }

    pub fn row(&mut self, i: usize) -> &mut [T] {
        &mut self.data[i * self.columns..][..self.columns]
    }

    /// Two rows, where `upper < lower`.
    pub fn two_rows(&mut self, upper: usize, lower: usize) -> (&mut [T], &mut [T]) {
        let (above, below) = self.data.split_at_mut(lower * self.columns);
        (&mut above[upper * self.columns..][..self.columns], &mut below[..self.columns])
    }
}

impl<T> Index<(usize, usize)> for Matrix<'_, T> {
    type Output = T;

    fn index(&self, (i, j): (usize, usize)) -> &T {
        &self.data[i * self.columns + j]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<'_, T> {
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut T {
        &mut self.data[i * self.columns + j]
    }
}

impl<T: Element> Matrix<'_, T> {
    /// Stores a changed copy of `source`. The copy is column-major, and may have more rows, of zeros.
    pub fn by_columns(&mut self, source: &[T], buffer: &mut Buffer, change: impl FnOnce(&mut Columns<T>)) {
        let (rows, count, height) = (self.rows, self.columns, padded::<T>(self.rows));
        let [data] = buffer.split([height * count]);
        transpose((source, count), (data, height), rows, count);
        (0..count).for_each(|j| data[j * height..][rows..height].fill(T::default()));
        change(&mut Columns { data, height, count });
        transpose((data, height), (self.data, count), count, rows);
    }
}

/// A height for columns with this many rows that keeps them aligned for vector loads, if they are long enough to gain.
pub(crate) fn padded<T>(rows: usize) -> usize {
    const REGISTER_BYTES: usize = 32;
    let lanes = REGISTER_BYTES / size_of::<T>();
    if rows < 2 * lanes { rows } else { rows.next_multiple_of(lanes) }
}

/// A column-major matrix.
pub(crate) struct Columns<'a, T> {
    pub data: &'a mut [T],
    pub height: usize,
    pub count: usize,
}

impl<T> Columns<'_, T> {
    pub fn view(&mut self) -> MatMut<'_, T> {
        MatMut::from_column_major_slice_mut(self.data, self.height, self.count)
    }

    pub fn column(&mut self, j: usize) -> &mut [T] {
        &mut self.data[j * self.height..][..self.height]
    }

    /// Two columns, where `left < right`.
    pub fn two_columns(&mut self, left: usize, right: usize) -> (&mut [T], &mut [T]) {
        let (before, after) = self.data.split_at_mut(right * self.height);
        (&mut before[left * self.height..][..self.height], &mut after[..self.height])
    }

    pub fn swap(&mut self, j: usize, k: usize) {
        if j != k {
            let (left, right) = self.two_columns(j.min(k), j.max(k));
            left.swap_with_slice(right);
        }
    }
}

impl<T: Element> Columns<'_, T> {
    /// The square at the top of a tall matrix, with zeros below its diagonal.
    pub fn into_upper_triangle(self) -> Self {
        let (side, Self { data, height, count }) = (padded::<T>(self.count), self);
        for j in 0..count {
            data.copy_within(j * height..=j * height + j, j * side);
            data[j * side..][j + 1..side].fill(T::default());
        }
        Self { data: &mut data[..side * count], height: side, count }
    }
}

/// Copies a row-major matrix to a column-major one. Each comes with the distance between its rows or columns.
fn transpose<T: Copy>(
    (from, width): (&[T], usize),
    (to, height): (&mut [T], usize),
    rows: usize,
    columns: usize,
) {
    /// Rows a power of two apart compete for the same few places in the cache.
    const BAND: usize = 4;
    for top in (0..rows - rows % BAND).step_by(BAND) {
        let band: [&[T]; BAND] = std::array::from_fn(|i| &from[(top + i) * width..][..columns]);
        for j in 0..columns {
            to[j * height + top..][..BAND].copy_from_slice(&band.map(|row| row[j]));
        }
    }
    for i in rows - rows % BAND..rows {
        (0..columns).for_each(|j| to[j * height + i] = from[i * width + j]);
    }
}

/// Runs loops with the widest vectors that the machine has. They must be inlined into it.
#[inline(always)]
pub(crate) fn vectorized<R>(loops: impl FnOnce() -> R) -> R {
    Arch::new().dispatch(loops)
}

/// Adds `factor` times `x` to `y`.
#[inline(always)]
pub(crate) fn add_scaled<T: Element>(y: &mut [T], factor: T, x: &[T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y += factor * x;
    }
}

/// The product of `xᴴ` and `y`, which have the same length.
#[inline(always)]
pub(crate) fn dot<T: Element>(x: &[T], y: &[T]) -> T {
    /// Shorter vectors do not repay faer's set-up.
    const LONG: usize = 32;
    if x.len() < LONG {
        x.iter().zip(y).fold(T::default(), |sum, (x, &y)| sum + x.conj() * y)
    } else {
        inner_prod(RowRef::from_slice(x), Conj::Yes, ColRef::from_slice(y), Conj::No)
    }
}

/// The length of a vector, even if the squares of its entries are out of range.
pub(crate) fn norm<T: Element>(x: &[T]) -> f64 {
    let squares = dot(x, x).widen().re;
    if (1e-25..1e30).contains(&squares) {
        squares.sqrt()
    } else {
        x.iter().fold(0.0, |sum, x| sum.hypot(x.widen().norm()))
    }
}

/// Applies to a pair of numbers the rotation that turns the unit vector `[x, y]` into 1 and 0.
#[inline(always)]
pub(crate) fn turn<T: Element>([x, y]: [T; 2], u: T, v: T) -> (T, T) {
    (x.conj() * u + y.conj() * v, x * v - y * u)
}

pub(crate) fn turn_all<T: Element>(unit: [T; 2], us: &mut [T], vs: &mut [T]) {
    vectorized(
        #[inline(always)]
        move || {
            for (u, v) in us.iter_mut().zip(vs) {
                (*u, *v) = turn(unit, *u, *v);
            }
        },
    );
}
