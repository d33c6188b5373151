// Refinement to a bound. Where a size varies, the graph is made for the most that it can be, and
// takes the true size as an argument. docs/sizes.md explains the method, and ir/padding.h the
// result.
//
//   before:  %y = stablehlo.reduce(%x : tensor<?xf32>) applies stablehlo.add ...
//   after:   %m = stablehlo.select %mask, %x, %zeros : tensor<32xf32>
//            %y = stablehlo.reduce(%m) applies stablehlo.add ...
//
// The refiner's walk calls this for each op, and goes on as usual with those that nothing varies
// in. The model must already have been refined at some sizes, which shows that its ops are well
// formed.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_PADDER_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_PADDER_H_

#include <optional>

#include "compiler/import/padding/rules.h"
#include "compiler/import/padding/size_values.h"

namespace gemmsmith::padding {

class Padder {
 public:
  using Values = llvm::SmallVector<mlir::Value>;

  Padder(mlir::func::FuncOp function, proto::SizeRules symbols)
      : graph_(function, std::move(symbols)), values_(graph_) {}

  PaddedGraph& graph() { return graph_; }
  SizeValues& values() { return values_; }

  // Whether an operand is padded, or is a size that varies and that gives the op a shape.
  bool Concerns(mlir::Operation* op) const;

  // Replaces an op that takes whole shapes as operands, or gives a size. Nothing for any other.
  std::optional<Values> ReplaceShapeOp(mlir::Operation* op);

  // Puts constants in place of a dynamic op's sizes, so that it can be made static.
  GivenSizes FreezeSizes(mlir::Operation* op);

  // Replaces any other op, once it has its regions.
  Values Pad(mlir::Operation* op, const GivenSizes& given);

  // Gives the values the layouts of `models`, which a loop or another branch has, or the fixed
  // sizes of the `declared` types. New ops go at the end of `block`.
  void Match(Values& values, mlir::ValueRange models, mlir::Block& block, mlir::Location location);
  void Conform(Values& values, mlir::TypeRange declared, mlir::Block& block,
               mlir::Location location);

 private:
  Sizes SizesIn(mlir::Value value);
  Sizes ShapeOfResult(mlir::Operation* op);
  void CheckAssertion(mlir::Operation* op);
  Padded SliceBy(mlir::Operation* op);
  Tensors Elementwise(mlir::Operation* op);
  Tensors Broadcasting(mlir::Operation* op);
  Tensors KeepLeading(mlir::Operation* op, Tensors operands);
  Tensors Matrices(mlir::Operation* op, Tensors operands);
  Tensors Spelling(mlir::Operation* op);
  Tensors Apply(mlir::Operation* op, const GivenSizes& given);
  Values Replace(mlir::Operation* op, llvm::function_ref<Tensors()> rule);

  PaddedGraph graph_;
  SizeValues values_;
};

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_PADDER_H_
