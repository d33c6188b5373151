// Turns the ops of a fusion into expressions: "the element of this value at these coordinates".

#ifndef GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_BUILDER_H_
#define GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_BUILDER_H_

#include <functional>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "compiler/codegen/expression.h"
#include "ir/stablehlo/ops.h"

namespace gemmsmith {

using Coordinates = llvm::SmallVector<Index, 0>;

// Loop variables, and the row-major number of the point that they stand for.
struct Loops {
  Nodes variables;
  Index number;
};

Index Flatten(llvm::ArrayRef<Index> coordinates, llvm::ArrayRef<int64_t> shape);

class ExpressionBuilder {
 public:
  // Gives the loops for a reduction of `count` elements. They have none of the variables in
  // `taken`.
  using LoopSource = std::function<Loops(int64_t count, VariableSet taken)>;

  // The argument number i of a fusion's body is read from buffer i.
  explicit ExpressionBuilder(Graph& graph, LoopSource loops = nullptr);

  // After a failure the other methods give placeholders, so it is enough to look once, at the end.
  const absl::Status& status() const { return status_; }

  Coordinates Unflatten(const Index& number, llvm::ArrayRef<int64_t> shape);

  const Node* At(mlir::Value value, llvm::ArrayRef<Index> coordinates);

  // The results of a region that works on single elements.
  Nodes Apply(mlir::Region& region, llvm::ArrayRef<const Node*> arguments);

  // One of the numbers in a gather's or scatter's vector of indices.
  const Node* IndexComponent(mlir::Value indices, Coordinates batch, int64_t vector_dimension,
                             int64_t component);

  // `origin` moved by the clamped `starts`, for a window of shape `window` in `whole`.
  Coordinates Shift(llvm::ArrayRef<Index> origin, mlir::ValueRange starts,
                    llvm::ArrayRef<int64_t> window, llvm::ArrayRef<int64_t> whole);

 private:
  const Node* Build(mlir::Value value, llvm::ArrayRef<Index> at);
  const Node* Constant(stablehlo::ConstantOp op);
  const Node* ElementwiseAt(mlir::Operation* op, llvm::ArrayRef<Index> at);
  Coordinates SourceOfView(mlir::Operation* op, llvm::ArrayRef<Index> at);
  const Node* Choose(const Index& index, llvm::function_ref<const Node*()> negative,
                     llvm::function_ref<const Node*()> otherwise);
  const Node* Concatenated(mlir::ValueRange parts, int64_t dimension, Coordinates at);
  const Node* Padded(stablehlo::PadOp op, Coordinates at, size_t dimension);
  const Node* Gathered(stablehlo::GatherOp op, llvm::ArrayRef<Index> at);
  Nodes Reduced(stablehlo::ReduceOp op, llvm::ArrayRef<Index> at);
  Nodes Identities(const Reduction& reduction);
  const Node* Fail(mlir::Value value, llvm::StringRef reason);

  Graph& graph_;
  LoopSource loops_;
  absl::Status status_;
  int depth_ = 0;
  int64_t steps_ = 0;
  bool in_region_ = false;
  std::map<std::vector<int64_t>, const Node*> values_;
  std::map<std::vector<int64_t>, const Reduction*> reductions_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_BUILDER_H_
