//! One device's part of the ops that take indices at run time.
//!
//! Where an indexed dimension is split, a device shifts the indices to its own tile. It ignores the
//! writes that miss, and answers the reads that miss with a value that adds nothing to the others'.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Dims, IndexingDims, Op, Region, Result, Type, Value};

use super::Tile;
use super::halo::Want;
use super::local::Local;
use crate::flatten::constant_start;
use crate::layout::Split;
use crate::rule::Role;

impl Local<'_> {
    fn index(&self, number: usize) -> Value {
        self.device.b.scalar(DType::I64, number as i64)
    }

    fn as_index(&self, x: Value) -> Result<Value> {
        let b = self.device.b;
        let x = if b.dtype(x) == DType::U64 { b.min(x, b.scalar_like(x, i64::MAX))? } else { x };
        b.convert(x, DType::I64)
    }

    /// Clamps the starts of slices of dimension `d` as the whole op would, and counts them from this tile.
    fn start_in_tile(&self, start: Value, d: usize, size: usize, tile: usize) -> Result<Value> {
        let b = self.device.b;
        let start = b.clamp(self.index(0), self.as_index(start)?, self.index(self.dims(0)[d] - size))?;
        b.sub(start, self.device.offset(&self.choice.layouts[0][d], tile)?)
    }

    /// The `len` elements of a dimension from `start`, which may lie outside it, where they are `fill`.
    fn shift(&self, x: Value, d: usize, start: Value, len: usize, fill: Value) -> Result<Value> {
        let b = self.device.b;
        let padded = b.pad_dim(x, fill, d, len as i64, len as i64)?;
        self.device.slice_at(padded, d, b.add(start, self.index(len))?, len)
    }

    /// The window of this tile that holds all it has of a slice of these sizes. For each dimension in
    /// `split`, the slice's start counted from the window is returned.
    fn overlap(
        &self,
        x: Value,
        starts: &mut [Value],
        sizes: &mut Dims,
        split: &[usize],
    ) -> Result<Vec<Value>> {
        let (b, tile) = (self.device.b, self.device.b.dims(x));
        let narrow = |&d: &usize| {
            let start = self.start_in_tile(starts[d], d, sizes[d], tile[d])?;
            sizes[d] = sizes[d].min(tile[d]);
            starts[d] = b.clamp(self.index(0), start, self.index(tile[d] - sizes[d]))?;
            b.sub(start, starts[d])
        };
        split.iter().map(narrow).collect()
    }

    pub fn dynamic_slice(&self, x: Value, starts: &[Value]) -> Result<Vec<Tile>> {
        let (b, wanted) = (self.device.b, self.result_tile());
        let split = self.split_dims(0, Role::Reduced).map(|(d, _)| d).collect_vec();
        let (mut starts, mut sizes) = (starts.to_vec(), wanted.clone());
        let shifts = self.overlap(x, &mut starts, &mut sizes, &split)?;
        let mut slice = b.dynamic_slice(x, &starts, &sizes)?;
        for (d, shift) in split.into_iter().zip(shifts) {
            slice = self.shift(slice, d, shift, wanted[d], self.neutral(Binary::Add, b.dtype(x)))?;
        }
        Ok(vec![self.combine(slice, Binary::Add)?])
    }

    pub fn dynamic_update_slice(&self, x: Value, mut update: Value, starts: &[Value]) -> Result<Value> {
        let (device, b) = (self.device, self.device.b);
        let (tile, mut starts) = (b.dims(x), starts.to_vec());
        // A split update is moved under the tiles that it falls on. A whole one is shifted in place.
        let (moved, shifted): (Vec<_>, Vec<_>) =
            self.halo_dims().partition(|&(d, _)| !self.choice.layouts[1][d].is_empty());
        let start = |d: usize| {
            let start =
                constant_start(self.func, self.node.operands[2 + d], self.dims(0)[d] - self.dims(1)[d]);
            start.expect("the rule only splits an update at a constant start") as i64
        };
        for &(d, split) in &moved {
            update =
                device.exchange_halo(update, d, split, Want::shifted(self.dims(1)[d], start(d), tile[d]))?;
        }
        let (shifted, mut sizes) = (shifted.iter().map(|&(d, _)| d).collect_vec(), b.dims(update));
        let shifts = self.overlap(x, &mut starts, &mut sizes, &shifted)?;
        for (&d, &shift) in shifted.iter().zip(&shifts) {
            update = self.shift(update, d, b.neg(shift)?, sizes[d], b.scalar_like(x, 0))?;
        }

        let old = b.dynamic_slice(x, &starts, &sizes)?;
        for (d, split) in moved {
            let from = |part: usize| start(d) - (part * tile[d]) as i64;
            update = device.select_range([update, old], d, split, |part| {
                from(part)..from(part) + self.dims(1)[d] as i64
            })?;
        }
        for (d, shift) in shifted.into_iter().zip(shifts) {
            let index = b.sub(b.iota(Type::new(DType::I64, &[sizes[d]]), 0)?, shift)?;
            update =
                b.select(b.broadcast(self.is_below(index, self.dims(1)[d])?, &sizes, &[d])?, update, old)?;
        }
        b.dynamic_update_slice(x, update, &starts)
    }

    /// Whether each index is from 0 to just short of `limit`.
    fn is_below(&self, index: Value, limit: usize) -> Result<Value> {
        let b = self.device.b;
        b.and(b.ge(index, self.index(0))?, b.lt(index, self.index(limit))?)
    }

    /// Replaces the part of each index that points into a split dimension.
    fn map_indices(
        &self,
        dims: &IndexingDims,
        indices: Value,
        role: Role,
        mut map: impl FnMut(usize, &Split, Value) -> Result<Value>,
    ) -> Result<Value> {
        let b = self.device.b;
        if self.split_dims(0, role).next().is_none() {
            return Ok(indices);
        }
        let indices = self.as_index(indices)?;
        let mut part = |d: usize, part: Value| match self.split_dims(0, role).find(|&(dim, _)| dim == d) {
            Some((_, split)) => map(d, split, part),
            None => Ok(part),
        };
        if let [d] = dims.index_map[..] {
            return part(d, indices);
        }
        let parts = dims
            .index_map
            .iter()
            .enumerate()
            .map(|(i, &d)| part(d, b.slice_dim(indices, dims.index_vector, i..i + 1)?));
        b.concatenate(&parts.collect::<Result<Vec<_>>>()?, dims.index_vector)
    }

    pub fn gather(
        &self,
        dims: &IndexingDims,
        slice_sizes: &[usize],
        x: Value,
        indices: Value,
    ) -> Result<Vec<Tile>> {
        let (b, tile) = (self.device.b, self.device.b.dims(x));
        let mut hits = Vec::new();
        let indices = self.map_indices(dims, indices, Role::Reduced, |d, _, part| {
            let part = self.start_in_tile(part, d, 1, tile[d])?;
            hits.push(self.is_below(part, tile[d])?);
            Ok(part)
        })?;
        let slice_sizes = slice_sizes.iter().zip(&tile).map(|(size, tile)| *size.min(tile)).collect();
        let mut result = b.op(Op::Gather { dims: dims.clone().into(), slice_sizes }, &[x, indices])?;

        let sizes = b.dims(result);
        let listed: Dims = (0..sizes.len()).filter(|d| !dims.window.contains(d)).collect();
        for hit in hits {
            let hit = b.reshape(hit, &listed.iter().map(|&d| sizes[d]).collect::<Dims>())?;
            result =
                b.select(b.broadcast(hit, &sizes, &listed)?, result, self.neutral(Binary::Add, b.dtype(x)))?;
        }
        Ok(vec![self.combine(result, Binary::Add)?])
    }

    pub fn scatter(
        &self,
        dims: &IndexingDims,
        combiner: &Region,
        mut operands: Vec<Value>,
    ) -> Result<Vec<Tile>> {
        let (b, n, x) = (self.device.b, self.node.results.len(), operands[0]);
        operands[n] = self.map_indices(dims, operands[n], Role::Halo, |d, split, part| {
            b.sub(part, self.device.offset(split, b.dims(x)[d])?)
        })?;
        let scatter = Op::Scatter { dims: dims.clone().into(), combiner: combiner.clone() };
        let Some(op) = combiner.as_binary().filter(|_| !self.reduced().is_empty()) else {
            return self.tiles(b.push(scatter, &operands)?);
        };
        // Each device has some of the updates. Only the first of them starts from the operand.
        let neutral = self.neutral(op, b.dtype(x));
        let is_first = self.device.number(DType::Bool, &self.reduced(), |part| (part == 0).into())?;
        let operands =
            [b.select(is_first, x, neutral)?, operands[1], self.fill_padding(2, operands[2], neutral)?];
        Ok(vec![self.combine(b.op(scatter, &operands)?, op)?])
    }
}
