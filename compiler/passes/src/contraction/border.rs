//! A pad of the result, which costs no copy: tiles go to the inside of the padded tensor.

use xlift_hlo::{Func, Node, NodeId, Op, PadDim, Tensor, Value, row_major_strides};

use super::axes::{self, Axis};
use crate::Uses;

/// With this many slices before the first padded dimension, a pad can run slice by slice in cache
/// between its producer and its consumer, which is better still.
const MANY_SLICES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Border {
    /// The scalar that it holds.
    pub fill: Tensor,
    pub slabs: Vec<Slab>,
    /// The first element inside it.
    pub inside: usize,
}

/// `count` runs of `length` elements, the first at `start` and each `stride` after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slab {
    pub start: usize,
    pub length: usize,
    pub count: usize,
    pub stride: usize,
}

impl Border {
    /// If a pad is the only user of a value: its border, its node, and where it puts the value's elements.
    pub(super) fn around(func: &Func, value: Value, uses: &Uses) -> Option<(Self, NodeId, Vec<Axis>)> {
        let id = uses.only(value)?;
        let node = &func.nodes()[id];
        let (padding, fill) = constant_pad(func, node)?;
        let (dims, padded) = (func.dims(value), func.dims(node.results[0]));
        let strides = row_major_strides(padded);
        let mut border = Self { fill: fill.clone(), slabs: Vec::new(), inside: 0 };
        for (d, pad) in padding.iter().enumerate() {
            let (low, high) = (
                usize::try_from(pad.low).ok()?,
                usize::try_from(pad.high).ok().filter(|_| pad.interior == 0)?,
            );
            let (count, stride) = (padded[..d].iter().product(), padded[d] * strides[d]);
            let slab =
                |(start, size)| Slab { start: start * strides[d], length: size * strides[d], count, stride };
            border.slabs.extend(
                [(0, low), (low + dims[d], high)].map(slab).into_iter().filter(|slab| slab.length > 0),
            );
            border.inside += low * strides[d];
        }
        let inside = axes::merge(
            dims.iter().zip(&strides).map(|(&size, &stride)| Axis::new(size, &[stride as isize])),
        );
        // One thread fills the border, so it must be the smaller part.
        let is_thin = 2 * func.ty(value).count() >= func.ty(node.results[0]).count();
        (is_thin && border.slabs.first()?.count < MANY_SLICES).then_some((border, id, inside))
    }
}

/// If a node pads with a constant, its padding and that scalar.
pub(super) fn constant_pad<'a>(func: &'a Func, node: &'a Node) -> Option<(&'a [PadDim], &'a Tensor)> {
    match (&node.op, &func.producer(*node.operands.get(1)?)?.op) {
        (Op::Pad(padding), Op::Constant(fill)) => Some((padding, fill)),
        _ => None,
    }
}
