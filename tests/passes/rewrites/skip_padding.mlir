// DEFINE: %{cases} = %S/Inputs/each_function.sh %s --shape=arg0=n,8 --range=n=9:32
// RUN: %{cases} | FileCheck %s
// RUN: %{cases} --disable-passes=skip-padding | FileCheck %s --check-prefix=OFF
// RUN: %{cases} --size=n=13 --run --verify

// OFF-NOT: gemmsmith.{{gemm|attention|fusion}}{{.*}}gemmsmith.limits

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>
!s = tensor<?x?xf32>

// CHECK-LABEL: case rows:
// CHECK: gemmsmith.gemm {{.*}}gemmsmith.limits = [dense<{{\[\[}}8, 32, 0, 9]]>
func.func @rows(%x: !x, %w: !w) -> !x {
  %y = stablehlo.dot %x, %w : (!x, !w) -> !x
  return %y : !x
}

// The padding is summed over, so it is zeroed, and none of the result may be skipped.
// CHECK-LABEL: case contraction:
// CHECK: stablehlo.select
// CHECK: gemmsmith.gemm
// CHECK-NOT: gemmsmith.limits
// CHECK: return
func.func @contraction(%x: !x) -> !w {
  %y = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : (!x, !x) -> !w
  return %y : !w
}

func.func private @shape(%x: !x) -> tensor<2xi32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (!x) -> tensor<i32>
  %one = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %both = stablehlo.concatenate %one, %one, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  return %both : tensor<2xi32>
}

func.func private @attend(%x: !x, %start: tensor<f32>) -> !x {
  %s = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1] : (!x, !x) -> !s
  %e = stablehlo.exponential %s : !s
  %sum = stablehlo.reduce(%e init: %start) applies stablehlo.add across dimensions = [1] : (!s, tensor<f32>) -> tensor<?xf32>
  %shape = call @shape(%x) : (!x) -> tensor<2xi32>
  %wide = stablehlo.dynamic_broadcast_in_dim %sum, %shape, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> !s
  %p = stablehlo.divide %e, %wide : !s
  %y = stablehlo.dot %p, %x : (!s, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: case attention:
// CHECK-NOT: stablehlo.select
// CHECK: gemmsmith.attention {{.*}} key_mask({{.*}}gemmsmith.limits = [dense<{{\[\[}}8, 32, 0, 9]]>
func.func @attention(%x: !x) -> !x {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = call @attend(%x, %zero) : (!x, tensor<f32>) -> !x
  return %y : !x
}

// The sum starts from 1, so this is no softmax.
// CHECK-LABEL: case not_a_softmax:
// CHECK-NOT: key_mask
// CHECK: return
func.func @not_a_softmax(%x: !x) -> !x {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %y = call @attend(%x, %one) : (!x, tensor<f32>) -> !x
  return %y : !x
}
