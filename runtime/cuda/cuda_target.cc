#include "runtime/cuda/cuda_target.h"

#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/eigh.h"
#include "runtime/cuda/gemm.h"
#include "runtime/cuda/lt_matmul.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace cuda {
namespace {

// Far above the 32 MiB that NVIDIA recommends, so that only a damaged record reaches it.
constexpr int64_t kMostLibraryWorkspace = int64_t{1} << 30;

std::string SummarizeLt(const proto::CublasLtGemm& gemm) {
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

}  // namespace

CudaTarget::CudaTarget(int capability) : capability_(capability) {
  description_.set_kind("cuda");
  description_.set_architecture(absl::StrCat("sm_", capability));
}

CudaTarget::CudaTarget(const Context& context) : CudaTarget(context.gpu().capability) {
  context_ = &context;
  description_.set_model(context.gpu().name);
  description_.set_parallelism(context.gpu().multiprocessors);
  description_.add_libraries("cuBLAS " + BlasVersionName(context.blas().version));
}

absl::Status CudaTarget::Accepts(const proto::Problem& problem) const {
  if (problem.has_gemm()) return GemmCall::For(problem.gemm()).status();
  if (problem.has_eigh()) return absl::OkStatus();
  return absl::InvalidArgumentError("on CUDA, attention runs as two GEMMs and a softmax kernel");
}

proto::Algorithm CudaTarget::DefaultAlgorithm(const proto::Problem& problem) const {
  proto::Algorithm algorithm;
  proto::CudaAlgorithm& cuda = *algorithm.mutable_cuda();
  if (problem.has_eigh()) {
    *cuda.mutable_eigh() = DefaultEigh(problem.eigh());
  } else if (const absl::StatusOr<GemmCall> call = GemmCall::For(problem.gemm()); call.ok()) {
    cuda.mutable_cublas_lt()->set_separate_epilogue(call->has_zero_scale());
    cuda.set_library_workspace_bytes(LibraryWorkspaceFor(*call, capability_));
  }
  return algorithm;
}

absl::StatusOr<MemoryPlan> CudaTarget::Plan(const proto::Problem& problem,
                                            const proto::Algorithm& algorithm) const {
  if (!algorithm.has_cuda()) return absl::InvalidArgumentError("the algorithm is not for CUDA");
  MemoryPlan plan;
  if (problem.has_gemm()) {
    GS_ASSIGN_OR_RETURN(const GemmCall call, GemmCall::For(problem.gemm()));
    GS_ASSIGN_OR_RETURN(plan.workspace_bytes, PlanGemm(call, algorithm.cuda()));
  } else {
    GS_RETURN_IF_ERROR(Accepts(problem));
    GS_ASSIGN_OR_RETURN(plan.workspace_bytes,
                        PlanEigh(context_, problem.eigh(), algorithm.cuda().eigh()));
  }
  return plan;
}

absl::StatusOr<int64_t> CudaTarget::PlanGemm(const GemmCall& call,
                                             const proto::CudaAlgorithm& algorithm) const {
  const int64_t workspace = algorithm.library_workspace_bytes();
  if (workspace < 0 || workspace > kMostLibraryWorkspace || workspace % kBufferAlignment != 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the library's workspace is %d bytes, and must be a multiple of %d up to 1 GiB", workspace,
        kBufferAlignment));
  }
  if (algorithm.has_cublas()) {
    GS_RETURN_IF_ERROR(CheckClassic(call, algorithm, capability_));
    return GemmWorkspaceBytes(call, algorithm);
  }
  if (!algorithm.has_cublas_lt()) {
    return absl::InvalidArgumentError("the algorithm is not one for a GEMM");
  }
  const proto::CublasLtGemm& lt = algorithm.cublas_lt();
  if (call.has_zero_scale() && !lt.separate_epilogue()) {
    return absl::InvalidArgumentError("an alpha or beta of 0 needs a separate epilogue");
  }
  if (lt.has_config()) {
    const GemmCall library_call = lt.separate_epilogue() ? call.Product() : call;
    GS_RETURN_IF_ERROR(CheckLtConfig(library_call, lt.config()));
    if (context_ != nullptr) {
      GS_ASSIGN_OR_RETURN(const LtMatmul matmul, LtMatmul::Create(*context_, library_call));
      GS_RETURN_IF_ERROR(matmul.Rebuild(lt.config(), workspace).status());
    }
  }
  return GemmWorkspaceBytes(call, algorithm);
}

std::string CudaTarget::Summarize(const proto::Algorithm& algorithm) const {
  const proto::CudaAlgorithm& cuda = algorithm.cuda();
  if (cuda.has_cublas_lt()) return SummarizeLt(cuda.cublas_lt());
  if (cuda.has_eigh()) return SummarizeEigh(cuda.eigh());
  if (!cuda.has_cublas()) return "not a CUDA algorithm";
  if (cuda.cublas().algorithm() == kGemmDefault) return "cuBLAS";
  return absl::StrCat("cuBLAS algorithm=", cuda.cublas().algorithm());
}

}  // namespace cuda

absl::StatusOr<int> ParseComputeCapability(absl::string_view architecture) {
  absl::string_view digits = architecture;
  int capability = 0;
  if (!absl::ConsumePrefix(&digits, "sm_") || !absl::SimpleAtoi(digits, &capability) ||
      digits != absl::StrCat(capability) || capability < cuda::kOldestCapability ||
      capability > 999) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' is not a GPU target; give sm_%d or newer, such as sm_80 or sm_90",
                        architecture, cuda::kOldestCapability));
  }
  return capability;
}

absl::StatusOr<std::unique_ptr<Target>> CreateCudaTarget(absl::string_view architecture) {
  GS_ASSIGN_OR_RETURN(const int capability, ParseComputeCapability(architecture));
  return std::make_unique<cuda::CudaTarget>(capability);
}

}  // namespace gemmsmith
