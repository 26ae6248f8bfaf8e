//! The tiled loop nest that runs every dot and convolution.
//!
//! From the outside in, it walks units of work, blocks of columns, blocks of the depth, strips of rows
//! and panels of columns. Sizes and strides are constants, so loops of one trip vanish as they are built.
//!
//! No edge has code of its own. A tile that would pass the last row repeats that row, and a vector that
//! would pass the last column moves back to end on it. Such a sum is computed twice, to the same bits.

mod access;
mod finish;
mod indices;
mod margins;
mod pack;
mod prefetch;
#[cfg(test)]
mod tests;
mod tile;
mod winograd;

use xlift_passes::contraction::{Contraction, Layout, OUT, Schedule, Scratch, WorkUnit, count};

use self::indices::{DepthBlock, Span};
use self::pack::Source;
use crate::kernel::KernelCall;
use crate::kir::{Builder, Unit, Value};

pub fn emit(kernel: &Contraction, call: &KernelCall, b: &Builder, unit: &Unit) {
    let Contraction { layout, schedule, .. } = kernel;
    let nest = Nest { b, unit, kernel, layout, schedule, scratch: kernel.scratch(), memory: call.scratch };
    let mut pointers = call.pointers.clone();
    pointers[OUT..].rotate_right(1);
    if let Some(border) = &kernel.border {
        b.when(b.eq(call.lo, 0), || nest.fill_border(border, pointers[OUT]));
        pointers[OUT] = b.index(pointers[OUT], border.inside, layout.dtypes[OUT].bytes());
    }
    nest.units(&pointers, call.lo, call.hi);
}

struct Nest<'a> {
    b: &'a Builder,
    unit: &'a Unit,
    kernel: &'a Contraction,
    layout: &'a Layout,
    schedule: &'a Schedule,
    scratch: Scratch,
    /// The address of the scratch memory.
    memory: Value,
}

/// Some rows and panels of one product of the batch.
struct Block<'a> {
    /// Where the product starts in each tensor.
    pointers: &'a [Value],
    rows: Span,
    panels: Span,
}

impl Nest<'_> {
    fn units(&self, pointers: &[Value], lo: Value, hi: Value) {
        let (b, schedule) = (self.b, self.schedule);
        let (rows, panels) = (count(&self.layout.rows), schedule.panels(self.layout));
        let product = |index: Value| -> Vec<Value> {
            let at = |(tensor, &pointer)| b.add(pointer, self.offset(&self.layout.batch, index, tensor));
            pointers.iter().enumerate().map(at).collect()
        };
        let all_columns = |pointers: &[Value], rows: Span| {
            self.each_span(Span::whole(b, panels), schedule.block_panels, |panels| {
                self.block(&Block { pointers, rows, panels });
            });
        };
        match self.kernel.unit {
            WorkUnit::Products(each) => b.each(b.mul(lo, each), b.mul(hi, each), 1, |index| {
                let pointers = product(index);
                self.each_span(Span::whole(b, rows), schedule.block_rows, |rows| {
                    all_columns(&pointers, rows)
                });
            }),
            WorkUnit::Rows(each) => {
                let (per_product, products) = (rows.div_ceil(each), count(&self.layout.batch));
                self.each_run([lo, hi], products, per_product, |index, units| {
                    let pointers = product(index);
                    let rows =
                        Span::between(b.mul(units.start, each), b.min(b.mul(units.end, each), rows), rows);
                    self.each_span(rows, schedule.block_rows, |rows| all_columns(&pointers, rows));
                });
            }
            WorkUnit::Panel => {
                let row_blocks = rows.div_ceil(schedule.block_rows);
                self.each_run([lo, hi], count(&self.layout.batch) * row_blocks, panels, |index, panels| {
                    let (index, row_block) = self.divide(index, count(&self.layout.batch), row_blocks);
                    let pointers = &product(index);
                    let rows = Span::whole(b, rows).part(
                        b,
                        b.mul(row_block, schedule.block_rows),
                        schedule.block_rows,
                    );
                    self.each_span(panels, schedule.block_panels, |panels| {
                        self.block(&Block { pointers, rows, panels });
                    });
                });
            }
        }
    }

    /// Cuts a range of units, which count through `groups` groups of `size`, at the ends of the groups.
    fn each_run(&self, [lo, hi]: [Value; 2], groups: usize, size: usize, body: impl FnOnce(Value, Span)) {
        let b = self.b;
        if groups == 1 {
            return body(b.i64(0), if size == 1 { Span::whole(b, 1) } else { Span::between(lo, hi, size) });
        }
        b.each(b.udiv(lo, size), b.udiv(b.add(hi, size - 1), size), 1, |group| {
            let first = b.mul(group, size);
            let run = Span::between(b.max(b.sub(lo, first), 0), b.min(b.sub(hi, first), size), size);
            body(group, if size == 1 { Span::whole(b, 1) } else { run });
        });
    }

    fn block(&self, block: &Block) {
        let (b, schedule) = (self.b, self.schedule);
        let blocks = schedule.cut.blocks(&self.layout.depth);
        b.each(0, blocks, 1, |index| {
            let depth = self.depth_block(index);
            if schedule.pack_rhs {
                self.pack_panels(block, &depth);
            }
            self.each_span(block.rows, schedule.tile_rows, |strip| {
                let (lhs, depth) = (self.strip_source(block, &depth, strip), self.live_part(&depth, strip));
                b.each(block.panels.start, block.panels.end, 1, |panel| {
                    self.multiply(block, &depth, strip, &lhs, panel)
                });
                if !self.finishes_in_registers() {
                    b.when(b.eq(index, blocks - 1), || self.finish_rows(block, strip));
                }
            });
        });
    }

    /// Where the sums of some rows are kept. With one block of depth, every strip has the same place.
    fn sums(&self, block: &Block, rows: Span) -> Value {
        match self.schedule.cut.blocks(&self.layout.depth) {
            1 => self.memory,
            _ => self.b.index(self.memory, self.b.sub(rows.start, block.rows.start), self.scratch.sums_row),
        }
    }

    /// Multiplies a strip by a panel, and adds the tile to the sums.
    fn multiply(&self, block: &Block, depth: &DepthBlock, strip: Span, lhs: &Source, panel: Value) {
        let (b, schedule, sums) = (self.b, self.schedule, self.sums(block, strip));
        self.prefetch_epilogue(block, depth, strip, panel);
        let (rhs, ahead) =
            (self.panel_source(block, depth, panel), self.lookahead(block, depth, strip, panel));
        let mut tile = self.tile(depth, [lhs, &rhs], panel, ahead);
        if self.finishes_in_registers() {
            return self.finish_tile(block, strip, panel, &tile);
        }
        let vector_bytes = tile[0].ty().bytes();
        let first = b.index(sums, b.sub(panel, block.panels.start), schedule.tile_vectors * vector_bytes);
        let address = |i: usize| {
            let (row, vector) = (i / schedule.tile_vectors, i % schedule.tile_vectors);
            b.add(first, row * self.scratch.sums_row + vector * vector_bytes)
        };
        // Each block's sum starts from zero, which keeps the rounding error of a long one small.
        let add_earlier =
            || tile.iter().enumerate().map(|(i, &x)| b.add(x, b.load(x.ty(), address(i)))).collect();
        tile = b.if_(depth.index, add_earlier, || tile.clone());
        tile.iter().enumerate().for_each(|(i, &sum)| b.store(address(i), sum));
    }
}
