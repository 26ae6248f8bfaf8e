//! Factor rules: how the dimensions of an op's operands and results correspond, as in an einsum.

use std::iter::repeat_n;

use smallvec::SmallVec;

use crate::layout::{Atom, Layout, Split, even_prefix, parts, replicated};

/// An op's tensors are numbered from its operands on to its results. A dimension that no factor
/// covers must be whole on each device.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// Those that share a dimension are in order from major to minor.
    pub factors: SmallVec<Factor, 2>,
}

#[derive(Clone, Debug)]
pub struct Factor {
    pub size: usize,
    pub role: Role,
    /// Whether it may only be split into equal parts.
    pub even: bool,
    pub places: SmallVec<Place, 3>,
}

/// What splitting a factor entails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing: the parts are independent.
    Parallel,
    /// The parts are shifted against each other, so a device may need elements of its neighbours.
    Halo,
    /// The devices hold partial results, which must be combined.
    Reduced,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub tensor: usize,
    pub dim: usize,
    /// The size of the more major part of the dimension, which must be split down to single elements
    /// before this factor can be.
    pub before: usize,
}

/// The atoms that split each factor of a rule.
pub type Assignment = SmallVec<Split, 4>;

impl Rule {
    /// Relates each dimension to the same one of the other tensors.
    pub fn elementwise(dims: &[usize], tensors: usize) -> Self {
        let mut rule = Self::default();
        for (d, &size) in dims.iter().enumerate() {
            rule.add(size, Role::Parallel, (0..tensors).map(|tensor| (tensor, d)));
        }
        rule
    }

    /// Adds a factor that is the whole of each of these dimensions, given as a tensor and a dimension.
    pub fn add(&mut self, size: usize, role: Role, places: impl IntoIterator<Item = (usize, usize)>) {
        let places = places.into_iter().map(|(tensor, dim)| Place { tensor, dim, before: 1 }).collect();
        self.factors.push(Factor { size, role, even: false, places });
    }

    /// Adds a factor that is a part of each of these dimensions, given as the fields of a [`Place`].
    pub fn add_part(&mut self, size: usize, role: Role, places: &[(usize, usize, usize)]) {
        let places = places.iter().map(|&(tensor, dim, before)| Place { tensor, dim, before }).collect();
        self.factors.push(Factor { size, role, even: true, places });
    }

    pub fn unassigned(&self) -> Assignment {
        repeat_n(Split::new(), self.factors.len()).collect()
    }

    /// The layouts that an assignment gives tensors of these ranks. It loses the factors that cannot be
    /// split because a more major one is not.
    pub fn layouts(&self, assignment: &mut Assignment, ranks: impl Iterator<Item = usize>) -> Vec<Layout> {
        let mut layouts: Vec<Layout> = ranks.map(replicated).collect();
        for (factor, split) in self.factors.iter().zip(assignment).filter(|(_, split)| !split.is_empty()) {
            if factor.places.iter().any(|place| parts(&layouts[place.tensor][place.dim]) != place.before) {
                split.clear();
            }
            factor.places.iter().for_each(|place| layouts[place.tensor][place.dim].extend(&*split));
        }
        layouts
    }

    /// The atoms along which the devices hold partial results.
    pub fn reduced(&self, assignment: &Assignment) -> Split {
        let reduced = self.factors.iter().zip(assignment).filter(|(factor, _)| factor.role == Role::Reduced);
        reduced.flat_map(|(_, split)| split).copied().collect()
    }
}

impl Factor {
    /// The atoms of a layout that fall to this factor, if the more major ones are wholly split.
    pub fn project<'a>(&self, place: Place, layout: &'a [Split]) -> Option<&'a [Atom]> {
        let split = &layout[place.dim];
        let (major, rest) = split.split_at(even_prefix(split, place.before).len());
        (parts(major) == place.before).then(|| if self.even { even_prefix(rest, self.size) } else { rest })
    }
}
