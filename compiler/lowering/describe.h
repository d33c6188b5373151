// What a program records about its function and ops, for callers, profiles and messages.

#ifndef GEMMSMITH_COMPILER_LOWERING_DESCRIBE_H_
#define GEMMSMITH_COMPILER_LOWERING_DESCRIBE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ir/ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "proto/executable.pb.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Of a padded function, it has the bounds, and lacks the arguments that the runtime supplies.
Signature SignatureOf(mlir::func::FuncOp function);
absl::StatusOr<proto::SizeRules> SizeRulesOf(mlir::func::FuncOp function);

// Named by the ops in it, such as "fusion 128x768 add reduce rsqrt".
proto::OpInfo DescribeFusion(FusionOp fusion);

proto::OpInfo DescribeRoutine(mlir::Operation* op, const proto::Problem& problem);

// A step on behalf of `op` that does no arithmetic, and reads and writes `bytes`.
proto::OpInfo DescribeMove(mlir::Operation* op, llvm::StringRef name, int64_t bytes);

// Puts "file:line:col: error: " before a failure's message.
absl::Status ErrorAt(mlir::Operation* op, const absl::Status& status);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_DESCRIBE_H_
