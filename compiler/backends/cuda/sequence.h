// Builds a plan whose steps are other plans, such as a kernel of ours and then a library call.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_SEQUENCE_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_SEQUENCE_H_

#include <cstdint>
#include <vector>

#include "compiler/backends/gpu/matrix.h"

namespace gemmsmith::cuda {

class Sequence {
 public:
  struct Place {
    Place operator+(int64_t bytes) const { return {buffer, offset + bytes}; }

    int buffer = 0;
    int64_t offset = 0;
  };
  using Places = std::vector<Place>;

  // `start` may have packed operands.
  Sequence(const proto::Problem& problem, proto::RoutinePlan start = {});

  // The problem's own buffers.
  const Places& buffers() const { return buffers_; }

  // Room for matrices that pass from one step to another. All come before the first step.
  Place Reserve(const Matrices& matrices);

  // A step that has a workspace of its own.
  void Add(const proto::RoutinePlan& plan, Places buffers);

  // A kernel whose workspace is the sequence's, in which it finds what was reserved.
  absl::Status Add(const absl::StatusOr<proto::KernelLaunch>& launch, Places buffers);

  proto::RoutinePlan Finish() const { return plan_; }

 private:
  void AddStep(const proto::RoutinePlan& plan, const Places& buffers);

  Places buffers_;
  Place free_;  // In the workspace.
  proto::RoutinePlan plan_;
};

// What a kernel that is given `layout` plus any multiple of `step` elements may assume.
void LowerAlignment(proto::MatrixLayout& layout, int64_t step);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_SEQUENCE_H_
