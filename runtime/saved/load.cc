#include "runtime/saved/load.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/loaded_object.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/files/file.h"
#include "runtime/saved/format.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

class SavedKernels final : public KernelSource {
 public:
  explicit SavedKernels(LoadedObject object) : object_(std::move(object)) {}

  absl::StatusOr<std::vector<void*>> Get(std::span<const proto::CpuKernelSpec> specs) override {
    std::vector<void*> addresses;
    for (const proto::CpuKernelSpec& spec : specs) {
      const std::string symbol = KernelSymbol(spec);
      if (addresses.emplace_back(object_.Find(symbol)) == nullptr) {
        return absl::FailedPreconditionError(absl::StrFormat(
            "it lacks the kernel %s, which this runtime needs on this CPU; compile the model "
            "again here",
            symbol));
      }
    }
    return addresses;
  }

 private:
  LoadedObject object_;
};

// Such as "Tesla T4, sm_75".
std::string Describe(const proto::TargetDescription& target) {
  return (target.model().empty() ? "" : target.model() + ", ") + target.architecture();
}

absl::StatusOr<std::unique_ptr<Device>> OpenCpuFor(const proto::Executable& program, int threads) {
  const std::vector<std::string> present = HostCpuFeatures();
  std::vector<std::string> missing;
  for (const std::string& feature : program.cpu_features()) {
    if (std::ranges::find(present, feature) == present.end()) missing.push_back(feature);
  }
  if (!missing.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it was compiled for another CPU (%s), and this one lacks %s; compile the model again here",
        Describe(program.target()), absl::StrJoin(missing, ", ")));
  }
  LoadedObject object;
  if (program.has_routine_kernels()) {
    GS_ASSIGN_OR_RETURN(object, LoadedObject::Load(program.routine_kernels().code()));
  }
  // Routines go on seeing the CPU that they were planned for, even where this one is wider.
  CpuInfo cpu = HostCpu();
  cpu.vector_bytes = program.cpu().vector_bytes();
  cpu.vector_registers = program.cpu().vector_registers();
  cpu.l1_bytes = program.cpu().l1_bytes();
  cpu.l2_bytes = program.cpu().l2_bytes();
  cpu.last_cache_bytes = program.cpu().last_cache_bytes();
  return CreateCpuDevice(threads, std::make_unique<SavedKernels>(std::move(object)), cpu);
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpuFor(const proto::Executable& program, int ordinal) {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenCudaDevice(ordinal);
  if (!device.ok()) {
    return absl::Status(device.status().code(),
                        absl::StrFormat("it was compiled for a GPU (%s), but %s",
                                        Describe(program.target()), device.status().message()));
  }
  const proto::TargetDescription& present = (*device)->target().description();
  if (present.architecture() == program.target().architecture()) return device;
  return absl::FailedPreconditionError(absl::StrFormat(
      "it was compiled for another GPU (%s) than this one (%s); compile the model again with "
      "--target=%s",
      Describe(program.target()), Describe(present), present.architecture()));
}

// Another release of the runtime or of a library may want more memory than was set aside.
absl::Status CheckPlans(const proto::Executable& program, const Target& target) {
  for (const proto::Executable::Routine& routine : program.routines()) {
    GS_ASSIGN_OR_RETURN(const MemoryPlan plan, target.Plan(routine.problem(), routine.algorithm()));
    if (plan.workspace_bytes <= routine.workspace_bytes() &&
        std::ranges::equal(plan.packed, routine.packed_bytes(), {}, &PackedOperand::bytes)) {
      continue;
    }
    return absl::FailedPreconditionError(absl::StrFormat(
        "its algorithm '%s' needs other memory here than was planned; compile the model again",
        target.Summarize(routine.algorithm())));
  }
  return absl::OkStatus();
}

absl::StatusOr<Executable> Load(proto::Executable program, const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const DeviceName wanted, DeviceName::Parse(options.name));
  const std::string& kind = program.target().kind();
  if (wanted.kind != "auto" && wanted.kind != kind) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it was compiled for a %s device (%s), not for %s; compile the model again for that one",
        kind, Describe(program.target()), options.name));
  }
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, kind == "cpu"
                                                          ? OpenCpuFor(program, options.threads)
                                                          : OpenGpuFor(program, wanted.ordinal));
  GS_RETURN_IF_ERROR(CheckPlans(program, device->target()));
  return Executable::Load(std::move(program), std::move(device));
}

}  // namespace

absl::StatusOr<Executable> LoadExecutable(absl::string_view bytes, const std::string& name,
                                          const DeviceOptions& options) {
  absl::StatusOr<proto::Executable> program = ParseExecutable(bytes);
  if (!program.ok()) {
    return absl::Status(program.status().code(),
                        absl::StrFormat("'%s' %s", name, program.status().message()));
  }
  absl::StatusOr<Executable> executable = Load(*std::move(program), options);
  if (executable.ok()) return executable;
  return absl::Status(executable.status().code(),
                      absl::StrFormat("cannot load '%s': %s", name, executable.status().message()));
}

absl::StatusOr<Executable> LoadExecutableFile(const std::string& path,
                                              const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  return LoadExecutable(bytes, path, options);
}

}  // namespace gemmsmith
