// One use of each op that has attributes or regions. No two attributes of an op hold the same value,
// so that reading one for another shows. `write_fixtures.py` saves this as bytecode.
!image = tensor<2x6x5x4xf32>
!matrix = tensor<4x4xf32>
!scalar = tensor<f32>
#channel = #stablehlo.channel_handle<handle = 1, type = 0>
module @every_op attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=4]>
  func.func public @main(%image: !image, %m: !matrix {sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2, ?}, {"x":(2)2}]>}, %i: tensor<i32>) -> (!matrix {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}) {
    %zero = stablehlo.constant dense<0.0> : !scalar
    %flags = stablehlo.constant dense<[true, false, true, true, false, false, false, false, true]> : tensor<9xi1>
    %nibbles = stablehlo.constant dense<[-8, 7, -1]> : tensor<3xi4>
    %bytes = stablehlo.constant dense<[0.5, 0x7F]> : tensor<2xf8E4M3FN>
    %wide = stablehlo.constant dense<[(1.0e-300, -0.0), (0x7FF0000000000000, 2.5)]> : tensor<2xcomplex<f64>>
    %large = stablehlo.constant dense<18446744073709551615> : tensor<2x3xui64>
    %iota = stablehlo.iota dim = 1 : tensor<2x3x1xi32>
    %less = stablehlo.compare LT, %m, %m, TOTALORDER : (!matrix, !matrix) -> tensor<4x4xi1>
    %tanh = stablehlo.tanh %m : !matrix
    %chosen = stablehlo.select %less, %m, %tanh : tensor<4x4xi1>, !matrix
    %coarse = stablehlo.reduce_precision %chosen, format = e5m10 : !matrix
    %halves = stablehlo.bitcast_convert %coarse : (!matrix) -> tensor<4x4x2xui16>
    %spread = stablehlo.broadcast_in_dim %m, dims = [2, 0] : (!matrix) -> tensor<4x3x4xf32>
    %turned = stablehlo.transpose %spread, dims = [1, 2, 0] : (tensor<4x3x4xf32>) -> tensor<3x4x4xf32>
    %flipped = stablehlo.reverse %turned, dims = [2] : tensor<3x4x4xf32>
    %part = stablehlo.slice %m [0:4:2, 1:3] : (!matrix) -> tensor<2x2xf32>
    %padded = stablehlo.pad %part, %zero, low = [1, -1], high = [0, 3], interior = [1, 0] : (tensor<2x2xf32>, !scalar) -> !matrix
    %joined = stablehlo.concatenate %m, %padded, dim = 1 : (!matrix, !matrix) -> tensor<4x8xf32>
    %window = stablehlo.dynamic_slice %joined, %i, %i, sizes = [2, 3] : (tensor<4x8xf32>, tensor<i32>, tensor<i32>) -> tensor<2x3xf32>
    %updated = stablehlo.dynamic_update_slice %m, %window, %i, %i : (!matrix, tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> !matrix
    %rows = "stablehlo.gather"(%image, %iota) <{dimension_numbers = #stablehlo.gather<offset_dims = [2, 3], collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1, 5, 4>}> : (!image, tensor<2x3x1xi32>) -> tensor<2x3x5x4xf32>
    %scattered = "stablehlo.scatter"(%image, %iota, %rows) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2, 3], inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [2], index_vector_dim = 2>}> ({
    ^bb0(%old: !scalar, %new: !scalar):
      stablehlo.return %new : !scalar
    }) : (!image, tensor<2x3x1xi32>, tensor<2x3x5x4xf32>) -> !image
    %product = stablehlo.dot_general %spread, %flipped, batching_dims = [1] x [0], contracting_dims = [2] x [1], precision = [HIGHEST, HIGHEST] : (tensor<4x3x4xf32>, tensor<3x4x4xf32>) -> tensor<3x4x4xf32>
    %kernel = stablehlo.iota dim = 0 : tensor<6x2x3x2xf32>
    %features = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, 1, f]x[o, i, 1, 0]->[f, b, 0, 1], window = {stride = [2, 1], pad = [[1, 0], [2, 3]], lhs_dilate = [1, 2], rhs_dilate = [3, 1], reverse = [false, true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (!image, tensor<6x2x3x2xf32>) -> tensor<6x2x2x12xf32>
    %sum = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [0, 1] : (!matrix, !scalar) -> !scalar
    %both:2 = stablehlo.reduce(%m init: %zero), (%tanh init: %sum) across dimensions = [1] : (!matrix, !matrix, !scalar, !scalar) -> (tensor<4xf32>, tensor<4xf32>)
     reducer(%a: !scalar, %b: !scalar) (%c: !scalar, %d: !scalar) {
      %most = stablehlo.maximum %a, %b : !scalar
      %least = stablehlo.minimum %c, %d : !scalar
      stablehlo.return %most, %least : !scalar, !scalar
    }
    %pooled = "stablehlo.reduce_window"(%m, %zero) <{window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 3, 1>, base_dilations = array<i64: 1, 2>, window_dilations = array<i64: 2, 1>, padding = dense<[[2, 0], [0, -1]]> : tensor<2x2xi64>}> ({
    ^bb0(%a: !scalar, %b: !scalar):
      %total = stablehlo.add %a, %b : !scalar
      stablehlo.return %total : !scalar
    }) : (!matrix, !scalar) -> tensor<2x4xf32>
    %unpooled = "stablehlo.select_and_scatter"(%m, %part, %zero) <{window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>}> ({
    ^bb0(%a: !scalar, %b: !scalar):
      %keep = stablehlo.compare GE, %a, %b : (!scalar, !scalar) -> tensor<i1>
      stablehlo.return %keep : tensor<i1>
    }, {
    ^bb0(%a: !scalar, %b: !scalar):
      %total = stablehlo.add %a, %b : !scalar
      stablehlo.return %total : !scalar
    }) : (!matrix, tensor<2x2xf32>, !scalar) -> !matrix
    %sorted = "stablehlo.sort"(%m) <{dimension = 0 : i64, is_stable = true}> ({
    ^bb0(%a: !scalar, %b: !scalar):
      %before = stablehlo.compare GT, %a, %b : (!scalar, !scalar) -> tensor<i1>
      stablehlo.return %before : tensor<i1>
    }) : (!matrix) -> !matrix
    %top:2 = stablehlo.composite "chlo.top_k" %m {composite_attributes = {k = 2 : i64}, decomposition = @first_two} : (!matrix) -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %spectrum = stablehlo.fft %m, type = RFFT, length = [4] : (!matrix) -> tensor<4x3xcomplex<f32>>
    %factor = stablehlo.cholesky %m, lower = true : !matrix
    %solved = "stablehlo.triangular_solve"(%factor, %m) <{left_side = false, lower = true, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (!matrix, !matrix) -> !matrix
    %normal = "stablehlo.batch_norm_inference"(%m, %both#0, %both#1, %both#0, %both#1) <{epsilon = 0.25 : f32, feature_index = 1 : i64}> : (!matrix, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> !matrix
    %key = stablehlo.constant dense<[1, 2]> : tensor<2xui64>
    %next, %random = stablehlo.rng_bit_generator %key, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)
    %token = stablehlo.create_token : !stablehlo.token
    %called:2 = stablehlo.custom_call @xlift.callback(%token, %m) {backend_config = "7", has_side_effect = true} : (!stablehlo.token, !matrix) -> (!stablehlo.token, tensor<i32>)
    %pair = stablehlo.tuple %m, %i : tuple<!matrix, tensor<i32>>
    %loop:2 = stablehlo.while(%state = %m, %count = %i) : !matrix, tensor<i32>
    cond {
      %more = stablehlo.compare LT, %count, %called#1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %step = stablehlo.get_tuple_element %pair[1] : (tuple<!matrix, tensor<i32>>) -> tensor<i32>
      %later = stablehlo.add %count, %step : tensor<i32>
      stablehlo.return %state, %later : !matrix, tensor<i32>
    }
    %branch = "stablehlo.case"(%loop#1) ({
      stablehlo.return %sorted : !matrix
    }, {
      %exchanged = func.call @exchange(%solved) : (!matrix) -> !matrix
      stablehlo.return %exchanged : !matrix
    }) : (tensor<i32>) -> !matrix
    %placed = sdy.sharding_constraint %branch <@mesh, [{?}, {"x"}]> : !matrix
    return %placed : !matrix
  }
  func.func private @first_two(%m: !matrix) -> (tensor<4x2xf32>, tensor<4x2xi32>) {
    %values = stablehlo.slice %m [0:4, 0:2] : (!matrix) -> tensor<4x2xf32>
    %places = stablehlo.iota dim = 1 : tensor<4x2xi32>
    return %values, %places : tensor<4x2xf32>, tensor<4x2xi32>
  }
  func.func private @exchange(%m: !matrix) -> !matrix {
    %whole = sdy.manual_computation(%m) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{}, {"x"}]>] manual_axes={"x"} (%row: tensor<1x4xf32>) {
      %device = stablehlo.partition_id : tensor<ui32>
      %shifted = "stablehlo.collective_permute"(%row) <{channel_handle = #channel, source_target_pairs = dense<[[0, 1], [3, 2]]> : tensor<2x2xi64>}> : (tensor<1x4xf32>) -> tensor<1x4xf32>
      %copied = "stablehlo.collective_broadcast"(%shifted) <{channel_handle = #channel, replica_groups = dense<[[2, 0]]> : tensor<1x2xi64>}> : (tensor<1x4xf32>) -> tensor<1x4xf32>
      %gathered = "stablehlo.all_gather"(%copied) <{all_gather_dim = 0 : i64, channel_handle = #channel, replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>, use_global_device_ids}> : (tensor<1x4xf32>) -> tensor<2x4xf32>
      %share = "stablehlo.reduce_scatter"(%gathered) <{channel_handle = #channel, replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>, scatter_dimension = 0 : i64, use_global_device_ids}> ({
      ^bb0(%a: !scalar, %b: !scalar):
        %total = stablehlo.add %a, %b : !scalar
        stablehlo.return %total : !scalar
      }) : (tensor<2x4xf32>) -> tensor<1x4xf32>
      %column = "stablehlo.all_to_all"(%share) <{channel_handle = #channel, concat_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, split_count = 4 : i64, split_dimension = 1 : i64}> : (tensor<1x4xf32>) -> tensor<4x1xf32>
      sdy.return %column : tensor<4x1xf32>
    } : (!matrix) -> !matrix
    return %whole : !matrix
  }
}
