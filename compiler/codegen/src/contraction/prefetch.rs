//! Fetches, while a tile keeps the multipliers busy, what packing and the epilogue would otherwise wait for.
//!
//! Addresses here are guesses, which may lie outside any tensor.

use xlift_passes::contraction::{Ahead, CACHE_LINE, OUT, RHS, count};

use super::indices::{DepthBlock, Span};
use super::{Block, Nest};
use crate::kir::{Builder, Value};

/// The bytes by which prefetching leads a panel that is read from end to end.
const DISTANCE: isize = 2048;

/// The steps of the right operand that one tile prefetches.
pub(super) struct Lookahead {
    /// The cache lines of the first of them.
    lines: Vec<Value>,
    stride: isize,
    /// The tile takes this many steps, a power of two, for each one that it fetches.
    pub period: usize,
}

impl Lookahead {
    pub fn prefetch(&self, b: &Builder, step: Value) {
        let offset = b.mul(b.udiv(step, self.period), self.stride);
        self.lines.iter().for_each(|&line| b.prefetch(b.add(line, offset)));
    }
}

impl Nest<'_> {
    pub(super) fn lookahead(
        &self,
        block: &Block,
        depth: &DepthBlock,
        strip: Span,
        panel: Value,
    ) -> Option<Lookahead> {
        let (b, layout, schedule) = (self.b, self.layout, self.schedule);
        let (ahead, stride) = schedule.lookahead?;
        let (stride, steps) = (self.bytes(RHS, stride), schedule.cut.steps(&layout.depth));
        let vector_bytes = self.bytes(RHS, layout.vector_axis().strides[RHS]) as usize * schedule.lanes;
        let lines = |start: Value, panel: Value| {
            let vectors =
                self.panel_offsets(panel, RHS).into_iter().step_by((CACHE_LINE / vector_bytes).max(1));
            vectors.map(|x| b.add(b.add(block.pointers[RHS], start), x)).collect()
        };
        if ahead == Ahead::Steps {
            let period = (CACHE_LINE / stride.unsigned_abs().max(1)).next_power_of_two();
            let start = b.add(depth.start[RHS], DISTANCE * stride.signum());
            return Some(Lookahead { lines: lines(start, panel), stride: stride * period as isize, period });
        }

        // The strips divide the steps of the next block among them.
        let strips = count(&layout.rows).min(schedule.block_rows).div_ceil(schedule.tile_rows);
        let period = 1 << strips.ilog2();
        let is_last = b.eq(depth.index, schedule.cut.blocks(&layout.depth) - 1);
        let later =
            b.min(b.add(panel, b.sub(block.panels.end, block.panels.start)), schedule.panels(layout) - 1);
        let start = b.select(is_last, 0, b.add(depth.start[RHS], steps as isize * stride));
        let turn = b.min(b.udiv(b.sub(strip.start, block.rows.start), schedule.tile_rows), period - 1);
        let share = b.add(start, b.mul(turn, steps.div_ceil(period) as isize * stride));
        Some(Lookahead { lines: lines(share, b.select(is_last, later, panel)), stride, period })
    }

    pub(super) fn prefetch_epilogue(&self, block: &Block, depth: &DepthBlock, strip: Span, panel: Value) {
        let (b, layout, schedule) = (self.b, self.layout, self.schedule);
        let Some(rows) = layout.rows.last() else { return };
        if !schedule.prefetch_epilogue || self.finishes_in_registers() {
            return;
        }
        let is_whole =
            |&tensor: &usize| rows.strides[tensor] != 0 && layout.vector_axis().strides[tensor] == 1;
        b.when(b.eq(depth.index, schedule.cut.blocks(&layout.depth) - 1), || {
            for tensor in (OUT..block.pointers.len()).filter(is_whole) {
                let corner = b.add(block.pointers[tensor], self.row_offset(strip.start, tensor));
                let corner = b.add(corner, self.vector_offset(b.mul(panel, schedule.tile_vectors), tensor));
                let width = self.bytes(tensor, (schedule.tile_vectors * schedule.lanes) as isize);
                for row in 0..schedule.tile_rows as isize {
                    for line in (0..width).step_by(CACHE_LINE) {
                        b.prefetch(b.add(corner, row * self.bytes(tensor, rows.strides[tensor]) + line));
                    }
                }
            }
        });
    }
}
