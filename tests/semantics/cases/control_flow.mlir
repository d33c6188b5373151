// A loop over a nested tuple, with a captured value and a composite.
// GIVEN 3
// GIVEN 1 3
// GIVES 3
// GIVES 8 24
!state = tuple<tensor<i32>, tuple<tensor<2xf32>>>
func.func @main(%n: tensor<i32>, %a: tensor<2xf32>)
    -> (!state) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %inner = stablehlo.tuple %a : tuple<tensor<2xf32>>
  %start = stablehlo.tuple %zero, %inner : !state
  %end = stablehlo.while(%s = %start) : !state cond {
    %i = stablehlo.get_tuple_element %s[0] : (!state) -> tensor<i32>
    %go = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.composite "example.step" %s {decomposition = @step} : (!state) -> !state
    stablehlo.return %next : !state
  }
  %held = stablehlo.optimization_barrier %end : !state
  return %held : !state
}
func.func private @step(%s: !state) -> !state {
  %i = stablehlo.get_tuple_element %s[0] : (!state) -> tensor<i32>
  %t = stablehlo.get_tuple_element %s[1] : (!state) -> tuple<tensor<2xf32>>
  %x = stablehlo.get_tuple_element %t[0] : (tuple<tensor<2xf32>>) -> tensor<2xf32>
  %one = chlo.constant dense<1> : tensor<i32>
  %j = stablehlo.add %i, %one : tensor<i32>
  %y = stablehlo.add %x, %x : tensor<2xf32>
  %u = stablehlo.tuple %y : tuple<tensor<2xf32>>
  %r = stablehlo.tuple %j, %u : !state
  return %r : !state
}

// -----

// `if`, and a case whose index is out of range.
// GIVEN 1
// GIVEN -1
// GIVEN 1 -2
// GIVES -1 2
// GIVES -1 -4
func.func @main(%p: tensor<i1>, %i: tensor<i32>, %a: tensor<2xf32>)
    -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = "stablehlo.if"(%p) ({
    %x = stablehlo.negate %a : tensor<2xf32>
    stablehlo.return %x : tensor<2xf32>
  }, {
    stablehlo.return %a : tensor<2xf32>
  }) : (tensor<i1>) -> tensor<2xf32>
  %1 = "stablehlo.case"(%i) ({
    stablehlo.return %0 : tensor<2xf32>
  }, {
    %x = stablehlo.multiply %0, %a : tensor<2xf32>
    stablehlo.return %x : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}

// -----

// `if`, and a case whose index is the first.
// GIVEN 0
// GIVEN 0
// GIVEN 1 -2
// GIVES 1 -2
// GIVES 1 -2
func.func @main(%p: tensor<i1>, %i: tensor<i32>, %a: tensor<2xf32>)
    -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = "stablehlo.if"(%p) ({
    %x = stablehlo.negate %a : tensor<2xf32>
    stablehlo.return %x : tensor<2xf32>
  }, {
    stablehlo.return %a : tensor<2xf32>
  }) : (tensor<i1>) -> tensor<2xf32>
  %1 = "stablehlo.case"(%i) ({
    stablehlo.return %0 : tensor<2xf32>
  }, {
    %x = stablehlo.multiply %0, %a : tensor<2xf32>
    stablehlo.return %x : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}

// -----

// Shardings, barriers and dynamic ops of static shape change no value.
// GIVEN 1 2
// GIVES 1 1 2 2
// GIVES 1 2 1 2
// GIVES 0 1 0 1
// GIVES 2
func.func @main(%a: tensor<2xf32>)
    -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xi32>, tensor<i32>) {
  %0 = sdy.sharding_constraint %a <@mesh, [{"x", ?}]> : tensor<2xf32>
  %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (tensor<2xf32>) -> tensor<2xf32>
  %shape = stablehlo.constant dense<2> : tensor<2xi32>
  %2 = stablehlo.dynamic_broadcast_in_dim %1, %shape, dims = [0] : (tensor<2xf32>, tensor<2xi32>) -> tensor<2x2xf32>
  %3 = stablehlo.broadcast %1, sizes = [2] : (tensor<2xf32>) -> tensor<2x2xf32>
  %4 = stablehlo.dynamic_iota %shape, dim = 1 : (tensor<2xi32>) -> tensor<2x2xi32>
  %5 = stablehlo.get_dimension_size %3, dim = 1 : (tensor<2x2xf32>) -> tensor<i32>
  return %2, %3, %4, %5 : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xi32>, tensor<i32>
}
sdy.mesh @mesh = <["x"=1]>
