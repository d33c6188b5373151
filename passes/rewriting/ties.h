// Follows a dimension through the ops that treat each of its indices apart.

#ifndef GEMMSMITH_PASSES_REWRITING_TIES_H_
#define GEMMSMITH_PASSES_REWRITING_TIES_H_

#include <cstdint>

#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Operation.h"

namespace gemmsmith {

// For each dimension of an operand, the result's dimension whose index i reads only its index i, or
// kUntied. A tie holds only if the two have one size.
using Ties = llvm::SmallVector<int64_t>;
inline constexpr int64_t kUntied = -1;

// For an op whose results all have one shape, or differ only in a dimension that is untied.
Ties TiesOf(mlir::OpOperand& use);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_TIES_H_
