// What all the attention kernels share: which keys exist, their scores, and the softmax's rules.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_ATTENTION_CODE_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_ATTENTION_CODE_H_

#include <utility>

#include "compiler/backends/gpu/matrix.h"

namespace gemmsmith::cuda {

// Whether all the matrices have types that the kernels can read.
absl::Status CheckAttentionTypes(const proto::Problem& problem);

class AttentionCode {
 public:
  static absl::StatusOr<AttentionCode> Create(Emitter& emitter, const proto::Problem& problem,
                                              Vals item);

  const gpu::ProblemCode& buffers() const { return buffers_; }
  Val Number(double value, int lanes = 1) const;  // In the accumulator's type.

  // These take any row, and any key at which a run of so many lanes can start.
  Val Exists(Val key, int lanes = 1) const;
  Val Score(Val row, Val key, Val product) const;  // -inf where the key does not exist.

  // What to subtract from scores, given their maximum. It keeps a row of -inf from becoming NaN.
  static Val Shift(Val maximum);

  // Divides by the sum of a row's exponentials, which is 0 if every key is masked.
  Val Normalize(Val value, Val total) const;

 private:
  AttentionCode(gpu::ProblemCode buffers, const proto::AttentionProblem& problem)
      : buffers_(std::move(buffers)), problem_(problem) {}

  gpu::ProblemCode buffers_;
  const proto::AttentionProblem& problem_;
};

// The greatest, or else the sum, of what `count` neighbouring threads of a warp have. The greatest
// leaves out NaN, which reaches the result through the exponentials.
Val MaxAcross(gpu::Block& block, Val value, int count);
Val SumAcross(gpu::Block& block, Val value, int count);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_ATTENTION_CODE_H_
