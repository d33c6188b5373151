// RUN: %S/Inputs/each_function.sh %s --passes=normalise --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

// CHECK-LABEL: case flattened_heads:
// CHECK-NOT: reshape
// CHECK: %[[S:.*]] = gemmsmith.gemm "abcd,aecd->acbe" %arg0, %arg1
// CHECK-NEXT: return %[[S]]
func.func @flattened_heads(%q: tensor<2x5x3x4xf32>, %k: tensor<2x7x3x4xf32>) -> tensor<2x3x5x7xf32> {
  %qt = stablehlo.transpose %q, dims = [0, 2, 1, 3] : (tensor<2x5x3x4xf32>) -> tensor<2x3x5x4xf32>
  %kt = stablehlo.transpose %k, dims = [0, 2, 3, 1] : (tensor<2x7x3x4xf32>) -> tensor<2x3x4x7xf32>
  %q3 = stablehlo.reshape %qt : (tensor<2x3x5x4xf32>) -> tensor<6x5x4xf32>
  %k3 = stablehlo.reshape %kt : (tensor<2x3x4x7xf32>) -> tensor<6x4x7xf32>
  %s = stablehlo.dot_general %q3, %k3, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<6x5x4xf32>, tensor<6x4x7xf32>) -> tensor<6x5x7xf32>
  %one = stablehlo.constant dense<1.0> : tensor<6x5x7xf32>
  %same = stablehlo.multiply %s, %one : tensor<6x5x7xf32>
  %r = stablehlo.reshape %same : (tensor<6x5x7xf32>) -> tensor<2x3x5x7xf32>
  return %r : tensor<2x3x5x7xf32>
}

// No division of 6 x 4 is one of 4 x 6.
// CHECK-LABEL: case reshape_that_cannot_cancel:
// CHECK: stablehlo.tanh
// CHECK: stablehlo.reshape
// CHECK: stablehlo.exponential
func.func @reshape_that_cannot_cancel(%x: tensor<6x4xf32>) -> tensor<4x6xf32> {
  %t = stablehlo.tanh %x : tensor<6x4xf32>
  %r = stablehlo.reshape %t : (tensor<6x4xf32>) -> tensor<4x6xf32>
  %e = stablehlo.exponential %r : tensor<4x6xf32>
  return %e : tensor<4x6xf32>
}

// CHECK-LABEL: case broadcast_moves_last:
// CHECK: stablehlo.exponential %arg0 : tensor<3x4xf32>
// CHECK: stablehlo.reduce{{.*}} -> tensor<3xf32>
// CHECK: stablehlo.broadcast_in_dim
func.func @broadcast_moves_last(%x: tensor<3x4xf32>) -> tensor<5x3xf32> {
  %wide = stablehlo.broadcast_in_dim %x, dims = [1, 2] : (tensor<3x4xf32>) -> tensor<5x3x4xf32>
  %e = stablehlo.exponential %wide : tensor<5x3x4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %r = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<5x3x4xf32>, tensor<f32>) -> tensor<5x3xf32>
  return %r : tensor<5x3xf32>
}

// CHECK-LABEL: case summed_broadcast_stays:
// CHECK: stablehlo.broadcast_in_dim
// CHECK: stablehlo.reduce
func.func @summed_broadcast_stays(%x: tensor<3xf32>) -> tensor<3xf32> {
  %wide = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<3xf32>) -> tensor<5x3xf32>
  %start = stablehlo.constant dense<2.0> : tensor<f32>
  %r = stablehlo.reduce(%wide init: %start) applies stablehlo.add across dimensions = [0] : (tensor<5x3xf32>, tensor<f32>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}

// CHECK-LABEL: case dots_that_are_loops:
// CHECK-NOT: gemmsmith.gemm
// CHECK: return
func.func @dots_that_are_loops(%a: tensor<3x4xi32>, %b: tensor<4x5xi32>, %u: tensor<3xf32>, %v: tensor<5xf32>) -> (tensor<3x5xi32>, tensor<3x5xf32>) {
  %i = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x4xi32>, tensor<4x5xi32>) -> tensor<3x5xi32>
  %o = stablehlo.dot_general %u, %v, contracting_dims = [] x [] : (tensor<3xf32>, tensor<5xf32>) -> tensor<3x5xf32>
  return %i, %o : tensor<3x5xi32>, tensor<3x5xf32>
}

// CHECK-LABEL: case empty_contraction:
// CHECK: stablehlo.constant dense<0.0
// CHECK-NOT: gemmsmith.gemm
// CHECK: return
func.func @empty_contraction(%a: tensor<3x0xf32>, %b: tensor<0x5xf32>) -> tensor<3x5xf32> {
  %r = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<3x0xf32>, tensor<0x5xf32>) -> tensor<3x5xf32>
  return %r : tensor<3x5xf32>
}

// CHECK-LABEL: case rounding_stays:
// CHECK: stablehlo.convert %arg0 : (tensor<4xf32>) -> tensor<4xbf16>
// CHECK: return %{{.*}}, %arg1
func.func @rounding_stays(%x: tensor<4xf32>, %y: tensor<4xbf16>) -> (tensor<4xf32>, tensor<4xbf16>) {
  %narrow = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xbf16>
  %rounded = stablehlo.convert %narrow : (tensor<4xbf16>) -> tensor<4xf32>
  %wide = stablehlo.convert %y : (tensor<4xbf16>) -> tensor<4xf32>
  %same = stablehlo.convert %wide : (tensor<4xf32>) -> tensor<4xbf16>
  return %rounded, %same : tensor<4xf32>, tensor<4xbf16>
}

// CHECK-LABEL: case loop_invariants:
// CHECK: stablehlo.tanh %arg1
// CHECK: stablehlo.while({{.*}}) : tensor<i32>, tensor<4xf32>{{$}}
func.func @loop_invariants(%x: tensor<4xf32>, %step: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %kept = %step, %sum = %x) : tensor<i32>, tensor<4xf32>, tensor<4xf32>
  cond {
    %three = stablehlo.constant dense<3> : tensor<i32>
    %go = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %t = stablehlo.tanh %kept : tensor<4xf32>
    %more = stablehlo.add %sum, %t : tensor<4xf32>
    stablehlo.return %next, %kept, %more : tensor<i32>, tensor<4xf32>, tensor<4xf32>
  }
  return %r#2 : tensor<4xf32>
}

// CHECK-LABEL: case repeated_indices:
// CHECK: stablehlo.gather{{.*}} -> tensor<{{(1x)?}}5x4xf32>
// CHECK: stablehlo.broadcast_in_dim{{.*}} -> tensor<3x5x4xf32>
func.func @repeated_indices(%table: tensor<9x4xf32>, %i: tensor<5xi32>) -> tensor<3x5x4xf32> {
  %wide = stablehlo.broadcast_in_dim %i, dims = [1] : (tensor<5xi32>) -> tensor<3x5x1xi32>
  %y = "stablehlo.gather"(%table, %wide) <{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1, 4>}> : (tensor<9x4xf32>, tensor<3x5x1xi32>) -> tensor<3x5x4xf32>
  return %y : tensor<3x5x4xf32>
}

// Each repeat reads a table of its own.
// CHECK-LABEL: case repeated_indices_of_a_batch:
// CHECK: stablehlo.gather{{.*}} -> tensor<3x5xf32>
func.func @repeated_indices_of_a_batch(%tables: tensor<3x9xf32>, %i: tensor<5xi32>) -> tensor<3x5xf32> {
  %wide = stablehlo.broadcast_in_dim %i, dims = [1] : (tensor<5xi32>) -> tensor<3x5x1xi32>
  %y = "stablehlo.gather"(%tables, %wide) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>}> : (tensor<3x9xf32>, tensor<3x5x1xi32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
