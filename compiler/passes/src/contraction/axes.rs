//! Index maps as lists of strided axes, outermost first.
//!
//! A list enumerates its positions in row-major order, so it does not change under a reshape, and a
//! dimension of a tensor is a run of its axes. No axis in a list has size 1.

use smallvec::SmallVec;

/// One loop of an iteration space, with the step in elements that it makes in each of several tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: usize,
    pub strides: SmallVec<isize, 4>,
}

impl Axis {
    pub fn new(size: usize, strides: &[isize]) -> Self {
        Self { size, strides: strides.into() }
    }

    /// Takes the innermost `size` positions off as an axis of their own, if they divide this one.
    pub(super) fn split_off(&mut self, size: usize) -> Option<Self> {
        self.size.is_multiple_of(size).then(|| {
            let inner = Self { size, strides: self.strides.clone() };
            self.size /= size;
            self.strides.iter_mut().for_each(|stride| *stride *= size as isize);
            inner
        })
    }

    /// Whether one step of this axis continues where `inner` ends, in every tensor.
    pub fn continues(&self, inner: &Self) -> bool {
        self.strides.iter().zip(&inner.strides).all(|(&outer, &step)| outer == step * inner.size as isize)
    }
}

/// The number of positions.
pub fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The same positions in the same order, with as few axes as possible.
pub fn merge(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.size > 1) {
        match merged.last_mut() {
            Some(outer) if outer.continues(&axis) => *outer = Axis { size: outer.size * axis.size, ..axis },
            _ => merged.push(axis),
        }
    }
    merged
}

/// The map of `size` positions that are `stride` apart in one tensor.
pub(super) fn line(size: usize, stride: isize) -> Vec<Axis> {
    merge([Axis::new(size, &[stride])])
}

/// The axes of each dimension, or `None` if an axis straddles two of them unevenly.
pub(super) fn split(axes: &[Axis], dims: &[usize]) -> Option<Vec<Vec<Axis>>> {
    let mut rest = axes.to_vec();
    let mut parts = vec![Vec::new(); dims.len()];
    for (part, &size) in parts.iter_mut().zip(dims).rev() {
        let mut missing = size;
        while missing > 1 {
            let last = rest.last_mut()?;
            let axis = if missing.is_multiple_of(last.size) { rest.pop()? } else { last.split_off(missing)? };
            missing /= axis.size;
            part.insert(0, axis);
        }
    }
    Some(parts)
}

/// Walks two lists of equally many positions in step: each axis has the strides of `a`, then those of `b`.
pub(super) fn zip(a: &[Axis], b: &[Axis]) -> Option<Vec<Axis>> {
    let (mut a, mut b, mut both) = (a.to_vec(), b.to_vec(), Vec::new());
    while let (Some(x), Some(y)) = (a.last(), b.last()) {
        let size = x.size.min(y.size);
        let take = |list: &mut Vec<Axis>| match list.last_mut()? {
            last if last.size > size => last.split_off(size),
            _ => list.pop(),
        };
        let mut axis = take(&mut a)?;
        axis.strides.extend(take(&mut b)?.strides);
        both.push(axis);
    }
    both.reverse();
    Some(both)
}

/// The map of a tensor with these dimensions after a transpose.
pub(super) fn transpose(axes: &[Axis], dims: &[usize], permutation: &[usize]) -> Option<Vec<Axis>> {
    let mut parts = split(axes, dims)?;
    Some(merge(permutation.iter().flat_map(|&d| std::mem::take(&mut parts[d]))))
}

/// The stride of a dimension of one tensor, if it has a single one.
pub(super) fn stride(dimension: &[Axis]) -> Option<isize> {
    match dimension {
        [] => Some(0),
        [axis] => Some(axis.strides[0]),
        _ => None,
    }
}
