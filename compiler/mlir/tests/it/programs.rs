//! Valid programs compute the right values, and read back as they were printed.

use itertools::Itertools;
use xlift_hlo::{DType, Module, Op, Result, Tensor, Type, evaluate, evaluate_with};
use xlift_mlir::{Check, Program, Tolerance, cases};

use crate::{EVERY_OP, EXPANSIONS, import};

fn run_checks(module: &Module, checks: &[Check]) -> Result<Vec<Tensor>> {
    evaluate_with(&module.main, &[], &|id, pair| {
        checks[id as usize].verify(&pair[0], &pair[1]).map(|()| Vec::new())
    })
}

#[test]
fn expansions_pass_their_checks_before_and_after_printing() {
    let cases = cases(EXPANSIONS.as_bytes());
    assert_eq!(cases.len(), 1 + EXPANSIONS.matches("// -----").count());
    for case in cases {
        let (module, checks) = case.parse("expansions.mlir").unwrap().import_checks().unwrap();
        assert!(!checks.is_empty());
        run_checks(&module, &checks).unwrap();
        run_checks(&import(module.to_string()).unwrap(), &checks).unwrap();
    }
}

#[test]
fn a_disabled_file_says_so() {
    let disabled = |text: &str| cases(text.as_bytes())[0].disabled;
    assert!(disabled("\u{feff}// RUN-DISABLED(inaccurate)\r\nmodule {}") && !disabled(EXPANSIONS));
}

#[test]
fn a_failed_check_has_its_place_in_the_whole_file() {
    let text = "// a comment\n// -----\nfunc.func @f() {
  %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  check.expect_almost_eq_const %x, dense<[1.0, 2.5]> : tensor<2xf32>
  return }";
    let (module, checks) = cases(text.as_bytes())[0].parse("f.mlir").unwrap().import_checks().unwrap();
    assert_eq!(
        run_checks(&module, &checks).unwrap_err().to_string(),
        "f.mlir:5:3: element 1 of tensor<2xf32> is 2.0, not 2.5 to within 0.0001; 1 of 2 differ"
    );
}

#[test]
fn tolerances_treat_zeros_infinities_and_nans_as_stablehlo_does() {
    let holds = |tolerance, x: f32, y: f32| {
        let [x, y] = [x, y].map(|value| Tensor::scalar(DType::F32, value));
        Check { tolerance, origin: Default::default() }.verify(&x, &y).is_ok()
    };
    let (close, tiny) = (Tolerance::Ulps { min: 0, max: 2 }, f32::from_bits(1));
    assert!(holds(close, -tiny, tiny) && !holds(close, -tiny, 2.0 * tiny));
    assert!(holds(close, f32::NAN, -f32::NAN) && !holds(close, f32::MAX, f32::INFINITY));
    assert!(holds(Tolerance::Exact, 0.0, -0.0) && !holds(Tolerance::Exact, f32::NAN, f32::NAN));
    assert!(!holds(Tolerance::Absolute(1.0), f32::NAN, 0.0));
}

#[test]
fn every_op_reads_back_as_it_was_printed() {
    let module = import(EVERY_OP).unwrap();
    assert_eq!(import(module.to_string()).unwrap(), module);
}

#[test]
fn constants_of_every_type_keep_their_bits_in_print() {
    for (&dtype, count) in DType::ALL.iter().cartesian_product([0, 7, 300]) {
        let scramble = |i: usize| (i as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let tensor =
            Tensor::from_bits(Type::new(dtype, &[1, count]), |i| scramble(i) >> (128 - dtype.bits()));
        let b = xlift_hlo::Builder::new();
        let result = b.constant(tensor.clone());
        let text = b.finish(&[result]).to_string();
        assert_eq!(evaluate(&import(&text).unwrap().main, &[]).unwrap(), [tensor], "{text}");
    }
}

#[test]
fn the_alternate_form_elides_large_constants() {
    let values = (0..100).join(", ");
    let text =
        format!("func.func @main() {{ %x = stablehlo.constant dense<[{values}]> : tensor<100xi8> return }}");
    assert!(format!("{:#}", import(text).unwrap()).contains("dense_resource<__elided__> : tensor<100xi8>"));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let saved = |text: &str| format!("\u{feff}// größe\r\n{}", text.replace('\n', "\r\n"));
    assert_eq!(import(saved(EVERY_OP)).unwrap(), import(EVERY_OP).unwrap());
    assert_eq!(import(EVERY_OP.replace('\n', "\r")).unwrap(), import(EVERY_OP).unwrap());
    let modules = |text: &str| {
        cases(text.as_bytes())
            .iter()
            .map(|case| case.parse("").unwrap().import_checks().unwrap().0)
            .collect_vec()
    };
    assert_eq!(modules(&saved(EXPANSIONS)), modules(EXPANSIONS));
}

#[test]
fn a_callee_is_imported_once_for_each_signature() {
    let module = import(
        "func.func private @f(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }
         func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) {
           %0 = call @f(%a) : (tensor<2xf32>) -> tensor<2xf32>
           %1 = call @f(%b) : (tensor<3xf32>) -> tensor<3xf32>
           %2 = call @f(%0) : (tensor<2xf32>) -> tensor<2xf32>
           return
         }",
    );
    let main = module.unwrap().main;
    let callees = main.nodes().iter().map(|node| &raw const **node.op.regions()[0]).collect_vec();
    assert!(callees[0] == callees[2] && callees[0] != callees[1]);
}

#[test]
fn a_known_composite_skips_its_decomposition() {
    assert!(import(EVERY_OP).unwrap().main.nodes().iter().any(|node| node.op == Op::TopK(2)));
}

#[test]
fn unknown_sizes_follow_the_inputs() {
    let text = b"func.func @main(%x: tensor<?x2xf32> {jax.buffer_donor = true}) -> tensor<?xf32> {
      %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x2xf32>) -> tensor<i32>
      %count = stablehlo.add %rows, %rows : tensor<i32>
      %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
      %flat = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2xf32>, tensor<1xi32>) -> tensor<?xf32>
      return %flat : tensor<?xf32>
    }";
    let program = Program::parse("flat.mlir", text).unwrap();
    assert!(program.params()[0].attributes.get("jax.buffer_donor").is_some());
    for rows in [0, 5] {
        let module = program.import(&[Type::new(DType::F32, &[rows, 2])]).unwrap();
        assert_eq!(module.main.dims(module.main.results()[0]), [2 * rows]);
    }
    let error = program.import(&[Type::new(DType::F32, &[2, 3])]).unwrap_err();
    assert_eq!(error.to_string(), "flat.mlir:1:1: arg0 must be tensor<?x2xf32>, not tensor<2x3xf32>");
    assert!(program.import_static().unwrap_err().to_string().contains("shape is unknown"));
}
