//! Steps that move elements.

use std::iter::repeat_n;

use rand::RngExt;
use rand::seq::SliceRandom;
use xlift_hlo::{Binary, DType, Dims, IndexingDims, Op, PadDim, SliceDim, Tensor, Type};

use super::{Facts, Generator, Item, pick};

impl Generator<'_> {
    /// Regroups the prime factors of the dimensions, in their order or in a new one.
    pub(super) fn reshape(&mut self, x: Item) -> Option<Item> {
        let mut factors: Vec<usize> = self.ty(x).dims.iter().flat_map(|&size| prime_factors(size)).collect();
        if self.chance(0.4) {
            factors.shuffle(self.rng);
        }
        let mut dims = Dims::new();
        for factor in factors {
            match dims.last_mut() {
                Some(last) if self.chance(0.6) => *last *= factor,
                _ => dims.push(factor),
            }
        }
        if self.chance(0.2) {
            dims.insert(self.below(dims.len() + 1), 1);
        }
        self.add(Op::Reshape(dims), &[x], x.facts).filter(|&y| self.ty(y).rank() <= 8)
    }

    /// The elements of `x` in other dimensions, cut short or followed by ones.
    pub(super) fn refit(&mut self, x: Item, dims: &[usize]) -> Option<Item> {
        let (b, have, want) = (self.b, self.ty(x).count(), dims.iter().product::<usize>());
        let flat = b.reshape(x.value, &[have]).ok()?;
        let flat = match have.checked_sub(want) {
            Some(0) => Ok(flat),
            Some(extra) => b.slice_dim(flat, 0, extra / 2..extra / 2 + want),
            None => b.pad_dim(flat, b.scalar_like(flat, 1), 0, 0, (want - have) as i64),
        };
        Some(Item { value: b.reshape(flat.ok()?, dims).ok()?, facts: x.facts.or(Facts::integers(1.0))? })
    }

    pub(super) fn transpose(&mut self, x: Item) -> Option<Item> {
        let permutation = self.permutation(self.ty(x).rank());
        self.add(Op::Transpose(permutation.clone()), &[x], x.facts).filter(|_| !permutation.is_sorted())
    }

    pub(super) fn broadcast(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let rank = ty.rank() + self.below(3);
        let mut mapping: Dims = self.permutation(rank)[..ty.rank()].into();
        if self.chance(0.8) {
            mapping.sort();
        }
        let mut dims = Dims::from_iter(repeat_n(1, rank));
        mapping.iter().zip(&ty.dims).for_each(|(&d, &size)| dims[d] = size);
        for d in 0..rank {
            if dims[d] == 1 {
                dims[d] = self.size(self.recipe.elements / dims.iter().product::<usize>().max(1) / 2);
            }
        }
        self.add(Op::Broadcast { dims, mapping }, &[x], x.facts).filter(|_| rank <= 8)
    }

    pub(super) fn slice(&mut self, x: Item) -> Option<Item> {
        let mut ranges = Vec::new();
        for size in self.ty(x).dims {
            let kept = self.part_of(size);
            let (start, stride) = (self.below(size - kept + 1), self.choose(&[1, 1, 1, 1, 1, 2, 3]));
            ranges.push(SliceDim { start, limit: start + kept, stride });
        }
        self.add(Op::Slice(ranges), &[x], x.facts)
    }

    pub(super) fn reverse(&mut self, x: Item) -> Option<Item> {
        let dims = self.subset(self.ty(x).rank(), 0.6);
        self.add(Op::Reverse(dims), &[x], x.facts)
    }

    pub(super) fn pad(&mut self, x: Item) -> Option<Item> {
        let ty = self.ty(x);
        let fill = self.fresh(&Type::scalar(ty.dtype));
        let mut padding = vec![PadDim::default(); ty.rank()];
        for d in self.subset(ty.rank(), 0.6) {
            let [low, high] = [(); 2].map(|()| self.choose(&[-2, -1, 0, 0, 1, 1, 2, 3, 9]));
            padding[d] = PadDim { low, high, interior: self.choose(&[0, 0, 0, 0, 1, 2]) };
        }
        self.add(Op::Pad(padding), &[x, fill], x.facts.or(fill.facts)?)
    }

    pub(super) fn concatenate(&mut self, x: Item) -> Option<Item> {
        let (ty, mut parts) = (self.ty(x), vec![x]);
        let dim = self.below(ty.rank());
        for _ in 0..self.choose(&[1, 1, 1, 2, 3, 9]) {
            let mut other = ty.clone();
            *other.dims.get_mut(dim)? = self.part_of(*ty.dims.get(dim)?);
            parts.push(self.operand(&other)?);
        }
        parts.shuffle(self.rng);
        let facts = parts.iter().try_fold(x.facts, |facts, part| facts.or(part.facts))?;
        self.add(Op::Concatenate(dim), &parts, facts)
    }

    pub(super) fn dynamic_slice(&mut self, x: Item) -> Option<Item> {
        let (sizes, starts) = self.window_of(x);
        self.add(Op::DynamicSlice(sizes), &[&[x], &starts[..]].concat(), x.facts)
    }

    pub(super) fn update_slice(&mut self, x: Item) -> Option<Item> {
        let (sizes, starts) = self.window_of(x);
        let update = if self.chance(0.4) {
            // The update reads the tensor that it overwrites.
            let from = if self.chance(0.5) { starts.clone() } else { self.window_of(x).1 };
            let old = self.add(Op::DynamicSlice(sizes), &[&[x], &from[..]].concat(), x.facts)?;
            let changed = if self.chance(0.3) { self.reverse(old) } else { self.binary(old) };
            changed.filter(|&new| self.ty(new) == self.ty(old)).unwrap_or(old)
        } else {
            self.operand(&self.ty(x).with_dims(&sizes))?
        };
        self.add(Op::DynamicUpdateSlice, &[&[x, update], &starts[..]].concat(), x.facts.or(update.facts)?)
    }

    pub(super) fn gather(&mut self, x: Item) -> Option<Item> {
        let (dims, slice_sizes, indices) = self.indexing(x);
        self.add(Op::Gather { dims, slice_sizes }, &[x, indices], x.facts)
    }

    pub(super) fn scatter(&mut self, x: Item) -> Option<Item> {
        let (dims, slice_sizes, indices) = self.indexing(x);
        let windows = self.add(Op::Gather { dims: dims.clone(), slice_sizes }, &[x, indices], x.facts)?;
        let (ty, count) = (self.ty(windows), self.ty(indices).count());
        if !self.fits(windows) {
            return None;
        }
        let updates = if self.chance(0.2) { windows } else { self.operand(&ty)? };
        let both = x.facts.or(updates.facts)?;
        let (combiner, facts) =
            match self.choose(&[None, Some(Binary::Add), Some(Binary::Add), Some(Binary::Max)]) {
                None => (self.b.region(vec![Type::scalar(ty.dtype); 2], |_, args| Ok([args[1]])), both),
                Some(op) => {
                    (self.b.combiner(op, ty.dtype), both.reduced(op, count.max(ty.count()) + 1, ty.dtype)?)
                }
            };
        self.add(Op::Scatter { dims, combiner: combiner.ok()? }, &[x, indices, updates], facts)
    }

    pub(super) fn barrier(&mut self, x: Item) -> Option<Item> {
        self.add(Op::Barrier, &[x], x.facts)
    }

    /// Often all of it, or all but a little.
    fn part_of(&mut self, size: usize) -> usize {
        match self.below(4) {
            0 | 1 => size,
            2 => size.saturating_sub(1 + self.below(2)).max(size.min(1)),
            _ => self.size(size).min(size),
        }
    }

    fn window_of(&mut self, x: Item) -> (Dims, Vec<Item>) {
        let dtype = self.index_type();
        let counters: Vec<_> =
            self.items.iter().copied().filter(|&i| self.ty(i) == Type::scalar(dtype)).collect();
        let dims = self.b.dims(x.value);
        let window = |size| {
            let counted = !counters.is_empty() && self.chance(0.6);
            let start =
                if counted { self.choose(&counters) } else { self.indices(Type::scalar(dtype), size) };
            (self.part_of(size), start)
        };
        dims.into_iter().map(window).unzip()
    }

    fn index_type(&mut self) -> DType {
        use DType::*;
        self.choose(&[I32, I32, I32, I32, I32, I64, I64, U32, U64, I8, U8, I16])
    }

    /// Mostly below `size`.
    fn indices(&mut self, ty: Type, size: usize) -> Item {
        let (min, max) = ty.dtype.integer_range();
        let tensor = Tensor::from_fn(ty, |_| match self.below(20) {
            0 => self.choose(&[min, max, -1, size as i128, (1 << 32) + 1]),
            _ => self.rng.random_range(0..size.max(1) as i128),
        });
        self.input(tensor)
    }

    /// Dimension numbers, window sizes and indices for a gather or a scatter.
    fn indexing(&mut self, x: Item) -> (Box<IndexingDims>, Dims, Item) {
        let (ty, mut dims) = (self.ty(x), IndexingDims::default());
        let mut sizes = Dims::from_iter(repeat_n(1, ty.rank()));
        for d in 0..ty.rank() {
            match self.below(8) {
                0 => dims.operand_batch.push(d),
                1..4 => dims.collapsed.push(d),
                _ => sizes[d] = self.part_of(ty.dims[d]),
            }
            let odds = if dims.collapsed.contains(&d) { 0.9 } else { 0.25 };
            if !dims.operand_batch.contains(&d) && self.chance(odds) {
                dims.index_map.push(d);
            }
        }
        dims.index_map.shuffle(self.rng);

        let mut shape = pick(&ty.dims, &dims.operand_batch);
        for _ in 0..self.choose(&[0, 1, 1, 1, 2]) {
            let so_far: usize = sizes.iter().chain(&shape).map(|&size| size.max(1)).product();
            shape.push(self.size(self.recipe.elements / so_far / 2));
        }
        let (batch_rank, parts) = (shape.len(), dims.index_map.len());
        if parts != 1 || self.chance(0.7) {
            shape.push(parts);
        }
        let order = if self.chance(0.3) { self.permutation(shape.len()) } else { (0..shape.len()).collect() };
        let place = |d: usize| order.iter().position(|&from| from == d).unwrap_or(order.len());
        dims.indices_batch = (0..dims.operand_batch.len()).map(place).collect();
        dims.index_vector = place(batch_rank);

        let window_rank = dims.operand_window(ty.rank()).len();
        dims.window = (batch_rank..batch_rank + window_rank).collect();
        if self.chance(0.4) {
            dims.window = self.permutation(batch_rank + window_rank)[..window_rank].into();
            dims.window.sort();
        }
        let room = dims.index_map.iter().map(|&d| ty.dims[d].saturating_sub(sizes[d]) + 1).min().unwrap_or(1);
        let index_type = Type::new(self.index_type(), &pick(&shape, &order));
        (Box::new(dims), sizes, self.indices(index_type, room))
    }
}

/// 0 is its own only factor.
fn prime_factors(mut n: usize) -> Vec<usize> {
    let mut factors = if n == 0 { vec![0] } else { vec![] };
    while let Some(factor) = (2..=n).find(|&factor| n.is_multiple_of(factor)) {
        factors.push(factor);
        n /= factor;
    }
    factors
}
