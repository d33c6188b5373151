// Batched symmetric eigendecomposition on CUDA: cuSOLVER, or the CPU with its transfers.

#include "runtime/cuda/eigh.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/routine_kernels.h"
#include "compiler/backends/eigh_methods.h"
#include "runtime/element_type.h"

namespace gemmsmith::cuda {
namespace {

using Method = proto::CudaEigh;

// Up to here one block solves a matrix by Jacobi rotations; beyond, the routine is far slower.
constexpr int64_t kLargestQuickJacobi = 32;

// One call for each of more matrices than this cannot win, and would take long to time.
constexpr int64_t kMostSingleSolves = 256;

proto::Algorithm Named(Method::Method method, const std::string& host_method = "") {
  proto::Algorithm algorithm;
  algorithm.mutable_cuda()->mutable_eigh()->set_method(method);
  algorithm.mutable_cuda()->mutable_eigh()->set_host_method(host_method);
  return algorithm;
}

class CudaEighs final : public AlgorithmFamily {
 public:
  explicit CudaEighs(const CudaTarget& target) : context_(target.context) {}

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cuda().has_eigh();
  }

  Configurations List(const proto::Problem& whole, bool exhaustive) const override {
    if (!whole.has_eigh()) return {};
    const proto::EighProblem& problem = whole.eigh();
    std::vector<proto::Algorithm> candidates = {DefaultEigh(problem), Named(Method::XSYEV_BATCHED)};
    std::vector<std::string> host_methods = RankEighMethods(problem);
    if (!exhaustive && host_methods.size() > 2) host_methods.resize(2);
    for (const std::string& name : host_methods) candidates.push_back(Named(Method::HOST, name));
    if (problem.n() > kLargestQuickJacobi) {
      if (exhaustive || problem.n() <= 8 * kLargestQuickJacobi) {
        candidates.push_back(Named(Method::SYEVJ_BATCHED));
      }
    } else if (problem.batch() <= kMostSingleSolves) {
      candidates.push_back(Named(Method::SYEVD));
    }
    return {std::move(candidates)};
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& whole,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!whole.has_eigh()) return WrongKindOfProblem();
    proto::RoutinePlan routine;
    proto::CudaEighPlan& plan = *routine.mutable_cuda_eigh();
    const proto::EighProblem& problem = *plan.mutable_problem() = whole.eigh();
    const Method& choice = *plan.mutable_algorithm() = algorithm.cuda().eigh();
    if (choice.method() == Method::HOST) {
      GS_RETURN_IF_ERROR(CheckEighMethod(problem, choice.host_method()));
      return routine;
    }
    if (choice.method() == Method::METHOD_UNSPECIFIED || !Method::Method_IsValid(choice.method())) {
      return absl::InvalidArgumentError("the algorithm names no method for eigh");
    }
    if (context_ != nullptr) GS_RETURN_IF_ERROR(SolverFor(*context_, choice.method()).status());
    plan.set_peaks_offset(
        AlignBuffer(problem.batch() * problem.n() * problem.n() * ByteWidth(problem.type())));
    GS_RETURN_IF_ERROR(PlanEighKernels(plan, kernels));
    routine.set_workspace_bytes(plan.peaks_offset() + 2 * problem.batch() * int64_t{sizeof(int)});
    return routine;
  }

  std::string Summarize(const proto::Algorithm& whole) const override {
    const Method& algorithm = whole.cuda().eigh();
    switch (algorithm.method()) {
      case Method::SYEVJ_BATCHED:
        return "cuSOLVER syevjBatched";
      case Method::XSYEV_BATCHED:
        return "cuSOLVER XsyevBatched";
      case Method::SYEVD:
        return "cuSOLVER syevd";
      case Method::HOST:
        return absl::StrCat("CPU ", algorithm.host_method(), ", with transfers");
      default:
        return "unknown eigh method";
    }
  }

 private:
  const Context* context_;
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateCudaEighs(const CudaTarget& target) {
  return std::make_unique<CudaEighs>(target);
}

proto::Algorithm DefaultEigh(const proto::EighProblem& problem) {
  return Named(problem.n() <= kLargestQuickJacobi ? Method::SYEVJ_BATCHED : Method::SYEVD);
}

}  // namespace gemmsmith::cuda
