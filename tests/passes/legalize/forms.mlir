// What these compute is checked in tests/semantics.
// RUN: opt-tool %s --passes=legalize --stop-early --entry=tuples | FileCheck %s --check-prefix=TUPLES
// RUN: opt-tool %s --passes=legalize --stop-early --entry=convolution | FileCheck %s --check-prefix=CONV
// RUN: opt-tool %s --passes=legalize --stop-early --entry=long_sum | FileCheck %s --check-prefix=SUM
// RUN: opt-tool %s --passes=legalize --stop-early --entry=moving_sum | FileCheck %s --check-prefix=MOVING
// RUN: opt-tool %s --passes=legalize --stop-early --entry=transposed | FileCheck %s --check-prefix=PHASES
// RUN: not opt-tool %s --entry=branching_reducer 2>&1 | FileCheck %s --check-prefix=REGION

// TUPLES:      func.func @tuples(%[[X:.*]]: tensor<f32>)
// TUPLES-NEXT:   return %[[X]]
// TUPLES-NOT:  func.func
func.func @tuples(%x: tensor<f32>) -> tensor<f32> {
  %t = call @pack(%x) : (tensor<f32>) -> tuple<tensor<f32>, tensor<f32>>
  %y = stablehlo.get_tuple_element %t[1] : (tuple<tensor<f32>, tensor<f32>>) -> tensor<f32>
  return %y : tensor<f32>
}

func.func private @pack(%x: tensor<f32>) -> tuple<tensor<f32>, tensor<f32>> {
  %unused = stablehlo.negate %x : tensor<f32>
  %t = stablehlo.tuple %unused, %x : tuple<tensor<f32>, tensor<f32>>
  return %t : tuple<tensor<f32>, tensor<f32>>
}

// CONV:      stablehlo.pad {{.*}} -> tensor<1x10x10x4xf32>
// CONV-NEXT: gemmsmith.windows
// CONV-NEXT: stablehlo.reshape {{.*}} -> tensor<1x8x8x4x3x3xf32>
// CONV-NEXT: %[[Y:.*]] = stablehlo.dot_general {{.*}} contracting_dims = [4, 5, 3] x [0, 1, 2]
// CONV-NEXT: return %[[Y]]
func.func @convolution(%x: tensor<1x8x8x4xf32>, %k: tensor<3x3x4x5xf32>) -> tensor<1x8x8x5xf32> {
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
      window = {pad = [[1, 1], [1, 1]]} {feature_group_count = 1, batch_group_count = 1}
      : (tensor<1x8x8x4xf32>, tensor<3x3x4x5xf32>) -> tensor<1x8x8x5xf32>
  return %y : tensor<1x8x8x5xf32>
}

// The three phases are 3 x 5 features of a convolution with two taps.
// PHASES-NOT: interior = [0, 2, 0]
// PHASES:     stablehlo.dot_general {{.*}} -> tensor<1x9x15xf32>
// PHASES-NOT: stablehlo.dot_general
func.func @transposed(%x: tensor<1x8x4xf32>, %k: tensor<6x4x5xf32>) -> tensor<1x27x5xf32> {
  %y = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {pad = [[5, 5]], lhs_dilate = [3]} {feature_group_count = 1, batch_group_count = 1}
      : (tensor<1x8x4xf32>, tensor<6x4x5xf32>) -> tensor<1x27x5xf32>
  return %y : tensor<1x27x5xf32>
}

// MOVING-NOT: gemmsmith.scan
// MOVING:     gemmsmith.windows
func.func @moving_sum(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %zero)
      <{window_dimensions = array<i64: 7>, padding = dense<[[6, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A running sum goes block by block, not through 512 windows of 512.
// SUM-NOT: gemmsmith.windows
// SUM:     gemmsmith.scan{{.*}} -> tensor<8x64xf32>
// SUM:     gemmsmith.scan{{.*}} -> tensor<8xf32>
// SUM-NOT: gemmsmith.windows
func.func @long_sum(%x: tensor<512xf32>) -> tensor<512xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%x, %zero)
      <{window_dimensions = array<i64: 512>, padding = dense<[[511, 0]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<512xf32>, tensor<f32>) -> tensor<512xf32>
  return %y : tensor<512xf32>
}

func.func @branching_reducer(%x: tensor<4xi32>, %zero: tensor<i32>) -> tensor<i32> {
  %y = "stablehlo.reduce"(%x, %zero) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    // REGION: forms.mlir:[[@LINE+1]]:10: error: 'stablehlo.case' op cannot stand in the region
    %c = "stablehlo.case"(%a) ({ stablehlo.return %b : tensor<i32> }) : (tensor<i32>) -> tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
  return %y : tensor<i32>
}
