// Follows a model's arithmetic on sizes: the small integer tensors whose elements are formulas.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_SIZE_VALUES_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_SIZE_VALUES_H_

#include <optional>

#include "compiler/import/padding/padded_graph.h"

namespace gemmsmith::padding {

class SizeValues {
 public:
  explicit SizeValues(PaddedGraph& graph) : graph_(graph) {}

  // The elements, if they are formulas or constants.
  std::optional<Sizes> Of(mlir::Value value) const;
  bool Varies(mlir::Value value) const { return known_.contains(value); }

  // A value of that type with these elements, unless one may not fit.
  mlir::Value Create(const Sizes& elements, mlir::RankedTensorType type);

  // Notes the elements of a valid op's result. Returns a simpler value in its place, or null.
  mlir::Value Follow(mlir::Operation* op);

 private:
  bool Fit(const Sizes& elements, mlir::Type type) const;
  std::optional<Size> Compute(mlir::Operation* op, Elementwise kind, const Sizes& operands);
  std::optional<Sizes> Compute(mlir::Operation* op, llvm::ArrayRef<Sizes> operands);

  PaddedGraph& graph_;
  llvm::DenseMap<mlir::Value, Sizes> known_;  // Those that are not constants.
};

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_SIZE_VALUES_H_
