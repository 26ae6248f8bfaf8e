//! The cost model, in units of the time of one floating-point operation in a matrix product.

use xlift_hlo::{Func, Node, Op, Type, trip_count};

use crate::layout::{Layout, tile_type};
use crate::route::{Move, route};

/// Moving one byte between shards.
const BYTE: f64 = 10.0;

/// Starting one collective.
pub const LATENCY: f64 = 50_000.0;

/// Holding one byte of an argument on a shard, which must also be read.
pub const HELD_BYTE: f64 = 2.0;

/// One element of an op that memory bounds.
const ELEMENT: f64 = 4.0;

/// The cost of an op on whole tensors.
pub fn work(func: &Func, node: &Node) -> f64 {
    let count = |value| func.ty(value).count() as f64;
    let results = || node.results.iter().map(|&result| count(result)).sum::<f64>();
    match &node.op {
        Op::Dot { dims, .. } => {
            let lhs = func.dims(node.operands[0]);
            2.0 * results() * dims.lhs_contracting.iter().map(|&d| lhs[d] as f64).product::<f64>()
        }
        Op::Convolution { dims, .. } => {
            let kernel = node.operands[1];
            2.0 * results() * count(kernel) / func.dims(kernel)[dims.kernel.batch].max(1) as f64
        }
        Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape(_) | Op::Shard(_) => 0.0,
        Op::DynamicUpdateSlice => ELEMENT * count(node.operands[1]),
        Op::Reduce { .. } | Op::TopK(_) => ELEMENT * count(node.operands[0]),
        Op::Sort { .. } | Op::Host(_) => ELEMENT * results() * results().max(2.0).log2(),
        _ => ELEMENT * results(),
    }
}

/// How often a loop's body runs, if that is known.
pub fn trips(func: &Func, node: &Node) -> Option<usize> {
    let Op::While { cond, body } = &node.op else { return None };
    trip_count(cond, body, |i| match &func.producer(node.operands[i])?.op {
        Op::Constant(tensor) => tensor.to_integers(),
        _ => None,
    })
}

/// A collective that leaves each device with a tile of this type.
pub fn exchange(tile: &Type) -> f64 {
    LATENCY + BYTE * tile.bytes() as f64
}

pub fn reshard(ty: &Type, from: &Layout, to: &Layout) -> f64 {
    let moves = route(&ty.dims, from, to).into_iter().filter(|(step, _)| !matches!(step, Move::Slice { .. }));
    moves.map(|(_, layout)| exchange(&tile_type(ty, &layout))).sum()
}
