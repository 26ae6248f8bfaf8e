//! Runs the epilogue on finished sums, and stores its results.

use xlift_hlo::Op;
use xlift_passes::contraction::OUT;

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

    /// Finishes a strip whose sums are in scratch memory.
    pub(super) fn finish_strip(&self, block: &Block, strip: Span, sums: Value) {
        let (b, width, lanes) = (self.b, self.schedule.tile_vectors, self.schedule.lanes);
        let ty = self.sum_elem().x(lanes);
        let first = b.mul(block.panels.start, width);
        let end = b.min(b.mul(block.panels.end, width), self.layout.vectors(lanes));
        b.each(strip.start, strip.end, 1, |row| {
            let sums = b.index(sums, b.sub(row, strip.start), self.scratch.sums_row);
            let sums = b.sub(sums, b.mul(first, ty.bytes()));
            b.each(first, end, 1, |vector| {
                let at = |tensor: usize| {
                    let row = b.add(block.pointers[tensor], self.offset(&self.layout.rows, row, tensor));
                    b.add(row, self.vector_offset(vector, tensor))
                };
                let sum = b.load(ty, b.index(sums, vector, ty.bytes()));
                self.finish(sum, &(OUT..block.pointers.len()).map(at).collect::<Vec<_>>());
            });
        });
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
