// Loops that do so little on each trip that they run inside one kernel.
//
// Such a kernel is a fusion whose first operands are the loop's state, in place, and whose body is
// the loop. It may stop early, after `kMostTripsAttribute` trips, so a plain loop around it runs it
// until the condition fails. That is where a run can be interrupted.

#ifndef GEMMSMITH_IR_SMALL_LOOPS_H_
#define GEMMSMITH_IR_SMALL_LOOPS_H_

#include <cstdint>
#include <optional>

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "llvm/ADT/DenseSet.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kMostTripsAttribute = "gemmsmith.most_trips";

// About how many elements the ops of one trip compute. Empty if that is enough to hide the
// launching of their kernels, or if one cannot run inside a kernel. A gemm counts as its products
// and sums.
std::optional<int64_t> WorkOfTrip(stablehlo::WhileOp loop);

// In a loop of fusions: the carried values that are only ever updated in place, and each of their
// later versions.
llvm::DenseSet<mlir::Value> UpdatedInPlace(stablehlo::WhileOp loop);

// Whether the loop has little work and only fusions, and all else that it keeps fits a stack.
bool FitsOneKernel(stablehlo::WhileOp loop);

// Null unless the fusion is a loop.
stablehlo::WhileOp LoopOf(FusionOp fusion);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_SMALL_LOOPS_H_
