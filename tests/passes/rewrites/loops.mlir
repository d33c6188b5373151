// RUN: %S/Inputs/each_function.sh %s --device=cpu | FileCheck %s
// RUN: %S/Inputs/each_function.sh %s --run --verify

!i = tensor<i32>
!x = tensor<4x64xf32>
!stack = tensor<3x64x64xf32>

func.func private @layers(%x: !x, %stack: !stack, %count: !i) -> !x {
  %zero = stablehlo.constant dense<0> : !i
  %r:2 = stablehlo.while(%i = %zero, %h = %x) : !i, !x
  cond {
    %go = stablehlo.compare LT, %i, %count : (!i, !i) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : !i
    %layer = stablehlo.dynamic_slice %stack, %i, %zero, %zero, sizes = [1, 64, 64] : (!stack, !i, !i, !i) -> tensor<1x64x64xf32>
    %w = stablehlo.reshape %layer : (tensor<1x64x64xf32>) -> tensor<64x64xf32>
    %y = stablehlo.dot_general %h, %w, contracting_dims = [1] x [0] : (!x, tensor<64x64xf32>) -> !x
    %next = stablehlo.add %i, %one : !i
    stablehlo.return %next, %y : !i, !x
  }
  return %r#1 : !x
}

// CHECK-LABEL: case layers_are_unrolled:
// CHECK-NOT: stablehlo.while
// CHECK-COUNT-3: gemmsmith.gemm
// CHECK-NOT: stablehlo.while
func.func @layers_are_unrolled(%x: !x, %stack: !stack {gemmsmith.stage = "weight"}) -> !x {
  %three = stablehlo.constant dense<3> : !i
  %y = call @layers(%x, %stack, %three) : (!x, !stack, !i) -> !x
  return %y : !x
}

// CHECK-LABEL: case the_count_is_an_argument:
// CHECK: stablehlo.while
// CHECK-NOT: gemmsmith.most_trips
// CHECK: gemmsmith.gemm
func.func @the_count_is_an_argument(%x: !x, %stack: !stack {gemmsmith.stage = "weight"}, %n: !i) -> !x {
  %three = stablehlo.constant dense<3> : !i
  %count = stablehlo.minimum %n, %three : !i
  %y = call @layers(%x, %stack, %count) : (!x, !stack, !i) -> !x
  return %y : !x
}

// The loop around the kernel runs it again if it stops early. The old element is read first, so the
// update is made in place.
// CHECK-LABEL: case small_loop:
// CHECK: stablehlo.while
// CHECK: gemmsmith.fusion
// CHECK: stablehlo.while{{.*}}gemmsmith.most_trips
// CHECK: stablehlo.dynamic_slice
// CHECK: stablehlo.dynamic_update_slice
func.func @small_loop(%x: tensor<9000xf32>, %carried: tensor<1xf32>) -> tensor<9000xf32> {
  %zero = stablehlo.constant dense<0> : !i
  %r:3 = stablehlo.while(%i = %zero, %a = %x, %last = %carried) : !i, tensor<9000xf32>, tensor<1xf32>
  cond {
    %count = stablehlo.constant dense<50> : !i
    %go = stablehlo.compare LT, %i, %count : (!i, !i) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : !i
    %b = stablehlo.dynamic_update_slice %a, %last, %i : (tensor<9000xf32>, tensor<1xf32>, !i) -> tensor<9000xf32>
    %old = stablehlo.dynamic_slice %a, %i, sizes = [1] : (tensor<9000xf32>, !i) -> tensor<1xf32>
    %next = stablehlo.add %i, %one : !i
    stablehlo.return %next, %b, %old : !i, tensor<9000xf32>, tensor<1xf32>
  }
  return %r#1 : tensor<9000xf32>
}
