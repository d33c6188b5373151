// Stacks values of one type along a new first dimension.

#ifndef GEMMSMITH_PASSES_REWRITING_STACKING_H_
#define GEMMSMITH_PASSES_REWRITING_STACKING_H_

#include "passes/rewriting/builder.h"

namespace gemmsmith {

// Whether the values are evenly spaced views of one tensor, so that their stack is a view too.
bool CanStackInPlace(llvm::ArrayRef<mlir::Value> values);

// A view if it can be. A concatenation leaves out the dimensions along which every value repeats.
mlir::Value Stack(GraphBuilder& builder, llvm::ArrayRef<mlir::Value> values);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_STACKING_H_
