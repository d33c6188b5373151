// Decides which ops of a block share a fusion. fuse_loops.h has the rules.

#ifndef GEMMSMITH_PASSES_FUSION_GROUPING_H_
#define GEMMSMITH_PASSES_FUSION_GROUPING_H_

#include <vector>

#include "mlir/IR/Block.h"
#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kFuseLoops = "fuse-loops";

// The most parts of concatenates in one kernel. LLVM's time grows faster than their number.
inline constexpr int kMaxBranches = 64;

struct FusionGroup {
  // From the last to the first. The fusion takes the place of the last.
  std::vector<mlir::Operation*> ops;
  // Their results that other ops need, starting with those of the last op.
  llvm::SmallVector<mlir::Value> results;
};

// Whether each fusion that uses the op gets a copy of it.
bool IsClonedIntoFusions(mlir::Operation* op);

// The operands whose elements the op's results start as: those that a scatter or a
// dynamic_update_slice changes. They are the first ones.
mlir::OperandRange UpdatedOperands(mlir::Operation* op);

// From the last group to the first. Changes nothing.
std::vector<FusionGroup> GroupForFusion(mlir::Block& block, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSION_GROUPING_H_
