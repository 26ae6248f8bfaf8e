//! Gradients, against central differences.

use xlift::graph::{Binding, Signature};

use super::*;

/// Checks the gradient of `y` with respect to every input, whose shapes are given in name order.
#[track_caller]
fn check_gradient(text: &str, shapes: &[&[usize]]) {
    const STEP: f64 = 1e-6;
    // The sine gives each element of `y` a weight of its own.
    let session = session(model(&format!("{text}; loss = Sin y")), ClusterOptions::default());
    let forward = fetch(&session, "loss").unwrap();
    let gradients = forward.inputs().iter().map(|input| format!("loss:{}", input.name)).collect();
    let backward =
        session.function(&Request { fetches: vec!["loss".into()], gradients, ..Request::default() });

    let noise = |seed: usize| 0.1 + (seed * seed * 37 % 211) as f64 / 260.0;
    let sample = |(k, dims): (usize, &&[usize])| {
        Tensor::from_fn(Type::new(DType::F64, dims), |i| noise(i + 53 * k + 1))
    };
    let args = shapes.iter().enumerate().map(sample).collect_vec();
    let analytic = backward.unwrap().run(&args).unwrap_or_else(|error| panic!("{text}: {error}"));
    for (k, gradient) in analytic[1..].iter().enumerate() {
        assert_eq!(gradient.ty(), args[k].ty(), "{text}");
        for i in 0..gradient.ty().count() {
            let loss = |step: f64| {
                let mut moved = args.clone();
                moved[k] = Tensor::from_fn(args[k].ty().clone(), |j| {
                    args[k].get(j).to_f64() + f64::from(i == j) * step
                });
                forward.run(&moved).unwrap()[0].numbers().map(|x| x.to_f64()).sum::<f64>()
            };
            let (numeric, analytic) = ((loss(STEP) - loss(-STEP)) / (2.0 * STEP), gradient.get(i).to_f64());
            assert!(
                (numeric - analytic).abs() < 1e-6 * (1.0 + numeric.abs()),
                "{text}: input {k}[{i}]: {analytic} is not {numeric}"
            );
        }
    }
}

#[test]
fn products() {
    for (a, b) in [false, true].into_iter().cartesian_product([false, true]) {
        let shapes: [&[usize]; 2] = [if a { &[3, 2] } else { &[2, 3] }, if b { &[4, 3] } else { &[3, 4] }];
        check_gradient(&format!("y = MatMul a b transpose_a={a} transpose_b={b}"), &shapes);
    }
    check_gradient("y = BatchMatMulV2 a b adj_y=true", &[&[2, 1, 2, 3], &[2, 2, 3]]);
    check_gradient("y = Einsum a b equation=xij,kj->ki", &[&[2, 2, 3], &[4, 3]]);
}

#[test]
fn a_products_gradients_are_labelled() {
    let mut graph = Graph::default();
    let ends = add_lines(&mut graph, "y = MatMul a b", &["y", "a", "b"]);
    let gradients = graph.add_gradients(&ends[..1], &ends[1..]).unwrap();
    let flags = |k: usize| ["grad_a", "grad_b"].map(|name| graph.nodes[gradients[k].node].attrs.flag(name));
    assert_eq!([flags(0), flags(1)], [[true, false], [false, true]]);
}

#[test]
fn convolution_and_pooling() {
    let image: &[usize] = &[1, 4, 3, 2];
    check_gradient("y = Conv2D a b strides=[1,2,1,1] padding=SAME", &[image, &[3, 2, 2, 2]]);
    check_gradient(
        "y = Conv2D a b strides=[1,1,1,1] dilations=[1,2,1,1] padding=VALID",
        &[image, &[2, 2, 1, 4]],
    );
    check_gradient("y = DepthwiseConv2dNative a b strides=[1,2,2,1] padding=SAME", &[image, &[2, 2, 2, 2]]);
    let window = "ksize=[1,3,2,1] strides=[1,2,1,1] padding=SAME";
    check_gradient(&format!("m = MaxPool a {window}; v = AvgPool a {window}; y = AddV2 m v"), &[image]);
    check_gradient("n = FusedBatchNormV3 a b c b c; y = Identity n", &[image, &[2], &[2]]);
}

#[test]
fn pointwise_ops_and_reductions() {
    let text = "p = Pow a b T=f64; t = Tanh p; d = RealDiv t b; e = Erf a T=f64; m = Maximum d e T=f64; y = SquaredDifference m a";
    check_gradient(text, &[&[2, 1], &[3]]);
    check_gradient(
        "m = Mean a [0] T=f64; x = Max a [0] T=f64; p = Prod a [-2] T=f64; y = AddN m x p",
        &[&[3, 2]],
    );
    check_gradient(
        "s = Softmax a; l = SoftmaxCrossEntropyWithLogits b s; y = Identity l",
        &[&[1, 3], &[1, 3]],
    );
    check_gradient("l = SparseSoftmaxCrossEntropyWithLogits a [2,0]; y = Identity l", &[&[2, 3]]);
}

#[test]
fn shape_ops() {
    let text = "t = Transpose a [1,0]; c = ConcatV2 t b -1; s = StridedSlice c [2,0] [0,3] [-1,2]; p = Pad s 2x2[1,0,0,1]
                g = GatherV2 p [0,2,0] 1; r = Tile g [1,2]; y = Reshape r [-1]";
    check_gradient(text, &[&[2, 3], &[3, 1]]);
}

#[test]
fn what_cannot_be_differentiated_is_named() {
    let session =
        &both(&model("y = Cumprod a 0; z = Neg b; w = IdentityN b _gradient_op_type=CustomGradient-7"))[0];
    let request =
        |pair: &str| session.function(&Request { gradients: vec![pair.into()], ..Request::default() });
    assert_fails(request("y:a"), &["`y`", "no gradient is defined for Cumprod"]);
    assert_fails(request("z:0:a:0"), &["`z` does not depend on `a`"]);
    assert_fails(request("w:b"), &["`w`", "tf.custom_gradient"]);
    assert_fails(request("z"), &["Y:X"]);
}

#[test]
fn a_gradient_passes_through_a_call_that_no_output_needs() {
    let mut model = model("y = PartitionedCall x f=&f; z = Neg x\nfn f a -> b; b = Square a");
    let output = Binding { tensor: "z".into(), ..Binding::default() };
    let signature = Signature { outputs: [("z".into(), output)].into(), ..Signature::default() };
    model.signatures.insert("only".into(), signature);
    let request = Request { gradients: vec!["y:x".into()], ..Request::default() };
    assert_close(&run(&both(&model)[0].function(&request).unwrap(), "3.").unwrap(), "-3. 6.");
}
