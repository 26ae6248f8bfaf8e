//! The inside of a tile: loads that run across the vector loop are transposed in registers, a square at a
//! time, into a small buffer from which each step of the tiled loop then reads whole vectors.

use itertools::Itertools;
use xlift_hlo::DType;
use xlift_passes::nest::{Expr, ExprId, Tile};

use super::{Emitter, Lanes};
use crate::element;
use crate::kir::{Elem, Mem, Value};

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
                    let (dtype, step) = (self.exprs.dtype(load), b.sub(step, origin));
                    let ((mem, per_lane), bits) = (access(tile, dtype, lanes.lanes), 8 * dtype.bytes());
                    let raw = b.load(mem.ty, b.index(buffer, b.udiv(step, per_lane), mem.ty.bytes()));
                    let own = || b.and(b.ushr(raw, b.mul(b.urem(step, per_lane), bits)), (1 << bits) - 1);
                    self.define(
                        load,
                        if per_lane == 1 {
                            element::loaded(b, dtype, raw)
                        } else {
                            element::decode(b, dtype, own())
                        },
                    );
                }
                self.stores(&[]);
            });
        });
    }

    /// A buffer with the load's vectors for all steps of the tile.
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
        let (mem, per_lane) = access(tile, dtype, 1);
        let (word, vectors) = (mem.ty.bytes(), tile.size / per_lane);
        let (side, stride) =
            ((tile.register_bytes / word).clamp(4, vectors), address.coefficient(var) * dtype.bytes() as i64);
        let buffer = b.stack_slot(vectors * lanes * word);
        b.each(0, vectors, side, |vector| {
            let corner = self.with_var(tile.var, b.index(origin, vector, per_lane), (0, 0), None, || {
                self.address(*pointer, address, dtype)
            });
            for first in (0..count).step_by(side) {
                let row = |lane: usize| {
                    b.load(mem.with_lanes(side), b.add(corner, lane.min(count - 1) as i64 * stride))
                };
                let columns = b.transpose(&(first..first + side).map(row).collect_vec());
                for (k, column) in columns.into_iter().enumerate() {
                    b.store(b.add(b.index(buffer, vector, lanes * word), (k * lanes + first) * word), column);
                }
            }
        });
        buffer
    }
}

/// How a tile loads its elements, and how many each lane then holds. Short ones stay together if they fill a vector.
fn access(tile: &Tile, dtype: DType, lanes: usize) -> (Mem, usize) {
    if dtype.bytes() < 4 && tile.size * dtype.bytes() >= 16 {
        (Mem::new(Elem::I32.x(lanes)), 4 / dtype.bytes())
    } else {
        (element::mem(dtype, lanes), 1)
    }
}
