//! Products of vectors with a few columns at a time, which share each load of a vector.
//!
//! faer's own start and end each column with masked loads and stores, which some processors take long over.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use faer::traits::pulp::{Arch, Simd, WithSimd};

use crate::element::Element;
use crate::matrix::dot;

/// The columns in a whole group.
pub(crate) const WIDTH: usize = 4;

/// At most [`WIDTH`] columns. A vector that is shorter than they are goes with their last rows.
pub(crate) struct Group<'a, T> {
    data: &'a mut [T],
    height: usize,
}

/// Cuts a column-major matrix into groups.
pub(crate) fn groups<T>(
    data: &mut [T],
    height: usize,
) -> impl DoubleEndedIterator<Item = Group<'_, T>> + ExactSizeIterator {
    data.chunks_mut(WIDTH * height).map(move |data| Group { data, height })
}

/// A number for each column of a group, and zeros for those that it lacks.
pub(crate) fn whole<T: Element>(numbers: &[T]) -> [T; WIDTH] {
    from_fn(|j| numbers.get(j).copied().unwrap_or_default())
}

impl<T: Element> Group<'_, T> {
    /// The product of `zᴴ` and each column.
    pub fn products(&mut self, z: &[T]) -> [T; WIDTH] {
        self.add_then_multiply([], [[]; WIDTH], [z]).map(|[product]| product)
    }

    /// Adds to each column the vectors `xs`, times that column's factors.
    pub fn add<const X: usize>(&mut self, xs: [&[T]; X], factors: [[T; X]; WIDTH]) {
        self.add_then_multiply(xs, factors, []);
    }

    /// Does [`Self::add`] and then [`Self::products`] in one pass. The vectors are all of one length.
    pub fn add_then_multiply<const X: usize, const Z: usize>(
        &mut self,
        xs: [&[T]; X],
        factors: [[T; X]; WIDTH],
        zs: [&[T]; Z],
    ) -> [[T; Z]; WIDTH] {
        let top = self.height - xs.first().or(zs.first()).map_or(0, |vector| vector.len());
        let is_whole = self.data.len() == WIDTH * self.height;
        let mut columns = self.data.chunks_mut(self.height).map(|column| &mut column[top..]);
        if is_whole {
            return Arch::new().dispatch(Pass {
                ys: from_fn(|_| columns.next().unwrap_or_default()),
                xs,
                factors,
                zs,
            });
        }
        let mut products = [[T::default(); Z]; WIDTH];
        for (j, y) in columns.enumerate() {
            if X > 0 {
                Arch::new().dispatch(Pass { ys: [y], xs, factors: [factors[j]], zs: [] });
            }
            products[j] = zs.map(|z| dot(z, y));
        }
        products
    }

    /// Adds to `y` each column, times its weight. Weights past the last column must be zero.
    pub fn add_to(&self, y: &mut [T], weights: &[T]) {
        let xs = from_fn(|j| {
            let end = self.data.len().min((j + 1) * self.height);
            &self.data[end - y.len()..end]
        });
        Arch::new().dispatch(Pass { ys: [y], xs, factors: [whole(weights)], zs: [] });
    }
}

/// Adds `factors[j][k]` times `xs[k]` to `ys[j]`, and then finds its products with the adjoints of `zs`.
struct Pass<'a, T, const X: usize, const Y: usize, const Z: usize> {
    xs: [&'a [T]; X],
    ys: [&'a mut [T]; Y],
    zs: [&'a [T]; Z],
    factors: [[T; X]; Y],
}

impl<T: Element, const X: usize, const Y: usize, const Z: usize> WithSimd for Pass<'_, T, X, Y, Z> {
    type Output = [[T; Z]; Y];

    // Closures that held vector instructions might not be inlined, and so would be compiled without them.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { xs, ys, zs, factors } = self;
        // The odd elements go first, since columns shrink from the top and so their ends keep their alignment.
        let lanes = size_of::<T::Register<S>>() / size_of::<T>();
        let (odd, count) = (ys[0].len() % lanes, ys[0].len() / lanes);
        let mut totals = [[T::default(); Z]; Y];
        for i in 0..odd {
            for j in 0..Y {
                (0..X).for_each(|k| ys[j][i] += factors[j][k] * xs[k][i]);
                (0..Z).for_each(|k| totals[j][k] += zs[k][i].conj() * ys[j][i]);
            }
        }

        let xs: [&[T::Register<S>]; X] = from_fn(|k| &cast_slice(&xs[k][odd..])[..count]);
        let zs: [&[T::Register<S>]; Z] = from_fn(|k| &cast_slice(&zs[k][odd..])[..count]);
        let mut registers: [&mut [T::Register<S>]; Y] = from_fn(|_| Default::default());
        for (registers, y) in registers.iter_mut().zip(ys) {
            *registers = &mut cast_slice_mut(&mut y[odd..])[..count];
        }
        let zero = T::splat(simd, T::default());
        let (mut splats, mut sums) = ([[zero; X]; Y], [[zero; Z]; Y]);
        for j in 0..Y {
            for k in 0..X {
                splats[j][k] = T::splat(simd, factors[j][k]);
            }
        }
        for i in 0..count {
            let x: [_; X] = from_fn(|k| xs[k][i]);
            let z: [_; Z] = from_fn(|k| zs[k][i]);
            for j in 0..Y {
                let y = &mut registers[j][i];
                for k in 0..X {
                    *y = T::multiply_add(simd, [splats[j][k], x[k], *y]);
                }
                for k in 0..Z {
                    sums[j][k] = T::conjugate_multiply_add(simd, [z[k], *y, sums[j][k]]);
                }
            }
        }
        for j in 0..Y {
            for k in 0..Z {
                totals[j][k] += T::total(simd, sums[j][k]);
            }
        }
        totals
    }
}
