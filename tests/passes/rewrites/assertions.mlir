// RUN: %S/Inputs/each_function.sh %s | FileCheck %s
// RUN: opt-tool %s --entry=always_holds --run --verify
// RUN: opt-tool %s --entry=in_a_loop_that_never_runs --run --verify
// RUN: not opt-tool %s --entry=in_an_unused_loop --run 2>&1 | FileCheck %s --check-prefix=FAILS
// RUN: opt-tool %s --entry=in_an_unused_loop -o %t.mlir
// RUN: not opt-tool %t.mlir --run 2>&1 | FileCheck %s --check-prefix=FAILS

!flag = tensor<i1>
!n = tensor<i64>

func.func private @unchecked(%ok: !flag, %value: !n) {
  return
}

func.func private @check_below(%value: !n, %limit: !n) {
  %ok = stablehlo.compare LT, %value, %limit : (!n, !n) -> !flag
  stablehlo.composite "gemmsmith.assert" %ok, %value {
    composite_attributes = {message = "{0} is too large"}, decomposition = @unchecked
  } : (!flag, !n) -> ()
  return
}

// CHECK-LABEL: case always_holds:
// CHECK-NOT: gemmsmith.assert
// CHECK: return
func.func @always_holds(%x: !n) -> !n {
  %one = stablehlo.constant dense<1> : !n
  %two = stablehlo.constant dense<2> : !n
  call @check_below(%one, %two) : (!n, !n) -> ()
  return %x : !n
}

// CHECK-LABEL: case in_an_unused_loop:
// CHECK: stablehlo.while
// CHECK: gemmsmith.assert "{0} is too large"
// FAILS: error: {{.*}}3 is too large
func.func @in_an_unused_loop(%x: !n) -> !n {
  %zero = stablehlo.constant dense<0> : !n
  %one = stablehlo.constant dense<1> : !n
  %three = stablehlo.constant dense<3> : !n
  %nine = stablehlo.constant dense<9> : !n
  %last = stablehlo.while(%i = %zero) : !n cond {
    %again = stablehlo.compare LT, %i, %nine : (!n, !n) -> !flag
    stablehlo.return %again : !flag
  } do {
    func.call @check_below(%i, %three) : (!n, !n) -> ()
    %next = stablehlo.add %i, %one : !n
    stablehlo.return %next : !n
  }
  return %x : !n
}

// The condition is the same on every trip, but there is no trip.
// CHECK-LABEL: case in_a_loop_that_never_runs:
// CHECK-NOT: gemmsmith.assert
// CHECK: stablehlo.while
// CHECK: gemmsmith.assert
func.func @in_a_loop_that_never_runs(%x: !n) -> !n {
  %one = stablehlo.constant dense<1> : !n
  %last = stablehlo.while(%i = %x) : !n cond {
    %again = stablehlo.compare LT, %i, %x : (!n, !n) -> !flag
    stablehlo.return %again : !flag
  } do {
    func.call @check_below(%x, %x) : (!n, !n) -> ()
    %next = stablehlo.add %i, %one : !n
    stablehlo.return %next : !n
  }
  return %last : !n
}
