// A program that checks its own result, for `xlift check`.
func.func @main() {
  %x = stablehlo.constant dense<[-2, 7]> : tensor<2xi32>
  %y = stablehlo.abs %x : tensor<2xi32>
  check.expect_eq_const %y, dense<[2, 7]> : tensor<2xi32>
  return
}
