// Experiments on what NVIDIA's manuals leave open.

#ifndef GEMMSMITH_TOOLS_GPU_CHECK_ASSUMPTIONS_H_
#define GEMMSMITH_TOOLS_GPU_CHECK_ASSUMPTIONS_H_

#include <span>

#include "absl/status/status.h"

namespace gemmsmith::gpu_check {

struct Assumption {
  const char* claim;
  // Whether Gemmsmith would be wrong without it. It works around the others, whether or not they
  // hold, and the answer says which of those precautions could go.
  bool needed;
  // Opens the GPU, and says why the claim does not hold. It may fault or hang, so it must
  // have a process to itself.
  absl::Status (*test)();
};

std::span<const Assumption> Assumptions();

}  // namespace gemmsmith::gpu_check

#endif  // GEMMSMITH_TOOLS_GPU_CHECK_ASSUMPTIONS_H_
