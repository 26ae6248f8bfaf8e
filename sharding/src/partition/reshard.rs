//! Moves a tensor from one layout to another, and combines partial results.

use itertools::Itertools;
use xlift_hlo::{Collective, CollectiveKind, Region, Result, Tensor, Value};

use super::Tile;
use super::device::Device;
use crate::layout::{Atom, Layout, Split, is_replicated, part_at, parts, tile_dims};
use crate::route::{Move, nests, route};

impl Device<'_> {
    /// `dims` are those of the whole tensor.
    pub fn reshard(&self, mut x: Value, dims: &[usize], from: &Layout, to: &Layout) -> Result<Value> {
        if dims.contains(&0) {
            return Ok(self.b.constant(Tensor::zeros(self.b.ty(x).with_dims(&tile_dims(dims, to)))));
        }
        let mut now = from.clone();
        for (step, next) in route(dims, from, to) {
            let tile = tile_dims(dims, &next);
            let padded = |dim: usize, atoms: &[Atom]| self.resize(x, dim, tile[dim] * parts(atoms));
            x = match step {
                Move::Slice { dim, atoms } => {
                    self.slice_at(padded(dim, &atoms)?, dim, self.offset(&atoms, tile[dim])?, tile[dim])?
                }
                Move::AllToAll { from, to, atoms } => {
                    let kind = CollectiveKind::AllToAll { split: to, concat: from };
                    self.resize(self.among(&atoms, kind, None, padded(to, &atoms)?)?, from, tile[from])?
                }
                Move::Permute => self.permute(x, self.holders(&now).into_iter().zip(self.holders(&next)))?,
                Move::AllGather { dim, atoms } => {
                    let (kind, groups) = (CollectiveKind::AllGather { dim }, self.grid.groups(&atoms));
                    let gathered = self.collective(
                        Collective { kind, groups, combiner: None },
                        x,
                        is_replicated(&next),
                    )?;
                    self.resize(gathered, dim, tile[dim])?
                }
            };
            now = next;
        }
        Ok(x)
    }

    /// All positions, in the order of the tiles that they hold.
    fn holders(&self, layout: &Layout) -> Vec<usize> {
        let atoms: Split = layout.iter().flatten().copied().collect();
        (0..self.grid.size()).sorted_by_key(|&position| part_at(&atoms, position)).collect()
    }

    /// Combines the partial results held along `reduced`. Where the wanted layout splits a dimension
    /// along some of those atoms, each device gets only its own part of the total.
    pub fn combine(
        &self,
        (mut layout, mut x): Tile,
        dims: &[usize],
        mut reduced: Split,
        combiner: &Region,
        wanted: &Layout,
    ) -> Result<Tile> {
        for (dim, (split, goal)) in layout.iter_mut().zip(wanted).enumerate() {
            let more = goal.strip_prefix(&split[..]).unwrap_or_default();
            let atoms = &more[..more.iter().take_while(|atom| reduced.contains(atom)).count()];
            if !atoms.is_empty() && nests(dims[dim], &goal[..split.len() + atoms.len()], split.len()) {
                split.extend(atoms);
                reduced.retain(|atom| !atoms.contains(atom));
                let padded = self.resize(x, dim, dims[dim].div_ceil(parts(split)) * parts(atoms))?;
                x =
                    self.among(atoms, CollectiveKind::ReduceScatter { dim }, Some(combiner.clone()), padded)?;
            }
        }
        if !reduced.is_empty() {
            x = self.among(&reduced, CollectiveKind::AllReduce, Some(combiner.clone()), x)?;
        }
        Ok((layout, x))
    }
}
