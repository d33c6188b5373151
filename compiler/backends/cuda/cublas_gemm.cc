// GEMMs through cuBLASLt and classic cuBLAS.

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/lt_search.h"
#include "compiler/backends/cuda/routine_kernels.h"
#include "runtime/cuda/gemm.h"

namespace gemmsmith::cuda {
namespace {

using Algorithm = proto::CudaAlgorithm;

// Far above the 32 MiB that NVIDIA recommends, so that only a damaged record reaches it.
constexpr int64_t kMostLibraryWorkspace = int64_t{1} << 30;

Algorithm Classic(int number, int64_t workspace) {
  Algorithm algorithm;
  algorithm.mutable_cublas()->set_algorithm(number);
  algorithm.set_library_workspace_bytes(workspace);
  return algorithm;
}

Algorithm Lt(const LtChoice& choice, bool separate) {
  Algorithm algorithm;
  *algorithm.mutable_cublas_lt()->mutable_config() = choice.config;
  algorithm.mutable_cublas_lt()->set_separate_epilogue(separate);
  algorithm.set_library_workspace_bytes(AlignBuffer(choice.workspace_bytes));
  return algorithm;
}

// The heuristic's answers that can be recorded, which means rebuilt from their attributes.
std::vector<LtChoice> RecordableAnswers(const LtMatmul& matmul, int count, int64_t workspace) {
  std::vector<LtChoice> answers;
  for (const LtChoice& answer : matmul.Heuristic(count, workspace)) {
    absl::StatusOr<LtChoice> rebuilt = matmul.Rebuild(answer.config, workspace);
    if (rebuilt.ok()) answers.push_back(*std::move(rebuilt));
  }
  return answers;
}

std::vector<Algorithm> LtCandidates(const Context& context, const GemmCall& call,
                                    const LtPlan& first, int64_t workspace, bool exhaustive) {
  const std::vector<LtChoice> answers =
      RecordableAnswers(first.matmul, exhaustive ? 64 : 16, workspace);
  const LtBudget budget = exhaustive ? LtBudget{1000, 200'000} : LtBudget{32, 2000};
  std::vector<Algorithm> candidates;
  candidates.reserve(answers.size());
  for (const LtChoice& choice : answers) candidates.push_back(Lt(choice, first.separate));
  if (answers.empty() ||
      answers.front().config.SerializeAsString() != first.choice.config.SerializeAsString()) {
    Algorithm& unnamed = *candidates.emplace(candidates.begin());
    unnamed.mutable_cublas_lt()->set_separate_epilogue(first.separate);
    unnamed.set_library_workspace_bytes(workspace);
  }
  // An epilogue narrows the library's choice of kernels, sometimes by more than it saves.
  if (const auto plain = LtMatmul::Create(context, ProductOf(call));
      plain.ok() && HasEpilogue(call) && !first.separate) {
    const std::vector<LtChoice> others = RecordableAnswers(*plain, exhaustive ? 8 : 2, workspace);
    for (size_t i = 0; i < others.size(); ++i) {
      const auto position = static_cast<int64_t>(std::min(2 + 4 * i, candidates.size()));
      candidates.insert(candidates.begin() + position, Lt(others[i], /*separate=*/true));
    }
  }
  for (const LtChoice& choice : SearchLt(first.matmul, answers, budget, workspace)) {
    candidates.push_back(Lt(choice, first.separate));
  }
  return candidates;
}

absl::Status CheckClassic(const GemmCall& call, const Algorithm& algorithm, int capability) {
  if (algorithm.library_workspace_bytes() < kLeastWorkspace) {
    return absl::InvalidArgumentError(
        absl::StrCat("cuBLAS needs a workspace of ", kLeastWorkspace, " bytes or more"));
  }
  const int number = algorithm.cublas().algorithm();
  // The tensor algorithms may round f32 operands to f16.
  const bool known = (number >= 0 && number <= kGemmLastAlgorithm) ||
                     (number >= kGemmFirstTensorAlgorithm && number <= kGemmLastTensorAlgorithm &&
                      call.a().type() == proto::F16);
  // From Ampere on, the library ignores the number.
  if (number == kGemmDefault || (known && capability < kAmpere)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cuBLAS has no algorithm ", number, " for ",
                                                 ElementTypeName(call.a().type()), " on sm_",
                                                 capability));
}

// What the two libraries share: all but which algorithms they have.
class LibraryGemms : public AlgorithmFamily {
 public:
  explicit LibraryGemms(const CudaTarget& target) : target_(target) {}

  Configurations List(const proto::Problem& problem, bool exhaustive) const final {
    if (!problem.has_gemm() || target_.context == nullptr) return {};
    const absl::StatusOr<GemmCall> call = DescribeCall(problem);
    if (!call.ok()) return {};
    Configurations list;
    for (Algorithm& algorithm :
         List(*call, LibraryWorkspaceFor(*call, target_.capability), exhaustive)) {
      *list.algorithms.emplace_back().mutable_cuda() = std::move(algorithm);
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const final {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    proto::RoutinePlan routine;
    proto::CublasPlan& plan = *routine.mutable_cublas();
    *plan.mutable_algorithm() = algorithm.cuda();
    GS_ASSIGN_OR_RETURN(const GemmCall& call = *plan.mutable_call(), DescribeCall(problem));
    const int64_t workspace = algorithm.cuda().library_workspace_bytes();
    if (workspace < 0 || workspace > kMostLibraryWorkspace || workspace % kBufferAlignment != 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the library's workspace is %d bytes, and must be a multiple of %d up to 1 GiB",
          workspace, kBufferAlignment));
    }
    if (algorithm.cuda().has_cublas_lt() && NeedsOwnEpilogue(call))
      plan.mutable_algorithm()->mutable_cublas_lt()->set_separate_epilogue(true);
    GS_RETURN_IF_ERROR(Check(call, plan.algorithm()));
    routine.set_workspace_bytes(workspace);

    // Without a config, which library and epilogue run is known only when the program loads.
    const proto::CublasLtGemm& lt = plan.algorithm().cublas_lt();
    if (lt.separate_epilogue() ||
        (!lt.has_config() && (HasEpilogue(call) || NeedsOwnEpilogue(call)))) {
      const GemmCall& product = *plan.mutable_product() = ProductOf(call);
      GS_RETURN_IF_ERROR(PlanEpilogue(problem.gemm().epilogue(), plan, kernels));
      if (product.d().type() != call.d().type())
        routine.set_workspace_bytes(workspace + SpanBytes(product.d(), call.batch()));
    }
    return routine;
  }

 protected:
  std::optional<LtPlan> FirstAnswer(const GemmCall& call, int64_t workspace) const {
    return AskHeuristic(*target_.context, call, ProductOf(call), NeedsOwnEpilogue(call), workspace);
  }

  const CudaTarget target_;

 private:
  virtual std::vector<Algorithm> List(const GemmCall& call, int64_t workspace,
                                      bool exhaustive) const = 0;
  virtual absl::Status Check(const GemmCall& call, const Algorithm& algorithm) const = 0;
};

class CublasLtGemms final : public LibraryGemms {
 public:
  using LibraryGemms::LibraryGemms;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cuda().has_cublas_lt();
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const proto::CublasLtGemm& gemm = algorithm.cuda().cublas_lt();
    std::string text = "cuBLASLt heuristic";
    if (gemm.has_config()) {
      const proto::CublasLtConfig& config = gemm.config();
      text = absl::StrFormat("cuBLASLt id=%d tile=%d stages=%d", config.id(), config.tile(),
                             config.stages());
      const auto mention = [&](const char* name, int64_t value) {
        if (value != 0) absl::StrAppend(&text, " ", name, "=", value);
      };
      mention("split-k", config.split_k() == 1 ? 0 : config.split_k());
      mention("reduction", config.reduction_scheme());
      mention("swizzle", config.swizzle());
      mention("option", config.custom_option());
      mention("inner", config.inner_shape());
      mention("cluster", config.cluster_shape());
    }
    return gemm.separate_epilogue() ? text + ", separate epilogue" : text;
  }

 private:
  // The first is what the default algorithm comes to on this GPU, written out in full.
  std::vector<Algorithm> List(const GemmCall& call, int64_t workspace,
                              bool exhaustive) const override {
    const std::optional<LtPlan> first = FirstAnswer(call, workspace);
    if (!first) return {};
    return LtCandidates(*target_.context, call, *first, workspace, exhaustive);
  }

  absl::Status Check(const GemmCall& call, const Algorithm& algorithm) const override {
    const proto::CublasLtGemm& lt = algorithm.cublas_lt();
    if (!lt.has_config()) return absl::OkStatus();
    const GemmCall library_call = lt.separate_epilogue() ? ProductOf(call) : call;
    if (target_.context == nullptr)
      return CheckLtConfig(library_call, lt.config(), target_.capability);
    GS_ASSIGN_OR_RETURN(const LtMatmul matmul, LtMatmul::Create(*target_.context, library_call));
    return matmul.Rebuild(lt.config(), algorithm.library_workspace_bytes()).status();
  }
};

class CublasGemms final : public LibraryGemms {
 public:
  using LibraryGemms::LibraryGemms;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cuda().has_cublas();
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const int number = algorithm.cuda().cublas().algorithm();
    return number == kGemmDefault ? "cuBLAS" : absl::StrCat("cuBLAS algorithm=", number);
  }

 private:
  std::vector<Algorithm> List(const GemmCall& call, int64_t workspace,
                              bool /*exhaustive*/) const override {
    if (Broadcasts(call) && FirstAnswer(call, workspace)) return {};
    std::vector<Algorithm> list = {Classic(kGemmDefault, workspace)};
    for (int number = 0; number <= kGemmLastTensorAlgorithm; ++number) {
      if (!Check(call, list.emplace_back(Classic(number, workspace))).ok()) list.pop_back();
    }
    return list;
  }

  absl::Status Check(const GemmCall& call, const Algorithm& algorithm) const override {
    return CheckClassic(call, algorithm, target_.capability);
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateCublasLtGemms(const CudaTarget& target) {
  return std::make_unique<CublasLtGemms>(target);
}

std::unique_ptr<AlgorithmFamily> CreateCublasGemms(const CudaTarget& target) {
  return std::make_unique<CublasGemms>(target);
}

absl::StatusOr<proto::RoutinePlan> PlanLibraryGemm(const CudaTarget& target,
                                                   const proto::Problem& problem,
                                                   KernelSources& kernels) {
  return CublasLtGemms(target).Plan(problem, DefaultGemm(problem, target.capability), kernels);
}

proto::Algorithm DefaultGemm(const proto::Problem& problem, int capability) {
  proto::Algorithm algorithm;
  if (const absl::StatusOr<GemmCall> call = DescribeCall(problem); call.ok()) {
    algorithm.mutable_cuda()->mutable_cublas_lt()->set_separate_epilogue(NeedsOwnEpilogue(*call));
    algorithm.mutable_cuda()->set_library_workspace_bytes(LibraryWorkspaceFor(*call, capability));
  }
  return algorithm;
}

}  // namespace gemmsmith::cuda
