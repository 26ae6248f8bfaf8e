//! Says where a tile finds its operands, and copies them to scratch memory first if the schedule asks.

use xlift_passes::contraction::{CACHE_LINE, LHS, MAX_TILE_ROWS, RHS, StripPacking, count};

use super::indices::{DepthBlock, DepthLoop, Span};
use super::{Block, Nest};
use crate::kir::{Builder, Value};

/// The rows of a strip, or the vectors of a panel.
pub(super) struct Source {
    /// The address of the first step of each.
    pub starts: Vec<Value>,
    /// The bytes from one step of a packed copy to the next. `None` for the operand itself.
    pub packed: Option<usize>,
}

impl Nest<'_> {
    /// A panel holds one step after another, each with all of its vectors.
    pub(super) fn pack_panels(&self, block: &Block, depth: &DepthBlock) {
        let (b, lanes) = (self.b, self.schedule.lanes);
        let (step, vector_bytes) = (self.panel_step(), lanes * self.layout.sum.bytes());
        let (stride, operand) =
            (self.layout.vector_axis().strides[RHS], b.add(block.pointers[RHS], depth.start[RHS]));
        let loops = merged(b, &depth.loops, RHS);
        let contiguous = |l: &DepthLoop| self.layout.is_contiguous(RHS, l.strides[RHS]) && l.least >= lanes;
        match loops
            .iter()
            .position(contiguous)
            .filter(|_| lanes > 1 && !self.layout.is_contiguous(RHS, stride))
        {
            None => {
                let each_panel = |body: &dyn Fn(Value)| b.each(block.panels.start, block.panels.end, 1, body);
                let each_step =
                    |body: &dyn Fn([Value; 2])| self.each_step(&loops, RHS, [operand, b.i64(0)], step, body);
                let copy = |panel: Value, [from, to]: [Value; 2]| {
                    let to = b.add(self.packed_panel(block, panel), to);
                    for (i, offset) in self.panel_offsets(panel, RHS).into_iter().enumerate() {
                        let vector = self.load_operand(RHS, b.add(from, offset), stride, lanes);
                        b.store(b.add(to, i * vector_bytes), vector);
                    }
                };
                // The operand is read in its own order.
                if self.layout.has_close_steps() {
                    each_panel(&|panel| each_step(&|ends| copy(panel, ends)));
                } else {
                    each_step(&|ends| each_panel(&|panel| copy(panel, ends)));
                }
            }
            Some(position) => {
                let mut outer = loops;
                let along = outer.remove(position);
                let (width, last) = (self.schedule.tile_vectors, self.layout.vectors(lanes) - 1);
                b.each(block.panels.start, block.panels.end, 1, |panel| {
                    b.each(0, width, 1, |i| {
                        let vector = b.min(b.add(b.mul(panel, width), i), last);
                        let from = b.add(operand, self.vector_offset(vector, RHS));
                        let to = b.index(self.packed_panel(block, panel), i, vector_bytes);
                        self.each_step(&outer, RHS, [from, to], step, &|ends| {
                            self.each_vector(along, RHS, lanes, ends, step, |ends| {
                                self.transpose(ends, along.packed * step);
                            });
                        });
                    });
                });
            }
        }
        if self.schedule.winograd {
            b.each(block.panels.start, block.panels.end, 1, |panel| {
                self.add_column_terms(depth, &self.panel_source(block, depth, panel));
            });
        }
    }

    /// Copies a square of the right operand that is contiguous along the depth.
    fn transpose(&self, [from, to]: [Value; 2], step: usize) {
        let (b, lanes) = (self.b, self.schedule.lanes);
        let stride = self.bytes(RHS, self.layout.vector_axis().strides[RHS]);
        let column = |i| self.load_contiguous(RHS, b.add(from, i as isize * stride), lanes, lanes);
        for (i, vector) in b.transpose(&(0..lanes).map(column).collect::<Vec<_>>()).into_iter().enumerate() {
            b.store(b.add(to, i * step), vector);
        }
    }

    pub(super) fn panel_source(&self, block: &Block, depth: &DepthBlock, panel: Value) -> Source {
        let (b, width) = (self.b, self.schedule.tile_vectors);
        if self.schedule.pack_rhs {
            let (first, step) = (self.packed_panel(block, panel), self.panel_step());
            return Source {
                starts: (0..width).map(|i| b.add(first, i * step / width)).collect(),
                packed: Some(step),
            };
        }
        let first = b.add(block.pointers[RHS], depth.start[RHS]);
        Source {
            starts: self.panel_offsets(panel, RHS).iter().map(|&x| b.add(first, x)).collect(),
            packed: None,
        }
    }

    /// Packs the strip if the schedule asks for that.
    pub(super) fn strip_source(&self, block: &Block, depth: &DepthBlock, strip: Span) -> Source {
        let (b, word, height) = (self.b, self.layout.sum.bytes(), self.schedule.tile_rows);
        let (operand, packed) =
            (b.add(block.pointers[LHS], depth.start[LHS]), b.add(self.memory, self.scratch.strip));
        let Some(packing) = self.schedule.pack_lhs else {
            return Source {
                starts: self.row_offsets(strip, LHS).iter().map(|&x| b.add(operand, x)).collect(),
                packed: None,
            };
        };
        let mut loops = merged(b, &depth.loops, LHS);
        // Rows past the end of the strip hold whatever was there, and their sums are never used.
        let rows = |first: Value, apart: usize| (0..height).map(|row| b.add(first, row * apart)).collect();
        match packing {
            StripPacking::AlongRows => {
                let first = b.min(strip.start, count(&self.layout.rows) - MAX_TILE_ROWS);
                let (from, step) = (b.add(operand, self.row_offset(first, LHS)), MAX_TILE_ROWS * word);
                self.each_step(&loops, LHS, [from, packed], step, &|[from, to]| {
                    // The strips that follow lie beside this one.
                    b.prefetch(b.add(from, CACHE_LINE));
                    b.store(to, self.load_operand(LHS, from, 1, MAX_TILE_ROWS));
                });
                Source {
                    starts: rows(b.index(packed, b.sub(strip.start, first), word), word),
                    packed: Some(step),
                }
            }
            StripPacking::AlongDepth => {
                let along = loops.pop().expect("a sum has a depth");
                let lanes = [self.schedule.full_lanes, 4]
                    .into_iter()
                    .find(|&lanes| lanes <= along.least)
                    .unwrap_or(1);
                b.each(strip.start, strip.end, 1, |row| {
                    let from = b.add(operand, self.row_offset(row, LHS));
                    let to = b.index(packed, b.sub(row, strip.start), self.scratch.strip_row);
                    self.each_step(&loops, LHS, [from, to], word, &|ends| {
                        self.each_vector(along, LHS, lanes, ends, word, |[from, to]| {
                            b.store(
                                to,
                                b.splat(self.load_operand(LHS, from, along.strides[LHS], lanes), lanes),
                            );
                        });
                    });
                });
                let source = Source { starts: rows(packed, self.scratch.strip_row), packed: Some(word) };
                if self.schedule.winograd {
                    self.add_row_terms(depth, strip, &source);
                }
                source
            }
        }
    }

    pub(super) fn panel_step(&self) -> usize {
        self.schedule.tile_vectors * self.schedule.lanes * self.layout.sum.bytes()
    }

    fn packed_panel(&self, block: &Block, panel: Value) -> Value {
        let b = self.b;
        b.index(b.add(self.memory, self.scratch.panels), b.sub(panel, block.panels.start), self.scratch.panel)
    }

    /// Walks an operand and its copy, whose steps are `step` bytes apart.
    fn each_step(
        &self,
        loops: &[DepthLoop],
        operand: usize,
        ends: [Value; 2],
        step: usize,
        body: &dyn Fn([Value; 2]),
    ) {
        let Some((&outer, inner)) = loops.split_first() else { return body(ends) };
        self.each_vector(outer, operand, 1, ends, step, |ends| {
            self.each_step(inner, operand, ends, step, body)
        });
    }

    /// Walks one loop `lanes` steps at a time. The last vector moves back to end with the loop.
    fn each_vector(
        &self,
        along: DepthLoop,
        operand: usize,
        lanes: usize,
        [from, to]: [Value; 2],
        step: usize,
        body: impl FnOnce([Value; 2]),
    ) {
        let b = self.b;
        let is_even = lanes == 1 || (along.least == along.most && along.most.is_multiple_of(lanes));
        b.each(0, along.trips, lanes, |i| {
            let i = if is_even { i } else { b.min(i, b.sub(along.trips, lanes)) };
            let from = b.add(from, b.mul(i, self.bytes(operand, along.strides[operand])));
            body([from, b.index(to, i, along.packed * step)]);
        });
    }
}

/// Joins the loops that are contiguous in one operand, as they all are in a packed copy.
fn merged(b: &Builder, loops: &[DepthLoop], operand: usize) -> Vec<DepthLoop> {
    let mut merged: Vec<DepthLoop> = Vec::new();
    for &inner in loops {
        match merged.last_mut() {
            Some(outer) if outer.strides[operand] == inner.strides[operand] * inner.most as isize => {
                let (least, most) = (outer.least * inner.most, outer.most * inner.most);
                *outer = DepthLoop { trips: b.mul(outer.trips, inner.most), least, most, ..inner };
            }
            _ => merged.push(inner),
        }
    }
    merged
}
