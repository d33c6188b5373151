// Vectors: a bias along the rows of an elementwise kernel.
// PTX: ld.global.nc.v4
// PTX: st.global.v4
func.func @main(%x: tensor<33x64xf32>, %b: tensor<64xf32>) -> tensor<33x64xf32> {
  %0 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<64xf32>) -> tensor<33x64xf32>
  %1 = stablehlo.add %x, %0 : tensor<33x64xf32>
  %2 = stablehlo.tanh %1 : tensor<33x64xf32>
  return %2 : tensor<33x64xf32>
}
// -----
// VectorsWithTail: eight halves in a thread, and five left over.
// PTX: st.global.v4
func.func @main(%x: tensor<2053xf16>, %y: tensor<2053xbf16>) -> tensor<2053xf16> {
  %0 = stablehlo.convert %y : (tensor<2053xbf16>) -> tensor<2053xf16>
  %1 = stablehlo.multiply %x, %0 : tensor<2053xf16>
  return %1 : tensor<2053xf16>
}
// -----
// MisalignedSlice: a vector load must not assume more than the slice has.
func.func @main(%x: tensor<2051xf32>) -> tensor<2048xf32> {
  %0 = stablehlo.slice %x [3:2051] : (tensor<2051xf32>) -> tensor<2048xf32>
  %1 = stablehlo.negate %0 : tensor<2048xf32>
  return %1 : tensor<2048xf32>
}
// -----
// NarrowVectors: booleans and bytes in vectors.
func.func @main(%x: tensor<2304xf32>, %i: tensor<2304xi8>) -> (tensor<2304xi1>, tensor<2304xi8>) {
  %zero = stablehlo.constant dense<0.0> : tensor<2304xf32>
  %0 = stablehlo.compare GT, %x, %zero : (tensor<2304xf32>, tensor<2304xf32>) -> tensor<2304xi1>
  %1 = stablehlo.not %i : tensor<2304xi8>
  %2 = stablehlo.select %0, %i, %1 : tensor<2304xi1>, tensor<2304xi8>
  return %0, %2 : tensor<2304xi1>, tensor<2304xi8>
}
// -----
// Transpose: tiles with ragged edges, and a second operand that is not transposed.
// PTX: st.shared
// BARRIER
func.func @main(%x: tensor<2x37x50xf32>, %y: tensor<2x50x37xf32>) -> tensor<2x50x37xf32> {
  %0 = stablehlo.transpose %x, dims = [0, 2, 1] : (tensor<2x37x50xf32>) -> tensor<2x50x37xf32>
  %1 = stablehlo.subtract %0, %y : tensor<2x50x37xf32>
  return %1 : tensor<2x50x37xf32>
}
// -----
// TransposeTwoTypes: two tiles, of the widest and the narrowest type.
// BARRIER
func.func @main(%x: tensor<32x3x17xf64>, %p: tensor<32x3x17xi1>) -> tensor<17x3x32xf64> {
  %0 = stablehlo.negate %x : tensor<32x3x17xf64>
  %1 = stablehlo.select %p, %x, %0 : tensor<32x3x17xi1>, tensor<32x3x17xf64>
  %2 = stablehlo.transpose %1, dims = [2, 1, 0] : (tensor<32x3x17xf64>) -> tensor<17x3x32xf64>
  return %2 : tensor<17x3x32xf64>
}
// -----
// Concatenate: the parts share one launch.
// LAUNCHES: 1
func.func @main(%x: tensor<5x130xf32>, %y: tensor<5x3xf32>) -> tensor<5x263xf32> {
  %0 = stablehlo.concatenate %x, %y, %x, dim = 1 : (tensor<5x130xf32>, tensor<5x3xf32>, tensor<5x130xf32>) -> tensor<5x263xf32>
  return %0 : tensor<5x263xf32>
}
// -----
// ShortRows: several rows in a warp, and a last block that is not full.
// PTX: shfl.sync.bfly
// LAUNCHES: 1
func.func @main(%x: tensor<37x5xf32>) -> (tensor<37x5xf32>, tensor<37xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<37x5xf32>, tensor<f32>) -> tensor<37xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<37xf32>) -> tensor<37x5xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<37x5xf32>
  %2 = stablehlo.exponential %1 : tensor<37x5xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<37x5xf32>, tensor<f32>) -> tensor<37xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<37xf32>) -> tensor<37x5xf32>
  %4 = stablehlo.divide %2, %3 : tensor<37x5xf32>
  return %4, %top : tensor<37x5xf32>, tensor<37xf32>
}
// -----
// RowAcrossWarps: shuffles, and then shared memory.
// PTX: shfl.sync.bfly
// PTX: ld.global.nc.v4
// BARRIER
// LAUNCHES: 1
func.func @main(%x: tensor<3x772xf32>) -> (tensor<3x772xf32>, tensor<3xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<3x772xf32>, tensor<f32>) -> tensor<3xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<3xf32>) -> tensor<3x772xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<3x772xf32>
  %2 = stablehlo.exponential %1 : tensor<3x772xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x772xf32>, tensor<f32>) -> tensor<3xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<3xf32>) -> tensor<3x772xf32>
  %4 = stablehlo.divide %2, %3 : tensor<3x772xf32>
  return %4, %top : tensor<3x772xf32>, tensor<3xf32>
}
// -----
// UnrolledRows: three steps whose values stay in registers, the last of them ragged.
// BARRIER
func.func @main(%x: tensor<2x1201xf32>) -> (tensor<2x1201xf32>, tensor<2xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<2x1201xf32>, tensor<f32>) -> tensor<2xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<2xf32>) -> tensor<2x1201xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<2x1201xf32>
  %2 = stablehlo.exponential %1 : tensor<2x1201xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x1201xf32>, tensor<f32>) -> tensor<2xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<2xf32>) -> tensor<2x1201xf32>
  %4 = stablehlo.divide %2, %3 : tensor<2x1201xf32>
  return %4, %top : tensor<2x1201xf32>, tensor<2xf32>
}
// -----
// LoopedRows: too many steps to unroll, with doubles through the shuffles.
func.func @main(%x: tensor<2x2601xf64>) -> (tensor<2x2601xf64>, tensor<2xf64>) {
  %low = stablehlo.constant dense<0xFFF0000000000000> : tensor<f64>
  %zero = stablehlo.constant dense<0.0> : tensor<f64>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<2x2601xf64>, tensor<f64>) -> tensor<2xf64>
  %0 = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<2xf64>) -> tensor<2x2601xf64>
  %1 = stablehlo.subtract %x, %0 : tensor<2x2601xf64>
  %2 = stablehlo.exponential %1 : tensor<2x2601xf64>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2601xf64>, tensor<f64>) -> tensor<2xf64>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<2xf64>) -> tensor<2x2601xf64>
  %4 = stablehlo.divide %2, %3 : tensor<2x2601xf64>
  return %4, %top : tensor<2x2601xf64>, tensor<2xf64>
}
// -----
// Columns: neighbouring threads take neighbouring rows.
// BARRIER
func.func @main(%x: tensor<45x40xf32>) -> (tensor<45x40xf32>, tensor<40xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [0] : (tensor<45x40xf32>, tensor<f32>) -> tensor<40xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [1] : (tensor<40xf32>) -> tensor<45x40xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<45x40xf32>
  %2 = stablehlo.exponential %1 : tensor<45x40xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<45x40xf32>, tensor<f32>) -> tensor<40xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [1] : (tensor<40xf32>) -> tensor<45x40xf32>
  %4 = stablehlo.divide %2, %3 : tensor<45x40xf32>
  return %4, %top : tensor<45x40xf32>, tensor<40xf32>
}
// -----
// SplitColumns: a few long columns, each shared between blocks.
// LAUNCHES: 2
func.func @main(%x: tensor<2100x8xf32>) -> (tensor<2100x8xf32>, tensor<8xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [0] : (tensor<2100x8xf32>, tensor<f32>) -> tensor<8xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [1] : (tensor<8xf32>) -> tensor<2100x8xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<2100x8xf32>
  %2 = stablehlo.exponential %1 : tensor<2100x8xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2100x8xf32>, tensor<f32>) -> tensor<8xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [1] : (tensor<8xf32>) -> tensor<2100x8xf32>
  %4 = stablehlo.divide %2, %3 : tensor<2100x8xf32>
  return %4, %top : tensor<2100x8xf32>, tensor<8xf32>
}
// -----
// SplitSoftmax: a launch for each reduction of a long row, and one for the result.
// LAUNCHES: 3
func.func @main(%x: tensor<1x66001xf32>) -> (tensor<1x66001xf32>, tensor<1xf32>) {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %top = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<1x66001xf32>, tensor<f32>) -> tensor<1xf32>
  %0 = stablehlo.broadcast_in_dim %top, dims = [0] : (tensor<1xf32>) -> tensor<1x66001xf32>
  %1 = stablehlo.subtract %x, %0 : tensor<1x66001xf32>
  %2 = stablehlo.exponential %1 : tensor<1x66001xf32>
  %sum = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<1x66001xf32>, tensor<f32>) -> tensor<1xf32>
  %3 = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<1xf32>) -> tensor<1x66001xf32>
  %4 = stablehlo.divide %2, %3 : tensor<1x66001xf32>
  return %4, %top : tensor<1x66001xf32>, tensor<1xf32>
}
// -----
// SplitSum: one long row, whose initial value counts once.
// LAUNCHES: 2
func.func @main(%x: tensor<33001xi32>) -> tensor<i32> {
  %seven = stablehlo.constant dense<7> : tensor<i32>
  %0 = stablehlo.reduce(%x init: %seven) applies stablehlo.add across dimensions = [0] : (tensor<33001xi32>, tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
// -----
// ScatteredDimensions: a reduction over two dimensions that do not merge.
func.func @main(%x: tensor<6x5x20xi1>) -> tensor<5xi1> {
  %no = stablehlo.constant dense<false> : tensor<i1>
  %0 = stablehlo.reduce(%x init: %no) applies stablehlo.xor across dimensions = [0, 2] : (tensor<6x5x20xi1>, tensor<i1>) -> tensor<5xi1>
  return %0 : tensor<5xi1>
}
// -----
// KeptOrder: the last nonzero element and its position, which depend on the order.
// BARRIER
func.func @main(%x: tensor<3x700xi32>) -> tensor<3xi32> {
  %none = stablehlo.constant dense<-1> : tensor<i32>
  %at = stablehlo.iota dim = 1 : tensor<3x700xi32>
  %0:2 = stablehlo.reduce(%x init: %none), (%at init: %none) across dimensions = [1] : (tensor<3x700xi32>, tensor<3x700xi32>, tensor<i32>, tensor<i32>) -> (tensor<3xi32>, tensor<3xi32>)
   reducer(%a: tensor<i32>, %b: tensor<i32>) (%i: tensor<i32>, %j: tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.compare GT, %b, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = stablehlo.select %1, %b, %a : tensor<i1>, tensor<i32>
    %3 = stablehlo.select %1, %j, %i : tensor<i1>, tensor<i32>
    stablehlo.return %2, %3 : tensor<i32>, tensor<i32>
  }
  return %0#1 : tensor<3xi32>
}
// -----
// ShortSorts: several in a block, along the outer dimension.
// LAUNCHES: 1
func.func @main(%x: tensor<11x19xf32>) -> tensor<11x19xi32> {
  %scale = stablehlo.constant dense<200.0> : tensor<11x19xf32>
  %0 = stablehlo.multiply %x, %scale : tensor<11x19xf32>
  %keys = stablehlo.floor %0 : tensor<11x19xf32>
  %at = stablehlo.iota dim = 0 : tensor<11x19xi32>
  %1:2 = "stablehlo.sort"(%keys, %at) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
    %2 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<11x19xf32>, tensor<11x19xi32>) -> (tensor<11x19xf32>, tensor<11x19xi32>)
  return %1#1 : tensor<11x19xi32>
}
// -----
// StableSort: one block, with many ties.
// BARRIER
func.func @main(%x: tensor<2x150xf32>) -> tensor<2x150xi32> {
  %scale = stablehlo.constant dense<200.0> : tensor<2x150xf32>
  %0 = stablehlo.multiply %x, %scale : tensor<2x150xf32>
  %keys = stablehlo.floor %0 : tensor<2x150xf32>
  %at = stablehlo.iota dim = 1 : tensor<2x150xi32>
  %1:2 = "stablehlo.sort"(%keys, %at) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
    %2 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<2x150xf32>, tensor<2x150xi32>) -> (tensor<2x150xf32>, tensor<2x150xi32>)
  return %1#1 : tensor<2x150xi32>
}
// -----
// MergedSort: three runs, of which the last is short and has no partner at first.
// LAUNCHES: 3
func.func @main(%x: tensor<2100xf32>) -> tensor<2100xi32> {
  %scale = stablehlo.constant dense<200.0> : tensor<2100xf32>
  %0 = stablehlo.multiply %x, %scale : tensor<2100xf32>
  %keys = stablehlo.floor %0 : tensor<2100xf32>
  %at = stablehlo.iota dim = 0 : tensor<2100xi32>
  %1:2 = "stablehlo.sort"(%keys, %at) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
    %2 = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<2100xf32>, tensor<2100xi32>) -> (tensor<2100xf32>, tensor<2100xi32>)
  return %1#1 : tensor<2100xi32>
}
// -----
// TopK: merges only the first k of each run.
// LAUNCHES: 2
func.func @main(%x: tensor<2x1030xf32>) -> (tensor<2x9xf32>, tensor<2x9xi32>) {
  %scale = stablehlo.constant dense<200.0> : tensor<2x1030xf32>
  %0 = stablehlo.multiply %x, %scale : tensor<2x1030xf32>
  %keys = stablehlo.floor %0 : tensor<2x1030xf32>
  %values, %indices = chlo.top_k(%keys, k = 9) : tensor<2x1030xf32> -> (tensor<2x9xf32>, tensor<2x9xi32>)
  return %values, %indices : tensor<2x9xf32>, tensor<2x9xi32>
}
// -----
// Scatter: updates that collide are applied in order.
func.func @main(%x: tensor<3x40xf32>, %at: tensor<9x1xi32>, %u: tensor<9x40xf32>) -> tensor<3x40xf32> {
  %0 = "stablehlo.scatter"(%x, %at, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) : (tensor<3x40xf32>, tensor<9x1xi32>, tensor<9x40xf32>) -> tensor<3x40xf32>
  return %0 : tensor<3x40xf32>
}
// -----
// UpdateAtAnOddPlace: vectors are stored at a place that is known only at run time.
func.func @main(%x: tensor<40x68xf32>, %u: tensor<33x64xf32>, %i: tensor<i32>) -> tensor<40x68xf32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0 = stablehlo.or %i, %one : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %x, %u, %i, %0 : (tensor<40x68xf32>, tensor<33x64xf32>, tensor<i32>, tensor<i32>) -> tensor<40x68xf32>
  return %1 : tensor<40x68xf32>
}
