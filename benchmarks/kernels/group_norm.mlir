module {
  func.func public @main(%arg0: tensor<1x320x32x32xf32>, %arg1: tensor<320xf32>) -> (tensor<1x320x32x32xf32>) {
    %0 = stablehlo.reshape %arg0 : (tensor<1x320x32x32xf32>) -> tensor<1x32x10240xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [2] : (tensor<1x32x10240xf32>, tensor<f32>) -> tensor<1x32xf32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x32xf32>) -> tensor<1x32x1xf32>
    %cst_0 = stablehlo.constant dense<1.024000e+04> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x32x1xf32>
    %4 = stablehlo.divide %2, %3 : tensor<1x32x1xf32>
    %5 = stablehlo.broadcast_in_dim %4, dims = [0, 1, 2] : (tensor<1x32x1xf32>) -> tensor<1x32x10240xf32>
    %6 = stablehlo.subtract %0, %5 : tensor<1x32x10240xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %7 = call @_var(%0, %c) : (tensor<1x32x10240xf32>, tensor<i32>) -> tensor<1x32x1xf32>
    %cst_1 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %8 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1x32x1xf32>
    %9 = stablehlo.add %7, %8 : tensor<1x32x1xf32>
    %10 = stablehlo.rsqrt %9 : tensor<1x32x1xf32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1, 2] : (tensor<1x32x1xf32>) -> tensor<1x32x10240xf32>
    %12 = stablehlo.multiply %6, %11 : tensor<1x32x10240xf32>
    %13 = stablehlo.reshape %12 : (tensor<1x32x10240xf32>) -> tensor<1x320x32x32xf32>
    %14 = stablehlo.broadcast_in_dim %arg1, dims = [0] : (tensor<320xf32>) -> tensor<320x1x1xf32>
    %15 = stablehlo.broadcast_in_dim %14, dims = [1, 2, 3] : (tensor<320x1x1xf32>) -> tensor<1x320x1x1xf32>
    %16 = stablehlo.broadcast_in_dim %15, dims = [0, 1, 2, 3] : (tensor<1x320x1x1xf32>) -> tensor<1x320x32x32xf32>
    %17 = stablehlo.multiply %13, %16 : tensor<1x320x32x32xf32>
    %18 = call @silu(%17) : (tensor<1x320x32x32xf32>) -> tensor<1x320x32x32xf32>
    return %18 : tensor<1x320x32x32xf32>
  }
  func.func private @_var(%arg0: tensor<1x32x10240xf32>, %arg1: tensor<i32>) -> tensor<1x32x1xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [2] : (tensor<1x32x10240xf32>, tensor<f32>) -> tensor<1x32xf32>
    %1 = stablehlo.broadcast_in_dim %0, dims = [0, 1] : (tensor<1x32xf32>) -> tensor<1x32x1xf32>
    %cst_0 = stablehlo.constant dense<1.024000e+04> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x32x1xf32>
    %3 = stablehlo.divide %1, %2 : tensor<1x32x1xf32>
    %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1, 2] : (tensor<1x32x1xf32>) -> tensor<1x32x10240xf32>
    %5 = stablehlo.subtract %arg0, %4 : tensor<1x32x10240xf32>
    %6 = chlo.square %5 : tensor<1x32x10240xf32> -> tensor<1x32x10240xf32>
    %7 = stablehlo.convert %arg1 : (tensor<i32>) -> tensor<f32>
    %cst_1 = stablehlo.constant dense<1.024000e+04> : tensor<f32>
    %8 = stablehlo.subtract %cst_1, %7 : tensor<f32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %9 = stablehlo.reduce(%6 init: %cst_2) applies stablehlo.add across dimensions = [2] : (tensor<1x32x10240xf32>, tensor<f32>) -> tensor<1x32xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<1x32xf32>) -> tensor<1x32x1xf32>
    %11 = stablehlo.broadcast_in_dim %8, dims = [] : (tensor<f32>) -> tensor<1x32x1xf32>
    %12 = stablehlo.divide %10, %11 : tensor<1x32x1xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %13 = stablehlo.compare  GT, %8, %cst_3,  FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %cst_4 = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %14 = call @_where(%13, %12, %cst_4) : (tensor<i1>, tensor<1x32x1xf32>, tensor<f32>) -> tensor<1x32x1xf32>
    return %14 : tensor<1x32x1xf32>
  }
  func.func private @_where(%arg0: tensor<i1>, %arg1: tensor<1x32x1xf32>, %arg2: tensor<f32>) -> tensor<1x32x1xf32> {
    %0 = stablehlo.convert %arg2 : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<1x32x1xf32>
    %2 = stablehlo.select %arg0, %arg1, %1 : tensor<i1>, tensor<1x32x1xf32>
    return %2 : tensor<1x32x1xf32>
  }
  func.func private @silu(%arg0: tensor<1x320x32x32xf32>) -> tensor<1x320x32x32xf32> {
    %0 = stablehlo.negate %arg0 : tensor<1x320x32x32xf32>
    %1 = stablehlo.exponential %0 : tensor<1x320x32x32xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x320x32x32xf32>
    %3 = stablehlo.add %2, %1 : tensor<1x320x32x32xf32>
    %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x320x32x32xf32>
    %5 = stablehlo.divide %4, %3 : tensor<1x320x32x32xf32>
    %6 = stablehlo.multiply %arg0, %5 : tensor<1x320x32x32xf32>
    return %6 : tensor<1x320x32x32xf32>
  }
}
