//! Layouts as the crate computes with them.
//!
//! Mesh axes and sub-axes are cut into atoms of prime size, so two ways of splitting a dimension
//! either share an atom or are independent. A device is known by its row-major position in the mesh.

use std::iter::repeat_n;

use smallvec::SmallVec;
use xlift_hlo::{Dims, Type};

/// One digit of a device's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Atom {
    stride: u16,
    size: u16,
}

/// The atoms that split one dimension, most major first.
pub type Split = SmallVec<Atom, 4>;

/// A split for each dimension of a tensor.
pub type Layout = SmallVec<Split, 4>;

impl Atom {
    pub fn new(stride: usize, size: usize) -> Self {
        Self { stride: stride as u16, size: size as u16 }
    }

    pub fn stride(self) -> usize {
        self.stride.into()
    }

    pub fn size(self) -> usize {
        self.size.into()
    }

    pub fn digit(self, position: usize) -> usize {
        position / self.stride() % self.size()
    }
}

pub fn parts(split: &[Atom]) -> usize {
    split.iter().map(|atom| atom.size()).product()
}

/// The part that the device at `position` holds.
pub fn part_at(split: &[Atom], position: usize) -> usize {
    split.iter().fold(0, |part, atom| part * atom.size() + atom.digit(position))
}

/// The position that holds `part`, and agrees with `position` in every other digit.
pub fn holder(split: &[Atom], mut part: usize, mut position: usize) -> usize {
    for atom in split.iter().rev() {
        position = position - atom.digit(position) * atom.stride() + part % atom.size() * atom.stride();
        part /= atom.size();
    }
    position
}

/// These atoms, each once, in mesh order.
pub fn union<'a>(splits: impl IntoIterator<Item = &'a Split>) -> Split {
    let mut atoms: Split = splits.into_iter().flatten().copied().collect();
    atoms.sort_unstable_by(|a, b| b.cmp(a));
    atoms.dedup();
    atoms
}

pub fn without(split: &[Atom], removed: &[Atom]) -> Split {
    split.iter().copied().filter(|atom| !removed.contains(atom)).collect()
}

/// The longest beginning of `split` that divides `size` evenly.
pub fn even_prefix(split: &[Atom], size: usize) -> &[Atom] {
    let count = (1..=split.len()).take_while(|&count| size.is_multiple_of(parts(&split[..count]))).count();
    &split[..count]
}

pub fn replicated(rank: usize) -> Layout {
    repeat_n(Split::new(), rank).collect()
}

pub fn is_replicated(layout: &[Split]) -> bool {
    layout.iter().all(Split::is_empty)
}

pub fn uses(layout: &[Split], atom: Atom) -> bool {
    layout.iter().any(|split| split.contains(&atom))
}

/// The dimensions of one tile, padding included.
pub fn tile_dims(whole: &[usize], layout: &[Split]) -> Dims {
    whole.iter().zip(layout).map(|(size, split)| size.div_ceil(parts(split))).collect()
}

pub fn tile_type(whole: &Type, layout: &[Split]) -> Type {
    Type { dtype: whole.dtype, dims: tile_dims(&whole.dims, layout) }
}
