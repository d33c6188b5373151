// RUN: %S/Inputs/each_function.sh %s --device=cpu | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!x = tensor<128x8xf32>
!s = tensor<128x128xf32>
!i = tensor<128x128xi32>
!mask = tensor<128x128xi1>

func.func private @attend(%x: !x, %keep: !mask) -> !x {
  %o = gemmsmith.attention "qd,kd,ke->qe" scores "qk" %x, %x, %x inputs(%keep) : (!x, !x, !x, !mask) -> !x score {
  ^bb0(%s: tensor<f32>, %kept: tensor<i1>):
    %low = stablehlo.constant dense<-1.0e30> : tensor<f32>
    %masked = stablehlo.select %kept, %s, %low : tensor<i1>, tensor<f32>
    gemmsmith.yield %masked : tensor<f32>
  }
  return %o : !x
}

// CHECK-LABEL: case causal:
// CHECK: gemmsmith.attention {{.*}} key_limit({{.*}} key_start(
// CHECK-NEXT: ^bb0(%{{.*}}: tensor<f32>, %{{.*}}: tensor<i32>, %{{.*}}: tensor<i32>)
// CHECK: stablehlo.compare
// CHECK: gemmsmith.yield
func.func @causal(%x: !x) -> !x {
  %query = stablehlo.iota dim = 0 : !i
  %key = stablehlo.iota dim = 1 : !i
  %keep = stablehlo.compare GE, %query, %key : (!i, !i) -> !mask
  %o = call @attend(%x, %keep) : (!x, !mask) -> !x
  return %o : !x
}

// CHECK-LABEL: case one_side_is_a_matrix:
// CHECK: gemmsmith.attention
// CHECK-NEXT: ^bb0(%{{.*}}: tensor<f32>, %{{.*}}: tensor<i1>)
func.func @one_side_is_a_matrix(%x: !x, %last: !i) -> !x {
  %key = stablehlo.iota dim = 1 : !i
  %keep = stablehlo.compare GE, %last, %key : (!i, !i) -> !mask
  %o = call @attend(%x, %keep) : (!x, !mask) -> !x
  return %o : !x
}
