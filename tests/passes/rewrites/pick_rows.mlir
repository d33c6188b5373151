// RUN: %S/Inputs/each_function.sh %s --passes=pick-rows --stop-early | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!x = tensor<2x5x8xf32>
!w = tensor<8x8xf32>
!row = tensor<2x1x8xf32>

// A residual layer that divides each token by a sum of its own.
func.func private @layer(%x: !x, %w: !w) -> !x {
  %h = stablehlo.dot_general %x, %w, contracting_dims = [2] x [0] : (!x, !w) -> !x
  %r = stablehlo.add %h, %x : !x
  %e = stablehlo.exponential %r : !x
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (!x, tensor<f32>) -> tensor<2x5xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<2x5xf32>) -> !x
  %y = stablehlo.divide %r, %wide : !x
  return %y : !x
}

// CHECK-LABEL: case slice:
// CHECK: gemmsmith.gemm {{.*}} -> tensor<2x1x8xf32>
func.func @slice(%x: !x, %w: !w) -> !row {
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  %r = stablehlo.slice %y [0:2, 3:4, 0:8] : (!x) -> !row
  return %r : !row
}

// CHECK-LABEL: case gather:
// CHECK: gemmsmith.gemm {{.*}} -> tensor<2x1x8xf32>
func.func @gather(%x: !x, %w: !w, %i: tensor<1xi32>) -> tensor<2x8xf32> {
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  %r = "stablehlo.gather"(%y, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0, 1], collapsed_slice_dims = [1], start_index_map = [1]>, slice_sizes = array<i64: 2, 1, 8>}> : (!x, tensor<1xi32>) -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// CHECK-LABEL: case every_row_is_a_result_too:
// CHECK-NOT: gemmsmith.gemm {{.*}} -> tensor<2x1x8xf32>
// CHECK: return
func.func @every_row_is_a_result_too(%x: !x, %w: !w) -> (!row, !x) {
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  %r = stablehlo.slice %y [0:2, 3:4, 0:8] : (!x) -> !row
  return %r, %y : !row, !x
}

// The sum needs every feature.
// CHECK-LABEL: case one_feature:
// CHECK: gemmsmith.gemm {{.*}} -> tensor<2x5x8xf32>
func.func @one_feature(%x: !x, %w: !w) -> tensor<2x5x1xf32> {
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  %r = stablehlo.slice %y [0:2, 0:5, 6:7] : (!x) -> tensor<2x5x1xf32>
  return %r : tensor<2x5x1xf32>
}
