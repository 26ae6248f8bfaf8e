//! Invalid programs are refused with the place and the rule.

use crate::assert_refused;

/// `op` is on line 2, from column 3.
#[track_caller]
fn check(op: &str, message: &str) {
    assert_refused(
        format!("func.func @main(%x: tensor<2x3xf32>, %n: tensor<1xi32>) {{\n  {op}\n  return\n}}"),
        message,
    );
}

#[test]
fn syntax() {
    check("%x = stablehlo.abs %x : tensor<2x3xf32>", "2:3: %x is defined twice");
    check("%y = stablehlo.abs %z : tensor<2x3xf32>", "test.mlir:2:22: %z is not defined");
    check("%y = stablehlo.abs %x#1 : tensor<2x3xf32>", "2:22: %x#1 is not defined");
    check("%y = stablehlo.abs %x : !alias", "2:27: the type !alias is not defined");
    check("%y = stablehlo.slice %x [0, 2]", "2:29: expected `:`, but found `,`");
    check("%y = stablehlo.constant dense<300> : tensor<i8>", "2:33: expected a value of type i8");
    check("%y = stablehlo.constant dense<[1, 2]> : tensor<3xi8>", "of tensor<3xi8> cannot hold 2 elements");
    check("%y = stablehlo.constant dense<\"0x0102\"> : tensor<3xi8>", "takes 3 bytes, but 2 were given");
    check(
        "%y:2 = \"stablehlo.abs\"(%n) : (tensor<1xi32>) -> tensor<1xi32>",
        "has 1 results, but 2 are named",
    );
    assert_refused(b"func.func\n \xff", "test.mlir:2:2: this is neither MLIR bytecode nor UTF-8 text");
    assert_refused("", "test.mlir: the program has no entry function");
}

#[test]
fn types() {
    check(
        "%y = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>",
        "test.mlir:2:3: transpose: result 0 is tensor<3x2xf32>, but it is declared as tensor<2x3xf32>",
    );
    check(
        "%y = stablehlo.reshape %x : (tensor<6xf32>) -> tensor<6xf32>",
        "operand 0 of stablehlo.reshape is tensor<2x3xf32>, not tensor<6xf32>",
    );
    check(
        "%y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>",
        "2:3: dot_general: the contracting sizes [3] of tensor<2x3xf32> and [2]",
    );
    check("%y = stablehlo.iota dim = 0 : tensor<99999999999x99999999999xf32>", "over the limit");
    assert_refused(
        "func.func @main(%x: tensor<f32>) -> tensor<f64> { return %x : tensor<f32> }",
        "declared as tensor<f64>",
    );
}

#[test]
fn what_cannot_run() {
    check(
        "%y = stablehlo.frobnicate %x : tensor<2x3xf32>",
        "2:3: the op `stablehlo.frobnicate` is not supported",
    );
    check(
        "stablehlo.custom_call @cudnn(%x) : (tensor<2x3xf32>) -> ()",
        "the custom call @cudnn is not supported",
    );
    check(
        "stablehlo.custom_call @xla_ffi_python_cpu_callback() : () -> ()",
        "a Python callback runs only inside JAX",
    );
    check(
        "%y = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>",
        "known only at run time",
    );
    check(
        "%y = stablehlo.constant dense_resource<__elided__> : tensor<9xf32>",
        "`__elided__` is not in the file",
    );
    check("call @other() : () -> ()", "2:3: @other is not defined");
    check("call @main() : () -> ()", "a function cannot call itself");
}
