//! Register tiles: the sums of some rows and vectors of columns over one block of the depth.

use itertools::Itertools;
use xlift_passes::contraction::{Form, LHS, RHS};

use super::Nest;
use super::indices::{DepthBlock, DepthLoop};
use super::pack::Source;
use super::prefetch::Lookahead;
use crate::kir::{Mem, Value};

/// An innermost loop is unrolled entirely if it has no more multiply-adds than this, as the taps along
/// one row of a small window do.
const MAX_UNROLLED: usize = 36;

/// A step of a block: its byte offset in either operand, and its number.
type Position = [Value; 3];
const NUMBER: usize = 2;

/// Runs the innermost loop from a position, and returns the new sums.
type Innermost<'a> = dyn Fn(DepthLoop, Position, &[Value]) -> Vec<Value> + 'a;

impl Nest<'_> {
    /// One vector of sums for each vector of the panel, row after row.
    pub(super) fn tile(
        &self,
        depth: &DepthBlock,
        sources: [&Source; 2],
        panel: Value,
        ahead: Option<Lookahead>,
    ) -> Vec<Value> {
        match self.schedule.form {
            _ if self.schedule.winograd => self.winograd_tile(depth, sources, ahead),
            Form::Outer | Form::Lanewise => self.outer_tile(depth, sources, panel, ahead),
            Form::Inner => self.inner_tile(depth, sources),
        }
    }

    fn outer_tile(
        &self,
        depth: &DepthBlock,
        sources: [&Source; 2],
        panel: Value,
        ahead: Option<Lookahead>,
    ) -> Vec<Value> {
        let (b, schedule, strides) = (self.b, self.schedule, &self.layout.vector_axis().strides);
        let (width, lanes, copies) = (schedule.tile_vectors, schedule.lanes, schedule.copies);
        let size = schedule.tile_rows * width;
        let lhs_columns =
            if schedule.form == Form::Lanewise { self.panel_offsets(panel, LHS) } else { Vec::new() };
        let ty = if schedule.is_long { self.sum_elem().x(lanes).long() } else { self.sum_elem().x(lanes) };
        let load = |operand: usize, address: Value, turn: usize| match sources[operand].packed {
            _ if operand == RHS && schedule.is_long => b.load(ty, address),
            Some(_) => b.load(self.sum_elem().x(if operand == LHS { 1 } else { lanes }), address),
            None if self.widens_by_adding(operand, turn) => {
                self.load_by_adding(operand, address, strides[operand], lanes)
            }
            None => self.load_operand(operand, address, strides[operand], lanes),
        };
        let step = |offsets: Position, sums: &mut [Value]| {
            // Each operand is loaded at its first use, which takes the fewest registers.
            let mut vectors = Vec::new();
            for (&start, sums) in sources[LHS].starts.iter().zip(sums.chunks_mut(width)) {
                let row = b.add(start, offsets[LHS]);
                let shared = lhs_columns.is_empty().then(|| b.constant(ty, load(LHS, row, 0)));
                for (i, sum) in sums.iter_mut().enumerate() {
                    if vectors.len() == i {
                        vectors.push(load(RHS, b.add(sources[RHS].starts[i], offsets[RHS]), i));
                    }
                    let lhs = shared.unwrap_or_else(|| load(LHS, b.add(row, lhs_columns[i]), 0));
                    *sum = self.multiply_add(lhs, vectors[i], *sum);
                }
            }
        };

        let zeros = vec![b.constant(ty, 0); size * copies];
        let sums = self.accumulate(&depth.loops, sources, [b.i64(0); 3], &zeros, &|inner, offsets, sums| {
            let unroll = match inner.most {
                trips if inner.least != trips => 1,
                trips if trips * size <= MAX_UNROLLED => trips,
                trips if copies == 1 && (trips >= 64 || (trips >= 8 && trips.is_multiple_of(2))) => 2,
                _ => copies,
            };
            let steps = |first: Value, count: usize, sums: &[Value]| {
                let mut sums = sums.to_vec();
                for i in 0..count {
                    let offsets = self.advance(offsets, sources, inner, b.add(first, i));
                    if let Some(ahead) = ahead.as_ref().filter(|ahead| i % ahead.period == 0) {
                        ahead.prefetch(b, offsets[NUMBER]);
                    }
                    step(offsets, &mut sums[i % copies * size..][..size]);
                }
                sums
            };
            let even = b.sub(inner.trips, inner.most % unroll);
            let end = if inner.live[1] == inner.trips { even } else { b.min(inner.live[1], even) };
            let start = b.mul(b.udiv(inner.live[0], unroll), unroll);
            let sums = b.for_(start, end, unroll, sums, |first, sums| steps(first, unroll, sums));
            steps(even, inner.most % unroll, &sums)
        });
        (0..size).map(|i| self.total(sums.iter().copied().skip(i).step_by(size))).collect()
    }

    /// Keeps a vector of partial sums for each row and column, and adds up its lanes at the end.
    fn inner_tile(&self, depth: &DepthBlock, sources: [&Source; 2]) -> Vec<Value> {
        let (b, columns, lanes) = (self.b, self.schedule.lanes, self.schedule.full_lanes);
        let (rows, apart) = (&sources[LHS].starts, self.bytes(RHS, self.layout.vector_axis().strides[RHS]));
        let step = |offsets: Position, sums: &mut [Value], count: usize| {
            let load = |operand: usize, start, turn: usize| match (
                sources[operand].packed,
                b.add(start, offsets[operand]),
            ) {
                (Some(_), address) => b.load(Mem::new(self.sum_elem().x(lanes)).count(count), address),
                (None, address) if count == lanes && self.widens_by_adding(operand, turn) => {
                    self.load_by_adding(operand, address, 1, lanes)
                }
                (None, address) => self.load_contiguous(operand, address, lanes, count),
            };
            let lhs: Vec<_> = rows.iter().map(|&row| load(LHS, row, 0)).collect();
            for column in 0..columns {
                let rhs = load(RHS, b.add(sources[RHS].starts[0], column as isize * apart), column);
                for (&lhs, sum) in lhs.iter().zip(sums[column..].iter_mut().step_by(columns)) {
                    *sum = self.multiply_add(lhs, rhs, *sum);
                }
            }
        };
        let zeros = vec![b.constant(self.sum_elem().x(lanes), 0); rows.len() * columns];
        let sums = self.accumulate(&depth.loops, sources, [b.i64(0); 3], &zeros, &|inner, offsets, sums| {
            let even = inner.most / lanes * lanes;
            let mut sums = b.for_(0, even, lanes, sums, |first, sums| {
                let mut sums = sums.to_vec();
                step(self.advance(offsets, sources, inner, first), &mut sums, lanes);
                sums
            });
            if even < inner.most {
                step(self.advance(offsets, sources, inner, b.i64(even)), &mut sums, inner.most - even);
            }
            sums
        });
        let across = |row: &[Value]| match row {
            &[only] => b.fold_lanes(only, |x, y| b.add(x, y)),
            _ => {
                let narrow = |&sum| self.total((0..lanes).step_by(columns).map(|i| b.slice(sum, i, columns)));
                self.total(b.transpose(&row.iter().map(narrow).collect::<Vec<_>>()).into_iter())
            }
        };
        sums.chunks(columns).map(across).collect()
    }

    /// Carries `sums` through all loops but the last, which `innermost` runs.
    fn accumulate(
        &self,
        loops: &[DepthLoop],
        sources: [&Source; 2],
        offsets: Position,
        sums: &[Value],
        innermost: &Innermost,
    ) -> Vec<Value> {
        if let &[inner] = loops {
            return innermost(inner, offsets, sums);
        }
        self.b.for_(loops[0].live[0], loops[0].live[1], 1, sums, |i, sums| {
            self.accumulate(
                &loops[1..],
                sources,
                self.advance(offsets, sources, loops[0], i),
                sums,
                innermost,
            )
        })
    }

    fn advance(&self, offsets: Position, sources: [&Source; 2], along: DepthLoop, steps: Value) -> Position {
        [LHS, RHS, NUMBER].map(|i| {
            let stride = match sources.get(i).map_or(Some(1), |source| source.packed) {
                Some(step) => (along.packed * step) as isize,
                None => self.bytes(i, along.strides[i]),
            };
            self.b.add(offsets[i], self.b.mul(steps, stride))
        })
    }

    fn total(&self, terms: impl Iterator<Item = Value>) -> Value {
        terms.tree_reduce(|x, y| self.b.add(x, y)).expect("a sum has a term")
    }
}
