// RUN: %S/Inputs/each_function.sh %s --passes=find-ragged-dots --stop-early | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!groups = tensor<3xi32>
!w = tensor<3x4x5xf32>
!y = tensor<6x5xf32>
!places = tensor<3x6x4xi32>
!mask = tensor<3x6x4xi1>
!rows = tensor<3x6x4xf32>

// Ends that ascend, and that depend on the data.
func.func private @ends(%x: tensor<6x4xf32>) -> !groups {
  %corner = stablehlo.slice %x [0:1, 0:3] : (tensor<6x4xf32>) -> tensor<1x3xf32>
  %flat = stablehlo.reshape %corner : (tensor<1x3xf32>) -> tensor<3xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<3xf32>
  %above = stablehlo.compare GT, %flat, %zero : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
  %low = stablehlo.constant dense<[1, 3, 5]> : !groups
  %high = stablehlo.constant dense<[2, 4, 6]> : !groups
  %ends = stablehlo.select %above, %high, %low : tensor<3xi1>, !groups
  return %ends : !groups
}

func.func private @masked(%x: tensor<6x4xf32>, %w: !w, %first: tensor<1xi32>, %ends: !groups) -> !y {
  %earlier = stablehlo.slice %ends [0:2] : (!groups) -> tensor<2xi32>
  %starts = stablehlo.concatenate %first, %earlier, dim = 0 : (tensor<1xi32>, tensor<2xi32>) -> !groups
  %row = stablehlo.iota dim = 1 : !places
  %from = stablehlo.broadcast_in_dim %starts, dims = [0] : (!groups) -> !places
  %to = stablehlo.broadcast_in_dim %ends, dims = [0] : (!groups) -> !places
  %after = stablehlo.compare LE, %from, %row : (!places, !places) -> !mask
  %before = stablehlo.compare LT, %row, %to : (!places, !places) -> !mask
  %inside = stablehlo.and %after, %before : !mask
  %all = stablehlo.broadcast_in_dim %x, dims = [1, 2] : (tensor<6x4xf32>) -> !rows
  %zero = stablehlo.constant dense<0.0> : !rows
  %own = stablehlo.select %inside, %all, %zero : !mask, !rows
  %y = stablehlo.dot_general %own, %w, contracting_dims = [2, 0] x [1, 0] : (!rows, !w) -> !y
  return %y : !y
}

// CHECK-LABEL: case groups:
// CHECK: gemmsmith.ragged_dot
func.func @groups(%x: tensor<6x4xf32>, %w: !w) -> !y {
  %ends = call @ends(%x) : (tensor<6x4xf32>) -> !groups
  %first = stablehlo.constant dense<0> : tensor<1xi32>
  %y = call @masked(%x, %w, %first, %ends) : (tensor<6x4xf32>, !w, tensor<1xi32>, !groups) -> !y
  return %y : !y
}

// CHECK-LABEL: case first_row_in_no_group:
// CHECK-NOT: gemmsmith.ragged_dot
// CHECK: return
func.func @first_row_in_no_group(%x: tensor<6x4xf32>, %w: !w) -> !y {
  %ends = call @ends(%x) : (tensor<6x4xf32>) -> !groups
  %first = stablehlo.constant dense<1> : tensor<1xi32>
  %y = call @masked(%x, %w, %first, %ends) : (tensor<6x4xf32>, !w, tensor<1xi32>, !groups) -> !y
  return %y : !y
}
