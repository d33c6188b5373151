// RUN: %S/Inputs/each_function.sh %s --passes=fuse-baddbmm,fold-kv-projections --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!x = tensor<5x8xf32>
!w = tensor<8x6xf32>
!y = tensor<5x6xf32>

func.func private @project(%x: !x, %w: !w) -> !y {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !y
  return %y : !y
}

// The weights differ in width and orientation, and only one has a bias.
// CHECK-LABEL: case merges:
// CHECK: 2 products of one input became one gemm
// CHECK: gemmsmith.gemm {{.*}} bias({{.*}} -> tensor<5x9xf32>
// CHECK-NOT: gemmsmith.gemm
// CHECK: return
func.func @merges(%x: !x, %wk: !w {gemmsmith.stage = "weight"}, %wv: tensor<3x8xf32> {gemmsmith.stage = "weight"}, %b: tensor<3xf32> {gemmsmith.stage = "weight"}) -> (!y, tensor<3x5xf32>) {
  %k = call @project(%x, %wk) : (!x, !w) -> !y
  %v = stablehlo.dot_general %wv, %x, contracting_dims = [1] x [1] : (tensor<3x8xf32>, !x) -> tensor<3x5xf32>
  %wide = stablehlo.broadcast_in_dim %b, dims = [0] : (tensor<3xf32>) -> tensor<3x5xf32>
  %biased = stablehlo.add %v, %wide : tensor<3x5xf32>
  return %k, %biased : !y, tensor<3x5xf32>
}

// CHECK-LABEL: case undeclared_weights_stay_apart:
// CHECK: not declared as a weight
// CHECK-COUNT-2: gemmsmith.gemm
func.func @undeclared_weights_stay_apart(%x: !x, %wk: !w, %wv: !w) -> (!y, !y) {
  %k = call @project(%x, %wk) : (!x, !w) -> !y
  %v = call @project(%x, %wv) : (!x, !w) -> !y
  return %k, %v : !y, !y
}

// CHECK-LABEL: case hoists:
// CHECK: gemmsmith.gemm "ab,bc->ac" %arg0, %arg1
// CHECK: stablehlo.while
// CHECK: gemmsmith.gemm
// CHECK-NOT: gemmsmith.gemm
// CHECK: stablehlo.return
func.func @hoists(%x: !x, %w: !w, %start: !y, %mix: tensor<6x6xf32>) -> !y {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %kept = %x, %state = %start) : tensor<i32>, !x, !y
  cond {
    %two = stablehlo.constant dense<2> : tensor<i32>
    %go = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %k = func.call @project(%kept, %w) : (!x, !w) -> !y
    %sum = stablehlo.add %k, %state : !y
    %mixed = stablehlo.dot_general %sum, %mix, contracting_dims = [1] x [0] : (!y, tensor<6x6xf32>) -> !y
    stablehlo.return %next, %kept, %mixed : tensor<i32>, !x, !y
  }
  return %r#2 : !y
}

!e = tensor<64x32xf32>
!heads = tensor<32x2x16xf32>
!bias = tensor<2x16xf32>
!kv = tensor<64x2x16xf32>
!q = tensor<2x16xf32>
!s = tensor<2x64xf32>

func.func private @heads(%e: !e, %w: !heads, %b: !bias) -> !kv {
  %y = stablehlo.dot_general %e, %w, contracting_dims = [1] x [0] : (!e, !heads) -> !kv
  %wide = stablehlo.broadcast_in_dim %b, dims = [1, 2] : (!bias) -> !kv
  %r = stablehlo.add %y, %wide : !kv
  return %r : !kv
}

func.func private @weigh(%q: !q, %k: !kv) -> !s {
  %raw = stablehlo.dot_general %q, %k, batching_dims = [0] x [1], contracting_dims = [1] x [2] : (!q, !kv) -> !s
  %scale = stablehlo.constant dense<0.05> : !s
  %s = stablehlo.multiply %raw, %scale : !s
  %p = call @normalise(%s) : (!s) -> !s
  return %p : !s
}

func.func private @normalise(%s: !s) -> !s {
  %e = stablehlo.exponential %s : !s
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (!s, tensor<f32>) -> tensor<2xf32>
  %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<2xf32>) -> !s
  %p = stablehlo.divide %e, %wide : !s
  return %p : !s
}

func.func private @mix(%p: !s, %v: !kv) -> !q {
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [1], contracting_dims = [1] x [0] : (!s, !kv) -> !q
  return %o : !q
}

// CHECK-LABEL: case absorbs:
// CHECK-COUNT-2: fold-kv-projections: absorbed:
// CHECK-NOT: tensor<64x2x16xf32>
// CHECK: return
func.func @absorbs(%q: !q, %e: !e, %wk: !heads, %bk: !bias, %wv: !heads, %bv: !bias) -> !q {
  %k = call @heads(%e, %wk, %bk) : (!e, !heads, !bias) -> !kv
  %v = call @heads(%e, %wv, %bv) : (!e, !heads, !bias) -> !kv
  %p = call @weigh(%q, %k) : (!q, !kv) -> !s
  %o = call @mix(%p, %v) : (!s, !kv) -> !q
  return %o : !q
}

// Once a maximum is subtracted, K's bias needs no product of its own. Its NaNs still come out.
// CHECK-LABEL: case key_bias_cancels:
// CHECK-COUNT-4: gemmsmith.gemm
// CHECK-NOT: gemmsmith.gemm
// CHECK: return
func.func @key_bias_cancels(%q: !q, %e: !e, %wk: !heads, %b: !bias, %wv: !heads, %bv: !bias) -> !q {
  %head = stablehlo.iota dim = 0 : !bias
  %root = stablehlo.negate %head : !bias
  %nan_in_one_head = stablehlo.sqrt %root : !bias
  %bk = stablehlo.add %b, %nan_in_one_head : !bias
  %k = call @heads(%e, %wk, %bk) : (!e, !heads, !bias) -> !kv
  %v = call @heads(%e, %wv, %bv) : (!e, !heads, !bias) -> !kv
  %s = stablehlo.dot_general %q, %k, batching_dims = [0] x [1], contracting_dims = [1] x [2] : (!q, !kv) -> !s
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %top = stablehlo.reduce(%s init: %lowest) applies stablehlo.maximum across dimensions = [1] : (!s, tensor<f32>) -> tensor<2xf32>
  %tops = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<2xf32>) -> !s
  %shifted = stablehlo.subtract %s, %tops : !s
  %p = call @normalise(%shifted) : (!s) -> !s
  %o = call @mix(%p, %v) : (!s, !kv) -> !q
  return %o : !q
}

// CHECK-LABEL: case context_is_projected_once:
// CHECK-COUNT-2: not absorbed: the projection is computed once
// CHECK: 2 products of one input became one gemm
func.func @context_is_projected_once(%q: !q, %e: !e {gemmsmith.stage = "context"}, %wk: !heads {gemmsmith.stage = "weight"}, %bk: !bias {gemmsmith.stage = "weight"}, %wv: !heads {gemmsmith.stage = "weight"}, %bv: !bias {gemmsmith.stage = "weight"}) -> !q {
  %k = call @heads(%e, %wk, %bk) : (!e, !heads, !bias) -> !kv
  %v = call @heads(%e, %wv, %bv) : (!e, !heads, !bias) -> !kv
  %p = call @weigh(%q, %k) : (!q, !kv) -> !s
  %o = call @mix(%p, %v) : (!s, !kv) -> !q
  return %o : !q
}

// Normalised keys are no longer linear in E, and gated rows do not sum to 1.
// CHECK-LABEL: case neither_is_linear:
// CHECK-NOT: fold-kv-projections: absorbed:
// CHECK: not absorbed: V has a bias
// CHECK-COUNT-2: gemmsmith.gemm {{.*}} -> tensor<64x2x16xf32>
func.func @neither_is_linear(%q: !q, %e: !e, %wk: !heads, %bk: !bias, %wv: !heads, %bv: !bias, %gate: tensor<2xf32>) -> !q {
  %k = call @heads(%e, %wk, %bk) : (!e, !heads, !bias) -> !kv
  %v = call @heads(%e, %wv, %bv) : (!e, !heads, !bias) -> !kv
  %bounded = stablehlo.tanh %k : !kv
  %p = call @weigh(%q, %bounded) : (!q, !kv) -> !s
  %wide = stablehlo.broadcast_in_dim %gate, dims = [0] : (tensor<2xf32>) -> !s
  %gated = stablehlo.multiply %p, %wide : !s
  %o = call @mix(%gated, %v) : (!s, !kv) -> !q
  return %o : !q
}
