// Has work in every stage, fusions, a GEMM with an epilogue, an eigh and a loop.
func.func @main(%w: tensor<32x48xf32> loc("w"), %c: tensor<8x32xf32> loc("c"),
                %x: tensor<8x32xf32> loc("x")) -> (tensor<8x48xf32>, tensor<8x4xf32>) {
  %twice = stablehlo.add %w, %w : tensor<32x48xf32>
  %known = stablehlo.dot %c, %twice : (tensor<8x32xf32>, tensor<32x48xf32>) -> tensor<8x48xf32>
  %fresh = stablehlo.dot %x, %twice : (tensor<8x32xf32>, tensor<32x48xf32>) -> tensor<8x48xf32>
  %zeros = stablehlo.constant dense<0.0> : tensor<8x48xf32>
  %sum = stablehlo.add %fresh, %known : tensor<8x48xf32>
  %relu = stablehlo.maximum %sum, %zeros : tensor<8x48xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %y = %relu) : tensor<i32>, tensor<8x48xf32>
  cond {
    %again = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %again : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %more = stablehlo.add %y, %known : tensor<8x48xf32>
    stablehlo.return %next, %more : tensor<i32>, tensor<8x48xf32>
  }
  %corner = stablehlo.slice %x [0:8, 0:16] : (tensor<8x32xf32>) -> tensor<8x16xf32>
  %squares = stablehlo.reshape %corner : (tensor<8x16xf32>) -> tensor<8x4x4xf32>
  %eigh:2 = stablehlo.custom_call @Eigh(%squares) {backend_config = "1,1,100,1e-6"}
      : (tensor<8x4x4xf32>) -> (tensor<8x4x4xf32>, tensor<8x4xf32>)
  return %end#1, %eigh#1 : tensor<8x48xf32>, tensor<8x4xf32>
}
