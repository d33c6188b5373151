// RUN: not opt-tool %s 2>&1 | FileCheck %s

// CHECK: 'stablehlo.dot_general' op cannot stand in the region of gemmsmith.gemm
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = gemmsmith.gemm "ab,bc->ac" %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32> epilogue {
  ^bb0(%a: tensor<f32>):
    %s = stablehlo.dot_general %a, %a, contracting_dims = [] x [] : (tensor<f32>, tensor<f32>) -> tensor<f32>
    gemmsmith.yield %s : tensor<f32>
  }
  return %y : tensor<4x4xf32>
}
