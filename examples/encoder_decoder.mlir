// A small encoder-decoder, written by encoder_decoder.py. Its weights are arg0-arg53.
module @jit_main attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<128xf32> loc("weights.decoder.0.cross.k.bias"), %arg1: tensor<128x128xf32> loc("weights.decoder.0.cross.k.kernel"), %arg2: tensor<128xf32> loc("weights.decoder.0.cross.out.bias"), %arg3: tensor<128x128xf32> loc("weights.decoder.0.cross.out.kernel"), %arg4: tensor<128xf32> loc("weights.decoder.0.cross.q.bias"), %arg5: tensor<128x128xf32> loc("weights.decoder.0.cross.q.kernel"), %arg6: tensor<128xf32> loc("weights.decoder.0.cross.v.bias"), %arg7: tensor<128x128xf32> loc("weights.decoder.0.cross.v.kernel"), %arg8: tensor<128xf32> loc("weights.decoder.0.down.bias"), %arg9: tensor<512x128xf32> loc("weights.decoder.0.down.kernel"), %arg10: tensor<128xf32> loc("weights.decoder.0.self.k.bias"), %arg11: tensor<128x128xf32> loc("weights.decoder.0.self.k.kernel"), %arg12: tensor<128xf32> loc("weights.decoder.0.self.out.bias"), %arg13: tensor<128x128xf32> loc("weights.decoder.0.self.out.kernel"), %arg14: tensor<128xf32> loc("weights.decoder.0.self.q.bias"), %arg15: tensor<128x128xf32> loc("weights.decoder.0.self.q.kernel"), %arg16: tensor<128xf32> loc("weights.decoder.0.self.v.bias"), %arg17: tensor<128x128xf32> loc("weights.decoder.0.self.v.kernel"), %arg18: tensor<512xf32> loc("weights.decoder.0.up.bias"), %arg19: tensor<128x512xf32> loc("weights.decoder.0.up.kernel"), %arg20: tensor<128xf32> loc("weights.decoder.1.cross.k.bias"), %arg21: tensor<128x128xf32> loc("weights.decoder.1.cross.k.kernel"), %arg22: tensor<128xf32> loc("weights.decoder.1.cross.out.bias"), %arg23: tensor<128x128xf32> loc("weights.decoder.1.cross.out.kernel"), %arg24: tensor<128xf32> loc("weights.decoder.1.cross.q.bias"), %arg25: tensor<128x128xf32> loc("weights.decoder.1.cross.q.kernel"), %arg26: tensor<128xf32> loc("weights.decoder.1.cross.v.bias"), %arg27: tensor<128x128xf32> loc("weights.decoder.1.cross.v.kernel"), %arg28: tensor<128xf32> loc("weights.decoder.1.down.bias"), %arg29: tensor<512x128xf32> loc("weights.decoder.1.down.kernel"), %arg30: tensor<128xf32> loc("weights.decoder.1.self.k.bias"), %arg31: tensor<128x128xf32> loc("weights.decoder.1.self.k.kernel"), %arg32: tensor<128xf32> loc("weights.decoder.1.self.out.bias"), %arg33: tensor<128x128xf32> loc("weights.decoder.1.self.out.kernel"), %arg34: tensor<128xf32> loc("weights.decoder.1.self.q.bias"), %arg35: tensor<128x128xf32> loc("weights.decoder.1.self.q.kernel"), %arg36: tensor<128xf32> loc("weights.decoder.1.self.v.bias"), %arg37: tensor<128x128xf32> loc("weights.decoder.1.self.v.kernel"), %arg38: tensor<512xf32> loc("weights.decoder.1.up.bias"), %arg39: tensor<128x512xf32> loc("weights.decoder.1.up.kernel"), %arg40: tensor<128xf32> loc("weights.encoder.down.bias"), %arg41: tensor<512x128xf32> loc("weights.encoder.down.kernel"), %arg42: tensor<128xf32> loc("weights.encoder.self.k.bias"), %arg43: tensor<128x128xf32> loc("weights.encoder.self.k.kernel"), %arg44: tensor<128xf32> loc("weights.encoder.self.out.bias"), %arg45: tensor<128x128xf32> loc("weights.encoder.self.out.kernel"), %arg46: tensor<128xf32> loc("weights.encoder.self.q.bias"), %arg47: tensor<128x128xf32> loc("weights.encoder.self.q.kernel"), %arg48: tensor<128xf32> loc("weights.encoder.self.v.bias"), %arg49: tensor<128x128xf32> loc("weights.encoder.self.v.kernel"), %arg50: tensor<512xf32> loc("weights.encoder.up.bias"), %arg51: tensor<128x512xf32> loc("weights.encoder.up.kernel"), %arg52: tensor<48x128xf32> loc("weights.positions"), %arg53: tensor<1000x128xf32> loc("weights.tokens"), %arg54: tensor<2x48xi32> loc("source"), %arg55: tensor<2x48xi32> loc("source_mask"), %arg56: tensor<8x6xi32> loc("prefixes")) -> (tensor<8x1000xf32> {jax.result_info = "result[0]"}) {
    %0 = stablehlo.broadcast_in_dim %arg55, dims = [0, 3] : (tensor<2x48xi32>) -> tensor<2x1x1x48xi32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<2x1x1x48xi32>
    %2 = stablehlo.compare NE, %0, %1, SIGNED : (tensor<2x1x1x48xi32>, tensor<2x1x1x48xi32>) -> tensor<2x1x1x48xi1>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<2x48xi32>
    %4 = stablehlo.compare LT, %arg54, %3, SIGNED : (tensor<2x48xi32>, tensor<2x48xi32>) -> tensor<2x48xi1>
    %c_1 = stablehlo.constant dense<1000> : tensor<i32>
    %5 = stablehlo.broadcast_in_dim %c_1, dims = [] : (tensor<i32>) -> tensor<2x48xi32>
    %6 = stablehlo.add %arg54, %5 : tensor<2x48xi32>
    %7 = stablehlo.select %4, %6, %arg54 : tensor<2x48xi1>, tensor<2x48xi32>
    %8 = stablehlo.broadcast_in_dim %7, dims = [0, 1] : (tensor<2x48xi32>) -> tensor<2x48x1xi32>
    %9 = "stablehlo.gather"(%arg53, %8) <{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, indices_are_sorted = false, slice_sizes = array<i64: 1, 128>}> : (tensor<1000x128xf32>, tensor<2x48x1xi32>) -> tensor<2x48x128xf32>
    %10 = stablehlo.broadcast_in_dim %arg52, dims = [1, 2] : (tensor<48x128xf32>) -> tensor<1x48x128xf32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1, 2] : (tensor<1x48x128xf32>) -> tensor<2x48x128xf32>
    %12 = stablehlo.add %9, %11 : tensor<2x48x128xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %13 = stablehlo.reduce(%12 init: %cst) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_2 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %15 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %16 = stablehlo.divide %14, %15 : tensor<2x48x1xf32>
    %17 = stablehlo.broadcast_in_dim %16, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %18 = stablehlo.subtract %12, %17 : tensor<2x48x128xf32>
    %19 = chlo.square %18 : tensor<2x48x128xf32> -> tensor<2x48x128xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %20 = stablehlo.reduce(%19 init: %cst_3) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %21 = stablehlo.broadcast_in_dim %20, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_4 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %22 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %23 = stablehlo.divide %21, %22 : tensor<2x48x1xf32>
    %cst_5 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %24 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %25 = stablehlo.add %23, %24 : tensor<2x48x1xf32>
    %26 = stablehlo.rsqrt %25 : tensor<2x48x1xf32>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %28 = stablehlo.multiply %18, %27 : tensor<2x48x128xf32>
    %29 = stablehlo.dot_general %28, %arg47, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x128xf32>, tensor<128x128xf32>) -> tensor<2x48x128xf32>
    %30 = stablehlo.broadcast_in_dim %arg46, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %31 = stablehlo.broadcast_in_dim %30, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<2x48x128xf32>
    %32 = stablehlo.add %29, %31 : tensor<2x48x128xf32>
    %33 = stablehlo.reshape %32 : (tensor<2x48x128xf32>) -> tensor<2x48x4x32xf32>
    %34 = stablehlo.transpose %33, dims = [0, 2, 1, 3] : (tensor<2x48x4x32xf32>) -> tensor<2x4x48x32xf32>
    %35 = stablehlo.dot_general %28, %arg43, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x128xf32>, tensor<128x128xf32>) -> tensor<2x48x128xf32>
    %36 = stablehlo.broadcast_in_dim %arg42, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %37 = stablehlo.broadcast_in_dim %36, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<2x48x128xf32>
    %38 = stablehlo.add %35, %37 : tensor<2x48x128xf32>
    %39 = stablehlo.reshape %38 : (tensor<2x48x128xf32>) -> tensor<2x48x4x32xf32>
    %40 = stablehlo.transpose %39, dims = [0, 2, 1, 3] : (tensor<2x48x4x32xf32>) -> tensor<2x4x48x32xf32>
    %41 = stablehlo.dot_general %28, %arg49, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x128xf32>, tensor<128x128xf32>) -> tensor<2x48x128xf32>
    %42 = stablehlo.broadcast_in_dim %arg48, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %43 = stablehlo.broadcast_in_dim %42, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<2x48x128xf32>
    %44 = stablehlo.add %41, %43 : tensor<2x48x128xf32>
    %45 = stablehlo.reshape %44 : (tensor<2x48x128xf32>) -> tensor<2x48x4x32xf32>
    %46 = stablehlo.transpose %45, dims = [0, 2, 1, 3] : (tensor<2x48x4x32xf32>) -> tensor<2x4x48x32xf32>
    %47 = stablehlo.transpose %40, dims = [0, 1, 3, 2] : (tensor<2x4x48x32xf32>) -> tensor<2x4x32x48xf32>
    %48 = stablehlo.dot_general %34, %47, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<2x4x48x32xf32>, tensor<2x4x32x48xf32>) -> tensor<2x4x48x48xf32>
    %cst_6 = stablehlo.constant dense<5.65685415> : tensor<f32>
    %49 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<2x4x48x48xf32>
    %50 = stablehlo.divide %48, %49 : tensor<2x4x48x48xf32>
    %cst_7 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_8 = stablehlo.constant dense<-1.000000e+09> : tensor<f32>
    %51 = call @_where(%2, %cst_7, %cst_8) : (tensor<2x1x1x48xi1>, tensor<f32>, tensor<f32>) -> tensor<2x1x1x48xf32>
    %52 = stablehlo.convert %51 : tensor<2x1x1x48xf32>
    %53 = stablehlo.broadcast_in_dim %52, dims = [0, 1, 2, 3] : (tensor<2x1x1x48xf32>) -> tensor<2x4x48x48xf32>
    %54 = stablehlo.add %50, %53 : tensor<2x4x48x48xf32>
    %cst_9 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %55 = stablehlo.reduce(%54 init: %cst_9) applies stablehlo.maximum across dimensions = [3] : (tensor<2x4x48x48xf32>, tensor<f32>) -> tensor<2x4x48xf32>
    %cst_10 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %56 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<2x4x48xf32>
    %57 = stablehlo.maximum %56, %55 : tensor<2x4x48xf32>
    %58 = stablehlo.broadcast_in_dim %57, dims = [0, 1, 2] : (tensor<2x4x48xf32>) -> tensor<2x4x48x1xf32>
    %59 = stablehlo.broadcast_in_dim %58, dims = [0, 1, 2, 3] : (tensor<2x4x48x1xf32>) -> tensor<2x4x48x48xf32>
    %60 = stablehlo.subtract %54, %59 : tensor<2x4x48x48xf32>
    %61 = stablehlo.exponential %60 : tensor<2x4x48x48xf32>
    %cst_11 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %62 = stablehlo.reduce(%61 init: %cst_11) applies stablehlo.add across dimensions = [3] : (tensor<2x4x48x48xf32>, tensor<f32>) -> tensor<2x4x48xf32>
    %63 = stablehlo.broadcast_in_dim %62, dims = [0, 1, 2] : (tensor<2x4x48xf32>) -> tensor<2x4x48x1xf32>
    %64 = stablehlo.broadcast_in_dim %63, dims = [0, 1, 2, 3] : (tensor<2x4x48x1xf32>) -> tensor<2x4x48x48xf32>
    %65 = stablehlo.divide %61, %64 : tensor<2x4x48x48xf32>
    %66 = stablehlo.dot_general %65, %46, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<2x4x48x48xf32>, tensor<2x4x48x32xf32>) -> tensor<2x4x48x32xf32>
    %67 = stablehlo.transpose %66, dims = [0, 2, 1, 3] : (tensor<2x4x48x32xf32>) -> tensor<2x48x4x32xf32>
    %68 = stablehlo.reshape %67 : (tensor<2x48x4x32xf32>) -> tensor<2x48x128xf32>
    %69 = stablehlo.dot_general %68, %arg45, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x128xf32>, tensor<128x128xf32>) -> tensor<2x48x128xf32>
    %70 = stablehlo.broadcast_in_dim %arg44, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %71 = stablehlo.broadcast_in_dim %70, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<2x48x128xf32>
    %72 = stablehlo.add %69, %71 : tensor<2x48x128xf32>
    %73 = stablehlo.add %28, %72 : tensor<2x48x128xf32>
    %cst_12 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %74 = stablehlo.reduce(%73 init: %cst_12) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %75 = stablehlo.broadcast_in_dim %74, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_13 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %76 = stablehlo.broadcast_in_dim %cst_13, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %77 = stablehlo.divide %75, %76 : tensor<2x48x1xf32>
    %78 = stablehlo.broadcast_in_dim %77, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %79 = stablehlo.subtract %73, %78 : tensor<2x48x128xf32>
    %80 = chlo.square %79 : tensor<2x48x128xf32> -> tensor<2x48x128xf32>
    %cst_14 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %81 = stablehlo.reduce(%80 init: %cst_14) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %82 = stablehlo.broadcast_in_dim %81, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_15 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %83 = stablehlo.broadcast_in_dim %cst_15, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %84 = stablehlo.divide %82, %83 : tensor<2x48x1xf32>
    %cst_16 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %85 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %86 = stablehlo.add %84, %85 : tensor<2x48x1xf32>
    %87 = stablehlo.rsqrt %86 : tensor<2x48x1xf32>
    %88 = stablehlo.broadcast_in_dim %87, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %89 = stablehlo.multiply %79, %88 : tensor<2x48x128xf32>
    %90 = stablehlo.dot_general %89, %arg51, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x128xf32>, tensor<128x512xf32>) -> tensor<2x48x512xf32>
    %91 = stablehlo.broadcast_in_dim %arg50, dims = [2] : (tensor<512xf32>) -> tensor<1x1x512xf32>
    %92 = stablehlo.broadcast_in_dim %91, dims = [0, 1, 2] : (tensor<1x1x512xf32>) -> tensor<2x48x512xf32>
    %93 = stablehlo.add %90, %92 : tensor<2x48x512xf32>
    %94 = stablehlo.multiply %93, %93 : tensor<2x48x512xf32>
    %95 = stablehlo.multiply %94, %93 : tensor<2x48x512xf32>
    %cst_17 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %96 = stablehlo.broadcast_in_dim %cst_17, dims = [] : (tensor<f32>) -> tensor<2x48x512xf32>
    %97 = stablehlo.multiply %96, %95 : tensor<2x48x512xf32>
    %98 = stablehlo.add %93, %97 : tensor<2x48x512xf32>
    %cst_18 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %99 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<2x48x512xf32>
    %100 = stablehlo.multiply %99, %98 : tensor<2x48x512xf32>
    %101 = stablehlo.tanh %100 : tensor<2x48x512xf32>
    %cst_19 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %102 = stablehlo.broadcast_in_dim %cst_19, dims = [] : (tensor<f32>) -> tensor<2x48x512xf32>
    %103 = stablehlo.add %102, %101 : tensor<2x48x512xf32>
    %cst_20 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %104 = stablehlo.broadcast_in_dim %cst_20, dims = [] : (tensor<f32>) -> tensor<2x48x512xf32>
    %105 = stablehlo.multiply %104, %103 : tensor<2x48x512xf32>
    %106 = stablehlo.multiply %93, %105 : tensor<2x48x512xf32>
    %107 = stablehlo.dot_general %106, %arg41, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x48x512xf32>, tensor<512x128xf32>) -> tensor<2x48x128xf32>
    %108 = stablehlo.broadcast_in_dim %arg40, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %109 = stablehlo.broadcast_in_dim %108, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<2x48x128xf32>
    %110 = stablehlo.add %107, %109 : tensor<2x48x128xf32>
    %111 = stablehlo.add %89, %110 : tensor<2x48x128xf32>
    %cst_21 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %112 = stablehlo.reduce(%111 init: %cst_21) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %113 = stablehlo.broadcast_in_dim %112, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_22 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %114 = stablehlo.broadcast_in_dim %cst_22, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %115 = stablehlo.divide %113, %114 : tensor<2x48x1xf32>
    %116 = stablehlo.broadcast_in_dim %115, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %117 = stablehlo.subtract %111, %116 : tensor<2x48x128xf32>
    %118 = chlo.square %117 : tensor<2x48x128xf32> -> tensor<2x48x128xf32>
    %cst_23 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %119 = stablehlo.reduce(%118 init: %cst_23) applies stablehlo.add across dimensions = [2] : (tensor<2x48x128xf32>, tensor<f32>) -> tensor<2x48xf32>
    %120 = stablehlo.broadcast_in_dim %119, dims = [0, 1] : (tensor<2x48xf32>) -> tensor<2x48x1xf32>
    %cst_24 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %121 = stablehlo.broadcast_in_dim %cst_24, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %122 = stablehlo.divide %120, %121 : tensor<2x48x1xf32>
    %cst_25 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %123 = stablehlo.broadcast_in_dim %cst_25, dims = [] : (tensor<f32>) -> tensor<2x48x1xf32>
    %124 = stablehlo.add %122, %123 : tensor<2x48x1xf32>
    %125 = stablehlo.rsqrt %124 : tensor<2x48x1xf32>
    %126 = stablehlo.broadcast_in_dim %125, dims = [0, 1, 2] : (tensor<2x48x1xf32>) -> tensor<2x48x128xf32>
    %127 = stablehlo.multiply %117, %126 : tensor<2x48x128xf32>
    %128 = stablehlo.broadcast_in_dim %127, dims = [0, 2, 3] : (tensor<2x48x128xf32>) -> tensor<2x4x48x128xf32>
    %129 = stablehlo.reshape %128 : (tensor<2x4x48x128xf32>) -> tensor<8x48x128xf32>
    %130 = stablehlo.broadcast_in_dim %2, dims = [0, 2, 3, 4] : (tensor<2x1x1x48xi1>) -> tensor<2x4x1x1x48xi1>
    %131 = stablehlo.reshape %130 : (tensor<2x4x1x1x48xi1>) -> tensor<8x1x1x48xi1>
    %c_26 = stablehlo.constant dense<0> : tensor<i32>
    %132 = stablehlo.broadcast_in_dim %c_26, dims = [] : (tensor<i32>) -> tensor<8x6xi32>
    %133 = stablehlo.compare LT, %arg56, %132, SIGNED : (tensor<8x6xi32>, tensor<8x6xi32>) -> tensor<8x6xi1>
    %c_27 = stablehlo.constant dense<1000> : tensor<i32>
    %134 = stablehlo.broadcast_in_dim %c_27, dims = [] : (tensor<i32>) -> tensor<8x6xi32>
    %135 = stablehlo.add %arg56, %134 : tensor<8x6xi32>
    %136 = stablehlo.select %133, %135, %arg56 : tensor<8x6xi1>, tensor<8x6xi32>
    %137 = stablehlo.broadcast_in_dim %136, dims = [0, 1] : (tensor<8x6xi32>) -> tensor<8x6x1xi32>
    %138 = "stablehlo.gather"(%arg53, %137) <{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, indices_are_sorted = false, slice_sizes = array<i64: 1, 128>}> : (tensor<1000x128xf32>, tensor<8x6x1xi32>) -> tensor<8x6x128xf32>
    %139 = stablehlo.slice %arg52 [0:6, 0:128] : (tensor<48x128xf32>) -> tensor<6x128xf32>
    %140 = stablehlo.broadcast_in_dim %139, dims = [1, 2] : (tensor<6x128xf32>) -> tensor<1x6x128xf32>
    %141 = stablehlo.broadcast_in_dim %140, dims = [0, 1, 2] : (tensor<1x6x128xf32>) -> tensor<8x6x128xf32>
    %142 = stablehlo.add %138, %141 : tensor<8x6x128xf32>
    %cst_28 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %143 = stablehlo.reduce(%142 init: %cst_28) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %144 = stablehlo.broadcast_in_dim %143, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_29 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %145 = stablehlo.broadcast_in_dim %cst_29, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %146 = stablehlo.divide %144, %145 : tensor<8x6x1xf32>
    %147 = stablehlo.broadcast_in_dim %146, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %148 = stablehlo.subtract %142, %147 : tensor<8x6x128xf32>
    %149 = chlo.square %148 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_30 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %150 = stablehlo.reduce(%149 init: %cst_30) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %151 = stablehlo.broadcast_in_dim %150, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_31 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %152 = stablehlo.broadcast_in_dim %cst_31, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %153 = stablehlo.divide %151, %152 : tensor<8x6x1xf32>
    %cst_32 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %154 = stablehlo.broadcast_in_dim %cst_32, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %155 = stablehlo.add %153, %154 : tensor<8x6x1xf32>
    %156 = stablehlo.rsqrt %155 : tensor<8x6x1xf32>
    %157 = stablehlo.broadcast_in_dim %156, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %158 = stablehlo.multiply %148, %157 : tensor<8x6x128xf32>
    %159 = stablehlo.iota dim = 0 : tensor<6x6xi32>
    %c_33 = stablehlo.constant dense<0> : tensor<i32>
    %160 = stablehlo.broadcast_in_dim %c_33, dims = [] : (tensor<i32>) -> tensor<6x6xi32>
    %161 = stablehlo.add %159, %160 : tensor<6x6xi32>
    %162 = stablehlo.iota dim = 1 : tensor<6x6xi32>
    %163 = stablehlo.compare GE, %161, %162, SIGNED : (tensor<6x6xi32>, tensor<6x6xi32>) -> tensor<6x6xi1>
    %164 = stablehlo.dot_general %158, %arg15, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %165 = stablehlo.broadcast_in_dim %arg14, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %166 = stablehlo.broadcast_in_dim %165, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %167 = stablehlo.add %164, %166 : tensor<8x6x128xf32>
    %168 = stablehlo.reshape %167 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %169 = stablehlo.transpose %168, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %170 = stablehlo.dot_general %158, %arg11, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %171 = stablehlo.broadcast_in_dim %arg10, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %172 = stablehlo.broadcast_in_dim %171, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %173 = stablehlo.add %170, %172 : tensor<8x6x128xf32>
    %174 = stablehlo.reshape %173 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %175 = stablehlo.transpose %174, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %176 = stablehlo.dot_general %158, %arg17, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %177 = stablehlo.broadcast_in_dim %arg16, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %178 = stablehlo.broadcast_in_dim %177, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %179 = stablehlo.add %176, %178 : tensor<8x6x128xf32>
    %180 = stablehlo.reshape %179 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %181 = stablehlo.transpose %180, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %182 = stablehlo.transpose %175, dims = [0, 1, 3, 2] : (tensor<8x4x6x32xf32>) -> tensor<8x4x32x6xf32>
    %183 = stablehlo.dot_general %169, %182, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x32xf32>, tensor<8x4x32x6xf32>) -> tensor<8x4x6x6xf32>
    %cst_34 = stablehlo.constant dense<5.65685415> : tensor<f32>
    %184 = stablehlo.broadcast_in_dim %cst_34, dims = [] : (tensor<f32>) -> tensor<8x4x6x6xf32>
    %185 = stablehlo.divide %183, %184 : tensor<8x4x6x6xf32>
    %cst_35 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_36 = stablehlo.constant dense<-1.000000e+09> : tensor<f32>
    %186 = call @_where_0(%163, %cst_35, %cst_36) : (tensor<6x6xi1>, tensor<f32>, tensor<f32>) -> tensor<6x6xf32>
    %187 = stablehlo.convert %186 : tensor<6x6xf32>
    %188 = stablehlo.broadcast_in_dim %187, dims = [2, 3] : (tensor<6x6xf32>) -> tensor<1x1x6x6xf32>
    %189 = stablehlo.broadcast_in_dim %188, dims = [0, 1, 2, 3] : (tensor<1x1x6x6xf32>) -> tensor<8x4x6x6xf32>
    %190 = stablehlo.add %185, %189 : tensor<8x4x6x6xf32>
    %cst_37 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %191 = stablehlo.reduce(%190 init: %cst_37) applies stablehlo.maximum across dimensions = [3] : (tensor<8x4x6x6xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %cst_38 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %192 = stablehlo.broadcast_in_dim %cst_38, dims = [] : (tensor<f32>) -> tensor<8x4x6xf32>
    %193 = stablehlo.maximum %192, %191 : tensor<8x4x6xf32>
    %194 = stablehlo.broadcast_in_dim %193, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %195 = stablehlo.broadcast_in_dim %194, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x6xf32>
    %196 = stablehlo.subtract %190, %195 : tensor<8x4x6x6xf32>
    %197 = stablehlo.exponential %196 : tensor<8x4x6x6xf32>
    %cst_39 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %198 = stablehlo.reduce(%197 init: %cst_39) applies stablehlo.add across dimensions = [3] : (tensor<8x4x6x6xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %199 = stablehlo.broadcast_in_dim %198, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %200 = stablehlo.broadcast_in_dim %199, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x6xf32>
    %201 = stablehlo.divide %197, %200 : tensor<8x4x6x6xf32>
    %202 = stablehlo.dot_general %201, %181, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x6xf32>, tensor<8x4x6x32xf32>) -> tensor<8x4x6x32xf32>
    %203 = stablehlo.transpose %202, dims = [0, 2, 1, 3] : (tensor<8x4x6x32xf32>) -> tensor<8x6x4x32xf32>
    %204 = stablehlo.reshape %203 : (tensor<8x6x4x32xf32>) -> tensor<8x6x128xf32>
    %205 = stablehlo.dot_general %204, %arg13, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %206 = stablehlo.broadcast_in_dim %arg12, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %207 = stablehlo.broadcast_in_dim %206, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %208 = stablehlo.add %205, %207 : tensor<8x6x128xf32>
    %209 = stablehlo.add %158, %208 : tensor<8x6x128xf32>
    %cst_40 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %210 = stablehlo.reduce(%209 init: %cst_40) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %211 = stablehlo.broadcast_in_dim %210, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_41 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %212 = stablehlo.broadcast_in_dim %cst_41, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %213 = stablehlo.divide %211, %212 : tensor<8x6x1xf32>
    %214 = stablehlo.broadcast_in_dim %213, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %215 = stablehlo.subtract %209, %214 : tensor<8x6x128xf32>
    %216 = chlo.square %215 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_42 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %217 = stablehlo.reduce(%216 init: %cst_42) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %218 = stablehlo.broadcast_in_dim %217, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_43 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %219 = stablehlo.broadcast_in_dim %cst_43, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %220 = stablehlo.divide %218, %219 : tensor<8x6x1xf32>
    %cst_44 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %221 = stablehlo.broadcast_in_dim %cst_44, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %222 = stablehlo.add %220, %221 : tensor<8x6x1xf32>
    %223 = stablehlo.rsqrt %222 : tensor<8x6x1xf32>
    %224 = stablehlo.broadcast_in_dim %223, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %225 = stablehlo.multiply %215, %224 : tensor<8x6x128xf32>
    %226 = stablehlo.dot_general %225, %arg5, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %227 = stablehlo.broadcast_in_dim %arg4, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %228 = stablehlo.broadcast_in_dim %227, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %229 = stablehlo.add %226, %228 : tensor<8x6x128xf32>
    %230 = stablehlo.reshape %229 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %231 = stablehlo.transpose %230, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %232 = stablehlo.dot_general %129, %arg1, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x48x128xf32>, tensor<128x128xf32>) -> tensor<8x48x128xf32>
    %233 = stablehlo.broadcast_in_dim %arg0, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %234 = stablehlo.broadcast_in_dim %233, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x48x128xf32>
    %235 = stablehlo.add %232, %234 : tensor<8x48x128xf32>
    %236 = stablehlo.reshape %235 : (tensor<8x48x128xf32>) -> tensor<8x48x4x32xf32>
    %237 = stablehlo.transpose %236, dims = [0, 2, 1, 3] : (tensor<8x48x4x32xf32>) -> tensor<8x4x48x32xf32>
    %238 = stablehlo.dot_general %129, %arg7, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x48x128xf32>, tensor<128x128xf32>) -> tensor<8x48x128xf32>
    %239 = stablehlo.broadcast_in_dim %arg6, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %240 = stablehlo.broadcast_in_dim %239, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x48x128xf32>
    %241 = stablehlo.add %238, %240 : tensor<8x48x128xf32>
    %242 = stablehlo.reshape %241 : (tensor<8x48x128xf32>) -> tensor<8x48x4x32xf32>
    %243 = stablehlo.transpose %242, dims = [0, 2, 1, 3] : (tensor<8x48x4x32xf32>) -> tensor<8x4x48x32xf32>
    %244 = stablehlo.transpose %237, dims = [0, 1, 3, 2] : (tensor<8x4x48x32xf32>) -> tensor<8x4x32x48xf32>
    %245 = stablehlo.dot_general %231, %244, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x32xf32>, tensor<8x4x32x48xf32>) -> tensor<8x4x6x48xf32>
    %cst_45 = stablehlo.constant dense<5.65685415> : tensor<f32>
    %246 = stablehlo.broadcast_in_dim %cst_45, dims = [] : (tensor<f32>) -> tensor<8x4x6x48xf32>
    %247 = stablehlo.divide %245, %246 : tensor<8x4x6x48xf32>
    %cst_46 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_47 = stablehlo.constant dense<-1.000000e+09> : tensor<f32>
    %248 = call @_where_1(%131, %cst_46, %cst_47) : (tensor<8x1x1x48xi1>, tensor<f32>, tensor<f32>) -> tensor<8x1x1x48xf32>
    %249 = stablehlo.convert %248 : tensor<8x1x1x48xf32>
    %250 = stablehlo.broadcast_in_dim %249, dims = [0, 1, 2, 3] : (tensor<8x1x1x48xf32>) -> tensor<8x4x6x48xf32>
    %251 = stablehlo.add %247, %250 : tensor<8x4x6x48xf32>
    %cst_48 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %252 = stablehlo.reduce(%251 init: %cst_48) applies stablehlo.maximum across dimensions = [3] : (tensor<8x4x6x48xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %cst_49 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %253 = stablehlo.broadcast_in_dim %cst_49, dims = [] : (tensor<f32>) -> tensor<8x4x6xf32>
    %254 = stablehlo.maximum %253, %252 : tensor<8x4x6xf32>
    %255 = stablehlo.broadcast_in_dim %254, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %256 = stablehlo.broadcast_in_dim %255, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x48xf32>
    %257 = stablehlo.subtract %251, %256 : tensor<8x4x6x48xf32>
    %258 = stablehlo.exponential %257 : tensor<8x4x6x48xf32>
    %cst_50 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %259 = stablehlo.reduce(%258 init: %cst_50) applies stablehlo.add across dimensions = [3] : (tensor<8x4x6x48xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %260 = stablehlo.broadcast_in_dim %259, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %261 = stablehlo.broadcast_in_dim %260, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x48xf32>
    %262 = stablehlo.divide %258, %261 : tensor<8x4x6x48xf32>
    %263 = stablehlo.dot_general %262, %243, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x48xf32>, tensor<8x4x48x32xf32>) -> tensor<8x4x6x32xf32>
    %264 = stablehlo.transpose %263, dims = [0, 2, 1, 3] : (tensor<8x4x6x32xf32>) -> tensor<8x6x4x32xf32>
    %265 = stablehlo.reshape %264 : (tensor<8x6x4x32xf32>) -> tensor<8x6x128xf32>
    %266 = stablehlo.dot_general %265, %arg3, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %267 = stablehlo.broadcast_in_dim %arg2, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %268 = stablehlo.broadcast_in_dim %267, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %269 = stablehlo.add %266, %268 : tensor<8x6x128xf32>
    %270 = stablehlo.add %225, %269 : tensor<8x6x128xf32>
    %cst_51 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %271 = stablehlo.reduce(%270 init: %cst_51) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %272 = stablehlo.broadcast_in_dim %271, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_52 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %273 = stablehlo.broadcast_in_dim %cst_52, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %274 = stablehlo.divide %272, %273 : tensor<8x6x1xf32>
    %275 = stablehlo.broadcast_in_dim %274, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %276 = stablehlo.subtract %270, %275 : tensor<8x6x128xf32>
    %277 = chlo.square %276 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_53 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %278 = stablehlo.reduce(%277 init: %cst_53) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %279 = stablehlo.broadcast_in_dim %278, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_54 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %280 = stablehlo.broadcast_in_dim %cst_54, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %281 = stablehlo.divide %279, %280 : tensor<8x6x1xf32>
    %cst_55 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %282 = stablehlo.broadcast_in_dim %cst_55, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %283 = stablehlo.add %281, %282 : tensor<8x6x1xf32>
    %284 = stablehlo.rsqrt %283 : tensor<8x6x1xf32>
    %285 = stablehlo.broadcast_in_dim %284, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %286 = stablehlo.multiply %276, %285 : tensor<8x6x128xf32>
    %287 = stablehlo.dot_general %286, %arg19, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x512xf32>) -> tensor<8x6x512xf32>
    %288 = stablehlo.broadcast_in_dim %arg18, dims = [2] : (tensor<512xf32>) -> tensor<1x1x512xf32>
    %289 = stablehlo.broadcast_in_dim %288, dims = [0, 1, 2] : (tensor<1x1x512xf32>) -> tensor<8x6x512xf32>
    %290 = stablehlo.add %287, %289 : tensor<8x6x512xf32>
    %291 = stablehlo.multiply %290, %290 : tensor<8x6x512xf32>
    %292 = stablehlo.multiply %291, %290 : tensor<8x6x512xf32>
    %cst_56 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %293 = stablehlo.broadcast_in_dim %cst_56, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %294 = stablehlo.multiply %293, %292 : tensor<8x6x512xf32>
    %295 = stablehlo.add %290, %294 : tensor<8x6x512xf32>
    %cst_57 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %296 = stablehlo.broadcast_in_dim %cst_57, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %297 = stablehlo.multiply %296, %295 : tensor<8x6x512xf32>
    %298 = stablehlo.tanh %297 : tensor<8x6x512xf32>
    %cst_58 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %299 = stablehlo.broadcast_in_dim %cst_58, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %300 = stablehlo.add %299, %298 : tensor<8x6x512xf32>
    %cst_59 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %301 = stablehlo.broadcast_in_dim %cst_59, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %302 = stablehlo.multiply %301, %300 : tensor<8x6x512xf32>
    %303 = stablehlo.multiply %290, %302 : tensor<8x6x512xf32>
    %304 = stablehlo.dot_general %303, %arg9, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x512xf32>, tensor<512x128xf32>) -> tensor<8x6x128xf32>
    %305 = stablehlo.broadcast_in_dim %arg8, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %306 = stablehlo.broadcast_in_dim %305, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %307 = stablehlo.add %304, %306 : tensor<8x6x128xf32>
    %308 = stablehlo.add %286, %307 : tensor<8x6x128xf32>
    %cst_60 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %309 = stablehlo.reduce(%308 init: %cst_60) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %310 = stablehlo.broadcast_in_dim %309, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_61 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %311 = stablehlo.broadcast_in_dim %cst_61, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %312 = stablehlo.divide %310, %311 : tensor<8x6x1xf32>
    %313 = stablehlo.broadcast_in_dim %312, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %314 = stablehlo.subtract %308, %313 : tensor<8x6x128xf32>
    %315 = chlo.square %314 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_62 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %316 = stablehlo.reduce(%315 init: %cst_62) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %317 = stablehlo.broadcast_in_dim %316, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_63 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %318 = stablehlo.broadcast_in_dim %cst_63, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %319 = stablehlo.divide %317, %318 : tensor<8x6x1xf32>
    %cst_64 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %320 = stablehlo.broadcast_in_dim %cst_64, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %321 = stablehlo.add %319, %320 : tensor<8x6x1xf32>
    %322 = stablehlo.rsqrt %321 : tensor<8x6x1xf32>
    %323 = stablehlo.broadcast_in_dim %322, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %324 = stablehlo.multiply %314, %323 : tensor<8x6x128xf32>
    %325 = stablehlo.iota dim = 0 : tensor<6x6xi32>
    %c_65 = stablehlo.constant dense<0> : tensor<i32>
    %326 = stablehlo.broadcast_in_dim %c_65, dims = [] : (tensor<i32>) -> tensor<6x6xi32>
    %327 = stablehlo.add %325, %326 : tensor<6x6xi32>
    %328 = stablehlo.iota dim = 1 : tensor<6x6xi32>
    %329 = stablehlo.compare GE, %327, %328, SIGNED : (tensor<6x6xi32>, tensor<6x6xi32>) -> tensor<6x6xi1>
    %330 = stablehlo.dot_general %324, %arg35, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %331 = stablehlo.broadcast_in_dim %arg34, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %332 = stablehlo.broadcast_in_dim %331, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %333 = stablehlo.add %330, %332 : tensor<8x6x128xf32>
    %334 = stablehlo.reshape %333 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %335 = stablehlo.transpose %334, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %336 = stablehlo.dot_general %324, %arg31, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %337 = stablehlo.broadcast_in_dim %arg30, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %338 = stablehlo.broadcast_in_dim %337, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %339 = stablehlo.add %336, %338 : tensor<8x6x128xf32>
    %340 = stablehlo.reshape %339 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %341 = stablehlo.transpose %340, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %342 = stablehlo.dot_general %324, %arg37, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %343 = stablehlo.broadcast_in_dim %arg36, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %344 = stablehlo.broadcast_in_dim %343, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %345 = stablehlo.add %342, %344 : tensor<8x6x128xf32>
    %346 = stablehlo.reshape %345 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %347 = stablehlo.transpose %346, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %348 = stablehlo.transpose %341, dims = [0, 1, 3, 2] : (tensor<8x4x6x32xf32>) -> tensor<8x4x32x6xf32>
    %349 = stablehlo.dot_general %335, %348, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x32xf32>, tensor<8x4x32x6xf32>) -> tensor<8x4x6x6xf32>
    %cst_66 = stablehlo.constant dense<5.65685415> : tensor<f32>
    %350 = stablehlo.broadcast_in_dim %cst_66, dims = [] : (tensor<f32>) -> tensor<8x4x6x6xf32>
    %351 = stablehlo.divide %349, %350 : tensor<8x4x6x6xf32>
    %cst_67 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_68 = stablehlo.constant dense<-1.000000e+09> : tensor<f32>
    %352 = call @_where_0(%329, %cst_67, %cst_68) : (tensor<6x6xi1>, tensor<f32>, tensor<f32>) -> tensor<6x6xf32>
    %353 = stablehlo.convert %352 : tensor<6x6xf32>
    %354 = stablehlo.broadcast_in_dim %353, dims = [2, 3] : (tensor<6x6xf32>) -> tensor<1x1x6x6xf32>
    %355 = stablehlo.broadcast_in_dim %354, dims = [0, 1, 2, 3] : (tensor<1x1x6x6xf32>) -> tensor<8x4x6x6xf32>
    %356 = stablehlo.add %351, %355 : tensor<8x4x6x6xf32>
    %cst_69 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %357 = stablehlo.reduce(%356 init: %cst_69) applies stablehlo.maximum across dimensions = [3] : (tensor<8x4x6x6xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %cst_70 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %358 = stablehlo.broadcast_in_dim %cst_70, dims = [] : (tensor<f32>) -> tensor<8x4x6xf32>
    %359 = stablehlo.maximum %358, %357 : tensor<8x4x6xf32>
    %360 = stablehlo.broadcast_in_dim %359, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %361 = stablehlo.broadcast_in_dim %360, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x6xf32>
    %362 = stablehlo.subtract %356, %361 : tensor<8x4x6x6xf32>
    %363 = stablehlo.exponential %362 : tensor<8x4x6x6xf32>
    %cst_71 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %364 = stablehlo.reduce(%363 init: %cst_71) applies stablehlo.add across dimensions = [3] : (tensor<8x4x6x6xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %365 = stablehlo.broadcast_in_dim %364, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %366 = stablehlo.broadcast_in_dim %365, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x6xf32>
    %367 = stablehlo.divide %363, %366 : tensor<8x4x6x6xf32>
    %368 = stablehlo.dot_general %367, %347, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x6xf32>, tensor<8x4x6x32xf32>) -> tensor<8x4x6x32xf32>
    %369 = stablehlo.transpose %368, dims = [0, 2, 1, 3] : (tensor<8x4x6x32xf32>) -> tensor<8x6x4x32xf32>
    %370 = stablehlo.reshape %369 : (tensor<8x6x4x32xf32>) -> tensor<8x6x128xf32>
    %371 = stablehlo.dot_general %370, %arg33, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %372 = stablehlo.broadcast_in_dim %arg32, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %373 = stablehlo.broadcast_in_dim %372, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %374 = stablehlo.add %371, %373 : tensor<8x6x128xf32>
    %375 = stablehlo.add %324, %374 : tensor<8x6x128xf32>
    %cst_72 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %376 = stablehlo.reduce(%375 init: %cst_72) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %377 = stablehlo.broadcast_in_dim %376, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_73 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %378 = stablehlo.broadcast_in_dim %cst_73, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %379 = stablehlo.divide %377, %378 : tensor<8x6x1xf32>
    %380 = stablehlo.broadcast_in_dim %379, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %381 = stablehlo.subtract %375, %380 : tensor<8x6x128xf32>
    %382 = chlo.square %381 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_74 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %383 = stablehlo.reduce(%382 init: %cst_74) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %384 = stablehlo.broadcast_in_dim %383, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_75 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %385 = stablehlo.broadcast_in_dim %cst_75, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %386 = stablehlo.divide %384, %385 : tensor<8x6x1xf32>
    %cst_76 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %387 = stablehlo.broadcast_in_dim %cst_76, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %388 = stablehlo.add %386, %387 : tensor<8x6x1xf32>
    %389 = stablehlo.rsqrt %388 : tensor<8x6x1xf32>
    %390 = stablehlo.broadcast_in_dim %389, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %391 = stablehlo.multiply %381, %390 : tensor<8x6x128xf32>
    %392 = stablehlo.dot_general %391, %arg25, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %393 = stablehlo.broadcast_in_dim %arg24, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %394 = stablehlo.broadcast_in_dim %393, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %395 = stablehlo.add %392, %394 : tensor<8x6x128xf32>
    %396 = stablehlo.reshape %395 : (tensor<8x6x128xf32>) -> tensor<8x6x4x32xf32>
    %397 = stablehlo.transpose %396, dims = [0, 2, 1, 3] : (tensor<8x6x4x32xf32>) -> tensor<8x4x6x32xf32>
    %398 = stablehlo.dot_general %129, %arg21, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x48x128xf32>, tensor<128x128xf32>) -> tensor<8x48x128xf32>
    %399 = stablehlo.broadcast_in_dim %arg20, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %400 = stablehlo.broadcast_in_dim %399, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x48x128xf32>
    %401 = stablehlo.add %398, %400 : tensor<8x48x128xf32>
    %402 = stablehlo.reshape %401 : (tensor<8x48x128xf32>) -> tensor<8x48x4x32xf32>
    %403 = stablehlo.transpose %402, dims = [0, 2, 1, 3] : (tensor<8x48x4x32xf32>) -> tensor<8x4x48x32xf32>
    %404 = stablehlo.dot_general %129, %arg27, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x48x128xf32>, tensor<128x128xf32>) -> tensor<8x48x128xf32>
    %405 = stablehlo.broadcast_in_dim %arg26, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %406 = stablehlo.broadcast_in_dim %405, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x48x128xf32>
    %407 = stablehlo.add %404, %406 : tensor<8x48x128xf32>
    %408 = stablehlo.reshape %407 : (tensor<8x48x128xf32>) -> tensor<8x48x4x32xf32>
    %409 = stablehlo.transpose %408, dims = [0, 2, 1, 3] : (tensor<8x48x4x32xf32>) -> tensor<8x4x48x32xf32>
    %410 = stablehlo.transpose %403, dims = [0, 1, 3, 2] : (tensor<8x4x48x32xf32>) -> tensor<8x4x32x48xf32>
    %411 = stablehlo.dot_general %397, %410, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x32xf32>, tensor<8x4x32x48xf32>) -> tensor<8x4x6x48xf32>
    %cst_77 = stablehlo.constant dense<5.65685415> : tensor<f32>
    %412 = stablehlo.broadcast_in_dim %cst_77, dims = [] : (tensor<f32>) -> tensor<8x4x6x48xf32>
    %413 = stablehlo.divide %411, %412 : tensor<8x4x6x48xf32>
    %cst_78 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %cst_79 = stablehlo.constant dense<-1.000000e+09> : tensor<f32>
    %414 = call @_where_1(%131, %cst_78, %cst_79) : (tensor<8x1x1x48xi1>, tensor<f32>, tensor<f32>) -> tensor<8x1x1x48xf32>
    %415 = stablehlo.convert %414 : tensor<8x1x1x48xf32>
    %416 = stablehlo.broadcast_in_dim %415, dims = [0, 1, 2, 3] : (tensor<8x1x1x48xf32>) -> tensor<8x4x6x48xf32>
    %417 = stablehlo.add %413, %416 : tensor<8x4x6x48xf32>
    %cst_80 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %418 = stablehlo.reduce(%417 init: %cst_80) applies stablehlo.maximum across dimensions = [3] : (tensor<8x4x6x48xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %cst_81 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %419 = stablehlo.broadcast_in_dim %cst_81, dims = [] : (tensor<f32>) -> tensor<8x4x6xf32>
    %420 = stablehlo.maximum %419, %418 : tensor<8x4x6xf32>
    %421 = stablehlo.broadcast_in_dim %420, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %422 = stablehlo.broadcast_in_dim %421, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x48xf32>
    %423 = stablehlo.subtract %417, %422 : tensor<8x4x6x48xf32>
    %424 = stablehlo.exponential %423 : tensor<8x4x6x48xf32>
    %cst_82 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %425 = stablehlo.reduce(%424 init: %cst_82) applies stablehlo.add across dimensions = [3] : (tensor<8x4x6x48xf32>, tensor<f32>) -> tensor<8x4x6xf32>
    %426 = stablehlo.broadcast_in_dim %425, dims = [0, 1, 2] : (tensor<8x4x6xf32>) -> tensor<8x4x6x1xf32>
    %427 = stablehlo.broadcast_in_dim %426, dims = [0, 1, 2, 3] : (tensor<8x4x6x1xf32>) -> tensor<8x4x6x48xf32>
    %428 = stablehlo.divide %424, %427 : tensor<8x4x6x48xf32>
    %429 = stablehlo.dot_general %428, %409, batching_dims = [0, 1] x [0, 1], contracting_dims = [3] x [2], precision = [DEFAULT, DEFAULT] : (tensor<8x4x6x48xf32>, tensor<8x4x48x32xf32>) -> tensor<8x4x6x32xf32>
    %430 = stablehlo.transpose %429, dims = [0, 2, 1, 3] : (tensor<8x4x6x32xf32>) -> tensor<8x6x4x32xf32>
    %431 = stablehlo.reshape %430 : (tensor<8x6x4x32xf32>) -> tensor<8x6x128xf32>
    %432 = stablehlo.dot_general %431, %arg23, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x128xf32>) -> tensor<8x6x128xf32>
    %433 = stablehlo.broadcast_in_dim %arg22, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %434 = stablehlo.broadcast_in_dim %433, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %435 = stablehlo.add %432, %434 : tensor<8x6x128xf32>
    %436 = stablehlo.add %391, %435 : tensor<8x6x128xf32>
    %cst_83 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %437 = stablehlo.reduce(%436 init: %cst_83) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %438 = stablehlo.broadcast_in_dim %437, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_84 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %439 = stablehlo.broadcast_in_dim %cst_84, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %440 = stablehlo.divide %438, %439 : tensor<8x6x1xf32>
    %441 = stablehlo.broadcast_in_dim %440, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %442 = stablehlo.subtract %436, %441 : tensor<8x6x128xf32>
    %443 = chlo.square %442 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_85 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %444 = stablehlo.reduce(%443 init: %cst_85) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %445 = stablehlo.broadcast_in_dim %444, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_86 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %446 = stablehlo.broadcast_in_dim %cst_86, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %447 = stablehlo.divide %445, %446 : tensor<8x6x1xf32>
    %cst_87 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %448 = stablehlo.broadcast_in_dim %cst_87, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %449 = stablehlo.add %447, %448 : tensor<8x6x1xf32>
    %450 = stablehlo.rsqrt %449 : tensor<8x6x1xf32>
    %451 = stablehlo.broadcast_in_dim %450, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %452 = stablehlo.multiply %442, %451 : tensor<8x6x128xf32>
    %453 = stablehlo.dot_general %452, %arg39, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x128xf32>, tensor<128x512xf32>) -> tensor<8x6x512xf32>
    %454 = stablehlo.broadcast_in_dim %arg38, dims = [2] : (tensor<512xf32>) -> tensor<1x1x512xf32>
    %455 = stablehlo.broadcast_in_dim %454, dims = [0, 1, 2] : (tensor<1x1x512xf32>) -> tensor<8x6x512xf32>
    %456 = stablehlo.add %453, %455 : tensor<8x6x512xf32>
    %457 = stablehlo.multiply %456, %456 : tensor<8x6x512xf32>
    %458 = stablehlo.multiply %457, %456 : tensor<8x6x512xf32>
    %cst_88 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %459 = stablehlo.broadcast_in_dim %cst_88, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %460 = stablehlo.multiply %459, %458 : tensor<8x6x512xf32>
    %461 = stablehlo.add %456, %460 : tensor<8x6x512xf32>
    %cst_89 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %462 = stablehlo.broadcast_in_dim %cst_89, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %463 = stablehlo.multiply %462, %461 : tensor<8x6x512xf32>
    %464 = stablehlo.tanh %463 : tensor<8x6x512xf32>
    %cst_90 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %465 = stablehlo.broadcast_in_dim %cst_90, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %466 = stablehlo.add %465, %464 : tensor<8x6x512xf32>
    %cst_91 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %467 = stablehlo.broadcast_in_dim %cst_91, dims = [] : (tensor<f32>) -> tensor<8x6x512xf32>
    %468 = stablehlo.multiply %467, %466 : tensor<8x6x512xf32>
    %469 = stablehlo.multiply %456, %468 : tensor<8x6x512xf32>
    %470 = stablehlo.dot_general %469, %arg29, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x6x512xf32>, tensor<512x128xf32>) -> tensor<8x6x128xf32>
    %471 = stablehlo.broadcast_in_dim %arg28, dims = [2] : (tensor<128xf32>) -> tensor<1x1x128xf32>
    %472 = stablehlo.broadcast_in_dim %471, dims = [0, 1, 2] : (tensor<1x1x128xf32>) -> tensor<8x6x128xf32>
    %473 = stablehlo.add %470, %472 : tensor<8x6x128xf32>
    %474 = stablehlo.add %452, %473 : tensor<8x6x128xf32>
    %cst_92 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %475 = stablehlo.reduce(%474 init: %cst_92) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %476 = stablehlo.broadcast_in_dim %475, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_93 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %477 = stablehlo.broadcast_in_dim %cst_93, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %478 = stablehlo.divide %476, %477 : tensor<8x6x1xf32>
    %479 = stablehlo.broadcast_in_dim %478, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %480 = stablehlo.subtract %474, %479 : tensor<8x6x128xf32>
    %481 = chlo.square %480 : tensor<8x6x128xf32> -> tensor<8x6x128xf32>
    %cst_94 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %482 = stablehlo.reduce(%481 init: %cst_94) applies stablehlo.add across dimensions = [2] : (tensor<8x6x128xf32>, tensor<f32>) -> tensor<8x6xf32>
    %483 = stablehlo.broadcast_in_dim %482, dims = [0, 1] : (tensor<8x6xf32>) -> tensor<8x6x1xf32>
    %cst_95 = stablehlo.constant dense<1.280000e+02> : tensor<f32>
    %484 = stablehlo.broadcast_in_dim %cst_95, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %485 = stablehlo.divide %483, %484 : tensor<8x6x1xf32>
    %cst_96 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
    %486 = stablehlo.broadcast_in_dim %cst_96, dims = [] : (tensor<f32>) -> tensor<8x6x1xf32>
    %487 = stablehlo.add %485, %486 : tensor<8x6x1xf32>
    %488 = stablehlo.rsqrt %487 : tensor<8x6x1xf32>
    %489 = stablehlo.broadcast_in_dim %488, dims = [0, 1, 2] : (tensor<8x6x1xf32>) -> tensor<8x6x128xf32>
    %490 = stablehlo.multiply %480, %489 : tensor<8x6x128xf32>
    %491 = stablehlo.slice %490 [0:8, 5:6, 0:128] : (tensor<8x6x128xf32>) -> tensor<8x1x128xf32>
    %492 = stablehlo.reshape %491 : (tensor<8x1x128xf32>) -> tensor<8x128xf32>
    %493 = stablehlo.transpose %arg53, dims = [1, 0] : (tensor<1000x128xf32>) -> tensor<128x1000xf32>
    %494 = stablehlo.dot_general %492, %493, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x128xf32>, tensor<128x1000xf32>) -> tensor<8x1000xf32>
    %495 = call @log_softmax(%494) : (tensor<8x1000xf32>) -> tensor<8x1000xf32>
    return %495 : tensor<8x1000xf32>
  }
  func.func private @_where(%arg0: tensor<2x1x1x48xi1>, %arg1: tensor<f32>, %arg2: tensor<f32>) -> tensor<2x1x1x48xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<2x1x1x48xf32>
    %1 = stablehlo.broadcast_in_dim %arg2, dims = [] : (tensor<f32>) -> tensor<2x1x1x48xf32>
    %2 = stablehlo.select %arg0, %0, %1 : tensor<2x1x1x48xi1>, tensor<2x1x1x48xf32>
    return %2 : tensor<2x1x1x48xf32>
  }
  func.func private @_where_0(%arg0: tensor<6x6xi1>, %arg1: tensor<f32>, %arg2: tensor<f32>) -> tensor<6x6xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<6x6xf32>
    %1 = stablehlo.broadcast_in_dim %arg2, dims = [] : (tensor<f32>) -> tensor<6x6xf32>
    %2 = stablehlo.select %arg0, %0, %1 : tensor<6x6xi1>, tensor<6x6xf32>
    return %2 : tensor<6x6xf32>
  }
  func.func private @_where_1(%arg0: tensor<8x1x1x48xi1>, %arg1: tensor<f32>, %arg2: tensor<f32>) -> tensor<8x1x1x48xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<f32>) -> tensor<8x1x1x48xf32>
    %1 = stablehlo.broadcast_in_dim %arg2, dims = [] : (tensor<f32>) -> tensor<8x1x1x48xf32>
    %2 = stablehlo.select %arg0, %0, %1 : tensor<8x1x1x48xi1>, tensor<8x1x1x48xf32>
    return %2 : tensor<8x1x1x48xf32>
  }
  func.func private @log_softmax(%arg0: tensor<8x1000xf32>) -> tensor<8x1000xf32> {
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<8x1000xf32>, tensor<f32>) -> tensor<8xf32>
    %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<8xf32>
    %2 = stablehlo.maximum %1, %0 : tensor<8xf32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<8xf32>) -> tensor<8x1xf32>
    %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<8x1xf32>) -> tensor<8x1000xf32>
    %5 = stablehlo.subtract %arg0, %4 : tensor<8x1000xf32>
    %6 = stablehlo.exponential %5 : tensor<8x1000xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %7 = stablehlo.reduce(%6 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<8x1000xf32>, tensor<f32>) -> tensor<8xf32>
    %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<8xf32>) -> tensor<8x1xf32>
    %9 = stablehlo.log %8 : tensor<8x1xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<8x1xf32>) -> tensor<8x1000xf32>
    %11 = stablehlo.subtract %5, %10 : tensor<8x1000xf32>
    return %11 : tensor<8x1000xf32>
  }
}
