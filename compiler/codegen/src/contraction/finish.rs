//! Runs the epilogue on finished sums, and stores its results.

use xlift_hlo::Op;
use xlift_passes::contraction::{Border, OUT};

use super::access::{load_strided, store_strided};
use super::indices::Span;
use super::{Block, Nest};
use crate::element;
use crate::kir::Value;

impl Nest<'_> {
    /// Whether tiles go straight to the output. That takes a copy of the epilogue for each register,
    /// so there must be next to none.
    pub(super) fn finishes_in_registers(&self) -> bool {
        self.schedule.cut.blocks(&self.layout.depth) == 1
            && self.schedule.pack_lhs.is_none()
            && !self.schedule.is_long
            && self.layout.vector_axis().strides[OUT] == 1
            && self.kernel.epilogue.nodes().iter().all(|node| matches!(node.op, Op::Constant(_)))
    }

    pub(super) fn finish_tile(&self, block: &Block, strip: Span, panel: Value, tile: &[Value]) {
        let b = self.b;
        let offsets: Vec<_> = (OUT..block.pointers.len())
            .map(|tensor| {
                (block.pointers[tensor], self.row_offsets(strip, tensor), self.panel_offsets(panel, tensor))
            })
            .collect();
        for (row, sums) in tile.chunks(self.schedule.tile_vectors).enumerate() {
            for (i, &sum) in sums.iter().enumerate() {
                let at = |(first, rows, vectors): &(Value, Vec<Value>, Vec<Value>)| {
                    b.add(b.add(*first, rows[row]), vectors[i])
                };
                self.finish(sum, &offsets.iter().map(at).collect::<Vec<_>>());
            }
        }
    }

    /// Finishes rows whose sums are in scratch memory.
    pub(super) fn finish_rows(&self, block: &Block, rows: Span) {
        let (b, width, lanes) = (self.b, self.schedule.tile_vectors, self.schedule.lanes);
        let ty = self.sum_elem().x(lanes);
        let first = b.mul(block.panels.start, width);
        let end = b.min(b.mul(block.panels.end, width), self.layout.vectors(lanes));
        let sums = b.sub(self.sums(block, rows), b.mul(first, ty.bytes()));
        let finish = |row: Value, vector: Value| {
            let at = |tensor: usize| {
                let row = b.add(block.pointers[tensor], self.row_offset(row, tensor));
                b.add(row, self.vector_offset(vector, tensor))
            };
            let sums = b.index(sums, b.sub(row, rows.start), self.scratch.sums_row);
            let sum = b.load(ty, b.index(sums, vector, ty.bytes()));
            self.finish(sum, &(OUT..block.pointers.len()).map(at).collect::<Vec<_>>());
        };
        // The inner loop is the one that stays within the output's cache lines.
        if self.layout.rows.last().is_some_and(|axis| axis.strides[OUT] == 1) {
            b.each(first, end, 1, |vector| b.each(rows.start, rows.end, 1, |row| finish(row, vector)));
        } else {
            b.each(rows.start, rows.end, 1, |row| b.each(first, end, 1, |vector| finish(row, vector)));
        }
    }

    pub(super) fn fill_border(&self, border: &Border, output: Value) {
        let (b, dtype) = (self.b, border.fill.dtype());
        let fill = element::constant(b, dtype, border.fill.bits(0) as u64);
        for slab in &border.slabs {
            let lanes = Some(self.schedule.full_lanes)
                .filter(|&lanes| slab.length.is_multiple_of(lanes))
                .unwrap_or(1);
            b.each(0, slab.count, 1, |run| {
                let first = b.index(output, b.add(b.mul(run, slab.stride), slab.start), dtype.bytes());
                b.each(0, slab.length, lanes, |i| {
                    element::store(b, dtype, b.index(first, i, dtype.bytes()), b.splat(fill, lanes), lanes);
                });
            });
        }
    }

    /// Finishes one vector, given its address in the output and in each extra.
    fn finish(&self, sum: Value, addresses: &[Value]) {
        let (b, dtypes, strides) =
            (self.b, &self.layout.dtypes[OUT..], &self.layout.vector_axis().strides[OUT..]);
        let extra = |i: usize| load_strided(b, dtypes[i], addresses[i], strides[i], sum.lanes());
        let args: Vec<_> = [sum].into_iter().chain((1..addresses.len()).map(extra)).collect();
        let result = element::apply_func(b, &self.kernel.epilogue, &args)[0];
        store_strided(b, dtypes[0], addresses[0], strides[0], b.splat(result, sum.lanes()));
    }
}
