// Applies a scalar function, such as a GEMM's epilogue, to a tile of a matrix.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_FUNCTION_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_FUNCTION_H_

#include "absl/status/status.h"
#include "mlir/IR/BuiltinOps.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// Adds to `module` the function
//
//   void name(const Acc* tile, int64_t tile_row_stride, Out* out, int64_t out_row_stride,
//             int64_t rows, int64_t columns, const void* const* inputs,
//             const int64_t* input_row_strides)
//
// Acc and Out are the types of the scalar function's first argument and result. Strides count
// elements. Each of `inputs` points at the input's element for the tile's first one; their types
// and column strides are taken from `function`. `tile` and `out` may be the same memory.
//
// Loads the dialects that it needs into the module's context.
absl::Status EmitTileFunction(mlir::ModuleOp module, llvm::StringRef name,
                              const proto::ScalarFunction& function, int vector_bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_FUNCTION_H_
