// Reads and writes what annotated MLIR records: each tunable op's choice, and the module's target.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_BACKEND_CONFIG_H_
#define GEMMSMITH_PASSES_AUTOTUNE_BACKEND_CONFIG_H_

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "proto/backend_config.pb.h"

namespace gemmsmith {

// Fails with NotFound if the op has no `backend_config`, and otherwise if its text does not parse,
// has another version or names no algorithm. The picker leaves a valid one on every tunable op.
absl::StatusOr<proto::GemmBackendConfig> ReadBackendConfig(mlir::Operation* op);

// Sets the config's version, and stores it as one line of text.
void WriteBackendConfig(mlir::Operation* op, proto::GemmBackendConfig config);

// Whether the picker has been over the module, which then needs no other pass.
bool IsAnnotated(mlir::ModuleOp module);

// Fails if the module is not annotated, or has a version that this build cannot read.
absl::StatusOr<proto::TargetDescription> ReadModuleTarget(mlir::ModuleOp module);

// Sets `gemmsmith.version` and `gemmsmith.target`.
void WriteModuleTarget(mlir::ModuleOp module, const proto::TargetDescription& target);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_BACKEND_CONFIG_H_
