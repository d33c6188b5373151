// RUN: %S/Inputs/each_function.sh %s --passes=drop-contiguous --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify
// RUN: %S/Inputs/each_function.sh %s --run --verify --disable-passes=drop-contiguous

// CHECK-LABEL: case gemm_reads_strides:
// CHECK-NOT: gemmsmith.contiguous
// CHECK: return
func.func @gemm_reads_strides(%q: tensor<5x3x4xf32>, %kv: tensor<7x3x8xf32>) -> tensor<3x5x7xf32> {
  %k = stablehlo.slice %kv [0:7, 0:3, 4:8] : (tensor<7x3x8xf32>) -> tensor<7x3x4xf32>
  %kt = stablehlo.transpose %k, dims = [1, 2, 0] : (tensor<7x3x4xf32>) -> tensor<3x4x7xf32>
  %written = gemmsmith.contiguous %kt : tensor<3x4x7xf32>
  %s = stablehlo.dot_general %q, %written, batching_dims = [1] x [0], contracting_dims = [2] x [1] : (tensor<5x3x4xf32>, tensor<3x4x7xf32>) -> tensor<3x5x7xf32>
  return %s : tensor<3x5x7xf32>
}

// CHECK-LABEL: case gemm_writes_strides:
// CHECK: the product writes this layout itself
// CHECK: %[[O:.*]] = gemmsmith.gemm "abc,acd->bad"
// CHECK-NEXT: return %[[O]]
func.func @gemm_writes_strides(%p: tensor<3x5x7xf32>, %v: tensor<3x7x4xf32>) -> tensor<5x3x4xf32> {
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<3x5x7xf32>, tensor<3x7x4xf32>) -> tensor<3x5x4xf32>
  %t = stablehlo.transpose %o, dims = [1, 0, 2] : (tensor<3x5x4xf32>) -> tensor<5x3x4xf32>
  return %t : tensor<5x3x4xf32>
}

// CHECK-LABEL: case small_weight_changes_sides:
// CHECK: the product writes this layout itself
// CHECK-NOT: gemmsmith.contiguous
// CHECK: return
func.func @small_weight_changes_sides(%x: tensor<300x4xf32>, %w: tensor<4x70xf32> {gemmsmith.stage = "weight"}) -> tensor<70x300xf32> {
  %o = stablehlo.dot %x, %w : (tensor<300x4xf32>, tensor<4x70xf32>) -> tensor<300x70xf32>
  %t = stablehlo.transpose %o, dims = [1, 0] : (tensor<300x70xf32>) -> tensor<70x300xf32>
  return %t : tensor<70x300xf32>
}

// CHECK-LABEL: case large_weight_stays_packed:
// CHECK: kept a copy
// CHECK: gemmsmith.contiguous
func.func @large_weight_stays_packed(%x: tensor<300x5xf32>, %w: tensor<5x70xf32> {gemmsmith.stage = "weight"}) -> tensor<70x300xf32> {
  %o = stablehlo.dot %x, %w : (tensor<300x5xf32>, tensor<5x70xf32>) -> tensor<300x70xf32>
  %t = stablehlo.transpose %o, dims = [1, 0] : (tensor<300x70xf32>) -> tensor<70x300xf32>
  return %t : tensor<70x300xf32>
}

// CHECK-LABEL: case already_dense:
// CHECK-NOT: gemmsmith.contiguous
// CHECK: return
func.func @already_dense(%x: tensor<1x5x3xf32>) -> tensor<5x1x3xf32> {
  %e = stablehlo.exponential %x : tensor<1x5x3xf32>
  %t = stablehlo.transpose %e, dims = [1, 0, 2] : (tensor<1x5x3xf32>) -> tensor<5x1x3xf32>
  %c = gemmsmith.contiguous %t : tensor<5x1x3xf32>
  return %c : tensor<5x1x3xf32>
}

// CHECK-LABEL: case result_needs_memory:
// CHECK: kept a copy of 60 bytes: its user needs dense memory
// CHECK: gemmsmith.contiguous
func.func @result_needs_memory(%x: tensor<5x3xf32>) -> tensor<3x5xf32> {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<5x3xf32>) -> tensor<3x5xf32>
  return %t : tensor<3x5xf32>
}

// CHECK-LABEL: case summed_dimensions_do_not_merge:
// CHECK: kept a copy of 144 bytes: the summed dimensions do not share one stride
func.func @summed_dimensions_do_not_merge(%x: tensor<3x3x4xf32>, %w: tensor<3x4x20xf32>) -> tensor<3x20xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [0, 2] x [0, 1] : (tensor<3x3x4xf32>, tensor<3x4x20xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}

// CHECK-LABEL: case reshape_of_a_transpose:
// CHECK: kept a copy of 96 bytes: strides cannot express the reshape
func.func @reshape_of_a_transpose(%x: tensor<4x6xf32>) -> tensor<5xf32> {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x6xf32>) -> tensor<6x4xf32>
  %flat = stablehlo.reshape %t : (tensor<6x4xf32>) -> tensor<24xf32>
  %cut = stablehlo.slice %flat [3:8] : (tensor<24xf32>) -> tensor<5xf32>
  %e = stablehlo.exponential %cut : tensor<5xf32>
  return %e : tensor<5xf32>
}
