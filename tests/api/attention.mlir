// softmax((x . w) . k^T / 64) . k, and one row times the same weight.
func.func @main(%w: tensor<128x128xf32> loc("w"), %x: tensor<170x128xf32>, %k: tensor<150x128xf32>,
                %row: tensor<1x128xf32>) -> (tensor<170x128xf32>, tensor<1x128xf32>) {
  %q = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<170x128xf32>, tensor<128x128xf32>) -> tensor<170x128xf32>
  %products = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
      : (tensor<170x128xf32>, tensor<150x128xf32>) -> tensor<170x150xf32>
  %scale = stablehlo.constant dense<0.015625> : tensor<170x150xf32>
  %scores = stablehlo.multiply %products, %scale : tensor<170x150xf32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %maximum = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum
      across dimensions = [1] : (tensor<170x150xf32>, tensor<f32>) -> tensor<170xf32>
  %maxima = stablehlo.broadcast_in_dim %maximum, dims = [0] : (tensor<170xf32>) -> tensor<170x150xf32>
  %shifted = stablehlo.subtract %scores, %maxima : tensor<170x150xf32>
  %terms = stablehlo.exponential %shifted : tensor<170x150xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%terms init: %zero) applies stablehlo.add
      across dimensions = [1] : (tensor<170x150xf32>, tensor<f32>) -> tensor<170xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<170xf32>) -> tensor<170x150xf32>
  %probabilities = stablehlo.divide %terms, %sums : tensor<170x150xf32>
  %mixed = stablehlo.dot_general %probabilities, %k, contracting_dims = [1] x [0]
      : (tensor<170x150xf32>, tensor<150x128xf32>) -> tensor<170x128xf32>
  %next = stablehlo.dot_general %row, %w, contracting_dims = [1] x [0]
      : (tensor<1x128xf32>, tensor<128x128xf32>) -> tensor<1x128xf32>
  return %mixed, %next : tensor<170x128xf32>, tensor<1x128xf32>
}
