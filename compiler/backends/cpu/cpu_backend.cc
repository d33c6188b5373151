#include "compiler/backends/cpu/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"
#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"
#include "ir/quantized_activations.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

// A task of the peak probe lasts about 10 microseconds, and the largest size keeps a thousand
// threads busy for milliseconds.
constexpr int64_t kPeakRounds = 5000;
constexpr int64_t kFewestPeakTasks = 1 << 8;
constexpr int64_t kMostPeakTasks = 1 << 18;

absl::Status CheckFloat(absl::string_view name, const proto::MatrixLayout& layout) {
  if (IsFloat(layout.type())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("%s is %s, but must be floating-point", name,
                                                    ElementTypeName(layout.type())));
}

bool IsByte(ElementType type) { return type == proto::I8 || type == proto::U8; }

absl::Status CheckIntegers(const proto::GemmProblem& p) {
  const ElementType a = p.a().type();
  const ElementType sum = AccumulatorType(p);
  if ((IsByte(p.b().type()) ? IsByte(a) || a == proto::I16 : a == sum && p.b().type() == sum) &&
      (p.has_epilogue() || p.d().type() == sum) && p.alpha() == 1 && !p.has_c() && !p.has_bias() &&
      !p.has_encoding()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "integers must be i32, i64, or bytes in B and at most 16 bits in A, with no alpha, C or "
      "bias");
}

absl::Status CheckEncoding(const proto::GemmProblem& p, const CpuInfo& cpu) {
  const proto::Encoding& e = p.encoding();
  const auto has_groups_of = [&](int64_t unit) {
    return e.group_size() > 0 && (e.group_size() >= p.k() || e.group_size() % unit == 0);
  };
  const auto is_fit = [](const Matrices& x) {
    return x.layout.constant() && ByteWidth(x.type()) <= 4;
  };
  if (!IsByte(p.b().type()) || !p.b().constant() || (e.bits() != 4 && e.bits() != 8) ||
      !has_groups_of(kCodesPerRound) || AccumulatorType(p) != proto::F32 ||
      !std::ranges::all_of(ParametersOf(p), is_fit)) {
    return absl::InvalidArgumentError(
        "an encoded B must be a weight of 4 or 8 bits, in groups of a multiple of 8, summed in "
        "f32");
  }
  if (!e.quantizes_a()) return absl::OkStatus();
  // Without multiply-adds of bytes, quantising A would cost accuracy and gain no speed.
  if (!cpu.Has("x86-64-v2") && !HasDotInstructions(cpu))
    return absl::InvalidArgumentError("this processor has no kernels for quantised activations");
  if (p.b().type() == proto::I8 && has_groups_of(kActivationGroup) && e.has_scales() &&
      ParametersOf(p).size() == 1 && e.rounds_to() == proto::ELEMENT_TYPE_UNSPECIFIED) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "quantised activations need signed codes that have only scales, in groups of a multiple of "
      "32");
}

absl::Status Check(const proto::GemmProblem& p, const CpuInfo& cpu) {
  if (p.epilogue().gated()) return absl::InvalidArgumentError("the CPU's epilogues take one sum");
  if (!IsFloat(p.a().type())) return CheckIntegers(p);
  GS_RETURN_IF_ERROR(p.has_encoding() ? CheckEncoding(p, cpu) : CheckFloat("B", p.b()));
  if (p.has_c()) GS_RETURN_IF_ERROR(CheckFloat("C", p.c()));
  if (p.has_bias()) GS_RETURN_IF_ERROR(CheckFloat("the bias", p.bias()));
  return p.has_epilogue() ? absl::OkStatus() : CheckFloat("D", p.d());
}

absl::Status Check(const proto::AttentionProblem& p) {
  GS_RETURN_IF_ERROR(CheckFloat("Q", p.q()));
  GS_RETURN_IF_ERROR(CheckFloat("K", p.k()));
  GS_RETURN_IF_ERROR(CheckFloat("V", p.v()));
  if ((p.has_key_limit() && p.key_limit().type() != proto::I32) ||
      (p.has_key_start() && p.key_start().type() != proto::I32)) {
    return absl::InvalidArgumentError("key_limit and key_start must be i32");
  }
  return CheckFloat("O", p.o());
}

absl::Status Check(const proto::EighProblem& p) {
  if (p.type() == proto::F32 || p.type() == proto::F64) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("eigh takes f32 or f64, not %s", ElementTypeName(p.type())));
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
    if (problem.has_eigh()) return Check(problem.eigh());
    GS_RETURN_IF_ERROR(ValidateProblem(problem));
    if (problem.has_linalg()) return absl::OkStatus();
    return problem.has_gemm() ? Check(problem.gemm(), target_.cpu) : Check(problem.attention());
  }

  std::unique_ptr<KernelGenerator> CreateKernelGenerator() const override {
    return CreateCpuKernelGenerator(machine_, target_.threads);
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
