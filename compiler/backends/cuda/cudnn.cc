// Attention and convolutions through cuDNN.

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/cudnn_graphs.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/stages.h"
#include "runtime/axes.h"
#include "runtime/cuda/cudnn_graph.h"

namespace gemmsmith::cuda {
namespace {

// Attention's engines need kilobytes, or with split keys a few copies of a small result.
constexpr int64_t kDefaultWorkspace = 4 << 20;
// Some convolutions copy their image.
constexpr int64_t kMostWorkspace = 256 << 20;

// Each is a compile of up to a second.
constexpr size_t kUsualEngines = 4;

absl::StatusOr<proto::CudnnPlan> Describe(const proto::Problem& problem) {
  if (!problem.has_gemm()) return DescribeAttention(problem);
  GS_ASSIGN_OR_RETURN(const Convolution convolution, DescribeConvolution(problem));
  proto::CudnnPlan plan;
  *plan.mutable_graph() = convolution.graph;
  return plan;
}

class CudnnGraphs final : public AlgorithmFamily {
 public:
  explicit CudnnGraphs(const CudaTarget& target) : target_(target) {}

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cuda().has_cudnn();
  }

  // Without a GPU to ask about, attention is left to the library when the program loads.
  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    const absl::StatusOr<proto::CudnnPlan> plan = Describe(problem);
    if (!plan.ok() || (problem.has_attention() && target_.capability < kAmpere)) return {};
    if (target_.context == nullptr)
      return problem.has_attention() ? Configurations{{DefaultCudnn()}} : Configurations();
    std::vector<CudnnChoice> choices;
    const auto ask = [&](const Dnn& dnn, Handle handle) {
      GS_ASSIGN_OR_RETURN(const CudnnGraph graph, CudnnGraph::Create(dnn, plan->graph(), handle));
      GS_ASSIGN_OR_RETURN(choices, graph.Heuristic(kMostWorkspace));
      return absl::OkStatus();
    };
    target_.context->WithDnnHandle(ask).IgnoreError();  // The other families then stand alone.
    if (!exhaustive && choices.size() > kUsualEngines) choices.resize(kUsualEngines);
    Configurations list;
    for (const CudnnChoice& choice : choices) {
      proto::CudaAlgorithm& algorithm = *list.algorithms.emplace_back().mutable_cuda();
      *algorithm.mutable_cudnn()->mutable_config() = choice.config;
      algorithm.set_library_workspace_bytes(AlignBuffer(choice.workspace_bytes));
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    const proto::CudaAlgorithm& choice = algorithm.cuda();
    if (choice.library_workspace_bytes() < 0 || choice.library_workspace_bytes() > kMostWorkspace)
      return absl::InvalidArgumentError("cuDNN's workspace must be from 0 to 256 MiB");
    if (choice.cudnn().has_config()) GS_RETURN_IF_ERROR(CheckVersion(choice.cudnn().config()));
    proto::RoutinePlan call;
    GS_ASSIGN_OR_RETURN(*call.mutable_cudnn(), Describe(problem));
    *call.mutable_cudnn()->mutable_algorithm() = choice;
    call.set_workspace_bytes(choice.library_workspace_bytes());
    if (problem.has_gemm()) return AroundConvolution(problem, call, kernels);
    if (choice.cudnn().has_config()) return call;
    GS_ASSIGN_OR_RETURN(*call.mutable_fallback(), PlanOwnAttention(target_, problem, kernels));
    call.set_workspace_bytes(std::max(call.workspace_bytes(), call.fallback().workspace_bytes()));
    return call;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    if (!algorithm.cuda().cudnn().has_config()) return "cuDNN heuristic";
    const proto::CudnnAlgorithm::Config& config = algorithm.cuda().cudnn().config();
    std::string text = absl::StrCat("cuDNN engine=", config.engine());
    for (const auto& knob : config.knobs())
      absl::StrAppend(&text, " k", knob.type(), "=", knob.value());
    return text;
  }

 private:
  absl::Status CheckVersion(const proto::CudnnAlgorithm::Config& config) const {
    if (target_.context == nullptr) return absl::OkStatus();
    GS_ASSIGN_OR_RETURN(const Dnn* dnn, target_.context->dnn());
    return CheckCudnnVersion(*dnn, config);
  }

  static absl::StatusOr<proto::RoutinePlan> AroundConvolution(const proto::Problem& problem,
                                                              const proto::RoutinePlan& call,
                                                              KernelSources& kernels) {
    GS_RETURN_IF_ERROR(gpu::CheckGeneratedGemm(problem.gemm()));
    GS_ASSIGN_OR_RETURN(const Convolution convolution, DescribeConvolution(problem));
    Sequence sequence(problem);
    const Stages stages = {problem, gpu::Form::kPlain, sequence.buffers(), sequence, kernels};
    const Sequence::Place filter = sequence.Reserve(convolution.filter);
    const Sequence::Place product =
        convolution.is_d ? stages.buffers.back() : sequence.Reserve(convolution.product);
    GS_RETURN_IF_ERROR(stages.Copy(convolution.filter, filter));
    sequence.Add(call, {stages.buffers[0], filter, product});
    if (!convolution.is_d) GS_RETURN_IF_ERROR(stages.Finish(convolution.product, product));
    return sequence.Finish();
  }

  CudaTarget target_;
};

}  // namespace

proto::Algorithm DefaultCudnn() {
  proto::Algorithm algorithm;
  algorithm.mutable_cuda()->mutable_cudnn();
  algorithm.mutable_cuda()->set_library_workspace_bytes(kDefaultWorkspace);
  return algorithm;
}

std::unique_ptr<AlgorithmFamily> CreateCudnnGraphs(const CudaTarget& target) {
  return std::make_unique<CudnnGraphs>(target);
}

}  // namespace gemmsmith::cuda
