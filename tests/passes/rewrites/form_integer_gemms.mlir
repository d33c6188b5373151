// RUN: %S/Inputs/each_function.sh %s --passes=form-integer-gemms --stop-early | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

// CHECK-LABEL: case bytes:
// CHECK: gemmsmith.gemm {{.*}} -> tensor<3x20xi32>
// CHECK-NOT: reduce
func.func @bytes(%x: tensor<3x40xi8>, %w: tensor<40x20xi8>) -> tensor<3x20xi32> {
  %y = stablehlo.dot %x, %w : (tensor<3x40xi8>, tensor<40x20xi8>) -> tensor<3x20xi32>
  return %y : tensor<3x20xi32>
}

// CHECK-LABEL: case three_terms:
// CHECK-NOT: gemmsmith.gemm
// CHECK: stablehlo.reduce
func.func @three_terms(%x: tensor<30x3xi8>, %w: tensor<3x20xi8>) -> tensor<30x20xi32> {
  %y = stablehlo.dot %x, %w : (tensor<30x3xi8>, tensor<3x20xi8>) -> tensor<30x20xi32>
  return %y : tensor<30x20xi32>
}
