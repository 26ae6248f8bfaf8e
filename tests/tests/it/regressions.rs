//! Programs that once failed, with their right answers.

use xlift::{Isa, Tensor};
use xlift_hlo::{Binary, Builder, DType, Func, Op, Type, evaluate};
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

#[track_caller]
fn check_against_evaluator(func: &Func) {
    let args: Vec<_> = func.param_types().map(|ty| Tensor::from_fn(ty.clone(), |i| i)).collect();
    for isa in Isa::all_on_host() {
        assert_eq!(run_compiled(func, &args, &isa).unwrap(), evaluate(func, &args).unwrap(), "{isa:?}");
    }
}

/// Each step nests the divisions of the one before it twice over.
#[test]
fn a_long_chain_of_shuffles_compiles() {
    let shuffled = Builder::new().region([Type::new(DType::I32, &[35, 6])], |b, x| {
        Ok([(0..150).try_fold(x[0], |x, _| b.reshape(b.transpose(x, &[1, 0])?, &[35, 6]))?])
    });
    check_against_evaluator(&shuffled.unwrap());
}

/// Inlining would double the code at each level, so the upper ones stay calls.
#[test]
fn functions_called_from_many_places_update_their_arguments() {
    let types = [Type::new(DType::I32, &[9]), Type::new(DType::I32, &[9])];
    let leaf = Builder::new().region(types.clone(), |b, v| {
        let start = b.and(b.reduce(Binary::Add, v[1], &[0])?, b.scalar(DType::I32, 7))?;
        let update = b.add(b.slice_dim(v[1], 0, 3..5)?, b.slice_dim(v[0], 0, 0..2)?)?;
        Ok([b.dynamic_update_slice(v[0], update, &[start])?, b.xor(v[1], v[0])?])
    });
    let top = (0..11).try_fold(leaf.unwrap(), |callee, _| {
        Builder::new().region(types.clone(), |b, v| {
            let first = b.push(Op::Call(callee.clone()), v)?;
            let second = b.push(Op::Call(callee), &[first[1], first[0]])?;
            Ok([second[0], b.add(second[1], first[1])?])
        })
    });
    check_against_evaluator(&top.unwrap());
}

#[test]
fn windows_that_reach_to_the_end_of_a_line_select_the_first_of_ties() {
    let text = r#"func.func @main(%x: tensor<3xf32>, %source: tensor<3xf32>) -> tensor<3xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %gradient = "stablehlo.select_and_scatter"(%x, %source, %zero) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %keeps = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %keeps : tensor<i1>
      }, {
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) {window_dimensions = array<i64: 3>, window_strides = array<i64: 1>, padding = dense<[[0, 2]]> : tensor<1x2xi64>}
        : (tensor<3xf32>, tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
      return %gradient : tensor<3xf32>
    }"#;
    check(text, &[&[5.0, 7.0, 7.0], &[1.0, 10.0, 100.0]], &[0.0, 11.0, 100.0]);
}
