// Moves elementwise ops into and out of the scalar regions of gemm and attention ops.

#ifndef GEMMSMITH_PASSES_REWRITING_SCALAR_FUNCTION_H_
#define GEMMSMITH_PASSES_REWRITING_SCALAR_FUNCTION_H_

#include "llvm/ADT/SmallVector.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith {

// Fills `region` with rank-0 copies of `ops`, which are elementwise and in order, and yields the
// last as an element of type `result`. The first arguments have type `argument` and, once
// converted, stand for `sources`. Splats become constants. Returns what the others stand for.
llvm::SmallVector<mlir::Value> OutlineScalarFunction(mlir::Region& region,
                                                     llvm::ArrayRef<mlir::Value> sources,
                                                     llvm::ArrayRef<mlir::Operation*> ops,
                                                     mlir::Type argument, mlir::Type result);

// Computes the region on whole tensors of one shape.
mlir::Value InlineScalarFunction(GraphBuilder& builder, mlir::Region& region, mlir::Value first,
                                 mlir::ValueRange inputs);

// Computes the rest of `gemm` from `sum`, which holds `alpha * A.B` and the addends not asked for.
mlir::Value FinishGemm(GraphBuilder& builder, GemmOp gemm, mlir::Value sum, bool add_c = true,
                       bool add_bias = true);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_SCALAR_FUNCTION_H_
