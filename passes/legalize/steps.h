// The parts of legalization.

#ifndef GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
#define GEMMSMITH_PASSES_LEGALIZE_STEPS_H_

#include <cstdint>

#include "ir/stablehlo/input_ops.h"
#include "mlir/IR/BuiltinOps.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith::legalize {

using Dimensions = llvm::SmallVector<int64_t>;
using Values = llvm::SmallVector<mlir::Value>;

inline mlir::Value Scalar(GraphBuilder& builder, mlir::Type element, double number) {
  return builder.Splat(mlir::RankedTensorType::get({}, element), number);
}

// Inlines every call and takes every tuple apart. Only public functions remain.
void InlineAndFlatten(mlir::ModuleOp module);

// Both return what replaces the op's results, and need operands that have been promoted.
Values ExpandConvolution(stablehlo::ConvolutionOp op);
Values ExpandReduceWindow(stablehlo::ReduceWindowOp op);

// A view of windows doubles the rank, and later passes take a rank of 24.
inline constexpr int kMaxWindowedRank = 12;

}  // namespace gemmsmith::legalize

#endif  // GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
