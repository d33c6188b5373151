// Division by zero and its one overflow are defined.
// GIVEN 7 -7 7 -2147483648 0 -9
// GIVEN 2 2 0 -1 0 -4
// GIVES 3 -3 -1 -2147483648 -1 2
// GIVES 1 -1 7 0 0 -1
func.func @main(%a: tensor<6xi32>, %b: tensor<6xi32>)
    -> (tensor<6xi32>, tensor<6xi32>) {
  %0 = stablehlo.divide %a, %b : tensor<6xi32>
  %1 = stablehlo.remainder %a, %b : tensor<6xi32>
  return %0, %1 : tensor<6xi32>, tensor<6xi32>
}

// -----

// Unsigned values above the signed range.
// GIVEN 18446744073709551615 9223372036854775808 5
// GIVEN 2 3 0
// GIVES 9223372036854775807 3074457345618258602 18446744073709551615
// GIVES 1 2 5
// GIVES 18446744073709551615 9223372036854775808 5
// GIVES 18446744073709551613 9223372036854775805 5
func.func @main(%a: tensor<3xui64>, %b: tensor<3xui64>)
    -> (tensor<3xui64>, tensor<3xui64>, tensor<3xui64>, tensor<3xui64>) {
  %0 = stablehlo.divide %a, %b : tensor<3xui64>
  %1 = stablehlo.remainder %a, %b : tensor<3xui64>
  %2 = stablehlo.maximum %a, %b : tensor<3xui64>
  %3 = stablehlo.subtract %a, %b : tensor<3xui64>
  return %0, %1, %2, %3 : tensor<3xui64>, tensor<3xui64>, tensor<3xui64>, tensor<3xui64>
}

// -----

// Shifts by a negative amount, or by the width or more.
// GIVEN -128 -3 5 5 -1 64
// GIVEN 1 8 -1 7 100 1
// GIVES 0 0 0 -128 0 -128
// GIVES 64 0 0 0 0 32
// GIVES -64 -1 0 0 -1 32
func.func @main(%a: tensor<6xi8>, %b: tensor<6xi8>)
    -> (tensor<6xi8>, tensor<6xi8>, tensor<6xi8>) {
  %0 = stablehlo.shift_left %a, %b : tensor<6xi8>
  %1 = stablehlo.shift_right_logical %a, %b : tensor<6xi8>
  %2 = stablehlo.shift_right_arithmetic %a, %b : tensor<6xi8>
  return %0, %1, %2 : tensor<6xi8>, tensor<6xi8>, tensor<6xi8>
}

// -----

// Integer powers wrap, and negative ones truncate.
// GIVEN 3 2 -1 -1 1 5 0
// GIVEN 21 -1 -3 -2 -7 0 0
// GIVES 1870418611 0 -1 1 1 1 1
func.func @main(%a: tensor<7xi32>, %b: tensor<7xi32>)
    -> (tensor<7xi32>) {
  %0 = stablehlo.power %a, %b : tensor<7xi32>
  return %0 : tensor<7xi32>
}

// -----

// Bit counts and signs of narrow integers.
// GIVEN 0 1 -1 -32768 300
// GIVES 16 15 0 0 7
// GIVES 0 1 16 1 4
// GIVES 0 1 1 -32768 300
// GIVES 0 1 -1 -1 1
// GIVES -1 -2 0 32767 -301
// GIVES 0 -1 1 -32768 -300
func.func @main(%a: tensor<5xi16>)
    -> (tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>) {
  %0 = stablehlo.count_leading_zeros %a : tensor<5xi16>
  %1 = stablehlo.popcnt %a : tensor<5xi16>
  %2 = stablehlo.abs %a : tensor<5xi16>
  %3 = stablehlo.sign %a : tensor<5xi16>
  %4 = stablehlo.not %a : tensor<5xi16>
  %5 = stablehlo.negate %a : tensor<5xi16>
  return %0, %1, %2, %3, %4, %5 : tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>, tensor<5xi16>
}

// -----

// Arithmetic on booleans is logic.
// GIVEN 0 0 1 1
// GIVEN 0 1 0 1
// GIVES 0 1 1 1
// GIVES 0 0 0 1
// GIVES 0 1 1 1
// GIVES 0 0 0 1
// GIVES 0 1 1 0
func.func @main(%a: tensor<4xi1>, %b: tensor<4xi1>)
    -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %0 = stablehlo.add %a, %b : tensor<4xi1>
  %1 = stablehlo.multiply %a, %b : tensor<4xi1>
  %2 = stablehlo.maximum %a, %b : tensor<4xi1>
  %3 = stablehlo.minimum %a, %b : tensor<4xi1>
  %4 = stablehlo.xor %a, %b : tensor<4xi1>
  return %0, %1, %2, %3, %4 : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}

// -----

// Maximum and minimum keep a NaN from either side.
// GIVEN nan 1 -inf 2
// GIVEN 1 nan 3 inf
// GIVES nan nan 3 inf
// GIVES nan nan -inf 2
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = stablehlo.maximum %a, %b : tensor<4xf32>
  %1 = stablehlo.minimum %a, %b : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// Rounding at ties, and the sign of zero.
// GIVEN 0.5 1.5 2.5 -0.5 -0.25 0.49999997 8388609
// GIVES 0 2 2 -0 -0 0 8.388609e+06
// GIVES 1 2 3 -1 -0 0 8.388609e+06
// GIVES 1 2 3 -0 -0 1 8.388609e+06
// GIVES 0 1 2 -1 -1 0 8.388609e+06
// GIVES 1 1 1 -1 -1 1 1
func.func @main(%a: tensor<7xf32>)
    -> (tensor<7xf32>, tensor<7xf32>, tensor<7xf32>, tensor<7xf32>, tensor<7xf32>) {
  %0 = stablehlo.round_nearest_even %a : tensor<7xf32>
  %1 = stablehlo.round_nearest_afz %a : tensor<7xf32>
  %2 = stablehlo.ceil %a : tensor<7xf32>
  %3 = stablehlo.floor %a : tensor<7xf32>
  %4 = stablehlo.sign %a : tensor<7xf32>
  return %0, %1, %2, %3, %4 : tensor<7xf32>, tensor<7xf32>, tensor<7xf32>, tensor<7xf32>, tensor<7xf32>
}

// -----

// Functions at the ends of their domains.
// GIVEN 0 -1 inf -inf nan 0.5
// GIVES -inf nan inf nan nan -0.6931472
// GIVES 0 -inf inf nan nan 0.4054651
// GIVES 0 nan inf nan nan 0.70710677
// GIVES inf nan 0 nan nan 1.4142135
// GIVES 1 0.36787945 inf 0 nan 1.6487212
// GIVES 0 -0.63212055 inf -1 nan 0.6487213
// GIVES 0.5 0.26894143 1 0 nan 0.62245935
// GIVES 0 -0.7615942 1 -1 nan 0.46211717
// GIVES 0 -1 inf -inf nan 0.7937005
func.func @main(%a: tensor<6xf32>)
    -> (tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) {
  %0 = stablehlo.log %a : tensor<6xf32>
  %1 = stablehlo.log_plus_one %a : tensor<6xf32>
  %2 = stablehlo.sqrt %a : tensor<6xf32>
  %3 = stablehlo.rsqrt %a : tensor<6xf32>
  %4 = stablehlo.exponential %a : tensor<6xf32>
  %5 = stablehlo.exponential_minus_one %a : tensor<6xf32>
  %6 = stablehlo.logistic %a : tensor<6xf32>
  %7 = stablehlo.tanh %a : tensor<6xf32>
  %8 = stablehlo.cbrt %a : tensor<6xf32>
  return %0, %1, %2, %3, %4, %5, %6, %7, %8 : tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>
}

// -----

// The CHLO functions.
// GIVEN -1 -0.75 0.001 0.5 2
// GIVES 3.1415927 2.4188585 1.5697963 1.0471976 nan
// GIVES nan nan nan nan 1.316958
// GIVES -1.5707964 -0.8480621 0.0010000002 0.5235988 nan
// GIVES -0.88137364 -0.6931472 0.0009999999 0.48121184 1.4436355
// GIVES -0.7853982 -0.6435011 0.0009999997 0.4636476 1.1071488
// GIVES -inf -0.9729551 0.0010000004 0.54930615 nan
// GIVES 1.5430806 1.2946833 1.0000005 1.127626 3.7621958
// GIVES -1.1752012 -0.8223167 0.001 0.52109534 3.6268604
// GIVES -1.5574077 -0.93159646 0.0010000004 0.5463025 -2.1850398
// GIVES -0.84270084 -0.7111556 0.0011283788 0.5204999 0.9953222
// GIVES 1.8427007 1.7111555 0.9988716 0.47950017 0.004677735
// GIVES -inf -0.8134198 0.0008862271 0.47693628 nan
func.func @main(%a: tensor<5xf32>)
    -> (tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>) {
  %0 = chlo.acos %a : tensor<5xf32> -> tensor<5xf32>
  %1 = chlo.acosh %a : tensor<5xf32> -> tensor<5xf32>
  %2 = chlo.asin %a : tensor<5xf32> -> tensor<5xf32>
  %3 = chlo.asinh %a : tensor<5xf32> -> tensor<5xf32>
  %4 = chlo.atan %a : tensor<5xf32> -> tensor<5xf32>
  %5 = chlo.atanh %a : tensor<5xf32> -> tensor<5xf32>
  %6 = chlo.cosh %a : tensor<5xf32> -> tensor<5xf32>
  %7 = chlo.sinh %a : tensor<5xf32> -> tensor<5xf32>
  %8 = chlo.tan %a : tensor<5xf32> -> tensor<5xf32>
  %9 = chlo.erf %a : tensor<5xf32> -> tensor<5xf32>
  %10 = chlo.erfc %a : tensor<5xf32> -> tensor<5xf32>
  %11 = chlo.erf_inv %a : tensor<5xf32> -> tensor<5xf32>
  return %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11 : tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>, tensor<5xf32>
}

// -----

// Functions of two arguments, by quadrant.
// GIVEN -8 -8 0 5.5 -5.5 1
// GIVEN 3 0.5 0 -2 2 inf
// GIVES -512 nan 1 0.03305785123966942 30.25 1
// GIVES -2 -0 nan 1.5 -1.5 1
// GIVES -1.2120256565243244 -1.5083775167989393 0 1.9195673303788037 -1.2220253232109897 0
func.func @main(%a: tensor<6xf64>, %b: tensor<6xf64>)
    -> (tensor<6xf64>, tensor<6xf64>, tensor<6xf64>) {
  %0 = stablehlo.power %a, %b : tensor<6xf64>
  %1 = stablehlo.remainder %a, %b : tensor<6xf64>
  %2 = stablehlo.atan2 %a, %b : tensor<6xf64>
  return %0, %1, %2 : tensor<6xf64>, tensor<6xf64>, tensor<6xf64>
}

// -----

// Hurwitz's zeta, with its poles and below zero.
// GIVEN 2 3.5 1 0.5 2 3 2 3
// GIVEN 1 0.25 2 1 -2 -2 -20.5 -0.25
// GIVES 1.644934 128.54697 inf nan inf nan 9.821995 -61.348682
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>)
    -> (tensor<8xf32>) {
  %0 = chlo.zeta %a, %b : tensor<8xf32>, tensor<8xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// The logarithm of the gamma function, and its derivative.
// GIVEN 1 -1.25 0.5 3 1e30 -2 1.0001
// GIVES 0 1.3664318 0.5723649 0.6931472 6.807755e31 inf -5.772292e-5
// GIVES -0.5772157 3.7141392 -1.96351 0.9227843 69.07755 nan -0.5770512
func.func @main(%a: tensor<7xf32>) -> (tensor<7xf32>, tensor<7xf32>) {
  %0 = chlo.lgamma %a : tensor<7xf32> -> tensor<7xf32>
  %1 = chlo.digamma %a : tensor<7xf32> -> tensor<7xf32>
  return %0, %1 : tensor<7xf32>, tensor<7xf32>
}

// -----

// Polygamma, which is digamma at order 0.
// GIVEN 0 0 1 2 5 0.5 0
// GIVEN 1 -1.25 0.5 3 10 1 -2
// GIVES -0.5772157 3.7141392 4.934802 -0.1541138 0.00030594517 nan nan
func.func @main(%a: tensor<7xf32>, %b: tensor<7xf32>)
    -> (tensor<7xf32>) {
  %0 = chlo.polygamma %a, %b : tensor<7xf32>, tensor<7xf32> -> tensor<7xf32>
  return %0 : tensor<7xf32>
}

// -----

// Conversion to integers truncates and saturates.
// GIVEN -1.9 300 -300 nan inf 0.5 3e19
// GIVES -1 127 -128 0 127 0 127
// GIVES 0 255 0 0 255 0 255
// GIVES -1 300 -300 0 9223372036854775807 0 9223372036854775807
// GIVES 0 300 0 0 18446744073709551615 0 18446744073709551615
// GIVES 1 1 1 1 1 1 1
func.func @main(%a: tensor<7xf32>)
    -> (tensor<7xi8>, tensor<7xui8>, tensor<7xi64>, tensor<7xui64>, tensor<7xi1>) {
  %0 = stablehlo.convert %a : (tensor<7xf32>) -> tensor<7xi8>
  %1 = stablehlo.convert %a : (tensor<7xf32>) -> tensor<7xui8>
  %2 = stablehlo.convert %a : (tensor<7xf32>) -> tensor<7xi64>
  %3 = stablehlo.convert %a : (tensor<7xf32>) -> tensor<7xui64>
  %4 = stablehlo.convert %a : (tensor<7xf32>) -> tensor<7xi1>
  return %0, %1, %2, %3, %4 : tensor<7xi8>, tensor<7xui8>, tensor<7xi64>, tensor<7xui64>, tensor<7xi1>
}

// -----

// Conversion between integers wraps, by the sign of the source.
// GIVEN -1 256 -200 129
// GIVES -1 0 56 -127
// GIVES 4294967295 256 4294967096 129
// GIVES 1 1 1 1
// GIVES -1 256 -200 129
func.func @main(%a: tensor<4xi16>)
    -> (tensor<4xi8>, tensor<4xui32>, tensor<4xi1>, tensor<4xf16>) {
  %0 = stablehlo.convert %a : (tensor<4xi16>) -> tensor<4xi8>
  %1 = stablehlo.convert %a : (tensor<4xi16>) -> tensor<4xui32>
  %2 = stablehlo.convert %a : (tensor<4xi16>) -> tensor<4xi1>
  %3 = stablehlo.convert %a : (tensor<4xi16>) -> tensor<4xf16>
  return %0, %1, %2, %3 : tensor<4xi8>, tensor<4xui32>, tensor<4xi1>, tensor<4xf16>
}

// -----

// Comparisons with NaN and zeros, in both orders.
// GIVEN nan -0 1 -inf nan
// GIVEN 1 0 nan -inf nan
// GIVES 0 0 0 0 0
// GIVES 0 1 0 1 0
// GIVES 1 0 1 0 1
// GIVES 0 1 1 0 0
// GIVES 0 0 0 1 1
func.func @main(%a: tensor<5xf32>, %b: tensor<5xf32>)
    -> (tensor<5xi1>, tensor<5xi1>, tensor<5xi1>, tensor<5xi1>, tensor<5xi1>) {
  %0 = stablehlo.compare LT, %a, %b, FLOAT : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xi1>
  %1 = stablehlo.compare GE, %a, %b, FLOAT : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xi1>
  %2 = stablehlo.compare NE, %a, %b, FLOAT : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xi1>
  %3 = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xi1>
  %4 = stablehlo.compare EQ, %a, %b, TOTALORDER : (tensor<5xf32>, tensor<5xf32>) -> tensor<5xi1>
  return %0, %1, %2, %3, %4 : tensor<5xi1>, tensor<5xi1>, tensor<5xi1>, tensor<5xi1>, tensor<5xi1>
}

// -----

// Reduced precision rounds to even, overflows and flushes.
// GIVEN 1.00048828125 1.00146484375 65520 1e-6 -70000 nan
// GIVES 1 1.0019531 inf 0 -inf nan
func.func @main(%a: tensor<6xf32>)
    -> (tensor<6xf32>) {
  %0 = stablehlo.reduce_precision %a, format = e5m10 : tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

// One element stands for all in select and clamp. A minimum above the maximum loses.
// GIVEN 1
// GIVEN -5 2 9
// GIVEN 3
// GIVEN 4 1 7
// GIVES -5 2 9
// GIVES 3 1 7
func.func @main(%p: tensor<i1>, %a: tensor<3xi32>, %b: tensor<i32>, %c: tensor<3xi32>)
    -> (tensor<3xi32>, tensor<3xi32>) {
  %0 = stablehlo.select %p, %a, %c : tensor<i1>, tensor<3xi32>
  %1 = stablehlo.clamp %b, %a, %c : (tensor<i32>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
  return %0, %1 : tensor<3xi32>, tensor<3xi32>
}

// -----

// Bitcasts that change the width put the lowest bits first.
// GIVEN 1 -2.5
// GIVEN 1 2 3 4 -1 0 0 -32768
// GIVES 0 0 128 63 0 0 32 192
// GIVES 1125912791875585 -9223372036854710273
func.func @main(%a: tensor<2xf32>, %b: tensor<2x4xi16>)
    -> (tensor<2x4xui8>, tensor<2xi64>) {
  %0 = stablehlo.bitcast_convert %a : (tensor<2xf32>) -> tensor<2x4xui8>
  %1 = stablehlo.bitcast_convert %b : (tensor<2x4xi16>) -> tensor<2xi64>
  return %0, %1 : tensor<2x4xui8>, tensor<2xi64>
}

// -----

// A bitcast to booleans gives single bits.
// GIVEN 6
// GIVES 0 1 1 0 0 0 0 0
func.func @main(%a: tensor<1xui8>)
    -> (tensor<1x8xi1>) {
  %0 = stablehlo.bitcast_convert %a : (tensor<1xui8>) -> tensor<1x8xi1>
  return %0 : tensor<1x8xi1>
}

// -----

// CHLO broadcasts as NumPy does, or along the dimensions that it names.
// GIVEN 1 2 3 4 inf -inf
// GIVEN 10 2 30
// GIVEN 2 3
// GIVES 11 4 33 14 inf -inf
// GIVES 2 4 6 12 inf -inf
// GIVES 0 1 0 0 1 0
// GIVES 0 0 0 0 1 1
// GIVES 0 0 0 0 0 1
func.func @main(%a: tensor<2x3xf32>, %b: tensor<3xf32>, %c: tensor<2xf32>)
    -> (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3xi1>, tensor<2x3xi1>) {
  %0 = chlo.broadcast_add %a, %b : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %1 = chlo.broadcast_multiply %a, %c {broadcast_dimensions = array<i64: 0>} : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  %2 = chlo.broadcast_compare %a, %b {comparison_direction = #chlo<comparison_direction GE>} : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
  %3 = chlo.is_inf %a : tensor<2x3xf32> -> tensor<2x3xi1>
  %4 = chlo.is_neg_inf %a : tensor<2x3xf32> -> tensor<2x3xi1>
  return %0, %1, %2, %3, %4 : tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xi1>, tensor<2x3xi1>, tensor<2x3xi1>
}
