// The parts of legalization, and the builder that they share.

#ifndef GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
#define GEMMSMITH_PASSES_LEGALIZE_STEPS_H_

#include <cstdint>

#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/input_ops.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith::legalize {

using Dimensions = llvm::SmallVector<int64_t>;
using Values = llvm::SmallVector<mlir::Value>;

// Creates ops before `op`, at its location. What would change nothing is left out.
class Builder : public mlir::ImplicitLocOpBuilder {
 public:
  explicit Builder(mlir::Operation* op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  mlir::Value Apply(Elementwise kind, mlir::ValueRange operands);
  mlir::Value Convert(mlir::Value value, mlir::Type element);
  mlir::Value Bitcast(mlir::Value value, mlir::Type element);
  mlir::Value Scalar(mlir::Type element, int64_t value);
  mlir::Value Reshape(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::Value Broadcast(mlir::Value value, llvm::ArrayRef<int64_t> shape,
                        llvm::ArrayRef<int64_t> dimensions = {});
  mlir::Value Reverse(mlir::Value value, llvm::ArrayRef<int64_t> dimensions);

  // The reduce has no body yet.
  stablehlo::ReduceOp Reduce(mlir::ValueRange inputs, mlir::ValueRange initial,
                             llvm::ArrayRef<int64_t> dimensions);
  mlir::Value Reduce(Elementwise kind, mlir::Value input, mlir::Value initial,
                     llvm::ArrayRef<int64_t> dimensions);
};

// Inlines every call and takes every tuple apart. Only public functions remain.
void InlineAndFlatten(mlir::ModuleOp module);

// Both return what replaces the op's results, and need operands that have been promoted.
Values ExpandConvolution(stablehlo::ConvolutionOp op);
Values ExpandReduceWindow(stablehlo::ReduceWindowOp op);

// A view of windows doubles the rank, and later passes take a rank of 24.
inline constexpr int kMaxWindowedRank = 12;

}  // namespace gemmsmith::legalize

#endif  // GEMMSMITH_PASSES_LEGALIZE_STEPS_H_
