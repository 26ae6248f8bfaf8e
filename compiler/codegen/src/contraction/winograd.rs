//! Tiles of 8-bit factors with half the multiplications, by Winograd's identity for inner products:
//!
//! `a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁`
//!
//! The last two terms belong to one row and to one column, so packing adds them up once for many tiles.
//! Sums of two bytes fit the 16-bit halves of a lane, and the rest wraps, so the result is exact.
//! Each step in the first half of a block meets the same step of the second half. Their total is kept
//! after the last step of each packed row and panel.

use super::Nest;
use super::indices::{DepthBlock, Span};
use super::pack::Source;
use super::prefetch::Lookahead;
use crate::kir::{Elem, Ty, Value};

const WORD: usize = Ty::I32.bytes();

impl Nest<'_> {
    pub(super) fn winograd_tile(
        &self,
        depth: &DepthBlock,
        [lhs, rhs]: [&Source; 2],
        ahead: Option<Lookahead>,
    ) -> Vec<Value> {
        let (b, lanes, width) = (self.b, self.schedule.lanes, self.schedule.tile_vectors);
        let row = |i: usize, step: Value| {
            b.load_splat(Ty::I32.with_lanes(lanes), b.index(lhs.starts[i], step, WORD))
        };
        let vector = |i: usize, step: Value| {
            b.load(Ty::I32.with_lanes(lanes), b.index(rhs.starts[i], step, self.panel_step()))
        };
        let add_pairs = |x, y| b.bitcast(b.add(b.bitcast(x, Elem::I16), b.bitcast(y, Elem::I16)), Elem::I32);
        let (half, terms) = (self.half(depth), self.terms_step());

        let own_terms = |i: usize| b.sub(b.neg(row(i / width, terms)), vector(i % width, terms));
        let start: Vec<_> = (0..lhs.starts.len() * width).map(own_terms).collect();
        let sums = b.for_(0, half, 1, &start, |first, sums| {
            ahead.iter().for_each(|ahead| ahead.prefetch(b, b.mul(first, 2)));
            let (steps, mut sums) = ([first, b.add(first, half)], sums.to_vec());
            for (i, sums) in sums.chunks_mut(width).enumerate() {
                let [a0, a1] = steps.map(|step| row(i, step));
                // The sums leave no registers for the panel, so each row reads it again.
                for (i, sum) in sums.iter_mut().enumerate() {
                    let (x, y) = (add_pairs(a0, vector(i, steps[1])), add_pairs(a1, vector(i, steps[0])));
                    *sum = b.add(*sum, b.dot_pairs(x, y));
                }
            }
            sums
        });
        b.for_(b.mul(half, 2), depth.steps(b), 1, &sums, |step, sums| {
            let add = |(i, &sum): (usize, &Value)| {
                b.add(sum, b.dot_pairs(row(i / width, step), vector(i % width, step)))
            };
            sums.iter().enumerate().map(add).collect()
        })
    }

    /// Adds up the terms of a packed panel's own columns.
    pub(super) fn add_column_terms(&self, depth: &DepthBlock, panel: &Source) {
        let (b, half, ty) = (self.b, self.half(depth), Ty::I32.with_lanes(self.schedule.lanes));
        let at = |start: Value, step: Value| b.index(start, step, self.panel_step());
        let totals = b.for_(0, half, 1, &vec![b.constant(ty, 0); panel.starts.len()], |step, totals| {
            let add = |(&total, &start): (&Value, &Value)| {
                b.add(
                    total,
                    b.dot_pairs(b.load(ty, at(start, step)), b.load(ty, at(start, b.add(step, half)))),
                )
            };
            totals.iter().zip(&panel.starts).map(add).collect()
        });
        totals
            .iter()
            .zip(&panel.starts)
            .for_each(|(&total, &start)| b.store(at(start, self.terms_step()), total));
    }

    /// Adds up the terms of each row of a packed strip.
    pub(super) fn add_row_terms(&self, depth: &DepthBlock, rows: Span, strip: &Source) {
        let (b, half, ty) = (self.b, self.half(depth), Ty::I32.with_lanes(self.schedule.lanes));
        b.each(0, b.sub(rows.end, rows.start), 1, |row| {
            let at = |step: Value| b.index(b.index(strip.starts[0], row, self.scratch.strip_row), step, WORD);
            let total = b.for_(0, half, ty.lanes(), &[b.constant(ty, 0)], |step, total| {
                vec![b.add(total[0], b.dot_pairs(b.load(ty, at(step)), b.load(ty, at(b.add(step, half)))))]
            });
            b.store(at(self.terms_step()), b.fold_lanes(total[0], |x, y| b.add(x, y)));
        });
    }

    /// The steps in each half of a block, which are whole vectors. Those left over are multiplied plainly.
    fn half(&self, depth: &DepthBlock) -> Value {
        let (b, lanes) = (self.b, self.schedule.lanes);
        b.mul(b.udiv(depth.steps(b), 2 * lanes), lanes)
    }

    fn terms_step(&self) -> Value {
        self.b.i64(self.schedule.cut.steps(&self.layout.depth))
    }
}
