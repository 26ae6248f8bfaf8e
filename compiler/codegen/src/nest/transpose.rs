//! The inside of a tile: loads that run across the vector loop are transposed in registers, a square at a
//! time, into a small buffer from which each step of the tiled loop then reads whole vectors.

use itertools::Itertools;
use xlift_passes::nest::{Expr, ExprId, Tile};

use super::{Emitter, Lanes};
use crate::element;
use crate::kir::Value;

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
                for &(load, lanes, buffer) in &buffers {
                    let dtype = self.exprs.dtype(load);
                    let ty = element::mem(dtype, lanes.lanes).ty;
                    self.define(
                        load,
                        element::loaded(
                            b,
                            dtype,
                            b.load(ty, b.index(buffer, b.sub(step, origin), ty.bytes())),
                        ),
                    );
                }
                self.stores(&[]);
            });
        });
    }

    /// A buffer with the load's vector for each step of the tile.
    fn transposed(
        &self,
        tile: &Tile,
        load: ExprId,
        origin: Value,
        Lanes { var, lanes, count }: Lanes,
    ) -> Value {
        let Expr::Load { pointer, address } = &self.exprs[load] else {
            unreachable!("only loads are transposed")
        };
        let (b, dtype) = (self.b, self.exprs.dtype(load));
        let word = element::mem(dtype, 1).ty.bytes();
        let (side, stride) =
            ((tile.register_bytes / word).max(4), address.coefficient(var) * dtype.bytes() as i64);
        let buffer = b.stack_slot(tile.size * lanes * word);
        b.each(0, tile.size, side, |step| {
            let corner = self.with_var(tile.var, b.add(origin, step), (0, 0), None, || {
                self.address(*pointer, address, dtype)
            });
            for first in (0..count).step_by(side) {
                let row = |lane: usize| {
                    b.load(element::mem(dtype, side), b.add(corner, lane.min(count - 1) as i64 * stride))
                };
                for (k, column) in
                    b.transpose(&(first..first + side).map(row).collect_vec()).into_iter().enumerate()
                {
                    b.store(b.add(b.index(buffer, step, lanes * word), (k * lanes + first) * word), column);
                }
            }
        });
        buffer
    }
}
