// RUN: %S/Inputs/each_function.sh %s --passes=batch-small-ops --stop-early --explain | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!m = tensor<4x4xf32>
!pair = tensor<2x4x4xf32>

func.func private @dot(%a: !m, %b: !m) -> !m {
  %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!m, !m) -> !m
  return %c : !m
}

func.func private @halves(%x: !pair) -> (!m, !m) {
  %0 = stablehlo.slice %x [0:1, 0:4, 0:4] : (!pair) -> tensor<1x4x4xf32>
  %1 = stablehlo.slice %x [1:2, 0:4, 0:4] : (!pair) -> tensor<1x4x4xf32>
  %first = stablehlo.reshape %0 : (tensor<1x4x4xf32>) -> !m
  %second = stablehlo.reshape %1 : (tensor<1x4x4xf32>) -> !m
  return %first, %second : !m, !m
}

// CHECK-LABEL: case parts_of_one_tensor:
// CHECK: 2 small ops became one call
// CHECK-NOT: stablehlo.concatenate
// CHECK: gemmsmith.gemm {{.*}} -> tensor<2x4x4xf32>
// CHECK-NOT: gemmsmith.gemm
func.func @parts_of_one_tensor(%x: !pair, %y: !pair) -> (!m, !m) {
  %a:2 = call @halves(%x) : (!pair) -> (!m, !m)
  %b:2 = call @halves(%y) : (!pair) -> (!m, !m)
  %0 = call @dot(%a#0, %b#0) : (!m, !m) -> !m
  %1 = call @dot(%a#1, %b#1) : (!m, !m) -> !m
  return %0, %1 : !m, !m
}

// CHECK-LABEL: case one_needs_the_other:
// CHECK-NOT: small ops
// CHECK-COUNT-2: gemmsmith.gemm {{.*}} -> tensor<4x4xf32>
func.func @one_needs_the_other(%x: !m, %y: !pair) -> !m {
  %b:2 = call @halves(%y) : (!pair) -> (!m, !m)
  %0 = call @dot(%x, %b#0) : (!m, !m) -> !m
  %t = stablehlo.tanh %0 : !m
  %1 = call @dot(%t, %b#1) : (!m, !m) -> !m
  return %1 : !m
}

// CHECK-LABEL: case four_are_worth_a_copy:
// CHECK: 4 small ops became one call
// CHECK-COUNT-2: stablehlo.concatenate
// CHECK: gemmsmith.gemm {{.*}} -> tensor<4x4x4xf32>
// CHECK-NOT: gemmsmith.gemm
func.func @four_are_worth_a_copy(%a: !m, %b: !m, %c: !m, %d: !m) -> (!m, !m, !m, !m) {
  %0 = call @dot(%a, %b) : (!m, !m) -> !m
  %1 = call @dot(%b, %c) : (!m, !m) -> !m
  %2 = call @dot(%c, %d) : (!m, !m) -> !m
  %3 = call @dot(%d, %a) : (!m, !m) -> !m
  return %0, %1, %2, %3 : !m, !m, !m, !m
}

// CHECK-LABEL: case three_are_not:
// CHECK: 3 small ops stay apart: copying their operands would cost more
// CHECK-NOT: stablehlo.concatenate
// CHECK-COUNT-3: gemmsmith.gemm {{.*}} -> tensor<4x4xf32>
func.func @three_are_not(%a: !m, %b: !m, %c: !m) -> (!m, !m, !m) {
  %0 = call @dot(%a, %b) : (!m, !m) -> !m
  %1 = call @dot(%b, %c) : (!m, !m) -> !m
  %2 = call @dot(%c, %a) : (!m, !m) -> !m
  return %0, %1, %2 : !m, !m, !m
}
