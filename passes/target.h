// What a pass may ask about a kind of device, without having one.

#ifndef GEMMSMITH_PASSES_TARGET_H_
#define GEMMSMITH_PASSES_TARGET_H_

#include "absl/status/status.h"
#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// Passes decide by these and by Target::Accepts, and never by the kind of device.
struct Capabilities {
  // Attention runs as one op that stores no scores. Otherwise it is two GEMMs around a kernel.
  bool fused_attention = false;
  // A GEMM's epilogue may be any elementwise function, and not only an activation that
  // GemmProblem names.
  bool any_epilogue = false;
  // Products and kernels take true sizes as they run, and leave out the padding beyond them.
  bool skips_padding = false;
  // A GEMM gathers a convolution's windows as it goes. Otherwise they are stored first.
  bool gathers_windows = false;
  // A loop with a small body runs inside one kernel.
  bool loops_in_kernels = false;
};

class Target {
 public:
  virtual ~Target() = default;

  // For records and messages.
  virtual const proto::TargetDescription& description() const = 0;

  virtual Capabilities capabilities() const = 0;

  // Whether the problem's types, strides and epilogue can be used as they are. Every target takes
  // an eigh, and a GEMM of dense row-major operands of one type with no C, bias or epilogue. If
  // some smaller problem would be taken, the status says which part is in the way. Cheap.
  virtual absl::Status Accepts(const proto::Problem& problem) const = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_TARGET_H_
