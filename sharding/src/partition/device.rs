//! The vocabulary of a per-device program: numbers that depend on the device, masks and collectives.

use std::cell::RefCell;
use std::ops::Range;

use itertools::Itertools;
use xlift_hlo::{Builder, Collective, CollectiveKind, DType, Op, Region, Result, Tensor, Type, Value};

use crate::Exchange;
use crate::grid::Grid;
use crate::layout::{Atom, part_at, parts};

#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub b: &'a Builder,
    pub grid: &'a Grid,
    pub log: &'a RefCell<Vec<Exchange>>,
    pub in_loop: bool,
    pub runs: usize,
}

impl Device<'_> {
    /// A scalar that is a function of the part of `split` that this device holds.
    pub fn number(&self, dtype: DType, split: &[Atom], of_part: impl Fn(usize) -> i64) -> Result<Value> {
        let b = self.b;
        let table = (0..self.grid.size())
            .map(|device| of_part(part_at(split, self.grid.position(device))))
            .collect_vec();
        if let Ok(&number) = table.iter().all_equal_value() {
            return Ok(b.scalar(dtype, number));
        }
        let table = b.constant(Tensor::from_fn(Type::new(dtype, &[table.len()]), |device| table[device]));
        b.reshape(b.dynamic_slice(table, &[b.op(Op::DeviceId, &[])?], &[1])?, &[])
    }

    /// The index of the first element of this device's tile, as an `I64`.
    pub fn offset(&self, split: &[Atom], tile: usize) -> Result<Value> {
        self.number(DType::I64, split, |part| (part * tile) as i64)
    }

    pub fn iota(&self, tile: &Type, dim: usize, split: &[Atom]) -> Result<Value> {
        let (b, size) = (self.b, tile.dims[dim]);
        if split.is_empty() {
            return b.iota(tile.clone(), dim);
        }
        let dtype = index_type(size * parts(split));
        let offset = self.number(dtype, split, |part| (part * size) as i64)?;
        let indices = b.add(b.iota(Type::new(dtype, &[size]), 0)?, offset)?;
        b.broadcast(b.convert(indices, tile.dtype)?, &tile.dims, &[dim])
    }

    /// Takes `inside` within a range of one dimension, which depends on the part, and `outside` elsewhere.
    pub fn select_range(
        &self,
        [inside, outside]: [Value; 2],
        dim: usize,
        split: &[Atom],
        range: impl Fn(usize) -> Range<i64>,
    ) -> Result<Value> {
        let (b, dims) = (self.b, self.b.dims(inside));
        let (size, dtype) = (dims[dim] as i64, index_type(dims[dim]));
        if (0..parts(split)).all(|part| range(part).start <= 0 && range(part).end >= size) {
            return Ok(inside);
        }
        let index = b.iota(Type::new(dtype, &[dims[dim]]), 0)?;
        let from = b.ge(index, self.number(dtype, split, |part| range(part).start.clamp(0, size))?)?;
        let until = b.lt(index, self.number(dtype, split, |part| range(part).end.clamp(0, size))?)?;
        b.select(b.broadcast(b.and(from, until)?, &dims, &[dim])?, inside, outside)
    }

    /// Overwrites the padding of a dimension whose whole size is `size`.
    pub fn fill_padding(
        &self,
        x: Value,
        fill: Value,
        dim: usize,
        split: &[Atom],
        size: usize,
    ) -> Result<Value> {
        let tile = self.b.dims(x)[dim] as i64;
        self.select_range([x, fill], dim, split, |part| 0..size as i64 - part as i64 * tile)
    }

    /// Cuts a dimension to a size, or pads it with zeros.
    pub fn resize(&self, x: Value, dim: usize, size: usize) -> Result<Value> {
        let now = self.b.dims(x)[dim];
        match size.checked_sub(now) {
            Some(0) => Ok(x),
            Some(more) => self.b.pad_dim(x, self.b.scalar_like(x, 0), dim, 0, more as i64),
            None => self.b.slice_dim(x, dim, 0..size),
        }
    }

    /// Slices one dimension from a start that is known at run time.
    pub fn slice_at(&self, x: Value, dim: usize, start: Value, size: usize) -> Result<Value> {
        let mut sizes = self.b.dims(x);
        let mut starts = vec![self.b.scalar_like(start, 0); sizes.len()];
        (starts[dim], sizes[dim]) = (start, size);
        self.b.dynamic_slice(x, &starts, &sizes)
    }

    /// A collective among the devices that differ only along `split`.
    pub fn among(
        &self,
        split: &[Atom],
        kind: CollectiveKind,
        combiner: Option<Region>,
        x: Value,
    ) -> Result<Value> {
        self.collective(Collective { kind, groups: self.grid.groups(split), combiner }, x, false)
    }

    /// Sends tiles from source to target positions.
    pub fn permute(&self, x: Value, pairs: impl Iterator<Item = (usize, usize)>) -> Result<Value> {
        let groups =
            pairs.map(|(source, target)| vec![self.grid.device(source), self.grid.device(target)]).collect();
        self.collective(Collective { kind: CollectiveKind::Permute, groups, combiner: None }, x, false)
    }

    pub fn collective(&self, collective: Collective, x: Value, gathers_whole: bool) -> Result<Value> {
        let result = self.b.op(Op::Collective(collective.clone().into()), &[x])?;
        let (operand, ty) = (self.b.ty(x), self.b.ty(result));
        self.log.borrow_mut().push(Exchange {
            kind: collective.kind.name(),
            bytes: ty.bytes().max(operand.bytes()),
            ty,
            devices: collective.groups.iter().map(Vec::len).max().unwrap_or(0),
            gathers_whole,
            in_loop: self.in_loop,
            runs: self.runs,
            origin: self.b.origin(),
            collective,
            operand,
        });
        Ok(result)
    }
}

fn index_type(size: usize) -> DType {
    if i32::try_from(size).is_ok() { DType::I32 } else { DType::I64 }
}
