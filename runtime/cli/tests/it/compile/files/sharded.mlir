// Three times x = x w / 16, with the contracting dimension split between two shards.
module {
  sdy.mesh @mesh = <["k"=2]>
  func.func @main(%x: tensor<4x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"k"}]>},
                  %w: tensor<64x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"k"}, {}]>}) -> tensor<4x64xf32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %done:2 = stablehlo.while(%i = %zero, %state = %x) : tensor<i32>, tensor<4x64xf32>
    cond {
      %three = stablehlo.constant dense<3> : tensor<i32>
      %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      %product = stablehlo.dot_general %state, %w, contracting_dims = [1] x [0] : (tensor<4x64xf32>, tensor<64x64xf32>) -> tensor<4x64xf32>
      %whole = sdy.sharding_constraint %product <@mesh, [{}, {}]> : tensor<4x64xf32>
      %scale = stablehlo.constant dense<0.0625> : tensor<4x64xf32>
      %scaled = stablehlo.multiply %whole, %scale : tensor<4x64xf32>
      stablehlo.return %next, %scaled : tensor<i32>, tensor<4x64xf32>
    }
    return %done#1 : tensor<4x64xf32>
  }
}
