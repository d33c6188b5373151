// RUN: %S/Inputs/each_function.sh %s --passes=fuse-baddbmm,fuse-epilogues --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify
// RUN: %S/Inputs/each_function.sh %s --passes=fuse-epilogues --stop-early --target=sm_90 | FileCheck %s --check-prefix=GPU
// RUN: opt-tool %s --entry=gelu --passes=fuse-epilogues --stop-early --target=sm_90 --fast-math | FileCheck %s --check-prefix=FAST
// RUN: sed s/"<9x"/"<8x"/ %s | opt-tool - --entry=gated --passes=fuse-epilogues --stop-early --target=sm_90 | FileCheck %s --check-prefix=FEW

!x = tensor<9x8xf32>
!w = tensor<8x12xf32>
!y = tensor<9x12xf32>

func.func private @project(%x: !x, %w: !w) -> !y {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: case relu:
// CHECK: epilogue {
// CHECK: stablehlo.maximum {{.*}} : tensor<f32>
// GPU-LABEL: case relu:
// GPU: epilogue {
func.func @relu(%x: !x, %w: !w) -> !y {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %zero = stablehlo.constant dense<0.0> : !y
  %r = stablehlo.maximum %y, %zero : !y
  return %r : !y
}

// cuBLASLt has only the tanh form, which is another function.
// CHECK-LABEL: case gelu:
// CHECK: epilogue {
// CHECK: chlo.erf {{.*}} : tensor<f32>
// GPU-LABEL: case gelu:
// GPU-NOT: epilogue
// GPU: chlo.erf {{.*}} : tensor<9x12xf32>
// FAST: epilogue {
// FAST-NOT: chlo.erf
// FAST: stablehlo.tanh
func.func @gelu(%x: !x, %w: !w) -> !y {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %root = stablehlo.constant dense<0.707106781> : !y
  %one = stablehlo.constant dense<1.0> : !y
  %half = stablehlo.constant dense<0.5> : !y
  %z = stablehlo.multiply %y, %root : !y
  %erf = chlo.erf %z : !y -> !y
  %twice = stablehlo.add %erf, %one : !y
  %gate = stablehlo.multiply %twice, %half : !y
  %r = stablehlo.multiply %y, %gate : !y
  return %r : !y
}

// CHECK-LABEL: case gated:
// CHECK: gemmsmith.gemm {{.*}} inputs(%arg2) {{.*}} epilogue {
// GPU-LABEL: case gated:
// GPU-NOT: epilogue
// With few rows, a GPU has kernels of ours too.
// FEW: epilogue {
func.func @gated(%x: !x, %w: !w, %gate: !y) -> !y {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %t = stablehlo.logistic %y : !y
  %r = stablehlo.multiply %t, %gate : !y
  return %r : !y
}

// CHECK-LABEL: case sum_has_another_user:
// CHECK-NOT: epilogue
// CHECK: return
func.func @sum_has_another_user(%x: !x, %w: !w) -> (!y, !y) {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %t = stablehlo.tanh %y : !y
  return %y, %t : !y, !y
}

// CHECK-LABEL: case narrowed:
// CHECK: gemmsmith.gemm {{.*}} -> tensor<9x12xbf16>{{$}}
// CHECK-NEXT: return
func.func @narrowed(%x: !x, %w: !w) -> tensor<9x12xbf16> {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %r = stablehlo.convert %y : (!y) -> tensor<9x12xbf16>
  return %r : tensor<9x12xbf16>
}

// As C, the addend would join the sum before it is rounded.
// CHECK-LABEL: case narrowed_then_added:
// CHECK: gemmsmith.gemm {{.*}} inputs(%arg2) {{.*}} epilogue {
// CHECK: stablehlo.convert {{.*}} -> tensor<bf16>
// CHECK: stablehlo.convert {{.*}} -> tensor<f32>
// CHECK: stablehlo.add
func.func @narrowed_then_added(%x: !x, %w: !w, %c: !y) -> !y {
  %y = call @project(%x, %w) : (!x, !w) -> !y
  %narrow = stablehlo.convert %y : (!y) -> tensor<9x12xbf16>
  %wide = stablehlo.convert %narrow : (tensor<9x12xbf16>) -> !y
  %r = stablehlo.add %wide, %c : !y
  return %r : !y
}
