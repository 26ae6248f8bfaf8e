//! How each op reads its operands.

use xlift_hlo::{DType, Func, Node, Op, PadDim, Value, WindowDim};

/// Whether the result can be the operand's own memory.
pub(super) fn is_alias(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Reinterpret(_) | Op::Barrier)
}

/// The value whose memory this one is, if it is in memory.
pub(crate) fn base(func: &Func, mut value: Value) -> Value {
    while let Some(node) = func.producer(value).filter(|node| is_alias(&node.op)) {
        value = node.operands[0];
    }
    value
}

/// Whether each result is the operand at the same position with some elements changed. An update that
/// covers most of a tensor at a known place is instead computed whole, in one pass.
pub(crate) fn updates_in_place(func: &Func, node: &Node) -> bool {
    match node.op {
        Op::Scatter { .. } => true,
        Op::DynamicUpdateSlice => {
            let is_known =
                |&start: &Value| matches!(func.producer(start), Some(Node { op: Op::Constant(_), .. }));
            let [whole, update] = [0, 1].map(|k| func.ty(node.operands[k]).count());
            2 * update < whole || !node.operands[2..].iter().all(is_known)
        }
        _ => false,
    }
}

/// For a large dynamic slice of a parameter or constant that is one run of memory, the dimension that it
/// moves along. Such a slice needs no copy.
pub(crate) fn sliding_dim(func: &Func, node: &Node) -> Option<usize> {
    const MIN_BYTES: usize = 4096;
    let Op::DynamicSlice(sizes) = &node.op else { return None };
    let whole = func.dims(node.operands[0]);
    let dim = whole.iter().position(|&size| size > 1)?;
    let is_stored =
        func.producer(base(func, node.operands[0])).is_none_or(|node| matches!(node.op, Op::Constant(_)));
    let is_plain = matches!(func.ty(node.operands[1 + dim]).dtype, DType::I32 | DType::I64);
    (is_stored
        && is_plain
        && sizes[dim + 1..] == whole[dim + 1..]
        && func.ty(node.results[0]).bytes() >= MIN_BYTES)
        .then_some(dim)
}

/// Whether a node is a reshape that merges dimensions, so that its operand's coordinates need a division.
pub(super) fn divides_coordinates(func: &Func, node: &Node) -> bool {
    let ends = |value| {
        func.dims(value)
            .iter()
            .scan(1, |product: &mut usize, size| Some(std::mem::replace(product, *product * size) * size))
    };
    matches!(node.op, Op::Reshape(_))
        && ends(node.operands[0]).any(|end| end > 1 && !ends(node.results[0]).any(|other| other == end))
}

/// Whether a node pads or joins along the last dimension.
pub(super) fn borders_rows(func: &Func, node: &Node) -> bool {
    match &node.op {
        Op::Pad(padding) => padding.last().is_some_and(|&pad| pad != PadDim::default()),
        &Op::Concatenate(dim) => dim + 1 == func.dims(node.results[0]).len(),
        _ => false,
    }
}

/// Whether a node joins a few tensors whose last dimension is 1 along it.
pub(super) fn stacks_columns(func: &Func, node: &Node) -> bool {
    let parts = node.operands.len();
    matches!(node.op, Op::Concatenate(_))
        && parts <= 4
        && borders_rows(func, node)
        && func.dims(node.results[0]).last() == Some(&parts)
}

/// Whether a slice takes one of the few elements of a parameter's last dimension.
pub(super) fn takes_column(func: &Func, node: &Node) -> bool {
    let x = node.operands[0];
    matches!((func.dims(x), func.dims(node.results[0])), ([.., 2..=4], [.., 1]))
        && func.producer(base(func, x)).is_none()
}

/// How many elements a reducing op combines into each of its own, or `None` for any other op.
pub(super) fn reduction_steps(func: &Func, node: &Node) -> Option<usize> {
    let size = |k: usize, dims: &[usize]| -> usize {
        dims.iter().map(|&d| func.dims(node.operands[k])[d]).product()
    };
    Some(match &node.op {
        Op::Reduce { dims, .. } => size(0, dims),
        Op::ReduceWindow { window, .. } => {
            window.iter().fold(1, |steps: usize, w| steps.saturating_mul(w.size))
        }
        Op::Dot { dims, .. } => size(0, &dims.lhs_contracting),
        Op::Convolution { dims, .. } => size(1, &dims.kernel.spatial) * size(1, &[dims.kernel.feature]),
        _ => return None,
    })
}

/// How many elements of operand `k` are computed for each element of the result, on average.
pub(super) fn reads_per_element(func: &Func, node: &Node, k: usize) -> f64 {
    let ratio = func.ty(node.operands[k]).count() as f64 / func.ty(node.results[0]).count() as f64;
    match node.op {
        Op::Pad(_) | Op::Concatenate(_) | Op::DynamicUpdateSlice => ratio.min(1.0),
        // An index is computed once for its whole window.
        Op::DynamicSlice(_) | Op::Gather { .. } if k > 0 => ratio,
        _ => reduction_steps(func, node).unwrap_or(1) as f64,
    }
}

/// The most equal pieces into which the result and operand `k` can be cut so that each piece of the one
/// needs only the same piece of the other. Any divisor of it will do as well.
pub(super) fn shared_rows(func: &Func, node: &Node, k: usize) -> usize {
    let (from, to) = (func.dims(node.operands[k]), func.dims(node.results[0]));
    let find = |dims: &[usize], d: usize| dims.iter().position(|&other| other == d);
    // The result dimension that takes its coordinate unchanged from operand dimension `d`, if their sizes agree.
    let becomes = |d: usize| match &node.op {
        Op::Map(_) | Op::Slice(_) | Op::DynamicSlice(_) | Op::DynamicUpdateSlice | Op::Concatenate(_) => {
            Some(d)
        }
        Op::Broadcast { mapping, .. } => Some(mapping[d]),
        Op::Transpose(permutation) => find(permutation, d),
        Op::Reverse(dims) => (!dims.contains(&d)).then_some(d),
        Op::Pad(padding) => (padding[d] == PadDim::default()).then_some(d),
        Op::ReduceWindow { window, .. } => (window[d] == WindowDim::UNIT).then_some(d),
        Op::Reduce { dims, .. } => {
            (!dims.contains(&d)).then(|| d - dims.iter().filter(|&&other| other < d).count())
        }
        Op::Dot { dims, .. } if k == 0 => {
            find(&[&dims.lhs_batch[..], &dims.lhs_free(from.len())].concat(), d)
        }
        Op::Dot { dims, .. } => find(&dims.rhs_batch, d),
        Op::Convolution { dims, .. } => (k == 0 && d == dims.input.batch).then_some(dims.output.batch),
        Op::Gather { dims, .. } if k == 1 && d < dims.index_vector => {
            (0..to.len()).filter(|d| !dims.window.contains(d)).nth(d)
        }
        _ => None,
    };
    if let Op::Reshape(_) = node.op {
        return from.iter().product();
    }
    let long = |dims: &'_ [usize]| (0..dims.len()).filter(|&d| dims[d] > 1).collect::<xlift_hlo::Dims>();
    let pairs = long(from).into_iter().zip(long(to));
    pairs.take_while(|&(d, e)| becomes(d) == Some(e) && from[d] == to[e]).map(|(d, _)| from[d]).product()
}
