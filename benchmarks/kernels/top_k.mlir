module {
  func.func public @main(%arg0: tensor<1x201060xf32>) -> (tensor<1x8xf32>, tensor<1x8xi32>) {
    %values, %indices = chlo.top_k(%arg0, k = 8) : tensor<1x201060xf32> -> (tensor<1x8xf32>, tensor<1x8xi32>)
    return %values, %indices : tensor<1x8xf32>, tensor<1x8xi32>
  }
}
