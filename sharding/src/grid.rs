//! The one mesh that all of a program's annotations are read on.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{Axis, DimSharding, Mesh, Sharding};

use crate::layout::{Atom, Layout, Split, holder, part_at, parts};

#[derive(Clone, Debug)]
pub struct Grid {
    mesh: Arc<Mesh>,
    /// All atoms, most major first.
    pub atoms: Split,
    /// The position of each device.
    positions: Vec<usize>,
}

impl Grid {
    /// Cuts `mesh` into atoms, at the ends of its own axes and of as many of `others` as fit with them.
    pub fn new<'a>(mesh: Arc<Mesh>, others: impl Iterator<Item = &'a Sharding>) -> Self {
        let mut cuts = vec![1];
        for (_, size) in mesh.axes.iter().rev() {
            cuts.push(cuts[cuts.len() - 1] * size);
        }
        for sharding in others {
            for &axis in sharding.dims.iter().flat_map(|dim| &dim.axes) {
                let stride = sharding.mesh.stride(axis);
                for cut in [stride, stride * axis.size] {
                    let fits = |&other: &usize| other.is_multiple_of(cut) || cut.is_multiple_of(other);
                    if !cuts.contains(&cut) && cuts.iter().all(fits) {
                        cuts.push(cut);
                    }
                }
            }
        }
        let mut atoms = Split::new();
        for (mut above, below) in cuts.into_iter().sorted().rev().tuple_windows() {
            while let Some(prime) = (2..=above / below).find(|&n| (above / below).is_multiple_of(n)) {
                above /= prime;
                atoms.push(Atom::new(above, prime));
            }
        }
        let positions = (0..mesh.size()).sorted_by_key(|&position| mesh.device_at(position)).collect();
        Self { mesh, atoms, positions }
    }

    pub fn size(&self) -> usize {
        self.positions.len()
    }

    pub fn device(&self, position: usize) -> usize {
        self.mesh.device_at(position)
    }

    pub fn position(&self, device: usize) -> usize {
        self.positions[device]
    }

    /// The devices that differ only along `split`, in the order of their parts.
    pub fn groups(&self, split: &[Atom]) -> Vec<Vec<usize>> {
        let firsts = (0..self.size()).filter(|&position| part_at(split, position) == 0);
        let group = |first| (0..parts(split)).map(|part| self.device(holder(split, part, first))).collect();
        firsts.map(group).collect()
    }

    /// The atoms of an axis of any mesh of the same size, if it is made of whole atoms.
    pub fn split(&self, mesh: &Mesh, axis: Axis) -> Option<Split> {
        let span = mesh.stride(axis)..mesh.stride(axis) * axis.size;
        let split: Split = self.atoms.iter().copied().filter(|atom| span.contains(&atom.stride())).collect();
        let aligned = split.last().is_none_or(|atom| atom.stride() == span.start);
        (aligned && parts(&split) == axis.size).then_some(split)
    }

    /// A layout with the same tiles as `sharding`. Its devices are the same only if [`Self::same_order`].
    pub fn layout(&self, sharding: &Sharding) -> Option<Layout> {
        let split = |dim: &DimSharding| {
            dim.axes.iter().try_fold(Split::new(), |mut split, &axis| {
                split.extend(self.split(&sharding.mesh, axis)?);
                Some(split)
            })
        };
        sharding.dims.iter().map(split).collect()
    }

    pub fn same_order(&self, mesh: &Mesh) -> bool {
        (0..mesh.size())
            .all(|position| mesh.axes.is_empty() || mesh.device_at(position) == self.device(position))
    }

    pub fn sharding(&self, layout: &[Split]) -> Sharding {
        let join = |major: Axis, minor: Axis| {
            let adjacent = major.index == minor.index && major.before * major.size == minor.before;
            if adjacent { Ok(Axis { size: major.size * minor.size, ..major }) } else { Err((major, minor)) }
        };
        let dim = |split: &Split| DimSharding {
            axes: split.iter().map(|&atom| self.axis(atom)).coalesce(join).collect(),
            open: false,
        };
        Sharding { mesh: self.mesh.clone(), dims: layout.iter().map(dim).collect() }
    }

    fn axis(&self, atom: Atom) -> Axis {
        let (mut index, mut above) = (0, self.size());
        while above / self.mesh.axes[index].1 > atom.stride() {
            above /= self.mesh.axes[index].1;
            index += 1;
        }
        Axis { index, before: above / (atom.stride() * atom.size()), size: atom.size() }
    }
}
