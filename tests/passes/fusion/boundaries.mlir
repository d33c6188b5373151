// RUN: split-file %s %t
// DEFINE: %{fuse} = opt-tool --device=cpu --passes=drop-contiguous,fuse-loops --stop-early

//--- stages.mlir
// RUN: %{fuse} %t/stages.mlir | FileCheck %t/stages.mlir --check-prefix=ONE --implicit-check-not=gemmsmith.fusion
// RUN: %{fuse} %t/stages.mlir --weight-args=arg0 | FileCheck %t/stages.mlir --check-prefix=TWO
// ONE: gemmsmith.fusion(%arg0, %arg1)
// TWO: %[[KEPT:.*]] = gemmsmith.fusion(%arg0)
// TWO: gemmsmith.fusion(%[[KEPT]], %arg1)
func.func @main(%w: tensor<64xf32>, %x: tensor<64xf32>) -> tensor<64xf32> {
  %e = stablehlo.exponential %w : tensor<64xf32>
  %y = stablehlo.subtract %e, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}

//--- update.mlir
// RUN: %{fuse} %t/update.mlir | FileCheck %t/update.mlir --implicit-check-not=gemmsmith.fusion
// CHECK: gemmsmith.fusion(%arg0, %arg1, %arg2) {in_place = array<i64: 0>}
// CHECK: stablehlo.tanh
func.func @main(%cache: tensor<64xf32>, %x: tensor<8xf32>, %i: tensor<i32>) -> tensor<64xf32> {
  %t = stablehlo.tanh %x : tensor<8xf32>
  %y = stablehlo.dynamic_update_slice %cache, %t, %i : (tensor<64xf32>, tensor<8xf32>, tensor<i32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

//--- reread.mlir
// RUN: %{fuse} %t/reread.mlir | FileCheck %t/reread.mlir --implicit-check-not=gemmsmith.fusion
// The old elements are read first, so that the whole cache need not be copied.
// CHECK: %[[OLD:.*]] = gemmsmith.fusion(%arg0, %arg1)
// CHECK: gemmsmith.fusion(%arg0, %[[OLD]], %arg2) {in_place = array<i64: 0>}
func.func @main(%cache: tensor<64xf32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<64xf32> {
  %x = stablehlo.dynamic_slice %cache, %i, sizes = [8] : (tensor<64xf32>, tensor<i32>) -> tensor<8xf32>
  %t = stablehlo.tanh %x : tensor<8xf32>
  %y = stablehlo.dynamic_update_slice %cache, %t, %j : (tensor<64xf32>, tensor<8xf32>, tensor<i32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}

//--- loop.mlir
// RUN: %{fuse} %t/loop.mlir | FileCheck %t/loop.mlir --implicit-check-not=gemmsmith.fusion
// Nothing moves into a loop, where it would run on each trip.
// CHECK: %[[OUTER:.*]] = gemmsmith.fusion(%arg1)
// CHECK: stablehlo.while
// CHECK: gemmsmith.fusion
// CHECK: stablehlo.compare
// CHECK: gemmsmith.fusion(%{{.*}}, %[[OUTER]])
func.func @main(%x: tensor<f32>, %step: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
  %e = stablehlo.exponential %step : tensor<f32>
  %y = stablehlo.while(%v = %x) : tensor<f32>
  cond {
    %less = stablehlo.compare GT, %v, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  } do {
    %next = stablehlo.subtract %v, %e : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %y : tensor<f32>
}
