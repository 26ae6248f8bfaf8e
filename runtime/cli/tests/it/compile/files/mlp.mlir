func.func @main(%x: tensor<64x256xf32>, %hidden: tensor<256x128xf32>, %last: tensor<128x10xf32>) -> tensor<64x10xf32> {
  %0 = stablehlo.dot_general %x, %hidden, contracting_dims = [1] x [0] : (tensor<64x256xf32>, tensor<256x128xf32>) -> tensor<64x128xf32>
  %1 = stablehlo.tanh %0 : tensor<64x128xf32>
  %2 = stablehlo.dot_general %1, %last, contracting_dims = [1] x [0] : (tensor<64x128xf32>, tensor<128x10xf32>) -> tensor<64x10xf32>
  %3 = stablehlo.logistic %2 : tensor<64x10xf32>
  return %3 : tensor<64x10xf32>
}
