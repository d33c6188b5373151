// Cholesky, LU and triangular solves on a GPU. Each thread has a matrix, or a column of a solve.

#include "compiler/codegen/factorizations.h"

#include "base/status_macros.h"
#include "compiler/backends/gpu/entry.h"
#include "compiler/backends/gpu/families.h"

namespace gemmsmith::gpu {
namespace {

// Threads' private arrays are interleaved, so their accesses coalesce, but the driver reserves this
// much for every thread that could be running.
constexpr int64_t kMostPrivateBytes = 1 << 10;

class GpuFactorizations final : public AlgorithmFamily {
 public:
  explicit GpuFactorizations(const GpuTarget& target) : resources_(target.resources) {}

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.named().family() == LaneMethod::kFamily;
  }

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!problem.has_linalg()) return {};
    Configurations list;
    for (const auto layout : {LaneMethod::kColumns, LaneMethod::kBatch, LaneMethod::kInPlace})
      list.algorithms.push_back(LaneMethod{layout}.ToAlgorithm());
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& whole,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!whole.has_linalg()) return WrongKindOfProblem();
    const proto::LinalgProblem& problem = whole.linalg();
    GS_ASSIGN_OR_RETURN(const LaneMethod method,
                        LaneMethod::Read(problem, algorithm, /*most_lanes=*/1, kMostPrivateBytes));
    const Buffers buffers = Buffers::Of(whole);
    const RoutineKernel kernel = RoutineKernel::ForThreads(
        resources_, buffers, method.Tasks(problem), [=](Emitter& emitter, Digits task) {
          Vals pointers;
          for (int i = 0; i < static_cast<int>(buffers.size()); ++i)
            pointers.push_back(emitter.buffer(i));
          EmitFactorization(problem, method, pointers, task.rest());
          return absl::OkStatus();
        });
    GS_ASSIGN_OR_RETURN(const proto::KernelLaunch launch,
                        kernel.AddTo(kernels, "factor",
                                     problem.SerializeAsString() + algorithm.SerializeAsString()));
    return PlanOf(launch);
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    return LaneMethod::Summarize(algorithm);
  }

 private:
  Resources resources_;
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateFactorizations(const GpuTarget& target) {
  return std::make_unique<GpuFactorizations>(target);
}

}  // namespace gemmsmith::gpu
