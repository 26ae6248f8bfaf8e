//! Operands as strided views, found by looking through the ops that only move or widen elements.

use xlift_hlo::{DType, Def, Func, Node, NodeId, Op, Scalar, Value};

use super::axes::{self, Axis};
use crate::Input;

/// How many ops one view looks through, which keeps long chains from taking quadratic time.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct View {
    /// The dense tensor that holds the elements.
    pub source: Value,
    /// Where the first element is in `source`.
    pub start: isize,
    pub axes: Vec<Axis>,
}

/// The contraction that wants a view, and the nodes that others have absorbed so far.
#[derive(Clone, Copy)]
pub(super) struct Viewer<'a> {
    pub func: &'a Func,
    pub node: NodeId,
    pub taken: &'a [bool],
}

impl Viewer<'_> {
    pub fn view(self, value: Value) -> View {
        let func = self.func;
        let (mut chain, mut source) = (Vec::new(), value);
        while let Def::Node(id) = func.def(source)
            && chain.len() < MAX_DEPTH
            && !self.taken[id]
            && is_transparent(func, &func.nodes()[id])
        {
            chain.push(&func.nodes()[id]);
            source = func.nodes()[id].operands[0];
        }
        // A contraction claimed after this one may yet absorb these, and then their operands never exist.
        if matches!(func.def(source), Def::Node(id) if id > self.node) {
            while let Some(node) = chain.pop_if(|node| is_absorbable(func, node)) {
                source = node.results[0];
            }
        }
        chain.iter().rev().fold(View::dense(func, source), |view, node| {
            view.after(func, node).unwrap_or_else(|| View::dense(func, node.results[0]))
        })
    }
}

impl View {
    pub fn dense(func: &Func, value: Value) -> Self {
        Self { source: value, start: 0, axes: axes::line(func.ty(value).count(), 1) }
    }

    pub fn dtype(&self, func: &Func) -> DType {
        func.ty(self.source).dtype
    }

    pub fn input(&self, func: &Func) -> Input {
        Input { value: self.source, offset: self.start as usize * self.dtype(func).bytes() }
    }

    /// The view of a node's result, given this one of its operand.
    fn after(mut self, func: &Func, node: &Node) -> Option<Self> {
        let dims = func.dims(node.operands[0]);
        let parts = match &node.op {
            Op::Transpose(permutation) => vec![axes::transpose(&self.axes, dims, permutation)?],
            Op::Broadcast { dims: result, mapping } => {
                let mut parts: Vec<_> = result.iter().map(|&size| axes::line(size, 0)).collect();
                for (part, &d) in axes::split(&self.axes, dims)?.into_iter().zip(mapping) {
                    if !part.is_empty() {
                        parts[d] = part;
                    }
                }
                parts
            }
            Op::Slice(ranges) => {
                let mut parts = axes::split(&self.axes, dims)?;
                for ((part, range), &size) in parts.iter_mut().zip(ranges).zip(func.dims(node.results[0])) {
                    if size != axes::count(part) {
                        let stride = axes::stride(part)?;
                        self.start += range.start as isize * stride;
                        // The stride of a slice of one element may be anything, and so may overflow.
                        *part = axes::line(size, stride.wrapping_mul(range.stride as isize));
                    }
                }
                parts
            }
            Op::Reverse(reversed) => {
                let mut parts = axes::split(&self.axes, dims)?;
                for &d in reversed {
                    for axis in &mut parts[d] {
                        self.start += (axis.size as isize - 1) * axis.strides[0];
                        axis.strides[0] *= -1;
                    }
                }
                parts
            }
            _ => return Some(self),
        };
        Some(Self { axes: axes::merge(parts.into_iter().flatten()), ..self })
    }
}

fn is_transparent(func: &Func, node: &Node) -> bool {
    match node.op {
        Op::Transpose(_) | Op::Reshape(_) | Op::Broadcast { .. } | Op::Slice(_) | Op::Reverse(_) => true,
        Op::Map(Scalar::Convert(to)) => is_widening(func.ty(node.operands[0]).dtype, to),
        _ => false,
    }
}

/// Whether a node can be part of an epilogue.
pub(super) fn is_absorbable(func: &Func, node: &Node) -> bool {
    match &node.op {
        Op::Map(_) | Op::Transpose(_) | Op::Reshape(_) => true,
        Op::Broadcast { mapping, .. } => {
            mapping.is_sorted() && func.ty(node.operands[0]).count() == func.ty(node.results[0]).count()
        }
        _ => false,
    }
}

/// Whether `to` holds every value of `from`, and converting there and back changes nothing.
pub(super) fn is_widening(from: DType, to: DType) -> bool {
    if from.is_complex() || to.is_complex() || from == DType::Bool || from.bits() >= to.bits() {
        return false;
    }
    match to.float_format() {
        Some(_) if from.is_float() => matches!(to, DType::F32 | DType::F64),
        Some(format) => to.bits() >= 16 && from.bits() <= format.mantissa_bits + 1,
        None => from.is_integer() && (to.is_signed() || !from.is_signed()),
    }
}
