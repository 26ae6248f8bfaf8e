// Self-checking programs for what the importer rewrites or expands.

func.func @captures_reach_loops_and_branches() {
  %data = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %step = stablehlo.add %data, %data : tensor<2xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %x = %data) : tensor<i32>, tensor<2xi32>
  cond {
    %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %first = stablehlo.compare EQ, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %y = "stablehlo.if"(%first) ({
      %scaled = stablehlo.multiply %x, %step : tensor<2xi32>
      stablehlo.return %scaled : tensor<2xi32>
    }, {
      %moved = stablehlo.add %x, %step : tensor<2xi32>
      stablehlo.return %moved : tensor<2xi32>
    }) : (tensor<i1>) -> tensor<2xi32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %y : tensor<i32>, tensor<2xi32>
  }
  check.expect_eq_const %end#1, dense<[6, 16]> : tensor<2xi32>
  return
}

// -----

func.func @captures_reach_regions_on_scalars() {
  %x = stablehlo.constant dense<[7, 2, 9, 4]> : tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %negative = stablehlo.constant dense<-5> : tensor<i32>
  %five = stablehlo.negate %negative : tensor<i32>
  %sum = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
   reducer(%a: tensor<i32>, %b: tensor<i32>) {
    %total = stablehlo.add %a, %b : tensor<i32>
    %wrapped = stablehlo.remainder %total, %five : tensor<i32>
    stablehlo.return %wrapped : tensor<i32>
  }
  check.expect_eq_const %sum, dense<2> : tensor<i32>
  %sorted = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %left = stablehlo.remainder %a, %five : tensor<i32>
    %right = stablehlo.remainder %b, %five : tensor<i32>
    %before = stablehlo.compare GT, %left, %right : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %before : tensor<i1>
  }) : (tensor<4xi32>) -> tensor<4xi32>
  check.expect_eq_const %sorted, dense<[9, 4, 7, 2]> : tensor<4xi32>
  %places = stablehlo.constant dense<[[3], [0]]> : tensor<2x1xi32>
  %updates = stablehlo.constant dense<[10, 20]> : tensor<2xi32>
  %scattered = "stablehlo.scatter"(%x, %places, %updates) ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    %scaled = stablehlo.multiply %new, %five : tensor<i32>
    stablehlo.return %scaled : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<4xi32>, tensor<2x1xi32>, tensor<2xi32>) -> tensor<4xi32>
  check.expect_eq_const %scattered, dense<[100, 2, 9, 50]> : tensor<4xi32>
  return
}

// -----

func.func @a_reducer_sums_in_its_own_type() {
  %x = stablehlo.constant dense<100> : tensor<4xi8>
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %sum = "stablehlo.reduce"(%x, %zero) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %total = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %total : tensor<i32>
  }) : (tensor<4xi8>, tensor<i8>) -> tensor<i32>
  check.expect_eq_const %sum, dense<400> : tensor<i32>
  return
}

// -----

func.func @map_with_a_region_that_is_not_elementwise() {
  %table = stablehlo.constant dense<[10, 20, 30]> : tensor<3xi32>
  %x = stablehlo.constant dense<[[2, 0], [1, 1]]> : tensor<2x2xi32>
  %y = "stablehlo.map"(%x) ({
  ^bb0(%i: tensor<i32>):
    %found = stablehlo.dynamic_slice %table, %i, sizes = [1] : (tensor<3xi32>, tensor<i32>) -> tensor<1xi32>
    %scalar = stablehlo.reshape %found : (tensor<1xi32>) -> tensor<i32>
    stablehlo.return %scalar : tensor<i32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %y, dense<[[30, 10], [20, 20]]> : tensor<2x2xi32>
  return
}

// -----

func.func @scan_runs_backwards_with_a_carry() {
  %x = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %start = stablehlo.constant dense<[100, 200]> : tensor<2xi32>
  %y:2 = chlo.scan(%x) inits(%start) dimension=1 attributes {is_reverse = true} {
  ^bb0(%column: tensor<2xi32>, %carry: tensor<2xi32>):
    %next = stablehlo.subtract %carry, %column : tensor<2xi32>
    stablehlo.return %carry, %next : tensor<2xi32>, tensor<2xi32>
  } : (tensor<2x3xi32>, tensor<2xi32>) -> (tensor<2x3xi32>, tensor<2xi32>)
  check.expect_eq_const %y#0, dense<[[95, 97, 100], [189, 194, 200]]> : tensor<2x3xi32>
  check.expect_eq_const %y#1, dense<[94, 185]> : tensor<2xi32>
  return
}

// -----

func.func @older_ops() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %v = stablehlo.constant dense<[1, 0, 2]> : tensor<3xi32>
  %dot = stablehlo.dot %m, %v : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2xi32>
  check.expect_eq_const %dot, dense<[7, 16]> : tensor<2xi32>
  %rows = stablehlo.broadcast %v, sizes = [2] : (tensor<3xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %rows, dense<[[1, 0, 2], [1, 0, 2]]> : tensor<2x3xi32>
  %outer = stablehlo.einsum %m, %v, config = "ab,c->cb" : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<3x3xi32>
  check.expect_eq_const %outer, dense<[[5, 7, 9], [0, 0, 0], [10, 14, 18]]> : tensor<3x3xi32>
  %picked = "stablehlo.torch_index_select"(%m, %v) {dim = 1 : i64, batch_dims = 0 : i64} : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %picked, dense<[[2, 1, 3], [5, 4, 6]]> : tensor<2x3xi32>
  %sum = chlo.broadcast_add %m, %dot {broadcast_dimensions = array<i64: 0>} : (tensor<2x3xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %sum, dense<[[8, 9, 10], [20, 21, 22]]> : tensor<2x3xi32>
  return
}

// -----

func.func @batch_normalization() {
  %x = stablehlo.constant dense<[[1.0], [1.0], [5.0], [5.0]]> : tensor<4x1xf32>
  %scale = stablehlo.constant dense<6.0> : tensor<1xf32>
  %offset = stablehlo.constant dense<1.0> : tensor<1xf32>
  %y:3 = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 0.0 : f32, feature_index = 1 : i64} : (tensor<4x1xf32>, tensor<1xf32>, tensor<1xf32>) -> (tensor<4x1xf32>, tensor<1xf32>, tensor<1xf32>)
  check.expect_eq_const %y#0, dense<[[-5.0], [-5.0], [7.0], [7.0]]> : tensor<4x1xf32>
  check.expect_eq_const %y#2, dense<4.0> : tensor<1xf32>
  %dy = stablehlo.constant dense<[[4.0], [0.0], [0.0], [0.0]]> : tensor<4x1xf32>
  %d:3 = "stablehlo.batch_norm_grad"(%x, %scale, %y#1, %y#2, %dy) {epsilon = 0.0 : f32, feature_index = 1 : i64} : (tensor<4x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<4x1xf32>) -> (tensor<4x1xf32>, tensor<1xf32>, tensor<1xf32>)
  check.expect_eq_const %d#0, dense<[[6.0], [-6.0], [0.0], [0.0]]> : tensor<4x1xf32>
  check.expect_eq_const %d#1, dense<-4.0> : tensor<1xf32>
  check.expect_eq_const %d#2, dense<4.0> : tensor<1xf32>
  return
}

// -----

func.func private @greater(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
  %before = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %before : tensor<i1>
}

func.func @approximate_top_k_is_exact() {
  %x = stablehlo.constant dense<[3.0, 9.0, 1.0, 7.0]> : tensor<4xf32>
  %places = stablehlo.iota dim = 0 : tensor<4xi32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %nowhere = stablehlo.constant dense<-1> : tensor<i32>
  %top:2 = stablehlo.custom_call @ApproxTopK(%x, %places, %least, %nowhere) {called_computations = [@greater], mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}} : (tensor<4xf32>, tensor<4xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
  check.expect_eq_const %top#1, dense<[1, 3]> : tensor<2xi32>
  return
}

// -----

func.func @a_slice_whose_start_is_hidden() {
  %x = stablehlo.iota dim = 0 : tensor<8xi32>
  %three = stablehlo.constant dense<3> : tensor<1xi32>
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %end = stablehlo.while(%start = %two) : tensor<1xi32>
  cond {
    %limit = stablehlo.add %start, %three : tensor<1xi32>
    %part = stablehlo.real_dynamic_slice %x, %start, %limit, %two : (tensor<8xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xi32>
    check.expect_eq_const %part, dense<[2, 4]> : tensor<2xi32>
    %never = stablehlo.constant dense<false> : tensor<i1>
    stablehlo.return %never : tensor<i1>
  } do {
    stablehlo.return %start : tensor<1xi32>
  }
  return
}

// -----

func.func @shapes_in_the_dialects_of_mlir() {
  %x = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %any = tensor.cast %x : tensor<2x3xi32> to tensor<?x?xi32>
  %one = arith.constant 1 : index
  %columns = tensor.dim %any, %one : tensor<?x?xi32>
  %shape = shape.shape_of %any : tensor<?x?xi32> -> tensor<2xindex>
  %count = shape.num_elements %shape : tensor<2xindex> -> index
  %rows = arith.divsi %count, %columns : index
  %swapped = tensor.from_elements %columns, %rows : tensor<2xindex>
  %y = stablehlo.dynamic_reshape %any, %swapped : (tensor<?x?xi32>, tensor<2xindex>) -> tensor<?x?xi32>
  check.expect_eq_const %y, dense<[[1, 2], [3, 4], [5, 6]]> : tensor<3x2xi32>
  %other = shape.const_shape [7, 5, 1] : tensor<3xindex>
  %last = shape.const_shape [4] : tensor<1xindex>
  %both = shape.broadcast %other, %last : tensor<3xindex>, tensor<1xindex> -> tensor<3xindex>
  %size = tensor.extract %both[%rows] : tensor<3xindex>
  %narrow = arith.index_cast %size : index to i32
  check.expect_eq_const %narrow, dense<4> : tensor<i32>
  return
}

// -----

!activation = tensor<1x2x!quant.uniform<u8<0:200>:f32, 0.5:100>>
!weights = tensor<2x2x!quant.uniform<i8:f32:1, {0.25, 2.0:1}>>
!sums = tensor<1x2x!quant.uniform<i32:f32, 0.125>>
func.func @quantized_products_and_elementwise_ops() {
  %real = stablehlo.constant dense<[[1.25, 900.0]]> : tensor<1x2xf32>
  %x = stablehlo.uniform_quantize %real : (tensor<1x2xf32>) -> !activation
  %stored = stablehlo.bitcast_convert %x : (!activation) -> tensor<1x2xui8>
  check.expect_eq_const %stored, dense<[[102, 200]]> : tensor<1x2xui8>
  %w = "stablehlo.constant"() {value = dense<[[4, 2], [-8, 1]]> : tensor<2x2xi8>} : () -> !weights
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!activation, !weights) -> !sums
  %z = stablehlo.negate %y : !sums
  %result = stablehlo.uniform_dequantize %z : (!sums) -> tensor<1x2xf32>
  check.expect_eq_const %result, dense<[[99.0, -2.0]]> : tensor<1x2xf32>
  %hybrid = stablehlo.dot_general %real, %w, contracting_dims = [1] x [0] : (tensor<1x2xf32>, !weights) -> tensor<1x2xf32>
  check.expect_eq_const %hybrid, dense<[[-1798.75, 2.5]]> : tensor<1x2xf32>
  return
}

// -----

#loc = loc("model.py":3:4)
#values = dense<[1.0, -2.0]> : tensor<2xf32>
"builtin.module"() ({
  "func.func"() <{function_type = () -> (), sym_name = "every_way_to_write_a_constant"}> ({
    %alias = "stablehlo.constant"() <{value = #values}> : () -> tensor<2xf32> loc(#loc)
    %hex = stablehlo.constant dense<"0x0000803F000000C0"> : tensor<2xf32> loc("name"(#loc))
    %resource = stablehlo.constant dense_resource<weights> : tensor<2xf32> loc(callsite(#loc at #later))
    %packed = stablehlo.constant dense<"0x05"> : tensor<3xi1>
    check.expect_eq %hex, %alias : tensor<2xf32>
    check.expect_eq %resource, %alias : tensor<2xf32>
    check.expect_eq_const %packed, dense<[true, false, true]> : tensor<3xi1>
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
#later = loc(unknown)
{-#
  dialect_resources: { builtin: { weights: "0x040000000000803F000000C0" } }
#-}
