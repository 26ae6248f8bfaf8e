//! The gradients of reductions, and of ops that move elements about.

use itertools::Itertools;
use xlift_hlo::{DType, Result, ensure};

use super::{Gradient, Gradients, some};
use crate::Output;

pub(super) fn rule(g: &Gradient<'_, '_>) -> Result<Option<Gradients>> {
    let (op, x, y, dy) = (&*g.node.op, || g.x(0), g.y(0), || g.dy(0));
    let index = |i| g.cast(g.x(i), DType::I32);
    let count = g.node.inputs.len();
    let results = |first: Output, count: usize| (0..count).map(move |i| Some(first.sibling(i)));
    let all_incoming = || (0..g.incoming.len()).map(|i| g.dy(i)).collect_vec();
    Ok(Some(match op {
        "Identity"
        | "Snapshot"
        | "EnsureShape"
        | "CheckNumerics"
        | "XlaSharding"
        | "ReadVariableOp"
        | "PlaceholderWithDefault" => some([dy()]),
        "IdentityN" => g.incoming.clone(),

        "Sum" => some([spread(g, dy())]),
        "Mean" => {
            let count =
                g.op("FloorDiv", &[g.op("Size", &[x()]), g.op("Maximum", &[g.op("Size", &[y]), g.int(1)])]);
            some([spread(g, g.div(dy(), g.cast(count, g.dtype(y))))])
        }
        // Ties share the gradient.
        "Max" | "Min" => {
            let is_chosen = g.cast(g.op("Equal", &[x(), spread(g, y)]), g.dtype(y));
            some([g.mul(is_chosen, spread(g, g.div(dy(), g.alike("Sum", &[is_chosen, g.x(1)]))))])
        }
        // The product of the other elements, with no division by a zero.
        "Prod" => {
            let is_zero = g.cast(g.op("Equal", &[x(), g.number(0.0)]), g.dtype(y));
            let nonzero = g.op("AddV2", &[x(), is_zero]);
            let is_clear = g.op("Equal", &[spread(g, g.alike("Sum", &[is_zero, g.x(1)])), is_zero]);
            let others = g.div(spread(g, g.mul(dy(), g.alike("Prod", &[nonzero, g.x(1)]))), nonzero);
            some([g.op("SelectV2", &[is_clear, others, g.number(0.0)])])
        }
        "EuclideanNorm" => some([g.mul(x(), spread(g, g.div(dy(), y)))]),
        "Cumsum" => {
            let attrs = g.node.attrs.with("reverse", !g.node.attrs.flag("reverse"));
            some([g.with(op, &[dy(), g.x(1)], attrs)])
        }

        "Reshape" | "ExpandDims" | "Squeeze" => some([g.shaped_like(dy(), x())]),
        "BroadcastTo" => some([g.unbroadcast(dy(), x())]),
        "Fill" => vec![None, Some(g.unbroadcast(dy(), g.x(1)))],
        "Transpose" | "ConjugateTranspose" => some([g.op(op, &[dy(), g.op("InvertPermutation", &[g.x(1)])])]),
        "ReverseV2" | "ReverseSequence" => some([g.alike(op, &[dy(), g.x(1)])]),
        "Roll" => some([g.op(op, &[dy(), g.op("Neg", &[g.x(1)]), g.x(2)])]),
        "SpaceToDepth" => some([g.alike("DepthToSpace", &[dy()])]),
        "DepthToSpace" => some([g.alike("SpaceToDepth", &[dy()])]),
        "SpaceToBatchND" => some([g.op("BatchToSpaceND", &[dy(), g.x(1), g.x(2)])]),
        "BatchToSpaceND" => some([g.op("SpaceToBatchND", &[dy(), g.x(1), g.x(2)])]),
        "MatrixBandPart" => some([g.op(op, &[dy(), g.x(1), g.x(2)])]),
        "Tile" => {
            let pairs = g.op("Reshape", &[side_by_side(g, index(1), g.shape(x())), g.ints(&[-1])]);
            let copies = g.op("Range", &[g.int(0), g.op("Size", &[pairs]), g.int(2)]);
            some([g.op("Sum", &[g.op("Reshape", &[dy(), pairs]), copies])])
        }
        "Pack" => {
            let attrs = [("num", (count as i64).into()), ("axis", g.node.attrs.or("axis", 0_i64)?.into())];
            results(g.with("Unpack", &[dy()], attrs), count).collect()
        }
        "Unpack" => some([g.alike("Pack", &all_incoming())]),
        "ConcatV2" => {
            let (parts, axis) = (count.saturating_sub(1), g.x(count.saturating_sub(1)));
            let sizes =
                (0..parts).map(|i| g.op("GatherV2", &[g.shape(g.x(i)), positive(g, axis, y), g.int(0)]));
            let sizes = g.op("Pack", &sizes.collect_vec());
            results(g.with("SplitV", &[dy(), sizes, axis], [("num_split", (parts as i64).into())]), parts)
                .collect()
        }
        "Split" => vec![None, Some(g.op("ConcatV2", &[all_incoming(), vec![x()]].concat()))],
        "SplitV" => some([g.op("ConcatV2", &[all_incoming(), vec![g.x(2)]].concat())]),
        "Slice" => {
            let after = g.op("Sub", &[g.op("Sub", &[g.shape(x()), g.shape(y)]), index(1)]);
            some([g.op("Pad", &[dy(), side_by_side(g, index(1), after)])])
        }
        "StridedSlice" => some([g.alike("StridedSliceGrad", &[g.shape(x()), g.x(1), g.x(2), g.x(3), dy()])]),
        "Pad" | "PadV2" => {
            let before = g.op("GatherV2", &[index(1), g.int(0), g.int(1)]);
            some([g.op("Slice", &[dy(), before, g.shape(x())])])
        }
        "MirrorPad" => some([g.alike("MirrorPadGrad", &[dy(), g.x(1)])]),

        "Gather" | "GatherV2" | "ResourceGather" => some([gather(g)?]),
        "GatherNd" => some([g.op("ScatterNd", &[g.x(1), dy(), g.shape(x())])]),
        "ScatterNd" => vec![None, Some(g.op("GatherNd", &[dy(), x()]))],
        "TensorScatterAdd" => vec![Some(dy()), None, Some(g.op("GatherNd", &[dy(), g.x(1)]))],
        "SegmentSum" => some([g.op("Gather", &[dy(), g.x(1)])]),
        _ => return Ok(None),
    }))
}

/// Repeats something of the shape of a reduction's result to the shape of its operand.
fn spread(g: &Gradient<'_, '_>, reduced: Output) -> Output {
    let kept = g.with("Sum", &[g.x(0), g.x(1)], [("keep_dims", true.into())]);
    g.op("BroadcastTo", &[g.shaped_like(reduced, kept), g.shape(g.x(0))])
}

fn side_by_side(g: &Gradient<'_, '_>, left: Output, right: Output) -> Output {
    g.with("Pack", &[left, right], [("axis", 1_i64.into())])
}

fn positive(g: &Gradient<'_, '_>, axis: Output, x: Output) -> Output {
    g.op("FloorMod", &[g.cast(axis, DType::I32), g.op("Rank", &[x])])
}

/// Sums each gathered slice back into its place, with the gathered dimension brought first.
fn gather(g: &Gradient<'_, '_>) -> Result<Output> {
    ensure!(
        g.node.attrs.or("batch_dims", 0_i64)? == 0,
        "no gradient is defined for a gather with batch_dims"
    );
    let x = if &*g.node.op == "ResourceGather" { g.op("ReadVariableOp", &[g.x(0)]) } else { g.x(0) };
    let axis = g.node.inputs.get(2).map_or_else(|| g.int(0), |&axis| positive(g, axis, x));
    let (shape, indices) = (g.shape(x), g.op("Reshape", &[g.x(1), g.ints(&[-1])]));
    let before = g.op("Slice", &[shape, g.ints(&[0]), g.op("Pack", &[axis])]);
    let three = g.op("Pack", &[g.op("Prod", &[before, g.int(0)]), g.op("Size", &[indices]), g.int(-1)]);
    let swap = |x| g.op("Transpose", &[x, g.ints(&[1, 0, 2])]);
    let rows = g.op("Gather", &[shape, axis]);
    let sums = g.op("UnsortedSegmentSum", &[swap(g.op("Reshape", &[g.dy(0), three])), indices, rows]);
    Ok(g.shaped_like(swap(sums), x))
}
