//! The formula that schedules are compared by.
//!
//! It counts cycles of a core that starts two vector multiply-adds and two loads in each. A tile's step
//! takes as long as the slowest of its multiplies, its loads and the latency of one sum.

use super::axes;
use super::layout::{Form, LHS, Layout, OUT, RHS};
use super::schedule::{Locality, Schedule, StripPacking, overflows_l1};
use crate::Target;

/// Cycles before a multiply-add can use the result of another.
const LATENCY: f64 = 5.0;

const LONG_SLOWDOWN: f64 = 1.25;

impl Schedule {
    /// A rough time on one core.
    pub(super) fn cycles(&self, layout: &Layout, target: &Target) -> f64 {
        let &Self { form, lanes, tile_rows, tile_vectors, .. } = self;
        let (columns, rows) = (layout.vector_axis(), axes::count(&layout.rows));
        let (strips, panels) = (rows.div_ceil(tile_rows) as f64, self.panels(layout) as f64);
        let (depth, blocks) = (axes::count(&layout.depth) as f64, self.cut.blocks(&layout.depth) as f64);
        let (height, width) = (tile_rows as f64, tile_vectors as f64);
        let multiply = if layout.sum.is_integer() || !target.fma { 1.0 } else { 0.5 };
        let load = |operand: usize, stride: isize, lanes: usize| {
            let widening = if layout.needs_widening(operand) { 2.0 } else { 1.0 };
            match layout.pair {
                _ if layout.is_contiguous(operand, stride) => 0.5 * widening,
                Some(_) if stride == 1 || lanes == 1 => 2.5,
                None if lanes == 1 => 0.5 * widening,
                _ => 1.2 * lanes as f64 * widening,
            }
        };
        let rhs_load = load(RHS, columns.strides[RHS], lanes);

        let tile = if form == Form::Inner {
            let sums = height * lanes as f64;
            let rhs = load(RHS, layout.inner_depth().strides[RHS], self.full_lanes);
            let lhs = if self.pack_lhs.is_some() {
                0.5
            } else {
                load(LHS, layout.inner_depth().strides[LHS], self.full_lanes)
            };
            let step = (sums * multiply).max(height * lhs + lanes as f64 * rhs).max(LATENCY);
            let run = layout.inner_depth().size;
            depth / run as f64 * run.div_ceil(self.full_lanes) as f64 * step + 3.0 * sums + 10.0
        } else {
            let lhs = match form {
                Form::Lanewise => width * load(LHS, columns.strides[LHS], lanes),
                _ if self.pack_lhs.is_some() => 0.5,
                _ => load(LHS, 0, 1),
            };
            let rhs = if self.pack_rhs { 0.5 } else { rhs_load };
            let (sums, loads) = (height * width, height * lhs + width * rhs);
            // Widening in registers takes time from the multipliers.
            let converts = if layout.needs_widening(RHS) && !self.pack_rhs { 0.6 * width } else { 0.0 };
            let step = if self.winograd {
                // Three additions share the multiplier's time.
                0.72 * sums + 0.1 * height + 0.1 * width + 0.3
            } else {
                // Loads also take issue slots, and those of panels come from L2.
                (sums * multiply + converts).max(loads).max(LATENCY / self.copies as f64)
                    + 0.05 * (loads + width)
                    + 0.3
            };
            let refetch = match Locality::of(layout, target) {
                Locality::Resident if !self.pack_rhs => 0.1 * width,
                Locality::Streamed if !self.pack_rhs => 0.2 * width,
                _ => 0.0,
            };
            // Each run of steps starts in new cache lines of the strip.
            let runs = depth / layout.inner_depth().size as f64;
            depth * (step + refetch) + runs * 1.5 * height + blocks * (sums + 10.0)
        };

        // Only tiles use long registers, and cores slow their clocks for them.
        let (tile, pieces) =
            if self.is_long { (LONG_SLOWDOWN * tile, (lanes / self.full_lanes) as f64) } else { (tile, 1.0) };
        let mut packing = 0.0;
        if self.pack_rhs {
            let transposes = layout.depth.iter().any(|axis| layout.is_contiguous(RHS, axis.strides[RHS]));
            let vector = 3.0
                + f64::from(u8::from(self.winograd))
                + if transposes { rhs_load.min(3.0) } else { rhs_load };
            packing +=
                rows.div_ceil(self.block_rows) as f64 * panels * width * depth * vector * pieces + 30.0;
        }
        if self.pack_lhs.is_some() {
            let is_scattered = self.pack_lhs == Some(StripPacking::AlongDepth)
                && !layout.is_contiguous(LHS, layout.inner_depth().strides[LHS]);
            let step = if is_scattered {
                1.5 * height
            } else if self.winograd {
                0.5 * height
            } else {
                2.0
            };
            packing += (panels / self.block_panels as f64).ceil() * strips * depth * step;
        } else if form == Form::Outer && overflows_l1(layout, target, self.cut) {
            packing += (panels / self.block_panels as f64).ceil() * strips * depth * 4.0;
        }
        let strided = columns.strides[OUT..].iter().filter(|&&stride| stride != 0 && stride != 1).count();
        let finish = 3.0 * pieces + 2.5 * (strided * lanes) as f64;
        let each = strips * panels * tile + packing + (rows * layout.vectors(lanes)) as f64 * finish;
        axes::count(&layout.batch) as f64 * (each + 20.0)
    }
}
