// RUN: %S/Inputs/each_function.sh %s --target=sm_90 | FileCheck %s
// RUN: opt-tool %s --entry=siblings --device=cpu | FileCheck %s --check-prefix=CPU

// The values are tested on the GPUs' random graphs, in tests/semantics.

!cache = tensor<16xf32>

// CHECK-LABEL: case siblings:
// CHECK: gemmsmith.fusion{{.*}}in_place = array<i64: -1, 1>
// CHECK-NOT: gemmsmith.fusion
// CHECK: return
// CPU-COUNT-2: gemmsmith.fusion
func.func @siblings(%q: tensor<8xf32>, %v: tensor<4xf32>, %cache: !cache, %at: tensor<i32>) -> (tensor<8xf32>, !cache) {
  %rotated = stablehlo.sine %q : tensor<8xf32>
  %stored = stablehlo.dynamic_update_slice %cache, %v, %at : (!cache, tensor<4xf32>, tensor<i32>) -> !cache
  return %rotated, %stored : tensor<8xf32>, !cache
}

// CHECK-LABEL: case reads_what_is_updated:
// CHECK-COUNT-2: gemmsmith.fusion
func.func @reads_what_is_updated(%v: tensor<4xf32>, %cache: !cache, %at: tensor<i32>) -> (!cache, !cache) {
  %old = stablehlo.sine %cache : !cache
  %stored = stablehlo.dynamic_update_slice %cache, %v, %at : (!cache, tensor<4xf32>, tensor<i32>) -> !cache
  return %old, %stored : !cache, !cache
}

// CHECK-LABEL: case reads_the_result:
// CHECK-COUNT-2: gemmsmith.fusion
func.func @reads_the_result(%v: tensor<4xf32>, %cache: !cache, %at: tensor<i32>) -> !cache {
  %stored = stablehlo.dynamic_update_slice %cache, %v, %at : (!cache, tensor<4xf32>, tensor<i32>) -> !cache
  %new = stablehlo.sine %stored : !cache
  return %new : !cache
}
