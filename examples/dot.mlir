// One bare product, for trying an algorithm.
func.func @main(%a: tensor<64x96xf32>, %b: tensor<96x48xf32>) -> tensor<64x48xf32> {
  %0 = stablehlo.dot %a, %b : (tensor<64x96xf32>, tensor<96x48xf32>) -> tensor<64x48xf32>
  return %0 : tensor<64x48xf32>
}
