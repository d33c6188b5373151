func.func @main(%1: tensor<4x8xf32> loc("0.weight"), %2: tensor<?x8xf32> loc("input")) -> (tensor<?x4xf32>) {
  %12 = "stablehlo.get_dimension_size"(%2) {dimension = 0 : i64} : (tensor<?x8xf32>) -> (tensor<i32>)
  %13 = "stablehlo.convert"(%12) : (tensor<i32>) -> (tensor<i64>)
  %5 = "stablehlo.convert"(%13) : (tensor<i64>) -> tensor<i64>
  %14 = "stablehlo.constant"() {value = dense<1> : tensor<i64>} : () -> (tensor<i64>)
  %15 = "stablehlo.compare"(%13, %14) {comparison_direction = #stablehlo<comparison_direction GE>} : (tensor<i64>, tensor<i64>) -> (tensor<i1>)
  "stablehlo.custom_call"(%15) {call_target_name = "shape_assertion", error_message = "the module was traced for rows >= 1", has_side_effect = true} : (tensor<i1>) -> ()
  %6 = "stablehlo.reshape"(%5) : (tensor<i64>) -> (tensor<1xi64>)
  %7 = "stablehlo.constant"() {value = dense<4> : tensor<i64>} : () -> (tensor<i64>)
  %8 = "stablehlo.reshape"(%7) : (tensor<i64>) -> (tensor<1xi64>)
  %9 = "stablehlo.concatenate"(%6, %8) {dimension = 0 : i64} : (tensor<1xi64>, tensor<1xi64>) -> (tensor<2xi64>)
  %3 = "stablehlo.dot_general"(%2, %1) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [], rhs_batching_dimensions = [], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : (tensor<?x8xf32>, tensor<4x8xf32>) -> (tensor<?x4xf32>)
  %4 = "stablehlo.constant"() {value = dense<0.00000000000000000e+00> : tensor<f32>} : () -> (tensor<f32>)
  %10 = "stablehlo.dynamic_broadcast_in_dim"(%4, %9) {broadcast_dimensions = array<i64>} : (tensor<f32>, tensor<2xi64>) -> (tensor<?x4xf32>)
  %11 = "stablehlo.maximum"(%3, %10) : (tensor<?x4xf32>, tensor<?x4xf32>) -> (tensor<?x4xf32>)
  "func.return"(%11) : (tensor<?x4xf32>) -> ()
}
