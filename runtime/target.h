// What the compiler may ask about a kind of device, without having one.

#ifndef GEMMSMITH_RUNTIME_TARGET_H_
#define GEMMSMITH_RUNTIME_TARGET_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// A constant operand that an algorithm wants rearranged once, ahead of its runs.
struct PackedOperand {
  int index = 0;
  int64_t bytes = 0;
  std::string layout;  // Equal layouts of one source hold equal bytes, and can be shared.
};

// The memory that an algorithm needs besides its operands and results.
struct MemoryPlan {
  int64_t workspace_bytes = 0;
  std::vector<PackedOperand> packed;
};

class Target {
 public:
  virtual ~Target() = default;

  virtual const proto::TargetDescription& description() const = 0;

  // Whether the problem's types, strides and epilogue can be used as they are. Every target takes
  // an eigh, and a GEMM of dense row-major operands of one type with no C, bias or epilogue. If
  // some smaller problem would be taken, the status says which part is in the way. Cheap.
  virtual absl::Status Accepts(const proto::Problem& problem) const = 0;

  // The algorithm for an accepted problem when nothing is timed. Always the same.
  virtual proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const = 0;

  // Fails, saying why, if the algorithm cannot solve the problem on this target.
  virtual absl::StatusOr<MemoryPlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm) const = 0;

  // One short line for people, such as "generated 6x16 kc=256 packed B".
  virtual std::string Summarize(const proto::Algorithm& algorithm) const = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_TARGET_H_
