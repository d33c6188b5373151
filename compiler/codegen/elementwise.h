// The code for one elementwise op, on scalars or vectors.

#ifndef GEMMSMITH_COMPILER_CODEGEN_ELEMENTWISE_H_
#define GEMMSMITH_COMPILER_CODEGEN_ELEMENTWISE_H_

#include "compiler/codegen/code.h"
#include "compiler/codegen/expression.h"

namespace gemmsmith {

// `node` is a kElementwise, and `operands` are the values of its operands.
Val EmitElementwise(const Node& node, Vals operands);

// About how many instructions that takes.
int ElementwiseCost(const Node& node);

Val EmitConstant(Code& code, mlir::TypedAttr constant);

// Whether an integer type is neither unsigned nor i1.
inline bool IsSigned(mlir::Type type) { return !type.isUnsignedInteger() && !type.isInteger(1); }

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_ELEMENTWISE_H_
