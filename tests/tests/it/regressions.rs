//! Programs that once failed, with their right answers.

use xlift::{Isa, Tensor};
use xlift_tests::run_compiled;

/// Runs the program on `args` with each instruction set, and compares its first result's numbers.
#[track_caller]
fn check(text: &str, args: &[&[f64]], expected: &[f64]) {
    let main =
        xlift_mlir::Program::parse("test.mlir", text.as_bytes()).unwrap().import_static().unwrap().main;
    let args = main.param_types().zip(args).map(|(ty, values)| Tensor::from_fn(ty.clone(), |i| values[i]));
    let args: Vec<_> = args.collect();
    for isa in Isa::all_on_host() {
        let results = run_compiled(&main, &args, &isa).unwrap();
        assert_eq!(results[0].numbers().map(|x| x.to_f64()).collect::<Vec<_>>(), expected, "{isa:?}");
    }
}

#[test]
fn a_combiner_may_branch_and_build_small_tensors() {
    let text = r#"func.func @main(%x: tensor<2x3xf32>) -> tensor<2xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sums = "stablehlo.reduce"(%x, %zero) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %counts = stablehlo.is_finite %b : (tensor<f32>) -> tensor<i1>
        %sum = "stablehlo.if"(%counts) ({
          %left = stablehlo.reshape %a : (tensor<f32>) -> tensor<1xf32>
          %right = stablehlo.reshape %b : (tensor<f32>) -> tensor<1xf32>
          %both = stablehlo.concatenate %left, %right, dim = 0 : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
          %none = stablehlo.constant dense<0.0> : tensor<f32>
          %total = stablehlo.reduce(%both init: %none) applies stablehlo.add across dimensions = [0]
            : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
          stablehlo.return %total : tensor<f32>
        }, {
          stablehlo.return %a : tensor<f32>
        }) : (tensor<i1>) -> tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) {dimensions = array<i64: 1>} : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
      return %sums : tensor<2xf32>
    }"#;
    check(text, &[&[1., 2., 3., 4., f64::NAN, 6.]], &[6., 10.]);
}

#[test]
fn jax_calls_out_for_lgamma() {
    let text = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = stablehlo.custom_call @cpu_lgamma_ffi(%x) : (tensor<3xf32>) -> tensor<3xf32>
      return %y : tensor<3xf32>
    }";
    check(text, &[&[1., 2., -3.]], &[0., 0., f64::INFINITY]);
}

#[test]
fn an_svd_without_vectors_may_declare_full_ones() {
    let text = "func.func @main(%a: tensor<2x1xf32>) -> tensor<1xf32> {
      %r:5 = stablehlo.custom_call @lapack_sgesdd_ffi(%a) {mhlo.backend_config = {mode = 78 : ui8}}
        : (tensor<2x1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>, tensor<2x2xf32>, tensor<1x1xf32>, tensor<i32>)
      return %r#1 : tensor<1xf32>
    }";
    check(text, &[&[3., 4.]], &[5.]);
}
