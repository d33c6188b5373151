// What the compiler may ask about a GPU, whether or not it is present.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDA_TARGET_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDA_TARGET_H_

#include <cstdint>
#include <string>

#include "runtime/cuda/gemm_call.h"
#include "runtime/target.h"

namespace gemmsmith::cuda {

class Context;

inline constexpr int kOldestCapability = 70;

class CudaTarget final : public Target {
 public:
  // For an absent GPU. What only its libraries can check is checked when a program loads.
  explicit CudaTarget(int capability);
  explicit CudaTarget(const Context& context);

  const proto::TargetDescription& description() const override { return description_; }
  absl::Status Accepts(const proto::Problem& problem) const override;
  proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const override;
  absl::StatusOr<MemoryPlan> Plan(const proto::Problem& problem,
                                  const proto::Algorithm& algorithm) const override;
  std::string Summarize(const proto::Algorithm& algorithm) const override;

 private:
  absl::StatusOr<int64_t> PlanGemm(const GemmCall& call,
                                   const proto::CudaAlgorithm& algorithm) const;

  int capability_;
  const Context* context_ = nullptr;
  proto::TargetDescription description_;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDA_TARGET_H_
