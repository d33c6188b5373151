// The `gemmsmith` dialect. ops.td describes each op.

#ifndef GEMMSMITH_IR_OPS_H_
#define GEMMSMITH_IR_OPS_H_

#include "ir/equation.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "proto/problem.pb.h"

// Generated.
#include "ir/dialect.h.inc"
#define GET_OP_CLASSES
#include "ir/ops.h.inc"

namespace gemmsmith {

// The type in which a gemm or an attention accumulates: f64 if a product's operand or the result
// is, and otherwise f32. For integers it is i64 or i32.
mlir::Type AccumulatorType(mlir::Operation* op);

// Of a gemm or an attention.
inline Equation EquationOf(mlir::Operation* product) {
  return Equation::Parse(product->getAttrOfType<mlir::StringAttr>("equation"));
}

// Whether the op decomposes or solves each of a batch of dense matrices.
inline bool IsLinearAlgebra(mlir::Operation* op) {
  return mlir::isa<EighOp, CholeskyOp, LuOp, TriangularSolveOp>(op);
}

// What a `cholesky`, an `lu` or a `triangular_solve` asks for.
proto::LinalgProblem LinalgProblemOf(mlir::Operation* op);

// Whether `op` can be erased: nothing uses it, it ends no block, and it holds no assertion.
bool IsUnused(mlir::Operation* op);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_OPS_H_
