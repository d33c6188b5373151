module {
  func.func public @main(%arg0: tensor<768x1024xf32>) -> (tensor<1024x768xf32>) {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<768x1024xf32>) -> tensor<1024x768xf32>
    return %0 : tensor<1024x768xf32>
  }
}
