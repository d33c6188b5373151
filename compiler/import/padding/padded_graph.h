// A function that is being padded: the layouts of its values, its size arguments, and the few
// operations from which every op's rule is made.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_PADDED_GRAPH_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_PADDED_GRAPH_H_

#include <string>
#include <utility>
#include <vector>

#include "compiler/import/padding/layout.h"
#include "ir/padding.h"
#include "ir/stablehlo/ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith::padding {

using Sizes = std::vector<Size>;
using Tensors = llvm::SmallVector<Padded, 2>;

// After an error the methods go on making ops, which may be invalid, and `failed` says so.
class PaddedGraph {
 public:
  // The function has its arguments at their bounds, and nothing in its body.
  PaddedGraph(mlir::func::FuncOp function, proto::SizeRules symbols);

  // Adds the return, and records the sizes in the function's attributes.
  void Finish(mlir::ValueRange results, mlir::Location location);

  Formulas& formulas() { return formulas_; }
  GraphBuilder& builder() { return builder_; }
  bool failed() const { return failed_; }
  bool takes_no_size() const { return takes_no_size_; }

  // New ops go before this one, or at the end of the block.
  void MoveTo(mlir::Operation* op);
  void MoveTo(mlir::Block& block, mlir::Location location);

  bool Varies(mlir::Value value) const { return layouts_.contains(value); }
  Padded Of(mlir::Value value) const;
  Tensors Of(mlir::ValueRange values) const;
  // A value that has this layout, and no other.
  mlir::Value Define(const Padded& tensor);
  void SetLayout(mlir::BlockArgument argument, Layout layout);

  // `why` follows "a range of sizes cannot be served, since".
  void Refuse(const llvm::Twine& why);
  // Refuses the sizes for which the condition is 0: now if that is all of them, or else in the
  // call.
  void Require(const Size& condition, const std::string& message, const Sizes& values);
  void RequireEqual(const Size& a, const Size& b);
  void RequireAtMost(const Size& a, const Size& b);

  // A compact dimension, padded to the most that its size can be, or else to `bound`.
  Extent Whole(const Size& size);
  Extent Whole(const Size& size, int64_t bound);

  // Integer arithmetic is on i64.
  mlir::Value Scalar(const Size& size);
  mlir::Value Spread(const Size& size, llvm::ArrayRef<int64_t> shape);
  mlir::Value Iota(int64_t count);
  mlir::Value Apply(Elementwise kind, mlir::Value a, const Size& b);
  mlir::Value Compare(mlir::Value a, stablehlo::ComparisonDirection direction, const Size& b);
  mlir::Value ToIndex(mlir::Value integers);

  // Each changes one dimension of `tensor`.
  void Take(Padded& tensor, int64_t dimension, mlir::Value indices, Extent extent);
  void Relayout(Padded& tensor, int64_t dimension, const Extent& to);
  void Compact(Padded& tensor, int64_t dimension);
  void Mask(Padded& tensor, int64_t dimension, mlir::Value filler);
  void Mask(Padded& tensor, int64_t dimension, double filler);

  // Gives dimensions whose sizes must be equal one extent, and returns it.
  using Dimension = std::pair<Padded*, int64_t>;
  Extent Unify(llvm::ArrayRef<Dimension> dimensions);
  // The same for all the dimensions but `except`, of tensors of one rank.
  void UnifyShapes(llvm::MutableArrayRef<Padded> tensors, int64_t except = -1);

  // Gives the op these operands, and results of these layouts. It may be respelled, and so erased.
  Tensors Keep(mlir::Operation* op, const Tensors& operands, llvm::ArrayRef<Layout> layouts);

 private:
  struct SizeInput {
    Size size;
    mlir::BlockArgument argument;
  };

  mlir::Value Input(const Size& size, mlir::RankedTensorType type);
  mlir::Value TrueIndices(const Extent& extent);
  mlir::Value PaddedIndices(mlir::Value indices, const Extent& extent);
  void Resize(Padded& tensor, int64_t dimension, int64_t bound);
  ValueLimits LimitsOf(const Layout& layout);
  void FinishInputs();

  mlir::func::FuncOp function_;
  Formulas formulas_;
  GraphBuilder builder_;
  bool failed_ = false;
  bool takes_no_size_ = false;
  llvm::DenseMap<mlir::Value, Layout> layouts_;  // Of the values that vary.
  llvm::DenseMap<std::pair<int, mlir::Type>, mlir::Value> known_inputs_;
  std::vector<SizeInput> inputs_;
};

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_PADDED_GRAPH_H_
