// RUN: split-file %s %t
// DEFINE: %{fuse} = opt-tool --device=cpu --passes=drop-contiguous,fuse-loops --stop-early

//--- norm.mlir
// RUN: %{fuse} %t/norm.mlir | FileCheck %t/norm.mlir --implicit-check-not=gemmsmith.fusion
// The residual sum is needed later, and becomes a second result.
// CHECK: %[[F:.*]]:2 = gemmsmith.fusion(%arg0, %arg1)
// CHECK: stablehlo.reduce
// CHECK: stablehlo.rsqrt
// CHECK: return %[[F]]#0, %[[F]]#1
func.func @main(%a: tensor<4x64xf32>, %b: tensor<4x64xf32>) -> (tensor<4x64xf32>, tensor<4x64xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %x = stablehlo.add %a, %b : tensor<4x64xf32>
  %xx = stablehlo.multiply %x, %x : tensor<4x64xf32>
  %s = stablehlo.reduce(%xx init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x64xf32>, tensor<f32>) -> tensor<4xf32>
  %r = stablehlo.rsqrt %s : tensor<4xf32>
  %rb = stablehlo.broadcast_in_dim %r, dims = [0] : (tensor<4xf32>) -> tensor<4x64xf32>
  %y = stablehlo.multiply %x, %rb : tensor<4x64xf32>
  return %y, %x : tensor<4x64xf32>, tensor<4x64xf32>
}

//--- columns.mlir
// RUN: %{fuse} %t/columns.mlir | FileCheck %t/columns.mlir --implicit-check-not=gemmsmith.fusion
// RUN: %{fuse} %t/columns.mlir --explain 2>&1 >/dev/null | FileCheck %t/columns.mlir --check-prefix=WHY
// CHECK: %[[SUMS:.*]] = gemmsmith.fusion(%arg0)
// CHECK: stablehlo.reduce
// CHECK: gemmsmith.fusion(%arg0, %[[SUMS]])
// CHECK: stablehlo.subtract
// WHY: fuse-loops: reduce is not fused into its first user, since its elements would be computed several times
func.func @main(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<4x64xf32>, tensor<f32>) -> tensor<64xf32>
  %sb = stablehlo.broadcast_in_dim %s, dims = [1] : (tensor<64xf32>) -> tensor<4x64xf32>
  %y = stablehlo.subtract %x, %sb : tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

//--- long.mlir
// RUN: %{fuse} %t/long.mlir | FileCheck %t/long.mlir --implicit-check-not=gemmsmith.fusion
// CHECK: %[[PARTS:.*]] = gemmsmith.fusion(%arg0) : (tensor<1000000xf32>) -> tensor<250xf32>
// CHECK: stablehlo.abs
// CHECK: gemmsmith.fusion(%[[PARTS]], %arg1)
func.func @main(%x: tensor<1000000xf32>, %initial: tensor<f32>) -> tensor<f32> {
  %a = stablehlo.abs %x : tensor<1000000xf32>
  %s = stablehlo.reduce(%a init: %initial) applies stablehlo.add across dimensions = [0] : (tensor<1000000xf32>, tensor<f32>) -> tensor<f32>
  return %s : tensor<f32>
}

//--- long_half.mlir
// RUN: %{fuse} %t/long_half.mlir | FileCheck %t/long_half.mlir --implicit-check-not=gemmsmith.fusion
// CHECK: gemmsmith.fusion(%arg0, %arg1)
func.func @main(%x: tensor<1000000xf16>, %initial: tensor<f16>) -> tensor<f16> {
  %s = stablehlo.reduce(%x init: %initial) applies stablehlo.add across dimensions = [0] : (tensor<1000000xf16>, tensor<f16>) -> tensor<f16>
  return %s : tensor<f16>
}
