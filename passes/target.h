// What a pass may ask about a kind of device, without having one.

#ifndef GEMMSMITH_PASSES_TARGET_H_
#define GEMMSMITH_PASSES_TARGET_H_

#include <cstdint>

#include "absl/status/status.h"
#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// Passes decide by these and by Target::Accepts, and never by the kind of device.
struct Capabilities {
  // Attention runs as one op that stores no scores. Otherwise it is two GEMMs around a kernel.
  bool fused_attention = false;
  // With up to so many rows, a GEMM's epilogue may be any elementwise function, and not only an
  // activation that GemmProblem names.
  int64_t rows_with_any_epilogue = 0;
  // Products and kernels take true sizes as they run, and leave out the padding beyond them.
  bool skips_padding = false;
  // A GEMM gathers a convolution's windows as it goes. Otherwise they are stored first.
  bool gathers_windows = false;
  // A loop with a small body runs inside one kernel.
  bool loops_in_kernels = false;
  // Products of f32 are faster if they may round their factors to TF32.
  bool has_tf32 = false;
  // A small kernel takes less time than its launch.
  bool launches_are_costly = false;
  // Its libraries may round a 16-bit product before its bias, and use the hardware's tanh in GELU.
  bool rounds_early = false;
  // Kernels that compute in f64 are refused.
  bool lacks_f64 = false;
};

class Target {
 public:
  virtual ~Target() = default;

  // For records and messages.
  virtual const proto::TargetDescription& description() const = 0;

  virtual Capabilities capabilities() const = 0;

  // Whether the problem's types, strides and epilogue can be used as they are. Every target takes
  // linear algebra, and a GEMM of dense row-major operands of one type with no C, bias or epilogue.
  // If some smaller problem would be taken, the status says which part is in the way. Cheap.
  virtual absl::Status Accepts(const proto::Problem& problem) const = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_TARGET_H_
