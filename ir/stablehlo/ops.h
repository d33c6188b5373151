// The StableHLO and CHLO ops that passes work on. ops.td describes them. For most elementwise ops
// see elementwise.h, and for those that legalization removes, input_ops.h.

#ifndef GEMMSMITH_IR_STABLEHLO_OPS_H_
#define GEMMSMITH_IR_STABLEHLO_OPS_H_

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

// Generated.
#include "ir/stablehlo/chlo_dialect.h.inc"
#include "ir/stablehlo/enums.h.inc"
#include "ir/stablehlo/stablehlo_dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/stablehlo/attributes.h.inc"
#define GET_OP_CLASSES
#include "ir/stablehlo/ops.h.inc"

namespace gemmsmith::stablehlo {

// Far beyond any memory, and small enough that no offset, stride or size in bits can overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

// Whether the shape is static, its size cannot overflow, and the runtime has the element type.
bool IsSupportedTensor(mlir::Type type);
bool IsSupportedTensorOrTuple(mlir::Type type);

// Whether the op's regions are graphs of tensors, which it repeats or chooses from. It may be null.
inline bool IsControlFlow(mlir::Operation* op) {
  return mlir::isa_and_nonnull<WhileOp, CaseOp>(op);
}

// How a gather or a scatter pairs its operand with the tensor of slices.
struct Indexing {
  static Indexing Of(GatherOp op);
  static Indexing Of(ScatterOp op);

  llvm::ArrayRef<int64_t> window;     // Of the slices.
  llvm::ArrayRef<int64_t> collapsed;  // Of the operand, as are the next two.
  llvm::ArrayRef<int64_t> batching;
  llvm::ArrayRef<int64_t> index_map;
  llvm::ArrayRef<int64_t> index_batching;  // Of the indices, as is the next.
  int64_t index_vector;
};

}  // namespace gemmsmith::stablehlo

#endif  // GEMMSMITH_IR_STABLEHLO_OPS_H_
