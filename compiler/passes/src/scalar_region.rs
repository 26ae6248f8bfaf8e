//! Questions about the regions that combine or compare scalars.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Func, Number, Op, Scalar, Tensor, Unary, evaluate};

/// Whether a region is straight-line arithmetic on single elements, which a kernel can inline.
pub fn is_scalar_region(region: &Func) -> bool {
    region.nodes().iter().all(|node| {
        matches!(node.op, Op::Constant(_) | Op::Map(_) | Op::Reshape(_) | Op::Broadcast { .. } | Op::Barrier)
            && region.ty(node.results[0]).count() == 1
    })
}

/// The op of a combiner that is one associative and commutative op, and the identity of that op.
pub fn plain_combiner(combiner: &Func) -> Option<(Binary, Number)> {
    let op = combiner.as_binary()?;
    Some((op, op.identity(combiner.ty(combiner.results()[0]).dtype)?))
}

/// Whether a combiner gives the same results with its two sides swapped.
pub fn commutes(combiner: &Func) -> bool {
    is_separable(combiner) || (only_compares(combiner) && commutes_on_samples(combiner))
}

/// Whether each result is a commutative op on its own pair of parameters.
fn is_separable(combiner: &Func) -> bool {
    let (left, right) = combiner.params().split_at(combiner.results().len());
    combiner.results().iter().enumerate().all(|(k, &result)| {
        combiner.producer(result).is_some_and(|node| {
            matches!(node.op, Op::Map(Scalar::Binary(op)) if op.identity(combiner.ty(result).dtype).is_some())
                && (node.operands[..] == [left[k], right[k]] || node.operands[..] == [right[k], left[k]])
        })
    })
}

/// Whether a combiner of two pairs, such as argmax's, sees its operands only through their order.
fn only_compares(combiner: &Func) -> bool {
    let dtypes = combiner.result_types().map(|ty| ty.dtype).collect_vec();
    let is_logic = |node: &xlift_hlo::Node| combiner.ty(node.results[0]).dtype == DType::Bool;
    matches!(dtypes[..], [value, position] if value != position && position.is_integer())
        && combiner.nodes().iter().all(|node| match node.op {
            Op::Map(Scalar::Compare { total: false, .. } | Scalar::Select) => true,
            Op::Map(Scalar::Binary(Binary::Max | Binary::Min)) => true,
            Op::Map(Scalar::Binary(Binary::And | Binary::Or) | Scalar::Unary(Unary::Not)) => is_logic(node),
            _ => false,
        })
}

/// Tries every way in which two values can be ordered, at two different positions.
fn commutes_on_samples(combiner: &Func) -> bool {
    let dtypes = combiner.result_types().map(|ty| ty.dtype).collect_vec();
    let combine = |pairs: [(f64, f64); 2]| {
        let args = pairs.map(|(value, at)| [Tensor::scalar(dtypes[0], value), Tensor::scalar(dtypes[1], at)]);
        evaluate(combiner, args.as_flattened()).ok()
    };
    let orders = [(0.0, 1.0), (1.0, 0.0), (1.0, 1.0), (f64::NAN, 1.0), (1.0, f64::NAN), (f64::NAN, f64::NAN)];
    orders.into_iter().cartesian_product([0.0, 1.0]).all(|((a, b), at)| {
        // At one position there is one value, so only equal values can meet there.
        (at == 0.0 && a.to_bits() != b.to_bits())
            || combine([(a, 0.0), (b, at)]) == combine([(b, at), (a, 0.0)])
    })
}
