// Finds where a tensor repeats itself, as scales do once they are spread over their groups.

#ifndef GEMMSMITH_PASSES_ENCODINGS_RUNS_H_
#define GEMMSMITH_PASSES_ENCODINGS_RUNS_H_

#include <cstdint>

#include "passes/rewriting/builder.h"

namespace gemmsmith {

// For each dimension, the length of the runs of equal elements into which it divides, from its
// start. The last may be shorter. 0 stands for the whole dimension, so that the greatest common
// divisor gives the runs that two tensors share.
using RunLengths = llvm::SmallVector<int64_t>;

RunLengths RunLengthsOf(mlir::Value value);

// The first element of each run of these lengths, none of which is 0. It is computed from as few
// elements of the value's sources, so that no tensor of the value's size need exist.
mlir::Value FirstOfEachRun(GraphBuilder& builder, mlir::Value value, const RunLengths& runs);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_RUNS_H_
