module attributes {gemmsmith.target = "kind: 'cpu' architecture: 'x86-64' parallelism: 1 libraries: 'Gemmsmith kernels 1' libraries: 'oneDNN 2.6.3' libraries: 'LAPACK 3.11.0'", gemmsmith.version = 1 : i64} {
  func.func @main(%arg0: tensor<4x8xf32> {gemmsmith.name = "0.weight", gemmsmith.stage = "weight"}, %arg1: tensor<1x8xf32> {gemmsmith.name = "input"}) -> tensor<1x4xf32> attributes {gemmsmith.sizes = "function: 'main' symbols { name: 'rows' least: 1 most: 1 places { argument: 1 } } formulas { stage: CALL_STAGE } formulas { kind: SUM terms { coefficient: 1 } stage: CONTEXT_STAGE } formulas { kind: SUM terms { coefficient: 4 } stage: CONTEXT_STAGE } results { sizes: [1, 2] }"} {
    %0 = stablehlo.reshape %arg1 : (tensor<1x8xf32>) -> tensor<8xf32>
    %1 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %2 = gemmsmith.gemm "a,ab->b" %0, %1 {backend_config = "selected_algorithm: 836082829 alpha_real: 1 dot_dimension_numbers { lhs_contracting_dimensions: [0] rhs_contracting_dimensions: [0] } epilogue: RELU version: 1 algorithm { cpu { generated { tile_rows: 1 tile_columns: 4 block_rows: 1 block_columns: 4 block_depth: 8 b: PREPACKED walk: ACROSS threads: 1 } } } libraries: 'Gemmsmith kernels 1' libraries: 'oneDNN 2.6.3' libraries: 'LAPACK 3.11.0' autotune_level: 0"} : (tensor<8xf32>, tensor<8x4xf32>) -> tensor<4xf32> epilogue {
    ^bb0(%arg2: tensor<f32>):
      %4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %5 = stablehlo.maximum %arg2, %4 : tensor<f32>
      gemmsmith.yield %5 : tensor<f32>
    }
    %3 = stablehlo.reshape %2 : (tensor<4xf32>) -> tensor<1x4xf32>
    return %3 : tensor<1x4xf32>
  }
  func.func @main.1(%arg0: tensor<4x8xf32> {gemmsmith.name = "0.weight", gemmsmith.stage = "weight"}, %arg1: tensor<8x8xf32> {gemmsmith.limits = dense<[[8, 8, 0, 2]]> : tensor<1x4xi64>, gemmsmith.name = "input"}) -> (tensor<8x4xf32> {gemmsmith.limits = dense<[[4, 8, 0, 2]]> : tensor<1x4xi64>}) attributes {gemmsmith.sizes = "function: 'main' symbols { name: 'rows' least: 2 most: 8 places { argument: 1 } } formulas { stage: CALL_STAGE } formulas { kind: SUM terms { coefficient: 4 } stage: CONTEXT_STAGE } results { sizes: [0, 1] }"} {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %1 = gemmsmith.gemm "ab,bc->ac" %arg1, %0 {backend_config = "selected_algorithm: 355762797 alpha_real: 1 dot_dimension_numbers { lhs_contracting_dimensions: [1] rhs_contracting_dimensions: [0] } epilogue: RELU version: 1 algorithm { cpu { generated { tile_rows: 8 tile_columns: 4 block_rows: 8 block_columns: 4 block_depth: 8 b: PREPACKED walk: ACROSS threads: 1 } } } libraries: 'Gemmsmith kernels 1' libraries: 'oneDNN 2.6.3' libraries: 'LAPACK 3.11.0' autotune_level: 0", gemmsmith.limits = [dense<[[4, 8, 0, 2]]> : tensor<1x4xi64>]} : (tensor<8x8xf32>, tensor<8x4xf32>) -> tensor<8x4xf32> epilogue {
    ^bb0(%arg2: tensor<f32>):
      %2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %3 = stablehlo.maximum %arg2, %2 : tensor<f32>
      gemmsmith.yield %3 : tensor<f32>
    }
    return %1 : tensor<8x4xf32>
  }
  func.func @main.2(%arg0: tensor<4x8xf32> {gemmsmith.name = "0.weight", gemmsmith.stage = "weight"}, %arg1: tensor<12x8xf32> {gemmsmith.limits = dense<[[8, 12, 0, 9]]> : tensor<1x4xi64>, gemmsmith.name = "input"}) -> (tensor<12x4xf32> {gemmsmith.limits = dense<[[4, 12, 0, 9]]> : tensor<1x4xi64>}) attributes {gemmsmith.sizes = "function: 'main' symbols { name: 'rows' least: 9 most: 12 places { argument: 1 } } formulas { stage: CALL_STAGE } formulas { kind: SUM terms { coefficient: 4 } stage: CONTEXT_STAGE } results { sizes: [0, 1] }"} {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
    %1 = gemmsmith.gemm "ab,bc->ac" %arg1, %0 {backend_config = "selected_algorithm: 408559389 alpha_real: 1 dot_dimension_numbers { lhs_contracting_dimensions: [1] rhs_contracting_dimensions: [0] } epilogue: RELU version: 1 algorithm { cpu { generated { tile_rows: 12 tile_columns: 4 block_rows: 12 block_columns: 4 block_depth: 8 b: PREPACKED walk: ACROSS threads: 1 } } } libraries: 'Gemmsmith kernels 1' libraries: 'oneDNN 2.6.3' libraries: 'LAPACK 3.11.0' autotune_level: 0", gemmsmith.limits = [dense<[[4, 12, 0, 9]]> : tensor<1x4xi64>]} : (tensor<12x8xf32>, tensor<8x4xf32>) -> tensor<12x4xf32> epilogue {
    ^bb0(%arg2: tensor<f32>):
      %2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %3 = stablehlo.maximum %arg2, %2 : tensor<f32>
      gemmsmith.yield %3 : tensor<f32>
    }
    return %1 : tensor<12x4xf32>
  }
}
