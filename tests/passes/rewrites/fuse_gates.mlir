// RUN: %S/Inputs/each_function.sh %s --weight-args=arg1 --target=sm_90 | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --weight-args=arg1 | FileCheck %s --check-prefix=CPU

// CPU-NOT: gated

!w = tensor<8x12xf32>
!h = tensor<2x12xf32>
!y = tensor<2x6xf32>

func.func private @gate(%h: !h) -> !y {
  %first = stablehlo.slice %h [0:2, 0:6] : (!h) -> !y
  %second = stablehlo.slice %h [0:2, 6:12] : (!h) -> !y
  %t = stablehlo.tanh %first : !y
  %y = stablehlo.multiply %t, %second : !y
  return %y : !y
}

// CHECK-LABEL: case halves:
// CHECK: gemmsmith.gemm {{.*}} gated} {{.*}} -> tensor<2x6xf32> epilogue {
// CHECK-NEXT: ^bb0(%[[FIRST:.*]]: tensor<f32>, %[[SECOND:.*]]: tensor<f32>):
// CHECK-NEXT: %[[T:.*]] = stablehlo.tanh %[[FIRST]]
// CHECK-NEXT: stablehlo.multiply %[[T]], %[[SECOND]]
// CHECK-NOT: gemmsmith.fusion
// CHECK: return
func.func @halves(%x: tensor<2x8xf32>, %w: !w) -> !y {
  %h = stablehlo.dot %x, %w : (tensor<2x8xf32>, !w) -> !h
  %y = call @gate(%h) : (!h) -> !y
  return %y : !y
}

// CHECK-LABEL: case product_is_kept:
// CHECK-NOT: gated
// CHECK: return
func.func @product_is_kept(%x: tensor<2x8xf32>, %w: !w) -> (!y, !h) {
  %h = stablehlo.dot %x, %w : (tensor<2x8xf32>, !w) -> !h
  %y = call @gate(%h) : (!h) -> !y
  return %y, %h : !y, !h
}

// CHECK-LABEL: case overlapping_slices:
// CHECK-NOT: gated
// CHECK: return
func.func @overlapping_slices(%x: tensor<2x8xf32>, %w: !w) -> !y {
  %h = stablehlo.dot %x, %w : (tensor<2x8xf32>, !w) -> !h
  %first = stablehlo.slice %h [0:2, 0:6] : (!h) -> !y
  %second = stablehlo.slice %h [0:2, 5:11] : (!h) -> !y
  %y = stablehlo.multiply %first, %second : !y
  return %y : !y
}

// CHECK-LABEL: case many_rows:
// CHECK-NOT: gated
// CHECK: return
func.func @many_rows(%x: tensor<9x8xf32>, %w: !w) -> tensor<9x6xf32> {
  %h = stablehlo.dot %x, %w : (tensor<9x8xf32>, !w) -> tensor<9x12xf32>
  %first = stablehlo.slice %h [0:9, 0:6] : (tensor<9x12xf32>) -> tensor<9x6xf32>
  %second = stablehlo.slice %h [0:9, 6:12] : (tensor<9x12xf32>) -> tensor<9x6xf32>
  %y = stablehlo.multiply %first, %second : tensor<9x6xf32>
  return %y : tensor<9x6xf32>
}
