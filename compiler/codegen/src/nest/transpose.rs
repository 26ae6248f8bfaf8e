//! The inside of a tile: loads that run across the vector loop are transposed in registers, a square at a
//! time, into a small buffer from which each step of the tiled loop then reads whole vectors.

use itertools::Itertools;
use xlift_passes::nest::{Expr, ExprId, Tile};

use super::{Emitter, Lanes};
use crate::element;
use crate::kir::{Builder, Elem, Mem, Value};

impl Emitter<'_> {
    /// Runs the steps `first..end` of the tiled loop, with all other loops open.
    pub(super) fn tile_steps(&self, tile: &Tile, first: Value, end: Value) {
        let (b, last) = (self.b, self.exprs.extent(tile.var) as i64 - 1);
        // The last tile reaches back, so that every square is inside the tensor.
        let origin = b.min(first, last + 1 - tile.size as i64);
        let lanes = self.lanes.get().filter(|lanes| lanes.lanes >= 8);
        let buffers = tile
            .loads
            .iter()
            .filter_map(|&load| Some((load, lanes?, self.transposed(tile, load, origin, lanes?))));
        let buffers = buffers.collect_vec();
        b.each(first, end, 1, |step| {
            self.with_var(tile.var, step, (0, last), None, || {
                for &(load, Lanes { lanes, .. }, (buffer, row_bytes)) in &buffers {
                    let (dtype, row) =
                        (self.exprs.dtype(load), b.index(buffer, b.sub(step, origin), row_bytes));
                    self.define(
                        load,
                        element::loaded(b, dtype, self.raw_load(dtype, row, lanes, lanes, false)),
                    );
                }
                self.stores(&[]);
            });
        });
    }

    /// A buffer with a row of the load's elements for each step of the tile, and the bytes of a row.
    fn transposed(
        &self,
        tile: &Tile,
        load: ExprId,
        origin: Value,
        Lanes { var, lanes, count }: Lanes,
    ) -> (Value, usize) {
        let Expr::Load { pointer, address } = &self.exprs[load] else {
            unreachable!("only loads are transposed")
        };
        let (b, dtype) = (self.b, self.exprs.dtype(load));
        // Squares are of words, which hold several short elements.
        let (size, word) = (dtype.bytes(), element::register(dtype));
        let per_word = word.bytes() / size;
        let words = (tile.register_bytes / word.bytes()).min(tile.size.min(lanes) / per_word).max(4);
        let (side, stride) = (words * per_word, address.coefficient(var) * size as i64);
        let mem = Mem::new(if per_word > 1 { Elem::I32 } else { word }.x(words))
            .count(words.min(tile.size / per_word));
        let row_bytes = lanes.max(side) * size;
        let buffer = b.stack_slot(tile.size * row_bytes);
        b.each(0, tile.size, side, |step| {
            let corner = self.with_var(tile.var, b.add(origin, step), (0, 0), None, || {
                self.address(*pointer, address, dtype)
            });
            for first in (0..count).step_by(side) {
                let row = |lane: usize| b.load(mem, b.add(corner, lane.min(count - 1) as i64 * stride));
                let columns = transpose_square(b, (first..first + side).map(row).collect(), per_word);
                for (k, column) in columns.into_iter().enumerate().take(tile.size) {
                    b.store(b.add(b.index(buffer, step, row_bytes), k * row_bytes + first * size), column);
                }
            }
        });
        (buffer, row_bytes)
    }
}

/// Transposes within each square of one word by `per_word` rows, and then the words themselves.
fn transpose_square(b: &Builder, mut rows: Vec<Value>, per_word: usize) -> Vec<Value> {
    for apart in (0..per_word.ilog2()).map(|log| 1 << log) {
        let bits = 32 / per_word * apart;
        let low_halves = u32::MAX / ((1 << bits) + 1);
        for upper in (0..rows.len()).filter(|row| row & apart == 0) {
            let difference = b.and(b.xor(b.ushr(rows[upper], bits), rows[upper + apart]), low_halves);
            rows[upper] = b.xor(rows[upper], b.shl(difference, bits));
            rows[upper + apart] = b.xor(rows[upper + apart], difference);
        }
    }
    let squares = (0..per_word)
        .map(|k| b.transpose(&rows[k..].iter().copied().step_by(per_word).collect_vec()))
        .collect_vec();
    (0..rows.len()).map(|k| squares[k % per_word][k / per_word]).collect()
}
