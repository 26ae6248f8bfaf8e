//! The gradients of arithmetic, products and the layers of neural networks.

use std::f64::consts::FRAC_2_SQRT_PI;

use itertools::Itertools;
use xlift_hlo::{Result, ensure};

use super::{Gradient, Gradients, some};
use crate::Output;

pub(super) fn rule(g: &Gradient<'_, '_>) -> Result<Option<Gradients>> {
    let (op, x, y, dy) = (&*g.node.op, || g.x(0), g.y(0), || g.dy(0));
    let second = || g.x(1);
    let neg = |x| g.op("Neg", &[x]);
    let only_where = |condition| g.op("SelectV2", &[condition, dy(), g.number(0.0)]);
    let only_unless = |condition| only_where(g.op("LogicalNot", &[condition]));
    let conj = |x| if g.dtype(y).is_complex() { g.op("Conj", &[x]) } else { x };
    let times = |derivative| g.mul(dy(), conj(derivative));
    if let Some(derivative) = derivative(g) {
        return Ok(Some(some([times(derivative)])));
    }
    Ok(Some(match op {
        "Neg" => some([neg(dy())]),
        "Conj" => some([g.op("Conj", &[dy()])]),
        "Abs" => some([g.mul(dy(), g.op("Sign", &[x()]))]),
        "Cast" if [x(), y].iter().all(|&t| g.dtype(t).real().is_float()) => {
            some([g.cast(dy(), g.dtype(x()))])
        }
        "Cast" => Vec::new(),
        "Sqrt" | "Rsqrt" | "Tanh" | "Sigmoid" | "Inv" | "Reciprocal" => {
            some([g.op(&format!("{op}Grad"), &[y, dy()])])
        }
        "Relu" | "Elu" | "Selu" => some([g.op(&format!("{op}Grad"), &[dy(), y])]),
        "Relu6" | "LeakyRelu" | "Softplus" | "Softsign" => {
            some([g.alike(&format!("{op}Grad"), &[dy(), x()])])
        }

        "AddN" => vec![Some(dy()); g.node.inputs.len()],
        "Add" | "AddV2" => g.unbroadcast_both(dy(), dy()),
        "Sub" => g.unbroadcast_both(dy(), neg(dy())),
        "Mul" => g.unbroadcast_both(times(second()), times(x())),
        "MulNoNan" => g.unbroadcast_both(g.op(op, &[dy(), second()]), g.op(op, &[x(), dy()])),
        "Div" | "RealDiv" | "DivNoNan" => {
            g.unbroadcast_both(g.op(op, &[dy(), conj(second())]), neg(times(g.op(op, &[y, second()]))))
        }
        "FloorMod" => g.unbroadcast_both(dy(), neg(times(g.op("FloorDiv", &[x(), second()])))),
        "SquaredDifference" => {
            let half = g.mul(g.mul(dy(), g.number(2.0)), g.op("Sub", &[x(), second()]));
            g.unbroadcast_both(half, neg(half))
        }
        "Pow" => {
            let lowered = g.op("Pow", &[x(), g.op("Sub", &[second(), g.number(1.0)])]);
            let positive = g.op("SelectV2", &[g.op("Greater", &[x(), g.number(0.0)]), x(), g.number(1.0)]);
            g.unbroadcast_both(times(g.mul(second(), lowered)), times(g.mul(y, g.op("Log", &[positive]))))
        }
        "Atan2" => {
            let scaled = g.div(dy(), g.op("AddV2", &[g.op("Square", &[x()]), g.op("Square", &[second()])]));
            g.unbroadcast_both(g.mul(scaled, second()), neg(g.mul(scaled, x())))
        }
        "Xlogy" => g.unbroadcast_both(
            times(g.op(op, &[g.op("Sign", &[g.op("Abs", &[x()])]), second()])),
            times(g.op("Xdivy", &[x(), second()])),
        ),
        "Maximum" | "Minimum" => {
            let is_first = g.op(if op == "Maximum" { "GreaterEqual" } else { "LessEqual" }, &[x(), second()]);
            g.unbroadcast_both(only_where(is_first), only_unless(is_first))
        }
        "ClipByValue" => {
            let (low, high) = (g.op("Less", &[x(), second()]), g.op("Greater", &[x(), g.x(2)]));
            let inside = only_unless(g.op("LogicalOr", &[low, high]));
            some([inside, g.unbroadcast(only_where(low), second()), g.unbroadcast(only_where(high), g.x(2))])
        }
        "Select" | "SelectV2" => {
            let zeros = g.op("ZerosLike", &[y]);
            let (chosen, other) = (g.op(op, &[x(), dy(), zeros]), g.op(op, &[x(), zeros, dy()]));
            vec![None, Some(g.unbroadcast(chosen, second())), Some(g.unbroadcast(other, g.x(2)))]
        }

        "MatMul" => some(product(
            g,
            ["transpose_a", "transpose_b"],
            ["grad_a", "grad_b"],
            [conj(x()), conj(second())],
        )),
        "BatchMatMul" | "BatchMatMulV2" | "BatchMatMulV3" => {
            let [left, right] = product(g, ["adj_x", "adj_y"], ["grad_x", "grad_y"], [x(), second()]);
            g.unbroadcast_both(left, right)
        }
        "Einsum" => einsum(g, &conj)?,
        "BiasAdd" | "BiasAddV1" => some([dy(), g.alike("BiasAddGrad", &[dy()])]),
        "Conv2D" | "Conv3D" | "DepthwiseConv2dNative" => {
            let name = |side| format!("{op}Backprop{side}{}", if op == "Conv3D" { "V2" } else { "" });
            some([
                g.alike(&name("Input"), &[g.shape(x()), second(), dy()]),
                g.alike(&name("Filter"), &[x(), g.shape(second()), dy()]),
            ])
        }
        "Conv2DBackpropInput" | "Conv3DBackpropInputV2" => {
            let of_filter = g.alike(&op.replace("Input", "Filter"), &[dy(), g.shape(second()), g.x(2)]);
            vec![None, Some(of_filter), Some(g.alike(&op[.."Conv2D".len()], &[dy(), second()]))]
        }
        "MaxPool" | "MaxPool3D" => some([g.alike(&format!("{op}Grad"), &[x(), y, dy()])]),
        "MaxPoolV2" => some([g.alike("MaxPoolGradV2", &[x(), y, dy(), second(), g.x(2)])]),
        "AvgPool" | "AvgPool3D" => some([g.alike(&format!("{op}Grad"), &[g.shape(x()), dy()])]),
        "LRN" => some([g.alike("LRNGrad", &[dy(), x(), y])]),
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
            let all = g.alike("FusedBatchNormGradV2", &[dy(), x(), second(), g.y(3), g.y(4)]);
            some([all, all.sibling(1), all.sibling(2)])
        }
        "ResizeBilinear" => some([g.alike("ResizeBilinearGrad", &[dy(), x()])]),
        "ResizeNearestNeighbor" => {
            let size = g.op("Slice", &[g.shape(x()), g.ints(&[1]), g.ints(&[2])]);
            some([g.alike("ResizeNearestNeighborGrad", &[dy(), size])])
        }
        "Softmax" => some([softmax(g, y, dy())]),
        "LogSoftmax" => some([g.op("Sub", &[dy(), g.mul(row_sums(g, dy()), g.op("Exp", &[y]))])]),
        "SoftmaxCrossEntropyWithLogits" | "SparseSoftmaxCrossEntropyWithLogits" => {
            let per_row = g.op("ExpandDims", &[dy(), g.int(-1)]);
            let second_order =
                g.incoming[1].map(|of_gradient| softmax(g, g.op("Softmax", &[x()]), of_gradient));
            let of_logits =
                second_order.into_iter().fold(g.mul(per_row, g.y(1)), |a, b| g.op("AddV2", &[a, b]));
            let of_labels = || g.unbroadcast(neg(g.mul(per_row, g.op("LogSoftmax", &[x()]))), second());
            vec![Some(of_logits), (!op.starts_with("Sparse")).then(of_labels)]
        }
        "L2Loss" => some([g.mul(dy(), x())]),
        _ => return Ok(None),
    }))
}

/// The derivative of a function of one element.
fn derivative(g: &Gradient<'_, '_>) -> Option<Output> {
    let (x, y) = (*g.node.inputs.first()?, g.y(0));
    let of = |op, x| g.op(op, &[x]);
    let plus = |x, number| g.op("AddV2", &[x, g.number(number)]);
    let one_less_square = || plus(of("Neg", of("Square", x)), 1.0);
    let bell = |scale| g.mul(g.number(scale), of("Exp", of("Neg", of("Square", x))));
    Some(match &*g.node.op {
        "Square" => g.mul(x, g.number(2.0)),
        "Exp" => y,
        "Expm1" => of("Exp", x),
        "Log" => of("Reciprocal", x),
        "Log1p" => of("Reciprocal", plus(x, 1.0)),
        "Sin" => of("Cos", x),
        "Cos" => of("Neg", of("Sin", x)),
        "Tan" => plus(of("Square", y), 1.0),
        "Sinh" => of("Cosh", x),
        "Cosh" => of("Sinh", x),
        "Asin" => of("Rsqrt", one_less_square()),
        "Acos" => of("Neg", of("Rsqrt", one_less_square())),
        "Atan" => of("Reciprocal", plus(of("Square", x), 1.0)),
        "Asinh" => of("Reciprocal", of("Cosh", y)),
        "Acosh" => of("Reciprocal", of("Sinh", y)),
        "Atanh" => of("Reciprocal", one_less_square()),
        "Erf" => bell(FRAC_2_SQRT_PI),
        "Erfc" => bell(-FRAC_2_SQRT_PI),
        "Erfinv" => g.div(of("Exp", of("Square", y)), g.number(FRAC_2_SQRT_PI)),
        "Lgamma" => of("Digamma", x),
        "Digamma" => g.op("Polygamma", &[g.number(1.0), x]),
        _ => return None,
    })
}

/// Transposes are attributes of the new products, and each is labelled with the operand that it is for.
fn product(g: &Gradient<'_, '_>, flips: [&str; 2], labels: [&str; 2], [a, b]: [Output; 2]) -> [Output; 2] {
    let (dy, [flip_a, flip_b]) = (g.dy(0), flips.map(|name| g.node.attrs.flag(name)));
    let times = |side: usize, (x, flip_x): (Output, bool), (y, flip_y): (Output, bool)| {
        g.with(
            &g.node.op,
            &[x, y],
            [(flips[0], flip_x.into()), (flips[1], flip_y.into()), (labels[side], true.into())],
        )
    };
    [
        if flip_a { times(0, (b, flip_b), (dy, true)) } else { times(0, (dy, false), (b, !flip_b)) },
        if flip_b { times(1, (dy, true), (a, flip_a)) } else { times(1, (a, !flip_a), (dy, false)) },
    ]
}

/// An operand's gradient swaps its term with the result's. Ones bring back the labels that only it has.
fn einsum(g: &Gradient<'_, '_>, conj: &dyn Fn(Output) -> Output) -> Result<Gradients> {
    let equation = g.node.attrs.require::<&str>("equation")?.replace(' ', "");
    let (inputs, output) = equation.split_once("->").unwrap_or((&equation, ""));
    let terms = inputs.split(',').collect_vec();
    let einsum = |equation: String, inputs: &[Output]| {
        g.with("Einsum", inputs, [("equation", equation.as_str().into())])
    };
    let of_operand = |(i, &term): (usize, &&str)| {
        let (x, other) = (g.x(i), terms.get(1 - i.min(1)).copied());
        let is_shared =
            |label: char| output.contains(label) || other.is_some_and(|other| other.contains(label));
        let (mut kept, mut dy) = (output.to_owned(), g.dy(0));
        if let Some(other) = other {
            kept = term.chars().filter(|&label| is_shared(label)).collect();
            kept.insert_str(0, if output.contains('.') && !kept.contains('.') { "..." } else { "" });
            dy = einsum(format!("{output},{other}->{kept}"), &[dy, conj(g.x(1 - i))]);
        }
        let is_broadcast = term.contains('.') && other.is_some_and(|other| other.contains('.'));
        ensure!(
            !is_broadcast || term.starts_with('.'),
            "no gradient is defined where an inner ellipsis broadcasts"
        );
        if kept != term {
            dy = einsum(format!("{kept},{term}->{term}"), &[dy, g.op("OnesLike", &[x])]);
        }
        Ok(Some(if is_broadcast { g.unbroadcast(dy, x) } else { dy }))
    };
    terms.iter().take(2).enumerate().map(of_operand).collect()
}

fn row_sums(g: &Gradient<'_, '_>, x: Output) -> Output {
    g.with("Sum", &[x, g.int(-1)], [("keep_dims", true.into())])
}

fn softmax(g: &Gradient<'_, '_>, y: Output, dy: Output) -> Output {
    g.mul(g.op("Sub", &[dy, row_sums(g, g.mul(dy, y))]), y)
}
