// RUN: %S/Inputs/each_function.sh %s --passes=share-beams --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!e = tensor<2x7x8xf32>
!beams = tensor<6x7x8xf32>
!w = tensor<8x4xf32>
!q = tensor<6x4xf32>
!s = tensor<6x7xf32>

func.func private @attend(%e: !beams, %w: !w, %q: !q) -> !s {
  %k = stablehlo.dot_general %e, %w, contracting_dims = [2] x [0] : (!beams, !w) -> tensor<6x7x4xf32>
  %t = stablehlo.tanh %k : tensor<6x7x4xf32>
  %s = stablehlo.dot_general %q, %t, batching_dims = [0] x [0], contracting_dims = [1] x [2] : (!q, tensor<6x7x4xf32>) -> !s
  return %s : !s
}

func.func private @take(%e: !e, %i: tensor<6xi32>) -> !beams {
  %r = "stablehlo.gather"(%e, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [1, 2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 7, 8>}> : (!e, tensor<6xi32>) -> !beams
  return %r : !beams
}

// CHECK-LABEL: case broadcast_and_reshape:
// CHECK: gemmsmith.gemm "abc,cd->abd" %arg0, %arg1
// CHECK: gemmsmith.gemm "abc,adc->abd" {{.*}} (tensor<2x3x4xf32>, tensor<2x7x4xf32>)
func.func @broadcast_and_reshape(%e: !e, %w: !w, %q: !q) -> !s {
  %wide = stablehlo.broadcast_in_dim %e, dims = [0, 2, 3] : (!e) -> tensor<2x3x7x8xf32>
  %beams = stablehlo.reshape %wide : (tensor<2x3x7x8xf32>) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}

// CHECK-LABEL: case computed_indices:
// CHECK: the gather became a view
// CHECK: gemmsmith.gemm "abc,cd->abd" %arg0, %arg1
// CHECK: gemmsmith.gemm "abc,adc->abd" {{.*}} (tensor<2x3x4xf32>, tensor<2x7x4xf32>)
func.func @computed_indices(%e: !e, %w: !w, %q: !q) -> !s {
  %iota = stablehlo.iota dim = 0 : tensor<6xi32>
  %three = stablehlo.constant dense<3> : tensor<6xi32>
  %i = stablehlo.divide %iota, %three : tensor<6xi32>
  %beams = call @take(%e, %i) : (!e, tensor<6xi32>) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}

// Tiled beams have the sources innermost.
// CHECK-LABEL: case tiled_by_concatenation:
// CHECK: gemmsmith.gemm "abc,cd->abd" %arg0, %arg1
// CHECK: gemmsmith.gemm "abc,bdc->abd" {{.*}} (tensor<3x2x4xf32>, tensor<2x7x4xf32>)
func.func @tiled_by_concatenation(%e: !e, %w: !w, %q: !q) -> !s {
  %beams = stablehlo.concatenate %e, %e, %e, dim = 0 : (!e, !e, !e) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}

// CHECK-LABEL: case repeated_by_concatenation:
// CHECK: gemmsmith.gemm "abc,cd->abd" %arg0, %arg1
// CHECK: gemmsmith.gemm "abc,adc->abd" {{.*}} (tensor<2x3x4xf32>, tensor<2x7x4xf32>)
func.func @repeated_by_concatenation(%e: !e, %w: !w, %q: !q) -> !s {
  %a = stablehlo.slice %e [0:1, 0:7, 0:8] : (!e) -> tensor<1x7x8xf32>
  %b = stablehlo.slice %e [1:2, 0:7, 0:8] : (!e) -> tensor<1x7x8xf32>
  %beams = stablehlo.concatenate %a, %a, %a, %b, %b, %b, dim = 0 : (tensor<1x7x8xf32>, tensor<1x7x8xf32>, tensor<1x7x8xf32>, tensor<1x7x8xf32>, tensor<1x7x8xf32>, tensor<1x7x8xf32>) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}

// CHECK-LABEL: case carried_through_a_loop:
// CHECK: stablehlo.while
// CHECK: gemmsmith.gemm "abc,cd->abd" %arg0, %arg1
func.func @carried_through_a_loop(%e: !e, %w: !w, %q: !q) -> !q {
  %wide = stablehlo.broadcast_in_dim %e, dims = [0, 2, 3] : (!e) -> tensor<2x3x7x8xf32>
  %beams = stablehlo.reshape %wide : (tensor<2x3x7x8xf32>) -> !beams
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %kept = %beams, %state = %q) : tensor<i32>, !beams, !q
  cond {
    %two = stablehlo.constant dense<2> : tensor<i32>
    %go = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %s = func.call @attend(%kept, %w, %state) : (!beams, !w, !q) -> !s
    %cut = stablehlo.slice %s [0:6, 0:4] : (!s) -> !q
    stablehlo.return %next, %kept, %cut : tensor<i32>, !beams, !q
  }
  return %r#2 : !q
}

// CHECK-LABEL: case uneven_beams:
// CHECK: the gather stays: its indices do not repeat each source equally often
// CHECK: stablehlo.gather
func.func @uneven_beams(%e: !e, %w: !w, %q: !q) -> !s {
  %i = stablehlo.constant dense<[0, 0, 0, 1, 1, 0]> : tensor<6xi32>
  %beams = call @take(%e, %i) : (!e, tensor<6xi32>) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}

// CHECK-LABEL: case indices_are_an_argument:
// CHECK: stablehlo.gather
// CHECK: gemmsmith.gemm {{.*}} (tensor<6x7x8xf32>, tensor<8x4xf32>)
func.func @indices_are_an_argument(%e: !e, %w: !w, %q: !q, %i: tensor<6xi32>) -> !s {
  %beams = call @take(%e, %i) : (!e, tensor<6xi32>) -> !beams
  %s = call @attend(%beams, %w, %q) : (!beams, !w, !q) -> !s
  return %s : !s
}
