// relu(x . w)
func.func @main(%w: tensor<3x2xf32> loc("w"), %x: tensor<2x3xf32> loc("x")) -> tensor<2x2xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<2x2xf32>
  %y = stablehlo.maximum %product, %zero : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
