#include "compiler/backends/opencl/opencl_backend.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/eigh_methods.h"
#include "compiler/backends/gpu/fusions.h"
#include "compiler/backends/gpu/gemm_code.h"
#include "compiler/backends/opencl/source.h"
#include "runtime/opencl/opencl_device.h"

namespace gemmsmith {
namespace opencl {
namespace {

constexpr int64_t kLeastLocalBytes = 1 << 10;

// A fusion is not raced, so it must launch whatever registers the driver gives it, and must leave
// room for what a driver adds to local memory.
constexpr int kMostFusionThreads = 64;
constexpr int64_t kMostFusionLocalBytes = 16 << 10;

// No tile of a GEMM gains from more.
constexpr int64_t kMostThreads = 256;
constexpr int64_t kMostLocalBytes = 48 << 10;

// A memory object and an offset.
constexpr int64_t kBufferParameterBytes = 16;

// The peak's probe has enough independent sums to hide a multiply-add's latency on two ports.
constexpr int kProbeSums = 12;
constexpr int64_t kProbeSteps = 1024;
constexpr int64_t kMostProbeGroups = 1 << 16;

// OpenCL has no solver, and these take little time beside their transfers.
class HostEighs final : public AlgorithmFamily {
 public:
  bool Owns(const proto::Algorithm& algorithm) const override { return algorithm.cpu().has_eigh(); }

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    Configurations list;
    if (!problem.has_eigh()) return list;
    for (const std::string& method : RankEighMethods(problem.eigh()))
      list.algorithms.emplace_back().mutable_cpu()->mutable_eigh()->set_method(method);
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& /*kernels*/) const override {
    if (!problem.has_eigh()) return WrongKindOfProblem();
    GS_RETURN_IF_ERROR(CheckEighMethod(problem.eigh(), algorithm.cpu().eigh().method()));
    proto::RoutinePlan plan;
    *plan.mutable_cpu_eigh()->mutable_problem() = problem.eigh();
    *plan.mutable_cpu_eigh()->mutable_algorithm() = algorithm.cpu().eigh();
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    return "CPU " + algorithm.cpu().eigh().method() + ", with transfers";
  }
};

void WriteProbe(gpu::Block& block, ElementType type, int lanes) {
  Code& code = block.code();
  const mlir::Type element = gpu::TypeIn(code, type);
  const gpu::Array data(code.argument(0), element);
  const Val place = block.thread_in_grid() * lanes;
  const Val factor = data.Get(place, lanes);
  std::vector<Cell> sums;
  for (int i = 0; i < kProbeSums; ++i) sums.emplace_back(factor + i);
  code.For(0, kProbeSteps, 1, [&](Val /*step*/) {
    for (const Cell& sum : sums) sum.Set(MultiplyAdd(sum.Get(), factor, factor));
  });
  Val total = factor;
  for (const Cell& sum : sums) total = total + sum.Get();
  // The data keeps its value, so that no run meets a subnormal, but no compiler can know that.
  data.Set(place, Select(total < 0.0, total, factor));
}

class OpenClBackend final : public CodegenBackend {
 public:
  OpenClBackend(const std::shared_ptr<Device>& device, int64_t work_items)
      : CodegenBackend(device, device->description()), info_(InfoOf(*device)) {
    const int64_t threads = std::min({work_items, info_.local_bytes / 8, kMostThreads});
    target_.resources = {.most_threads = static_cast<int>(std::bit_floor<uint64_t>(threads)),
                         .shared_bytes = std::min(info_.local_bytes, kMostLocalBytes),
                         .has_shuffles = false};
    target_.vector_lanes =
        static_cast<int>(std::bit_floor<unsigned>(std::clamp(info_.vector_lanes, 1, 16)));
    AddFamily(gpu::CreateRowGemms(target_));
    AddFamily(gpu::CreateTiledGemms(target_));
    AddFamily(gpu::CreateFactorizations(target_));
    AddFamily(std::make_unique<HostEighs>());
  }

  Capabilities capabilities() const override {
    return {.rows_with_any_epilogue = INT64_MAX,
            .gathers_windows = true,
            .launches_are_costly = true,
            .lacks_f64 = !info_.has_f64};
  }

  bool builds_slowly() const override { return true; }

  absl::Status Accepts(const proto::Problem& problem) const override {
    GS_RETURN_IF_ERROR(ValidateProblem(problem));
    if (problem.has_attention()) return absl::InvalidArgumentError("OpenCL has no fused attention");
    return problem.has_gemm() ? gpu::CheckGeneratedGemm(problem.gemm()) : absl::OkStatus();
  }

  std::unique_ptr<KernelGenerator> CreateKernelGenerator() const override {
    gpu::Resources resources = target_.resources;
    resources.most_threads = std::min(resources.most_threads, kMostFusionThreads);
    resources.shared_bytes = std::min(resources.shared_bytes, kMostFusionLocalBytes);
    const auto buffers = static_cast<size_t>(info_.parameter_bytes / kBufferParameterBytes);
    const auto compile = [has_f64 = info_.has_f64](mlir::ModuleOp module,
                                                   bool /*has_more_buffers*/) {
      return PrintSource(module, has_f64);
    };
    return gpu::CreateGpuKernelGenerator(resources, {buffers, buffers, compile, !info_.has_f64});
  }

  absl::StatusOr<proto::PeakProbe> CompilePeakProbe(ElementType type) const override {
    type = type == proto::F64 ? type : proto::F32;
    const int threads = target_.resources.usual_threads();
    const int lanes = std::max(target_.vector_lanes * 4 / static_cast<int>(ByteWidth(type)), 1);
    const gpu::RoutineKernel kernel = {
        {0, 1, /*has_scratch=*/true}, 1, threads, [=](gpu::Block& block) {
          WriteProbe(block, type, lanes);
          return absl::OkStatus();
        }};
    KernelSources sources;
    GS_ASSIGN_OR_RETURN(proto::KernelLaunch launch,
                        kernel.AddTo(sources, "peak", std::string(ElementTypeName(type))));
    GS_ASSIGN_OR_RETURN(const std::vector<proto::KernelModule> modules, Generate(sources));
    proto::PeakProbe probe;
    probe.mutable_modules()->Add(modules.begin(), modules.end());
    // Many groups for each compute unit, so that they all finish together.
    for (int64_t groups = 32 * int64_t{info_.compute_units}; groups <= kMostProbeGroups;
         groups *= 4) {
      launch.set_tasks(groups);
      proto::PeakProbe::Size& size = *probe.add_sizes();
      *size.mutable_plan() = gpu::PlanOf(launch);
      size.add_buffer_bytes(groups * threads * lanes * ByteWidth(type));
      size.set_flops(static_cast<double>(2 * groups * threads * lanes * kProbeSums * kProbeSteps));
    }
    return probe;
  }

 private:
  absl::Status CompileModule(const mlir::ModuleOp& source,
                             proto::KernelModule& module) const override {
    GS_ASSIGN_OR_RETURN(*module.mutable_code(), PrintSource(source, info_.has_f64));
    return absl::OkStatus();
  }

  const DeviceInfo& info_;
  gpu::GpuTarget target_;
};

}  // namespace
}  // namespace opencl

absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateOpenClBackend(
    const std::shared_ptr<Device>& device) {
  const opencl::DeviceInfo& info = InfoOf(*device);
  GS_ASSIGN_OR_RETURN(const int64_t work_items, MostWorkItems(*device));
  if (info.local_bytes >= opencl::kLeastLocalBytes && work_items >= gpu::kWarpSize)
    return std::make_unique<opencl::OpenClBackend>(device, work_items);
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s allows work-groups of %d with %d bytes of local memory, and %d with %d bytes are needed; "
      "raise --local-memory, or use another device",
      info.name, work_items, info.local_bytes, gpu::kWarpSize, opencl::kLeastLocalBytes));
}

}  // namespace gemmsmith
