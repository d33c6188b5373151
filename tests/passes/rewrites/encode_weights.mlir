// RUN: %S/Inputs/each_function.sh %s --weight-args=arg0,arg1 --passes=fold-kv-projections,encode-weights --stop-early | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --weight-args=arg0,arg1 --run --verify=1e-5

// CHECK-LABEL: case merged_halves:
// CHECK-NOT: convert
// CHECK: gemmsmith.gemm {{.*}} (tensor<3x40xf32>, tensor<30x40xbf16>)
func.func @merged_halves(%w: tensor<20x40xbf16>, %v: tensor<10x40xbf16>, %x: tensor<3x40xf32>) -> (tensor<3x20xf32>, tensor<3x10xf32>) {
  %wide_w = stablehlo.convert %w : (tensor<20x40xbf16>) -> tensor<20x40xf32>
  %turned = stablehlo.transpose %wide_w, dims = [1, 0] : (tensor<20x40xf32>) -> tensor<40x20xf32>
  %wide_v = stablehlo.convert %v : (tensor<10x40xbf16>) -> tensor<10x40xf32>
  %y = stablehlo.dot %x, %turned : (tensor<3x40xf32>, tensor<40x20xf32>) -> tensor<3x20xf32>
  %z = stablehlo.dot_general %x, %wide_v, contracting_dims = [1] x [1] : (tensor<3x40xf32>, tensor<10x40xf32>) -> tensor<3x10xf32>
  return %y, %z : tensor<3x20xf32>, tensor<3x10xf32>
}

// CHECK-LABEL: case tied_table:
// CHECK: stablehlo.gather{{.*}} -> tensor<3x40xf16>
// CHECK: gemmsmith.gemm {{.*}} (tensor<3x40xf32>, tensor<20x40xf16>)
func.func @tied_table(%w: tensor<20x40xf16>, %unused: tensor<f32>, %i: tensor<3x1xi32>) -> tensor<3x20xf32> {
  %wide = stablehlo.convert %w : (tensor<20x40xf16>) -> tensor<20x40xf32>
  %x = "stablehlo.gather"(%wide, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 40>} : (tensor<20x40xf32>, tensor<3x1xi32>) -> tensor<3x40xf32>
  %y = stablehlo.dot_general %x, %wide, contracting_dims = [1] x [1] : (tensor<3x40xf32>, tensor<20x40xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}

// The sum has more bits than its terms.
// CHECK-LABEL: case sum_of_halves:
// CHECK: gemmsmith.gemm {{.*}} (tensor<3x40xf32>, tensor<40x20xf32>)
func.func @sum_of_halves(%w: tensor<40x20xbf16>, %v: tensor<40x20xbf16>, %x: tensor<3x40xf32>) -> tensor<3x20xf32> {
  %wide_w = stablehlo.convert %w : (tensor<40x20xbf16>) -> tensor<40x20xf32>
  %wide_v = stablehlo.convert %v : (tensor<40x20xbf16>) -> tensor<40x20xf32>
  %sum = stablehlo.add %wide_w, %wide_v : tensor<40x20xf32>
  %y = stablehlo.dot %x, %sum : (tensor<3x40xf32>, tensor<40x20xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}

// CHECK-LABEL: case scaled_bytes:
// CHECK: gemmsmith.gemm {{.*}} scales({{.*}}code_bits = 8
func.func @scaled_bytes(%w: tensor<40x20xi8>, %s: tensor<20xf32>, %x: tensor<3x40xf32>) -> tensor<3x20xf32> {
  %codes = stablehlo.convert %w : (tensor<40x20xi8>) -> tensor<40x20xf32>
  %scales = stablehlo.broadcast_in_dim %s, dims = [1] : (tensor<20xf32>) -> tensor<40x20xf32>
  %wide = stablehlo.multiply %codes, %scales : tensor<40x20xf32>
  %y = stablehlo.dot %x, %wide : (tensor<3x40xf32>, tensor<40x20xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}

// CHECK-LABEL: case nibbles_in_groups:
// CHECK: gemmsmith.gemm {{.*}} scales({{.*}}code_bits = 4{{.*}}group_size = 16
func.func @nibbles_in_groups(%w: tensor<20x3x16xi4>, %s: tensor<20x3xf32>, %x: tensor<3x48xf32>) -> tensor<3x20xf32> {
  %codes = stablehlo.convert %w : (tensor<20x3x16xi4>) -> tensor<20x3x16xf32>
  %scales = stablehlo.broadcast_in_dim %s, dims = [0, 1] : (tensor<20x3xf32>) -> tensor<20x3x16xf32>
  %grouped = stablehlo.multiply %codes, %scales : tensor<20x3x16xf32>
  %wide = stablehlo.reshape %grouped : (tensor<20x3x16xf32>) -> tensor<20x48xf32>
  %y = stablehlo.dot_general %x, %wide, contracting_dims = [1] x [1] : (tensor<3x48xf32>, tensor<20x48xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}

// A scale for each element would take more room than the wide weight.
// CHECK-LABEL: case a_scale_for_each_element:
// CHECK-NOT: code_bits
// CHECK: gemmsmith.gemm {{.*}} : (tensor<3x40xf32>, tensor<40x20xf32>)
func.func @a_scale_for_each_element(%w: tensor<40x20xi8>, %s: tensor<40x20xf32>, %x: tensor<3x40xf32>) -> tensor<3x20xf32> {
  %codes = stablehlo.convert %w : (tensor<40x20xi8>) -> tensor<40x20xf32>
  %wide = stablehlo.multiply %codes, %s : tensor<40x20xf32>
  %y = stablehlo.dot %x, %wide : (tensor<3x40xf32>, tensor<40x20xf32>) -> tensor<3x20xf32>
  return %y : tensor<3x20xf32>
}
