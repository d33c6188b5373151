// RUN: %S/Inputs/each_function.sh %s --passes=fuse-baddbmm,fuse-attention --stop-early --explain --device=cpu | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!q = tensor<2x5x8xf32>
!k = tensor<2x7x8xf32>
!v = tensor<2x7x4xf32>
!s = tensor<2x5x7xf32>
!row = tensor<2x5xf32>
!o = tensor<2x5x4xf32>

func.func private @scores(%q: !q, %k: !k) -> !s {
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (!q, !k) -> !s
  %scale = stablehlo.constant dense<0.25> : !s
  %scaled = stablehlo.multiply %s, %scale : !s
  return %scaled : !s
}

func.func private @softmax(%s: !s) -> !s {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %max = stablehlo.reduce(%s init: %lowest) applies stablehlo.maximum across dimensions = [2] : (!s, tensor<f32>) -> !row
  %maxes = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (!row) -> !s
  %shifted = stablehlo.subtract %s, %maxes : !s
  %e = stablehlo.exponential %shifted : !s
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (!s, tensor<f32>) -> !row
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (!row) -> !s
  %p = stablehlo.divide %e, %sums : !s
  return %p : !s
}

func.func private @mix(%p: !s, %v: !v) -> !o {
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (!s, !v) -> !o
  return %o : !o
}

// CHECK-LABEL: case plain:
// CHECK: attention became one op
// CHECK-NOT: gemmsmith.gemm
// CHECK: %[[O:.*]] = gemmsmith.attention {{.*}} %arg0, %arg1, %arg2 {{.*}}scale = 2.5{{0*}}e-01
// CHECK-NEXT: return %[[O]]
func.func @plain(%q: !q, %k: !k, %v: !v) -> !o {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %p = call @softmax(%s) : (!s) -> !s
  %o = call @mix(%p, %v) : (!s, !v) -> !o
  return %o : !o
}

// A select stays a select, since adding a bias in its place would let a masked NaN through.
// CHECK-LABEL: case masked_and_capped:
// CHECK-NOT: gemmsmith.gemm
// CHECK: gemmsmith.attention {{.*}} inputs(%arg3)
// CHECK: stablehlo.tanh
// CHECK: stablehlo.select
// CHECK: gemmsmith.yield
func.func @masked_and_capped(%q: !q, %k: !k, %v: !v, %keep: tensor<2x5x7xi1>) -> !o {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %capped = stablehlo.tanh %s : !s
  %low = stablehlo.constant dense<-1.0e9> : !s
  %masked = stablehlo.select %keep, %capped, %low : tensor<2x5x7xi1>, !s
  %p = call @softmax(%masked) : (!s) -> !s
  %o = call @mix(%p, %v) : (!s, !v) -> !o
  return %o : !o
}

// CHECK-LABEL: case probabilities_are_returned:
// CHECK: attention stays two gemms
// CHECK-NOT: gemmsmith.attention
// CHECK-COUNT-2: gemmsmith.gemm
func.func @probabilities_are_returned(%q: !q, %k: !k, %v: !v) -> (!o, !s) {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %p = call @softmax(%s) : (!s) -> !s
  %o = call @mix(%p, %v) : (!s, !v) -> !o
  return %o, %p : !o, !s
}

// The second product sums over the queries, and the softmax runs along the keys.
// CHECK-LABEL: case mixes_along_the_queries:
// CHECK-NOT: gemmsmith.attention
// CHECK-COUNT-2: gemmsmith.gemm
func.func @mixes_along_the_queries(%q: !q, %k: !k, %v: !o) -> !v {
  %s = call @scores(%q, %k) : (!q, !k) -> !s
  %p = call @softmax(%s) : (!s) -> !s
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [1] x [1] : (!s, !o) -> !v
  return %o : !v
}
