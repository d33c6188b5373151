// What refined graphs compute is checked in tests/end_to_end/test_symbolic.py.
// DEFINE: %{refine} = opt-tool %s --passes=legalize --stop-early
// RUN: %{refine} --entry=flatten --shape=arg0=3,4 | FileCheck %s --check-prefix=FLATTEN
// RUN: not %{refine} --entry=flatten --shape=arg0=1,4 2>&1 | FileCheck %s --check-prefix=ASSERT
// RUN: %{refine} --entry=two_calls --shape=arg0=2 --shape=arg1=5 | FileCheck %s --check-prefix=CALLS
// RUN: %{refine} --entry=loop --shape=arg0=6 | FileCheck %s --check-prefix=LOOP
// RUN: %{refine} --entry=spellings --shape=arg0=3,4 | FileCheck %s --check-prefix=SPELLINGS
// RUN: not %{refine} --entry=growing_loop --shape=arg0=6 2>&1 | FileCheck %s --check-prefix=GROWING
// RUN: not %{refine} --entry=size_from_data 2>&1 | FileCheck %s --check-prefix=DATA
// RUN: not %{refine} --entry=unequal --shape=arg0=2 --shape=arg1=5 2>&1 | FileCheck %s --check-prefix=UNEQUAL
// RUN: not %{refine} --entry=recursive --shape=arg0=2 2>&1 | FileCheck %s --check-prefix=RECURSIVE

// FLATTEN:      func.func @flatten(%[[X:.*]]: tensor<3x4xf32>) -> tensor<12xf32>
// FLATTEN-NEXT:   %[[Y:.*]] = stablehlo.reshape %[[X]]
// FLATTEN-NEXT:   return %[[Y]]
func.func @flatten(%x: tensor<?x4xf32>) -> tensor<?xf32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %four = stablehlo.constant dense<4> : tensor<i32>
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x4xf32>) -> tensor<i32>
  %ok = stablehlo.compare GT, %n, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
  // ASSERT: refine.mlir:[[@LINE+1]]:3: error: the model does not take these sizes: n is 1
  stablehlo.custom_call @shape_assertion(%ok, %n) {error_message = "n is {0}"} : (tensor<i1>, tensor<i32>) -> ()
  %count = stablehlo.multiply %n, %four : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %y = stablehlo.dynamic_reshape %x, %shape : (tensor<?x4xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// CALLS:      stablehlo.negate %arg0 : tensor<2xf32>
// CALLS-NEXT: stablehlo.negate %arg1 : tensor<5xf32>
func.func @two_calls(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = call @negate(%a) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = stablehlo.composite "my.negate" %b {decomposition = @negate} : (tensor<?xf32>) -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}

func.func private @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.negate %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// A size that a loop carries unchanged is known inside it.
// LOOP: stablehlo.while
// LOOP: stablehlo.iota dim = 0 : tensor<6xf32>
func.func @loop(%x: tensor<?xf32>, %again: tensor<i1>) -> tensor<?xf32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %0:2 = stablehlo.while(%y = %x, %m = %n) : tensor<?xf32>, tensor<i32>
  cond {
    stablehlo.return %again : tensor<i1>
  } do {
    %shape = stablehlo.reshape %m : (tensor<i32>) -> tensor<1xi32>
    %i = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
    %sum = stablehlo.add %y, %i : tensor<?xf32>
    stablehlo.return %sum, %m : tensor<?xf32>, tensor<i32>
  }
  return %0#0 : tensor<?xf32>
}

// SPELLINGS: -> (tensor<2x3x4xf32>, tensor<3x2xf32>, tensor<3x4x4xi8>, tensor<3x2xi32>)
func.func @spellings(%x: tensor<?x4xf32>, %row: tensor<4xf32>)
    -> (tensor<2x?x4xf32>, tensor<?x2xf32>, tensor<?x4x4xi8>, tensor<?x2xi32>) {
  %t = stablehlo.tuple %x, %row : tuple<tensor<?x4xf32>, tensor<4xf32>>
  %first = stablehlo.get_tuple_element %t[0] : (tuple<tensor<?x4xf32>, tensor<4xf32>>) -> tensor<?x4xf32>
  %sum = chlo.broadcast_add %row, %first : (tensor<4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  %0 = stablehlo.broadcast %sum, sizes = [2] : (tensor<?x4xf32>) -> tensor<2x?x4xf32>
  %1 = stablehlo.slice %x [0:3, 0:4:2] : (tensor<?x4xf32>) -> tensor<?x2xf32>
  %2 = stablehlo.bitcast_convert %x : (tensor<?x4xf32>) -> tensor<?x4x4xi8>
  %3:2 = chlo.top_k(%x, k = 2) : tensor<?x4xf32> -> (tensor<?x2xf32>, tensor<?x2xi32>)
  return %0, %1, %2, %3#1 : tensor<2x?x4xf32>, tensor<?x2xf32>, tensor<?x4x4xi8>, tensor<?x2xi32>
}

func.func @growing_loop(%x: tensor<?xf32>, %again: tensor<i1>) -> tensor<?xf32> {
  // GROWING: refine.mlir:[[@LINE+1]]:8: error: 'stablehlo.while' op needs a region that {{.*}}tensor<6xf32>
  %0 = stablehlo.while(%y = %x) : tensor<?xf32>
  cond {
    stablehlo.return %again : tensor<i1>
  } do {
    %twice = stablehlo.concatenate %y, %y, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    stablehlo.return %twice : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}

func.func @size_from_data(%shape: tensor<1xi32>) -> tensor<?xf32> {
  // DATA: refine.mlir:[[@LINE+1]]:8: error: {{.*}} whose sizes do not follow from those of the arguments
  %0 = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func @unequal(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // UNEQUAL: refine.mlir:[[@LINE+1]]:8: error: 'stablehlo.add' op {{.*}}tensor<5xf32>
  %0 = stablehlo.add %a, %b : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// RECURSIVE: nested deeper than the limit
func.func @recursive(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = call @recursive(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
