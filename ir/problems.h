// Translates products, attention and linear algebra into the problems that devices solve.

#ifndef GEMMSMITH_IR_PROBLEMS_H_
#define GEMMSMITH_IR_PROBLEMS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/stages.h"
#include "ir/views.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// Strides can cut a matrix into a batch of smaller ones. Down to this many rows or columns, those
// run about as fast, and faster than a copy and one large product.
inline constexpr int64_t kEfficientExtent = 64;

// On an attention op: its key_mask is an operand of its problem, in place of a limit on the keys.
inline constexpr llvm::StringLiteral kReadsKeyMaskAttribute = "gemmsmith.reads_key_mask";

struct DescribedProblem {
  proto::Problem problem;
  // In the problem's order, which swaps A and B if that gives D a unit column stride. Only `base`
  // and `offset` are of further use. The op's results are dense and in the problem's order.
  std::vector<View> operands;
};

bool IsTunable(mlir::Operation* op);

// Twice the multiplications of a gemm's or an attention's products, and an estimate for the rest.
double FlopsOf(mlir::Operation* op);

// Dimensions that share a stride merge into M, N and K, and the other free ones become batch
// dimensions. Fails if an operand is no view, or if the summed dimensions do not merge. Those of a
// gemm's left operand need not, if it is a view of windows.
absl::StatusOr<DescribedProblem> DescribeProblem(mlir::Operation* op, StageAnalysis& stages);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_PROBLEMS_H_
