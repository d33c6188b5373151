// The parts of legalization.

#ifndef GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
#define GEMMSMITH_PASSES_LEGALIZE_STEPS_H_

#include <cstdint>

#include "ir/stablehlo/input_ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith::legalize {

using Dimensions = llvm::SmallVector<int64_t>;
using Values = llvm::SmallVector<mlir::Value>;
using Window = llvm::SmallVector<stablehlo::WindowDimension>;

inline mlir::Value Reverse(GraphBuilder& builder, mlir::Value value,
                           llvm::ArrayRef<int64_t> dimensions) {
  return dimensions.empty() ? value : builder.Create<stablehlo::ReverseOp>(value, dimensions);
}

// The result has the position along every dimension, and then the tap along each where the window
// is longer than 1. There must be at least one position, unless the input is empty.
mlir::Value ViewWindows(GraphBuilder& builder, const Window& window, mlir::Value input,
                        mlir::Value padding);

// Inlines every call and takes every tuple apart. Only public functions remain.
void InlineAndFlatten(mlir::ModuleOp module);

void PutChannelsLast(mlir::func::FuncOp function);

// These return what replaces the op's results, and need operands that have been promoted.
Values ExpandConvolution(stablehlo::ConvolutionOp op);
Values ExpandReduceWindow(stablehlo::ReduceWindowOp op);
// Empty unless the window is that of a running reduction, in either direction.
Values ExpandRunningReduction(stablehlo::ReduceWindowOp op);

// Empty unless the op factorises or solves matrices that are too large for one kernel, or empty.
Values ExpandLargeMatrices(mlir::Operation* op);

// A view of windows doubles the rank.
inline constexpr int kMaxWindowedRank = kMaxAnnotatedRank / 2;

}  // namespace gemmsmith::legalize

#endif  // GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
