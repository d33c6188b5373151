// An initial value counts once, however the work is split.
// GIVEN 100
// GIVES 799980100
func.func @main(%a: tensor<i32>)
    -> (tensor<i32>) {
  %i = stablehlo.iota dim = 0 : tensor<40000xi32>
  %0 = stablehlo.reduce(%i init: %a) applies stablehlo.add across dimensions = [0] : (tensor<40000xi32>, tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// A body may be wider than its input.
// GIVEN 100 100 100
// GIVEN -1
// GIVES 299
func.func @main(%a: tensor<3xi8>, %b: tensor<i8>)
    -> (tensor<i32>) {
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// A body may use a constant from outside it.
// GIVEN 5 6 7 9
// GIVEN 0
// GIVES 7
func.func @main(%a: tensor<4xi32>, %b: tensor<i32>)
    -> (tensor<i32>) {
  %m = stablehlo.constant dense<10> : tensor<i32>
  %0 = stablehlo.reduce(%a init: %b) across dimensions = [0] : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
   reducer(%x: tensor<i32>, %y: tensor<i32>) {
    %s = stablehlo.add %x, %y : tensor<i32>
    %z = stablehlo.remainder %s, %m : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }
  return %0 : tensor<i32>
}

// -----

// Padding and the holes of a dilated input do not repeat the initial value.
// GIVEN 1 2 3 4
// GIVEN 100
// GIVES 100 101 102 103 104
func.func @main(%a: tensor<4xi32>, %b: tensor<i32>)
    -> (tensor<5xi32>) {
  %0 = "stablehlo.reduce_window"(%a, %b) <{window_dimensions = array<i64: 3>, window_strides = array<i64: 2>,
      base_dilations = array<i64: 2>, padding = dense<[[3, 1]]> : tensor<1x2xi64>}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) : (tensor<4xi32>, tensor<i32>) -> tensor<5xi32>
  return %0 : tensor<5xi32>
}

// -----

// Nor do they when the body is not one op.
// GIVEN 1 2 3
// GIVEN 4 5 6
// GIVEN 10
// GIVES 10 11 13 15 13
// GIVES 10 40 200 300 60
func.func @main(%a: tensor<3xi32>, %b: tensor<3xi32>, %c: tensor<i32>)
    -> (tensor<5xi32>, tensor<5xi32>) {
  %0:2 = "stablehlo.reduce_window"(%a, %b, %c, %c) <{window_dimensions = array<i64: 2>, padding = dense<[[2, 1]]> : tensor<1x2xi64>}> ({
  ^bb0(%x: tensor<i32>, %m: tensor<i32>, %y: tensor<i32>, %n: tensor<i32>):
    %p = stablehlo.add %x, %y : tensor<i32>
    %q = stablehlo.multiply %m, %n : tensor<i32>
    stablehlo.return %p, %q : tensor<i32>, tensor<i32>
  }) : (tensor<3xi32>, tensor<3xi32>, tensor<i32>, tensor<i32>) -> (tensor<5xi32>, tensor<5xi32>)
  return %0#0, %0#1 : tensor<5xi32>, tensor<5xi32>
}

// -----

// A running sum from the end, long enough for three levels of blocks.
// GIVEN 7
// GIVES 1124257 1101466 1032879 918496 758317 552342 300571 3004
func.func @main(%a: tensor<i32>)
    -> (tensor<8xi32>) {
  %i = stablehlo.iota dim = 0 : tensor<1500xi32>
  %s = "stablehlo.reduce_window"(%i, %a) <{window_dimensions = array<i64: 1500>, padding = dense<[[0, 1499]]> : tensor<1x2xi64>}> ({
  ^bb0(%x: tensor<i32>, %y: tensor<i32>):
    %z = stablehlo.add %x, %y : tensor<i32>
    stablehlo.return %z : tensor<i32>
  }) : (tensor<1500xi32>, tensor<i32>) -> tensor<1500xi32>
  %0 = stablehlo.slice %s [0:1500:214] : (tensor<1500xi32>) -> tensor<8xi32>
  return %0 : tensor<8xi32>
}

// -----

// Dots whose types differ from their operands'.
// GIVEN 100 -100
// GIVEN 100 27
// GIVEN 256 1
// GIVEN 1 1
// GIVEN 1 1
// GIVES 7300
// GIVES 257
// GIVES 25500
// GIVES 1
func.func @main(%a: tensor<2xi8>, %b: tensor<2xi8>, %h: tensor<2xbf16>, %g: tensor<2xf16>, %p: tensor<2xi1>)
    -> (tensor<i32>, tensor<f32>, tensor<f32>, tensor<i1>) {
  %0 = stablehlo.dot %a, %b : (tensor<2xi8>, tensor<2xi8>) -> tensor<i32>
  %1 = stablehlo.dot %h, %g : (tensor<2xbf16>, tensor<2xf16>) -> tensor<f32>
  %2 = stablehlo.dot %a, %h : (tensor<2xi8>, tensor<2xbf16>) -> tensor<f32>
  %3 = stablehlo.dot %p, %p : (tensor<2xi1>, tensor<2xi1>) -> tensor<i1>
  return %0, %1, %2, %3 : tensor<i32>, tensor<f32>, tensor<f32>, tensor<i1>
}

// -----

// A dot's algorithm rounds its operands, or widens its sum.
// GIVEN 257 1 0
// GIVEN 1 1 1
// GIVEN 1e10 1 -1e10
// GIVES 257
// GIVES 1
func.func @main(%a: tensor<1x3xf32>, %b: tensor<3x1xf32>, %c: tensor<1x3xf32>)
    -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,
      lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>
      : (tensor<1x3xf32>, tensor<3x1xf32>) -> tensor<1x1xf32>
  %1 = stablehlo.dot_general %c, %b, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = f64, rhs_precision_type = f64, accumulation_type = f64,
      lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>
      : (tensor<1x3xf32>, tensor<3x1xf32>) -> tensor<1x1xf32>
  return %0, %1 : tensor<1x1xf32>, tensor<1x1xf32>
}

// -----

// A grouped, dilated and reversed convolution.
// GIVEN 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16
// GIVEN 1 -1 2 0 3 1 -2 1
// GIVES 14 2 17 3 20 4 0 0
func.func @main(%a: tensor<1x4x4xf32>, %k: tensor<2x2x2xf32>)
    -> (tensor<1x4x2xf32>) {
  %0 = stablehlo.convolution(%a, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, 0, f],
      window = {stride = [2], pad = [[1, 2]], lhs_dilate = [2], rhs_dilate = [3], reverse = [true]}
      {feature_group_count = 2 : i64, batch_group_count = 1 : i64} : (tensor<1x4x4xf32>, tensor<2x2x2xf32>) -> tensor<1x4x2xf32>
  return %0 : tensor<1x4x2xf32>
}

// -----

// A convolution of integers in batch groups.
// GIVEN 1 2 3 4 5 6 7 8 9 10 11 12
// GIVEN 1 2 3 -4
// GIVES 7 -18 11 -20 19 -24 23 -26
func.func @main(%a: tensor<4x3x1xi32>, %k: tensor<2x1x2xi32>)
    -> (tensor<2x2x2xi32>) {
  %0 = stablehlo.convolution(%a, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {}
      {feature_group_count = 1 : i64, batch_group_count = 2 : i64} : (tensor<4x3x1xi32>, tensor<2x1x2xi32>) -> tensor<2x2x2xi32>
  return %0 : tensor<2x2x2xi32>
}

// -----

// Batch normalisation.
// GIVEN 1 2 3 6
// GIVEN 2 3
// GIVEN 5 10
// GIVES 3.3670068 7.1715727 6.632993 12.828427
// GIVES 2 4
// GIVES 1 4
// GIVES 4.1471972 5 10 12.77746
func.func @main(%a: tensor<2x2xf32>, %s: tensor<2xf32>, %o: tensor<2xf32>)
    -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>) {
  %0:3 = "stablehlo.batch_norm_training"(%a, %s, %o) <{epsilon = 0.5 : f32, feature_index = 1 : i64}>
      : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %1 = "stablehlo.batch_norm_inference"(%a, %s, %o, %s, %o) <{epsilon = 0.5 : f32, feature_index = 0 : i64}>
      : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  return %0#0, %0#1, %0#2, %1 : tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>
}

// -----

// Each eigh call reads only the triangle that it names.
// GIVEN 2 3 1 2
// GIVES 1 3
// GIVES -1 5
// GIVES 1 3
// GIVES 0
// GIVES 0.5 0.5 0.5 0.5
func.func @main(%a: tensor<2x2xf64>)
    -> (tensor<2xf64>, tensor<2xf64>, tensor<2xf64>, tensor<i32>, tensor<2x2xf64>) {
  %0:2 = stablehlo.custom_call @Eigh(%a) {backend_config = "1,1,100,1e-6"} : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>)
  %1:3 = stablehlo.custom_call @lapack_dsyevd_ffi(%a) {mhlo.backend_config = {mode = 86 : ui8, uplo = 85 : ui8},
      operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>]}
      : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>, tensor<i32>)
  %2:3 = stablehlo.custom_call @cusolver_syevd_ffi(%a) {mhlo.backend_config = {lower = true},
      operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>]}
      : (tensor<2x2xf64>) -> (tensor<2x2xf64>, tensor<2xf64>, tensor<i32>)
  %3 = stablehlo.multiply %0#0, %0#0 : tensor<2x2xf64>
  return %0#1, %1#1, %2#1, %1#2, %3 : tensor<2xf64>, tensor<2xf64>, tensor<2xf64>, tensor<i32>, tensor<2x2xf64>
}

// -----

// A broadcast of nothing still changes the shape, also where a wider sum converts it.
// GIVEN 7
// GIVES 7 7 7
func.func @main(%start: tensor<f16>) -> tensor<3xf32> {
  %none = stablehlo.constant dense<> : tensor<1x0xf16>
  %rows = stablehlo.broadcast_in_dim %none, dims = [0, 1] : (tensor<1x0xf16>) -> tensor<3x0xf16>
  %y = "stablehlo.reduce"(%rows, %start) <{dimensions = array<i64: 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) : (tensor<3x0xf16>, tensor<f16>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}
