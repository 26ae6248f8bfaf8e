//! From the numbers of rows, panels and depth blocks to byte offsets in each tensor.

use std::cmp::Ordering;

use xlift_passes::contraction::{Axis, Cut, LHS, RHS, WorkUnit, count};

use super::Nest;
use crate::kir::{Builder, Value};

/// A range of rows or panels that is never empty.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Value,
    pub end: Value,
    /// A bound on the length.
    most: usize,
}

impl Span {
    pub fn between(start: Value, end: Value, most: usize) -> Self {
        Self { start, end, most }
    }

    pub fn whole(b: &Builder, size: usize) -> Self {
        Self::between(b.i64(0), b.i64(size), size)
    }

    /// At most `size` from `start`, which is a multiple of `size` past this span's own.
    pub fn part(self, b: &Builder, start: Value, size: usize) -> Self {
        if self.most <= size {
            return self;
        }
        let length = b.as_int(b.sub(self.end, self.start));
        let is_even = size == 1 || length.is_some_and(|length| (length as usize).is_multiple_of(size));
        let end = b.add(start, size);
        Self::between(start, if is_even { end } else { b.min(end, self.end) }, size)
    }
}

/// One loop over the depth within a block.
#[derive(Clone, Copy)]
pub(super) struct DepthLoop {
    pub trips: Value,
    /// The range of trips that a tile needs. The others add only zeros.
    pub live: [Value; 2],
    /// Bounds on `trips` over all blocks.
    pub least: usize,
    pub most: usize,
    /// In elements of each operand.
    pub strides: [isize; 2],
    /// In steps of a packed copy.
    pub packed: usize,
}

#[derive(Clone)]
pub(super) struct DepthBlock {
    pub index: Value,
    /// The byte offset of the first step in each operand.
    pub start: [Value; 2],
    /// The position of the first step along each axis of the depth.
    pub origin: Vec<Value>,
    pub loops: Vec<DepthLoop>,
}

impl DepthBlock {
    pub fn steps(&self, b: &Builder) -> Value {
        b.mul(self.loops[0].trips, self.loops[0].packed)
    }
}

impl Nest<'_> {
    /// Cuts a span into parts of `size`.
    pub(super) fn each_span(&self, span: Span, size: usize, body: impl FnOnce(Span)) {
        if span.most <= size {
            return body(span);
        }
        self.b.each(span.start, span.end, size, |start| body(span.part(self.b, start, size)));
    }

    /// The quotient and remainder by `size` of an index below `groups * size`.
    pub(super) fn divide(&self, index: Value, groups: usize, size: usize) -> (Value, Value) {
        let b = self.b;
        let group = if groups == 1 { b.i64(0) } else { b.udiv(index, size) };
        (group, b.sub(index, b.mul(group, size)))
    }

    pub(super) fn bytes(&self, tensor: usize, elements: isize) -> isize {
        elements * self.layout.dtypes[tensor].bytes() as isize
    }

    /// The byte offset in a tensor of position `index` of some axes.
    pub(super) fn offset(&self, axes: &[Axis], index: Value, tensor: usize) -> Value {
        let b = self.b;
        // Each axis adds how far its step is from where the axis inside it would have gone on.
        let (mut offset, mut inside, mut onward) = (b.i64(0), 1, 0);
        for axis in axes.iter().rev() {
            let jump = axis.strides[tensor] - onward;
            if jump != 0 {
                offset = b.add(offset, b.mul(b.udiv(index, inside), self.bytes(tensor, jump)));
            }
            inside *= axis.size;
            onward = axis.strides[tensor] * axis.size as isize;
        }
        offset
    }

    pub(super) fn row_offset(&self, row: Value, tensor: usize) -> Value {
        self.offset(&self.layout.rows, self.place(row), tensor)
    }

    /// The offset of each row of a tile.
    pub(super) fn row_offsets(&self, strip: Span, tensor: usize) -> Vec<Value> {
        let (b, rows, height) = (self.b, &self.layout.rows, self.schedule.tile_rows);
        let is_full = count(rows).is_multiple_of(height)
            && !matches!(self.kernel.unit, WorkUnit::Rows(each) if !each.is_multiple_of(height));
        let offset = |row: usize| match rows.last() {
            Some(inner) if is_full && inner.size.is_multiple_of(height) && self.kernel.margins.is_none() => {
                let step = self.bytes(tensor, inner.strides[tensor]);
                b.add(self.row_offset(strip.start, tensor), row as isize * step)
            }
            _ if is_full || row == 0 => self.row_offset(b.add(strip.start, row), tensor),
            _ => self.row_offset(b.min(b.add(strip.start, row), b.sub(strip.end, 1)), tensor),
        };
        (0..height).map(offset).collect()
    }

    /// The offset of the first column of a vector.
    pub(super) fn vector_offset(&self, vector: Value, tensor: usize) -> Value {
        let (b, columns, lanes) = (self.b, &self.layout.columns, self.schedule.lanes);
        let (run, outer) = (self.layout.vector_axis(), &columns[..columns.len() - 1]);
        if run.size.is_multiple_of(lanes) {
            return self.offset(columns, b.mul(vector, lanes), tensor);
        }
        let (index, within) = self.divide(vector, count(outer), run.size.div_ceil(lanes));
        let column = b.min(b.mul(within, lanes), run.size - lanes);
        b.add(self.offset(outer, index, tensor), b.mul(column, self.bytes(tensor, run.strides[tensor])))
    }

    /// The offset of each vector of a panel.
    pub(super) fn panel_offsets(&self, panel: Value, tensor: usize) -> Vec<Value> {
        let (b, width, lanes) = (self.b, self.schedule.tile_vectors, self.schedule.lanes);
        let (run, vectors) = (self.layout.vector_axis(), self.layout.vectors(lanes));
        let first = b.mul(panel, width);
        let offset = |i: usize| {
            if run.size.is_multiple_of(width * lanes) {
                let step = self.bytes(tensor, run.strides[tensor]) * lanes as isize;
                b.add(self.vector_offset(first, tensor), i as isize * step)
            } else if i <= (vectors - 1) % width {
                self.vector_offset(b.add(first, i), tensor)
            } else {
                self.vector_offset(b.min(b.add(first, i), vectors - 1), tensor)
            }
        };
        (0..width).map(offset).collect()
    }

    pub(super) fn depth_block(&self, index: Value) -> DepthBlock {
        let (b, Cut { axis, parts }) = (self.b, self.schedule.cut);
        let (outer, inner) = self.layout.depth.split_at(axis);
        let (position, part) = self.divide(index, count(outer), parts);
        let part = if parts == 1 { b.i64(0) } else { part };

        // The first parts are one longer than the others.
        let (least, longer) = (inner[0].size / parts, inner[0].size % parts);
        let boundary =
            |part: Value| b.add(b.mul(part, least), if longer > 0 { b.min(part, longer) } else { b.i64(0) });
        let start = [LHS, RHS].map(|operand| {
            b.add(self.offset(outer, position, operand), self.offset(&inner[..1], boundary(part), operand))
        });
        let whole = |(i, axis): (usize, &Axis)| DepthLoop {
            trips: b.i64(axis.size),
            live: [b.i64(0), b.i64(axis.size)],
            least: axis.size,
            most: axis.size,
            strides: [axis.strides[LHS], axis.strides[RHS]],
            packed: count(&inner[i + 1..]),
        };
        let mut loops: Vec<_> = inner.iter().enumerate().map(whole).collect();
        let trips = if longer > 0 { b.sub(least, b.lt(part, longer)) } else { b.i64(least) };
        loops[0] =
            DepthLoop { trips, live: [b.i64(0), trips], least, most: least + longer.min(1), ..loops[0] };
        let coordinate = |i: usize| match i.cmp(&axis) {
            Ordering::Less => {
                self.divide(b.udiv(position, count(&outer[i + 1..])), count(&outer[..i]), outer[i].size).1
            }
            Ordering::Equal => boundary(part),
            Ordering::Greater => b.i64(0),
        };
        DepthBlock { index, start, origin: (0..self.layout.depth.len()).map(coordinate).collect(), loops }
    }
}
