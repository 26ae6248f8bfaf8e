//! Evens out the depth of a product of narrow integers, so that tiles can take two steps of it at once.
//!
//! The three colours of an image would otherwise make its first convolution several times slower.

use xlift_hlo::{Builder, DType, Func, Node, Op, Result, Value};

use super::deep::depth;
use super::layout::has_half_factors;

/// Fewer multiplications than this would not repay a copy of the operands.
const MIN_WORK: usize = 1024;

/// The dimension of each operand that needs one more element, if any does.
pub(super) fn odd_dimensions(func: &Func, node: &Node) -> Option<[usize; 2]> {
    let dimensions = match &node.op {
        Op::Dot { dims, .. } => [*dims.lhs_contracting.last()?, *dims.rhs_contracting.last()?],
        Op::Convolution { dims, .. } if dims.feature_groups * dims.batch_groups == 1 => {
            [dims.input.feature, dims.kernel.feature]
        }
        _ => return None,
    };
    let ([lhs, rhs], result) = ([0, 1].map(|i| func.ty(node.operands[i])), func.ty(node.results[0]));
    let depth = depth(&node.op, rhs);
    let could_pair = result.dtype == DType::I32 && has_half_factors(&[lhs.dtype, rhs.dtype], DType::I32);
    let repays = rhs.dims[dimensions[1]] > 1 && result.count().saturating_mul(depth) >= MIN_WORK;
    (could_pair && repays && depth % 2 == 1).then_some(dimensions)
}

/// Appends a zero to each operand along its dimension.
pub(super) fn even_out(b: &Builder, operands: [Value; 2], dimensions: [usize; 2]) -> Result<[Value; 2]> {
    let pad = |i: usize| b.pad_dim(operands[i], b.scalar_like(operands[i], 0), dimensions[i], 0, 1);
    Ok([pad(0)?, pad(1)?])
}
