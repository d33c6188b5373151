// Finds which elements of each value in a padded function are padding.
//
// An element is padding if it is made from padding, or if only padding is made from it. Both are
// read off the graph as it stands, so no rewrite has to keep track of them. An op that the analysis
// does not know only costs work.

#ifndef GEMMSMITH_PASSES_PADDING_ANALYSIS_H_
#define GEMMSMITH_PASSES_PADDING_ANALYSIS_H_

#include <functional>

#include "ir/padding.h"
#include "llvm/ADT/DenseMap.h"

namespace gemmsmith {

class PaddingAnalysis {
 public:
  // Gives the limits that a mask on this use would set, were one put there. `needed` has those
  // that follow from its op's results.
  using Proposal = std::function<ValueLimits(mlir::OpOperand& use, const ValueLimits& needed)>;

  // Finds what is made from padding.
  explicit PaddingAnalysis(mlir::func::FuncOp function);

  // Finds what only padding is made from. It may be called once.
  void FollowUses(Proposal propose = nullptr);

  ValueLimits Made(mlir::Value value) const { return made_.lookup(value); }

  // Nothing outside these needs to be computed.
  ValueLimits Of(mlir::Value value) const;

 private:
  ValueLimits MadeFromPadding(mlir::Value result) const;
  void Forward(mlir::Block& block);
  void Set(mlir::Value value, ValueLimits limits);
  void Use(mlir::Value value, ValueLimits limits);
  ValueLimits Needs(mlir::OpOperand& use) const;
  void Backward(mlir::Block& block);

  mlir::func::FuncOp function_;
  Proposal propose_;
  llvm::DenseMap<mlir::Value, ValueLimits> made_;  // Outside these, a value is made from padding.
  llvm::DenseMap<mlir::Value, ValueLimits> used_;  // Outside these, nothing true is made from it.
};

// Moves limits on an attention's scores to its K or V, which is `use`.
ValueLimits LimitsOfFactor(mlir::OpOperand& use, const ValueLimits& on_scores);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_PADDING_ANALYSIS_H_
