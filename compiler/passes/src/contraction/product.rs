//! Dots and convolutions as one thing: a sum of products over two strided views.
//!
//! A convolution without padding is a dot whose left operand has overlapping axes, since a step of
//! the output and a step of the window both move along one dimension of the input.

use xlift_hlo::{ConvDims, DType, DotDims, Func, Node, Op, Type};

use super::axes::{self, Axis};
use super::view::{View, Viewer, is_widening};
use super::windows::has_padding;

/// `result[free] = Σ lhs[free, depth] * rhs[free, depth]`. Each axis has a stride for either operand.
pub(super) struct Product {
    pub operands: [View; 2],
    /// In the result's row-major order.
    pub free: Vec<Axis>,
    pub depth: Vec<Axis>,
    /// The type that products are added in.
    pub sum: DType,
}

impl Product {
    /// `None` for an op, a type or a padding that the tiled generator does not take.
    pub fn new(viewer: Viewer) -> Option<Self> {
        let func = viewer.func;
        let node = &func.nodes()[viewer.node];
        let sum = sum_type(&node.op, operand_types(func, node)?)?;
        let [lhs, rhs] = [0, 1].map(|i| viewer.view(node.operands[i]));
        let dense = |i: usize| View::dense(func, node.operands[i]);
        let from = |operands: [View; 2]| {
            let dims = [0, 1].map(|i| func.dims(node.operands[i]));
            let [lhs, rhs] = [0, 1].map(|i| axes::split(&operands[i].axes, dims[i]));
            let (free, depth) = match &node.op {
                Op::Dot { dims, .. } => dot(dims, &lhs?, &rhs?)?,
                Op::Convolution { dims, .. } => convolution(dims, &lhs?, &rhs?, func.dims(node.results[0]))?,
                _ => return None,
            };
            Some(Self { operands, free: axes::merge(free), depth: axes::merge(depth), sum })
        };
        // Two views may divide a shared dimension in ways that do not nest, but a dense one suits any other.
        from([lhs.clone(), rhs.clone()])
            .or_else(|| from([dense(0), rhs]))
            .or_else(|| from([lhs, dense(1)]))
            .or_else(|| from([dense(0), dense(1)]))
    }

    /// Whether tiles would beat a plain loop nest, which is better at products of a few elements.
    pub fn is_worth_tiling(&self) -> bool {
        let only = |operand: usize| -> usize {
            self.free.iter().filter(|axis| axis.strides[1 - operand] == 0).map(|axis| axis.size).product()
        };
        let (rows, columns, depth) = (only(0), only(1), axes::count(&self.depth));
        let is_thin = depth <= 4 && rows.min(columns) <= 4;
        let reuse = rows.saturating_mul(columns);
        depth > 1 && !is_thin && reuse > 1 && reuse.saturating_mul(depth) > 256
    }
}

/// The types of a node's operands, if it has two and neither they nor its results are empty.
pub(super) fn operand_types<'a>(func: &'a Func, node: &Node) -> Option<[&'a Type; 2]> {
    let operands: [_; 2] = node.operands[..].try_into().ok()?;
    let is_full = operands.iter().chain(&node.results).all(|&x| !func.dims(x).contains(&0));
    is_full.then(|| operands.map(|x| func.ty(x)))
}

/// The type in which a dot or a convolution adds its products, if vectors of it are fast.
pub(super) fn sum_type(op: &Op, operands: [&Type; 2]) -> Option<DType> {
    let (Op::Dot { dtype, .. } | Op::Convolution { dtype, .. }) = *op else { return None };
    let sum = match dtype {
        DType::F64 => DType::F64,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_integer() && dtype.bits() <= 32 => DType::I32,
        _ => return None,
    };
    let fits = |from: DType| from == sum || is_widening(from, sum) || (from, sum) == (DType::U32, DType::I32);
    operands.iter().all(|operand| fits(operand.dtype)).then_some(sum)
}

type Dimensions = [Vec<Axis>];

fn lhs_only(dimension: &[Axis]) -> Vec<Axis> {
    dimension.iter().map(|axis| Axis::new(axis.size, &[axis.strides[0], 0])).collect()
}

fn rhs_only(dimension: &[Axis]) -> Vec<Axis> {
    dimension.iter().map(|axis| Axis::new(axis.size, &[0, axis.strides[0]])).collect()
}

fn dot(dims: &DotDims, lhs: &Dimensions, rhs: &Dimensions) -> Option<(Vec<Axis>, Vec<Axis>)> {
    let shared = |left: &[usize], right: &[usize]| {
        let pairs = left.iter().zip(right).map(|(&l, &r)| axes::zip(&lhs[l], &rhs[r]));
        Some(pairs.collect::<Option<Vec<_>>>()?.concat())
    };
    let mut free = shared(&dims.lhs_batch, &dims.rhs_batch)?;
    free.extend(dims.lhs_free(lhs.len()).iter().flat_map(|&d| lhs_only(&lhs[d])));
    free.extend(dims.rhs_free(rhs.len()).iter().flat_map(|&d| rhs_only(&rhs[d])));
    Some((free, shared(&dims.lhs_contracting, &dims.rhs_contracting)?))
}

fn convolution(
    dims: &ConvDims,
    input: &Dimensions,
    kernel: &Dimensions,
    result: &[usize],
) -> Option<(Vec<Axis>, Vec<Axis>)> {
    if has_padding(dims) {
        return None;
    }
    let grouped = |dimension: &[Axis], groups: usize| -> Option<[Vec<Axis>; 2]> {
        axes::split(dimension, &[groups, axes::count(dimension) / groups])?.try_into().ok()
    };
    let [batch_group, batch] = grouped(&input[dims.input.batch], dims.batch_groups)?;
    let [feature_group, features] = grouped(&input[dims.input.feature], dims.feature_groups)?;
    let [group, outputs] = grouped(&kernel[dims.kernel.batch], dims.batch_groups * dims.feature_groups)?;

    let mut free = vec![Vec::new(); result.len()];
    free[dims.output.batch] = lhs_only(&batch);
    free[dims.output.feature] =
        [axes::zip(&[batch_group, feature_group].concat(), &group)?, rhs_only(&outputs)].concat();
    let mut depth = Vec::new();
    for (i, window) in dims.window.iter().enumerate() {
        let stride = axes::stride(&input[dims.input.spatial[i]])?;
        let every = |size: usize, step: usize| axes::line(size, stride.wrapping_mul(step as isize));
        free[dims.output.spatial[i]] = lhs_only(&every(result[dims.output.spatial[i]], window.stride));
        depth.extend(axes::zip(&every(window.size, window.dilation), &kernel[dims.kernel.spatial[i]])?);
    }
    depth.extend(axes::zip(&features, &kernel[dims.kernel.feature])?);
    Some((free.concat(), depth))
}
