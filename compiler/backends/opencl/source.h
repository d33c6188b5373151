// Prints generated kernels as OpenCL C 1.2. Each value is a variable, and each block has a label.

#ifndef GEMMSMITH_COMPILER_BACKENDS_OPENCL_SOURCE_H_
#define GEMMSMITH_COMPILER_BACKENDS_OPENCL_SOURCE_H_

#include <string>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith::opencl {

// A kernel takes a memory object and a ulong offset for each of its buffers.
absl::StatusOr<std::string> PrintSource(mlir::ModuleOp module, bool has_f64);

}  // namespace gemmsmith::opencl

#endif  // GEMMSMITH_COMPILER_BACKENDS_OPENCL_SOURCE_H_
