// RUN: %S/Inputs/each_function.sh %s --passes=fuse-baddbmm --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!q = tensor<2x5x8xf32>
!k = tensor<2x7x8xf32>
!s = tensor<2x5x7xf32>

func.func private @scores(%q: !q, %k: !k) -> !s {
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!q, !k) -> !s
  return %s : !s
}

// CHECK-LABEL: case scale_and_mask:
// CHECK: %[[MASK:.*]] = stablehlo.broadcast_in_dim %{{.*}}, dims = [0, 2]
// CHECK-NEXT: %[[S:.*]] = gemmsmith.gemm "abc,adc->abd" %arg0, %arg1 c(%[[MASK]]) {alpha = 1.25{{0*}}e-01 : f64, beta = 1.0
// CHECK-NEXT: return %[[S]]
func.func @scale_and_mask(%q: !q, %k: !k, %mask: tensor<2x1x7xf32>) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %eight = stablehlo.constant dense<8.0> : !s
  %scaled = stablehlo.divide %s, %eight : !s
  %wide = stablehlo.broadcast_in_dim %mask, dims = [0, 1, 2] : (tensor<2x1x7xf32>) -> !s
  %r = stablehlo.add %wide, %scaled : !s
  return %r : !s
}

// CHECK-LABEL: case scales_on_both_operands:
// CHECK: gemmsmith.gemm "abc,adc->abd" %arg0, %arg1 {alpha = 2.5{{0*}}e-01
// CHECK-NEXT: return
func.func @scales_on_both_operands(%q: !q, %k: !k) -> !s {
  %four = stablehlo.constant dense<4.0> : tensor<f32>
  %root = stablehlo.sqrt %four : tensor<f32>
  %two = stablehlo.broadcast_in_dim %root, dims = [] : (tensor<f32>) -> !q
  %half = stablehlo.constant dense<0.5> : !k
  %q2 = stablehlo.divide %q, %two : !q
  %k2 = stablehlo.multiply %half, %k : !k
  %s = call @scores(%q2, %k2) : (!q, !k) -> !s
  return %s : !s
}

// CHECK-LABEL: case subtracted_from_scaled_addend:
// CHECK: gemmsmith.gemm {{.*}} c(%arg2) {alpha = -1.0{{.*}}, beta = 3.0
// CHECK-NEXT: return
func.func @subtracted_from_scaled_addend(%q: !q, %k: !k, %c: !s) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %three = stablehlo.constant dense<3.0> : !s
  %c3 = stablehlo.multiply %c, %three : !s
  %r = stablehlo.subtract %c3, %s : !s
  return %r : !s
}

// CHECK-LABEL: case scale_after_addend:
// CHECK: gemmsmith.gemm {{.*}} c(%arg2) {alpha = 3.0{{.*}}, beta = -3.0
// CHECK-NEXT: return
func.func @scale_after_addend(%q: !q, %k: !k, %c: !s) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %d = stablehlo.subtract %s, %c : !s
  %three = stablehlo.constant dense<3.0> : !s
  %r = stablehlo.multiply %d, %three : !s
  return %r : !s
}

// CHECK-LABEL: case bias_and_residual:
// CHECK: gemmsmith.gemm "ab,bc->ac" %arg0, %arg1 c(%arg3) bias(%{{.*}}) {beta = 1.0
// CHECK-NEXT: return
func.func @bias_and_residual(%x: tensor<5x8xf32>, %w: tensor<8x6xf32>, %b: tensor<6xf32>, %r: tensor<5x6xf32>) -> tensor<5x6xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<5x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
  %wide = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<6xf32>) -> tensor<5x6xf32>
  %biased = stablehlo.add %y, %wide : tensor<5x6xf32>
  %sum = stablehlo.add %r, %biased : tensor<5x6xf32>
  return %sum : tensor<5x6xf32>
}

// A written 0 * C passes on the NaNs of C, which beta = 0 would not.
// CHECK-LABEL: case zero_times_c_stays:
// CHECK: %[[C:.*]] = stablehlo.multiply
// CHECK: gemmsmith.gemm {{.*}} c(%[[C]]) {beta = 1.0
func.func @zero_times_c_stays(%q: !q, %k: !k, %c: !s) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %zero = stablehlo.constant dense<0.0> : !s
  %nans = stablehlo.sqrt %c : !s
  %c0 = stablehlo.multiply %nans, %zero : !s
  %r = stablehlo.add %c0, %s : !s
  return %r : !s
}

// CHECK-LABEL: case zero_scale_stays:
// CHECK: held back: the scale is 0
// CHECK: gemmsmith.gemm "abc,adc->abd" %arg0, %arg1 :
// CHECK: stablehlo.multiply
func.func @zero_scale_stays(%q: !q, %k: !k) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %zero = stablehlo.constant dense<0.0> : !s
  %r = stablehlo.multiply %s, %zero : !s
  return %r : !s
}

// CHECK-LABEL: case select_is_no_addend:
// CHECK: gemmsmith.gemm "abc,adc->abd" %arg0, %arg1 :
// CHECK: stablehlo.select
func.func @select_is_no_addend(%q: !q, %k: !k, %keep: tensor<2x5x7xi1>) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %low = stablehlo.constant dense<-1.0e4> : !s
  %r = stablehlo.select %keep, %s, %low : tensor<2x5x7xi1>, !s
  return %r : !s
}

// CHECK-LABEL: case product_with_two_users:
// CHECK: gemmsmith.gemm "abc,adc->abd" %arg0, %arg1 :
// CHECK-NOT: gemmsmith.gemm
// CHECK: stablehlo.add
func.func @product_with_two_users(%q: !q, %k: !k, %c: !s) -> (!s, !s) {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %r = stablehlo.add %s, %c : !s
  return %s, %r : !s, !s
}

// CHECK-LABEL: case product_of_a_slower_stage:
// CHECK: held back: the product is computed less often
// CHECK: stablehlo.add
func.func @product_of_a_slower_stage(%q: !q {gemmsmith.stage = "context"}, %k: !k {gemmsmith.stage = "weight"}, %c: !s) -> !s {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %r = stablehlo.add %s, %c : !s
  return %r : !s
}
