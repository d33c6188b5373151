#include "compiler/backends/cpu/cpu_backend.h"

#include <utility>

#include "base/status_macros.h"
#include "compiler/backends/cpu/gemm_checks.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"
#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

// A task of the peak probe lasts about 10 microseconds, and the largest size keeps a thousand
// threads busy for milliseconds.
constexpr int64_t kPeakRounds = 5000;
constexpr int64_t kFewestPeakTasks = 1 << 8;
constexpr int64_t kMostPeakTasks = 1 << 18;

absl::Status CheckAttention(const proto::AttentionProblem& p) {
  GS_RETURN_IF_ERROR(CheckFloat("Q", p.q()));
  GS_RETURN_IF_ERROR(CheckFloat("K", p.k()));
  GS_RETURN_IF_ERROR(CheckFloat("V", p.v()));
  if ((p.has_key_limit() && p.key_limit().type() != proto::I32) ||
      (p.has_key_start() && p.key_start().type() != proto::I32)) {
    return absl::InvalidArgumentError("key_limit and key_start must be i32");
  }
  return CheckFloat("O", p.o());
}

class CpuBackend final : public CodegenBackend {
 public:
  CpuBackend(const std::shared_ptr<Device>& device, const proto::TargetDescription& description,
             const CpuInfo& cpu, CpuMachine machine)
      : CodegenBackend(device, description),
        target_{cpu, description.parallelism(), /*has_libraries=*/device != nullptr},
        machine_(std::move(machine)) {
#define FAMILY(create) AddFamily(create(target_));
#include "compiler/backends/cpu/families.def"
#undef FAMILY
  }

  Capabilities capabilities() const override {
    return {.fused_attention = true,
            .rows_with_any_epilogue = INT64_MAX,
            .skips_padding = true,
            .gathers_windows = true,
            .loops_in_kernels = true};
  }

  absl::Status Accepts(const proto::Problem& problem) const override {
    GS_RETURN_IF_ERROR(ValidateProblem(problem));
    if (problem.has_gemm()) return CheckGemm(problem.gemm(), target_.cpu);
    return problem.has_attention() ? CheckAttention(problem.attention()) : absl::OkStatus();
  }

  std::unique_ptr<KernelGenerator> CreateKernelGenerator() const override {
    return CreateCpuKernelGenerator(machine_, target_.cpu.vector_bytes, target_.threads);
  }

  // Nothing but independent multiply-adds. Narrower types than f32 are multiplied in f32.
  absl::StatusOr<proto::PeakProbe> CompilePeakProbe(ElementType type) const override {
    proto::PeakKernelSpec spec;
    spec.set_type(type == proto::F64 ? proto::F64 : proto::F32);
    spec.set_accumulators(target_.cpu.vector_registers * 3 / 4);
    KernelSources sources;
    Microkernels kernels(target_.cpu.vector_bytes, sources);
    const std::string symbol = kernels.Add(spec);
    proto::PeakProbe probe;
    for (int64_t tasks = kFewestPeakTasks; tasks <= kMostPeakTasks; tasks *= 2) {
      proto::PeakProbe::Size& size = *probe.add_sizes();
      proto::CpuPeakPlan& plan = *size.mutable_plan()->mutable_cpu_peak();
      plan.set_kernel(symbol);
      plan.set_tasks(tasks);
      plan.set_rounds(kPeakRounds);
      size.set_flops(static_cast<double>(2 * kernels.Lanes(spec.type()) * spec.accumulators() *
                                         kPeakRounds * tasks));
    }
    GS_ASSIGN_OR_RETURN(const std::vector<proto::KernelModule> modules, Generate(sources));
    probe.mutable_modules()->Add(modules.begin(), modules.end());
    return probe;
  }

 private:
  absl::Status CompileModule(const mlir::ModuleOp& source,
                             proto::KernelModule& module) const override {
    GS_ASSIGN_OR_RETURN(*module.mutable_code(), CompileForCpu(source, machine_));
    module.add_cpu_features(machine_.Level());
    for (const std::string& extension : ExtensionsOf(source)) module.add_cpu_features(extension);
    return absl::OkStatus();
  }

  CpuTarget target_;
  CpuMachine machine_;
};

}  // namespace

std::unique_ptr<CodegenBackend> CreateCpuBackend(const std::shared_ptr<Device>& device,
                                                 const CpuInfo& cpu) {
  return std::make_unique<CpuBackend>(device, device->description(), cpu,
                                      CpuMachine::ForLevel(cpu.features.front()));
}

absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateAbsentCpuBackend(const std::string& name,
                                                                       int threads) {
  GS_ASSIGN_OR_RETURN(const NamedCpu cpu, NamedCpu::Find(name));
  proto::TargetDescription description;
  description.set_kind("cpu");
  description.set_architecture(cpu.info.architecture);
  description.set_parallelism(threads > 0 ? threads : AvailableCores());
  return std::make_unique<CpuBackend>(nullptr, description, cpu.info, cpu.machine);
}

}  // namespace gemmsmith
