// Reads factorisations, solves and ragged products, as each platform's export spells them.

#ifndef GEMMSMITH_COMPILER_IMPORT_MATRICES_H_
#define GEMMSMITH_COMPILER_IMPORT_MATRICES_H_

#include "mlir/IR/Operation.h"

namespace gemmsmith {

// Whether a custom call to `target` is one of them.
bool IsMatrixCall(llvm::StringRef target);

// Replaces such a call, a `cholesky`, a `triangular_solve` or a `ragged_dot`.
mlir::LogicalResult RespellMatrices(mlir::Operation* op);

// Whether a stablehlo.composite is a ragged_dot that is read as one. Any other is its
// decomposition.
bool IsPlainRaggedDot(mlir::Operation* composite);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_MATRICES_H_
