// Three GEMMs and an eigh. The stored results beside this file are for its problems.
func.func @main(%x: tensor<4x8xf32>, %w0: tensor<8x16xf32>, %w1: tensor<16x24xf32>,
                %w2: tensor<24x12xf32>, %s: tensor<2x3x3xf32>)
    -> (tensor<4x12xf32>, tensor<2x3xf32>) {
  %0 = stablehlo.dot_general %x, %w0, contracting_dims = [1] x [0]
      : (tensor<4x8xf32>, tensor<8x16xf32>) -> tensor<4x16xf32>
  %1 = stablehlo.dot_general %0, %w1, contracting_dims = [1] x [0]
      : (tensor<4x16xf32>, tensor<16x24xf32>) -> tensor<4x24xf32>
  %2 = stablehlo.dot_general %1, %w2, contracting_dims = [1] x [0]
      : (tensor<4x24xf32>, tensor<24x12xf32>) -> tensor<4x12xf32>
  %3:2 = stablehlo.custom_call @Eigh(%s) {backend_config = "1,1,100,1e-6"}
      : (tensor<2x3x3xf32>) -> (tensor<2x3x3xf32>, tensor<2x3xf32>)
  return %2, %3#1 : tensor<4x12xf32>, tensor<2x3xf32>
}
