// One dense layer in StableHLO. Its inputs are in inputs.safetensors.
func.func @main(%x: tensor<16x32xf32>, %w: tensor<32x16xf32>) -> tensor<16x16xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<16x32xf32>, tensor<32x16xf32>) -> tensor<16x16xf32>
  %y = stablehlo.tanh %product : tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}
