//! Rewrites dots and convolutions, in plain HLO, into forms that tiles run well.
//!
//! The rewrites only move elements and regroup sums, and they depend on shapes alone.

use xlift_hlo::{Builder, Func, Node, Op, Result, Value};

use super::deep::{depth, parts, split_if_deep};
use super::pairs::{even_out, odd_dimensions};
use super::prepack::pack_fixed;
use super::product::{operand_types, sum_type};
use super::view::Viewer;
use super::windows::{has_padding, remove_padding};
use crate::Target;

/// A padded convolution with fewer multiplications than this is left to a loop nest.
const MIN_PADDED_WORK: usize = 1024;

/// Padding may always make an input this many times as large.
const MAX_GROWTH: f64 = 16.0;

/// Removes the padding of convolutions, splits deep sums with small results, and packs the operands
/// that are `fixed`: constant, or the same in each trip of a loop. Returns `None` if nothing changes.
/// Regions are left as they are.
pub fn prepare(func: &Func, fixed: &dyn Fn(Value) -> bool, target: &Target) -> Result<Option<Func>> {
    let contractions = || func.nodes().iter().filter(|node| is_tileable(func, node));

    let is_half_fixed = |node: &Node| fixed(node.operands[0]) != fixed(node.operands[1]);
    let taken = vec![false; func.nodes().len()];
    let in_place = |node: &Node| {
        let view = |x| Viewer { func, node: func.nodes().len(), taken: &taken }.view(x);
        let is_contiguous = |x| view(x).axes.last().is_some_and(|axis| axis.strides[0] == 1);
        [0, 1].map(|i| !fixed(node.operands[i]) && is_contiguous(node.operands[i]))
    };
    let is_deep = |node: &Node| {
        let operands = [0, 1].map(|i| func.ty(node.operands[i]));
        parts(&node.op, operands, in_place(node), func.ty(node.results[0])).is_some()
    };
    if !contractions().any(|node| is_half_fixed(node) || is_padded(func, node) || is_deep(node)) {
        return Ok(None);
    }

    // Packing follows the schedule, which only the rewritten contraction has.
    let b = Builder::new();
    let params: Vec<_> = func.param_types().map(|ty| b.param(ty.clone())).collect();
    let mut fixed_operands = Vec::new();
    let results = b.rewrite(func, &params, |node, operands| {
        if !is_tileable(func, node) {
            return Ok(b.copy(func, node, operands));
        }
        let (operands, ty) = ([operands[0], operands[1]], func.ty(node.results[0]));
        let odd = odd_dimensions(func, node).filter(|_| is_half_fixed(node));
        let operands = odd.map_or(Ok(operands), |dimensions| even_out(&b, operands, dimensions))?;
        let first = b.func().nodes().len();
        let result = match &node.op {
            Op::Convolution { dims, .. } if is_padded(func, node) => remove_padding(&b, dims, operands, ty)?,
            op => split_if_deep(&b, op.clone(), operands, in_place(node), ty)?,
        };
        if is_half_fixed(node) {
            let operand = usize::from(fixed(node.operands[1]));
            fixed_operands.extend((first..b.func().nodes().len()).map(|id| (id, operand)));
        }
        Ok([result].into())
    })?;
    let func = b.finish(&results);
    if fixed_operands.is_empty() {
        Ok(Some(func))
    } else {
        pack_fixed(&func, &fixed_operands, target).map(Some)
    }
}

fn is_tileable(func: &Func, node: &Node) -> bool {
    operand_types(func, node).is_some_and(|operands| sum_type(&node.op, operands).is_some())
}

/// Whether a node is a convolution whose padding is worth storing.
fn is_padded(func: &Func, node: &Node) -> bool {
    let Op::Convolution { dims, .. } = &node.op else { return false };
    let work = func.ty(node.results[0]).count().saturating_mul(depth(&node.op, func.ty(node.operands[1])));
    // Windows that are far apart may span far more padding than they read.
    let input = func.ty(node.operands[0]);
    let growth = dims.window.iter().zip(&dims.input.spatial).map(|(window, &d)| {
        window.base_dilation as f64
            + ((window.low as f64).abs() + (window.high as f64).abs()) / input.dims[d] as f64
    });
    let is_modest = growth.product::<f64>() <= (work as f64 / input.count() as f64).max(MAX_GROWTH);
    has_padding(dims) && work >= MIN_PADDED_WORK && is_modest
}
