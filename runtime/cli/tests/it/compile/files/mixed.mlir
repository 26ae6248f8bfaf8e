// One of each kind of kernel, in several types. The dot is large enough to be shared between threads.
func.func @main(%a: tensor<97x130xf32>, %b: tensor<130x83xf32>, %n: tensor<37xi32>, %image: tensor<1x9x9x4xf32>, %d: tensor<21xf64>)
    -> (tensor<97x83xf32>, tensor<97xf32>, tensor<1x7x7x5xf32>, tensor<1x4x4x4xf32>, tensor<37xi32>, tensor<37xi8>,
        tensor<37x83xf32>, tensor<21xf64>, tensor<21xf16>, tensor<130x97xf32>, tensor<37xi64>, tensor<37xi1>) {
  %dot = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<97x130xf32>, tensor<130x83xf32>) -> tensor<97x83xf32>
  %activated = stablehlo.tanh %dot : tensor<97x83xf32>

  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %exp = stablehlo.exponential %a : tensor<97x130xf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<97x130xf32>, tensor<f32>) -> tensor<97xf32>
  %log = stablehlo.log %sum : tensor<97xf32>

  %counts = stablehlo.iota dim = 0 : tensor<180xf32>
  %waves = stablehlo.cosine %counts : tensor<180xf32>
  %filter = stablehlo.reshape %waves : (tensor<180xf32>) -> tensor<3x3x4x5xf32>
  %convolved = stablehlo.convolution(%image, %filter) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x9x9x4xf32>, tensor<3x3x4x5xf32>) -> tensor<1x7x7x5xf32>
  %pooled = "stablehlo.reduce_window"(%image, %zero) <{window_dimensions = array<i64: 1, 3, 3, 1>, window_strides = array<i64: 1, 2, 2, 1>}> ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %most = stablehlo.maximum %p, %q : tensor<f32>
    stablehlo.return %most : tensor<f32>
  }) : (tensor<1x9x9x4xf32>, tensor<f32>) -> tensor<1x4x4x4xf32>

  %sorted = "stablehlo.sort"(%n) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %less = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<37xi32>) -> tensor<37xi32>
  %square = stablehlo.multiply %n, %n : tensor<37xi32>
  %rest = stablehlo.remainder %square, %sorted : tensor<37xi32>
  %bytes = stablehlo.convert %rest : (tensor<37xi32>) -> tensor<37xi8>
  %rows = "stablehlo.gather"(%b, %n) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 83>}> : (tensor<130x83xf32>, tensor<37xi32>) -> tensor<37x83xf32>

  %sine = stablehlo.sine %d : tensor<21xf64>
  %floor = stablehlo.floor %d : tensor<21xf64>
  %wave = stablehlo.add %sine, %floor : tensor<21xf64>
  %half = stablehlo.convert %d : (tensor<21xf64>) -> tensor<21xf16>
  %transposed = stablehlo.transpose %a, dims = [1, 0] : (tensor<97x130xf32>) -> tensor<130x97xf32>
  %long = stablehlo.convert %n : (tensor<37xi32>) -> tensor<37xi64>
  %ones = stablehlo.popcnt %long : tensor<37xi64>
  %is_less = stablehlo.compare LT, %n, %sorted : (tensor<37xi32>, tensor<37xi32>) -> tensor<37xi1>
  return %activated, %log, %convolved, %pooled, %sorted, %bytes, %rows, %wave, %half, %transposed, %ones, %is_less
    : tensor<97x83xf32>, tensor<97xf32>, tensor<1x7x7x5xf32>, tensor<1x4x4x4xf32>, tensor<37xi32>, tensor<37xi8>,
      tensor<37x83xf32>, tensor<21xf64>, tensor<21xf16>, tensor<130x97xf32>, tensor<37xi64>, tensor<37xi1>
}
