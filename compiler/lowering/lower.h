// Turns a fused, annotated function into an entry of a program: a list of thunks for each stage,
// their kernels and routines, and a place for every buffer.
//
// Each op goes to the stage that StageAnalysis gives it. An operand that an algorithm wants packed
// is packed as soon as it exists, in its own stage, and once for all that want the same layout.

#ifndef GEMMSMITH_COMPILER_LOWERING_LOWER_H_
#define GEMMSMITH_COMPILER_LOWERING_LOWER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "compiler/lowering/program_builder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace gemmsmith {

// The most that a program may plan: over the memory of any one GPU, and 1000 times full BERT's.
inline constexpr int64_t kMaxPlannedBytes = int64_t{512} << 30;

// Refuses an entry that plans more than that, before it compiles any fusion.
absl::Status LowerFunction(mlir::func::FuncOp function, ProgramBuilder& builder);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_LOWER_H_
