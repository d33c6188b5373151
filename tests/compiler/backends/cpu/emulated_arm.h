// Runs a GEMM's arm64 kernels in qemu, under the host's own loops.

#ifndef GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_EMULATED_ARM_H_
#define GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_EMULATED_ARM_H_

#include <vector>

#include "absl/status/status.h"
#include "passes/backend.h"

namespace gemmsmith {

// For a processor with the dot-product instructions, and small caches.
const Backend& ArmBackend();

// As RunRoutine, for a GEMM without an epilogue. `processor` is one of qemu's models.
absl::Status RunOnEmulatedArm(const proto::Problem& problem, const proto::Algorithm& algorithm,
                              const std::vector<void*>& buffers,
                              const char* processor = "neoverse-n1");

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_EMULATED_ARM_H_
