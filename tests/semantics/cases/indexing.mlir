// Dynamic slices clamp their starts, signed or not.
// GIVEN 1 2 3 4 5
// GIVEN 8 9
// GIVEN -3
// GIVEN 200
// GIVES 1 2
// GIVES 4 5
// GIVES 1 2 3 8 9
// GIVES 1 2 3 4 5
func.func @main(%a: tensor<5xi32>, %u: tensor<2xi32>, %i: tensor<i8>, %j: tensor<ui8>)
    -> (tensor<2xi32>, tensor<2xi32>, tensor<5xi32>, tensor<5xi32>) {
  %0 = stablehlo.dynamic_slice %a, %i, sizes = [2] : (tensor<5xi32>, tensor<i8>) -> tensor<2xi32>
  %1 = stablehlo.dynamic_slice %a, %j, sizes = [2] : (tensor<5xi32>, tensor<ui8>) -> tensor<2xi32>
  %2 = stablehlo.dynamic_update_slice %a, %u, %j : (tensor<5xi32>, tensor<2xi32>, tensor<ui8>) -> tensor<5xi32>
  return %0, %1, %2, %a : tensor<2xi32>, tensor<2xi32>, tensor<5xi32>, tensor<5xi32>
}

// -----

// Negative padding cuts into interior padding.
// GIVEN 1 2 3 4 5 6
// GIVEN 0
// GIVES 0 0 0 0 0 0 0 2 0 3 0 0
func.func @main(%a: tensor<2x3xi32>, %p: tensor<i32>)
    -> (tensor<2x6xi32>) {
  %0 = stablehlo.pad %a, %p, low = [1, -1], high = [-1, 2], interior = [0, 1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<2x6xi32>
  return %0 : tensor<2x6xi32>
}

// -----

// A gather with a batching dimension, its index vector first, and starts out of range.
// GIVEN 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24
// GIVEN 0 5 -1 1 2 1 0 9
// GIVES 7 18 10 21 1 20 4 23
func.func @main(%a: tensor<2x4x3xi32>, %i: tensor<2x2x2xi32>)
    -> (tensor<2x2x2xi32>) {
  %0 = "stablehlo.gather"(%a, %i) <{slice_sizes = array<i64: 1, 2, 1>, dimension_numbers = #stablehlo.gather<
      offset_dims = [1], collapsed_slice_dims = [2], operand_batching_dims = [0],
      start_indices_batching_dims = [2], start_index_map = [2, 1], index_vector_dim = 0>}>
      : (tensor<2x4x3xi32>, tensor<2x2x2xi32>) -> tensor<2x2x2xi32>
  return %0 : tensor<2x2x2xi32>
}

// -----

// A scatter adds at repeated indices, and skips any window that does not fit whole.
// GIVEN 0 0 0 0 0
// GIVEN 0 1 4 -1 1
// GIVEN 1 2 3 4 5 6 7 8 9 10
// GIVES 1 14 14 0 0
func.func @main(%a: tensor<5xi32>, %i: tensor<5x1xi32>, %u: tensor<5x2xi32>)
    -> (tensor<5xi32>) {
  %0 = "stablehlo.scatter"(%a, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
      update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) : (tensor<5xi32>, tensor<5x1xi32>, tensor<5x2xi32>) -> tensor<5xi32>
  return %0 : tensor<5xi32>
}

// -----

// A scatter with an empty index vector overwrites everything.
// GIVEN 1 2 3
// GIVEN 4 5 6
// GIVES 4 5 6
func.func @main(%a: tensor<3xf32>, %u: tensor<3xf32>)
    -> (tensor<3xf32>) {
  %i = stablehlo.constant dense<> : tensor<0xi32>
  %0 = "stablehlo.scatter"(%a, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0]>}> ({
  ^bb0(%x: tensor<f32>, %y: tensor<f32>):
    stablehlo.return %y : tensor<f32>
  }) : (tensor<3xf32>, tensor<0xi32>, tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// A scatter of two tensors at once.
// GIVEN 1 2 3
// GIVEN 1 2 3
// GIVEN 2 0
// GIVEN 4 5
// GIVEN 6 7
// GIVES -4 2 -1
// GIVES 7 2 18
func.func @main(%a: tensor<3xf32>, %b: tensor<3xi32>, %i: tensor<2xi32>, %u: tensor<2xf32>, %v: tensor<2xi32>)
    -> (tensor<3xf32>, tensor<3xi32>) {
  %0:2 = "stablehlo.scatter"(%a, %b, %i, %u, %v) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%x: tensor<f32>, %m: tensor<i32>, %y: tensor<f32>, %n: tensor<i32>):
    %p = stablehlo.subtract %x, %y : tensor<f32>
    %q = stablehlo.multiply %m, %n : tensor<i32>
    stablehlo.return %p, %q : tensor<f32>, tensor<i32>
  }) : (tensor<3xf32>, tensor<3xi32>, tensor<2xi32>, tensor<2xf32>, tensor<2xi32>) -> (tensor<3xf32>, tensor<3xi32>)
  return %0#0, %0#1 : tensor<3xf32>, tensor<3xi32>
}

// -----

// top_k uses the total order, with ties to the lower index.
// GIVEN 1 nan -0 0 1 -inf inf
// GIVES nan inf 1 1 0 -0
// GIVES 1 6 0 4 3 2
func.func @main(%a: tensor<7xf32>)
    -> (tensor<6xf32>, tensor<6xi32>) {
  %0:2 = chlo.top_k(%a, k = 6) : tensor<7xf32> -> (tensor<6xf32>, tensor<6xi32>)
  return %0#0, %0#1 : tensor<6xf32>, tensor<6xi32>
}

// -----

// A stable sort along a dimension counted from the end, by a comparator that makes a call.
// GIVEN 3 1 1 1 3 0 1 1
// GIVEN 1 2 3 4 5 6 7 8
// GIVES 3 1 3 1 1 1 1 0
// GIVES 1 2 5 4 3 8 7 6
func.func @main(%a: tensor<4x2xi32>, %b: tensor<4x2xf16>)
    -> (tensor<4x2xi32>, tensor<4x2xf16>) {
  %0:2 = "stablehlo.sort"(%a, %b) <{dimension = -2 : i64, is_stable = true}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>, %p: tensor<f16>, %q: tensor<f16>):
    %z = func.call @before(%x, %y) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %z : tensor<i1>
  }) : (tensor<4x2xi32>, tensor<4x2xf16>) -> (tensor<4x2xi32>, tensor<4x2xf16>)
  return %0#0, %0#1 : tensor<4x2xi32>, tensor<4x2xf16>
}
func.func private @before(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i1> {
  %0 = stablehlo.compare GT, %x, %y : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %0 : tensor<i1>
}

// -----

// Empty tensors vanish, or leave the initial value.
// GIVEN
// GIVEN 1 2
// GIVEN 7
// GIVES 1 2
// GIVES 7 7
// GIVES 7 7
// GIVES
func.func @main(%a: tensor<2x0xf32>, %b: tensor<2x1xf32>, %c: tensor<f32>)
    -> (tensor<2x1xf32>, tensor<2xf32>, tensor<2x1xf32>, tensor<2x0xf32>) {
  %0 = stablehlo.concatenate %a, %b, %a, dim = 1 : (tensor<2x0xf32>, tensor<2x1xf32>, tensor<2x0xf32>) -> tensor<2x1xf32>
  %1 = stablehlo.reduce(%a init: %c) applies stablehlo.add across dimensions = [1] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2xf32>
  %2 = stablehlo.pad %a, %c, low = [0, 1], high = [0, 0], interior = [0, 3] : (tensor<2x0xf32>, tensor<f32>) -> tensor<2x1xf32>
  %3 = stablehlo.exponential %a : tensor<2x0xf32>
  return %0, %1, %2, %3 : tensor<2x1xf32>, tensor<2xf32>, tensor<2x1xf32>, tensor<2x0xf32>
}
