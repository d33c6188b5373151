#include "compiler/backends/cuda/cuda_backend.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/cublas_call.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/ptx.h"
#include "ir/problem_info.h"
#include "runtime/cuda/cuda_device.h"

namespace gemmsmith {
namespace cuda {
namespace {

// The sides of the peak probe's GEMMs. The largest lasts a millisecond at 1000 TFLOP/s.
constexpr int64_t kSmallestPeakGemm = 64;
constexpr int64_t kLargestPeakGemm = 8192;

class CudaBackend final : public CodegenBackend {
 public:
  CudaBackend(std::shared_ptr<Device> device, proto::TargetDescription description,
              const CudaTarget& target)
      : CodegenBackend(std::move(device), std::move(description)), capability_(target.capability) {
#define FAMILY(create) AddFamily(create(target));
#include "compiler/backends/cuda/families.def"
#undef FAMILY
    AddFamily(gpu::CreateRowGemms(target.gpu));
    AddFamily(gpu::CreateTiledGemms(target.gpu));
    AddFamily(gpu::CreateFactorizations(target.gpu));
  }

  Capabilities capabilities() const override {
    return {.fused_attention = true,
            .rows_with_any_epilogue = gpu::kFewRows,
            .gathers_windows = true,
            .has_tf32 = true,
            .launches_are_costly = true,
            .rounds_early = true};
  }

  // Attention and GEMMs need a way through cuBLAS, at least in stages. Grouped GEMMs and gates on
  // codes have none, and need only suit our own kernels.
  absl::Status Accepts(const proto::Problem& problem) const override {
    GS_RETURN_IF_ERROR(ValidateProblem(problem));
    if (problem.has_eigh() || problem.has_linalg()) return absl::OkStatus();
    if (problem.has_attention()) return CheckDecomposedAttention(problem);
    const proto::GemmProblem& gemm = problem.gemm();
    if (gemm.has_group_ends() || (gemm.epilogue().gated() && gemm.has_encoding()))
      return gpu::CheckGeneratedGemm(gemm);
    const absl::Status refusal = DescribeCall(problem).status();
    return refusal.ok() || CheckStagedGemm(problem).ok() ? absl::OkStatus() : refusal;
  }

  // A library's default names no algorithm, so that it suits any version.
  proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const override {
    if (problem.has_eigh()) return DefaultEigh(problem.eigh());
    if (problem.has_gemm() && DescribeCall(problem).ok()) return DefaultGemm(problem, capability_);
    const proto::Algorithm first = CodegenBackend::DefaultAlgorithm(problem);
    return first.cuda().has_cudnn() ? DefaultCudnn() : first;
  }

  std::unique_ptr<KernelGenerator> CreateKernelGenerator() const override {
    return gpu::CreateGpuKernelGenerator({}, PtxFor(capability_));
  }

  // The library's own choice for ever larger square GEMMs.
  absl::StatusOr<proto::PeakProbe> CompilePeakProbe(ElementType type) const override {
    proto::PeakProbe probe;
    for (int64_t side = kSmallestPeakGemm; side <= kLargestPeakGemm; side *= 2) {
      const proto::Problem problem =
          PlainGemm(type, {.m = side, .n = side, .k = side, .transpose_b = true});
      proto::PeakProbe::Size& size = *probe.add_sizes();
      GS_ASSIGN_OR_RETURN(*size.mutable_plan(), Plan(problem, DefaultAlgorithm(problem)));
      for (const Matrices& buffer : BuffersOf(problem)) size.add_buffer_bytes(buffer.SpanBytes());
      size.set_flops(FlopsOf(problem));
    }
    return probe;
  }

 private:
  absl::Status CompileModule(const mlir::ModuleOp& source,
                             proto::KernelModule& module) const override {
    GS_ASSIGN_OR_RETURN(*module.mutable_code(),
                        PtxFor(capability_).compile(source, /*has_more_buffers=*/false));
    return absl::OkStatus();
  }

  int capability_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<CodegenBackend> CreateCudaBackend(const std::shared_ptr<Device>& device) {
  const cuda::Context& context = cuda::ContextOf(*device);
  return std::make_unique<cuda::CudaBackend>(device, device->description(),
                                             cuda::CudaTarget{context.gpu().capability, &context});
}

absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateAbsentCudaBackend(
    absl::string_view architecture) {
  absl::string_view digits = architecture;
  int capability = 0;
  if (!absl::ConsumePrefix(&digits, "sm_") || !absl::SimpleAtoi(digits, &capability) ||
      digits != absl::StrCat(capability) || capability < cuda::kOldestCapability ||
      capability > 999) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' is not a GPU target; give sm_%d or newer, such as sm_80 or sm_90",
                        architecture, cuda::kOldestCapability));
  }
  proto::TargetDescription description;
  description.set_kind("cuda");
  description.set_architecture(std::string(architecture));
  return std::make_unique<cuda::CudaBackend>(nullptr, description, cuda::CudaTarget{capability});
}

}  // namespace gemmsmith
