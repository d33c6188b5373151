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

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_ELEMENTWISE_H_
