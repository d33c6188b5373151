#include "runtime/saved/load.h"

#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/opencl/opencl_device.h"
#include "runtime/saved/format.h"

namespace gemmsmith {
namespace {

// Such as "Tesla T4, sm_75".
std::string Describe(const proto::TargetDescription& target) {
  return (target.model().empty() ? "" : target.model() + ", ") + target.architecture();
}

absl::StatusOr<std::unique_ptr<Device>> OpenCpuFor(const proto::Executable& program, int threads) {
  std::set<std::string> missing;
  for (const proto::KernelModule& module : program.modules())
    missing.insert(module.cpu_features().begin(), module.cpu_features().end());
  for (const std::string& feature : HostCpu().features) missing.erase(feature);
  if (!missing.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it was compiled for another CPU (%s), and this one lacks %s; compile the model again here",
        Describe(program.target()), absl::StrJoin(missing, ", ")));
  }
  return CreateCpuDevice(threads);
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpuFor(const proto::Executable& program, int ordinal) {
  absl::StatusOr<std::unique_ptr<Device>> device = OpenCudaDevice(ordinal);
  if (!device.ok()) {
    return absl::Status(device.status().code(),
                        absl::StrFormat("it was compiled for a GPU (%s), but %s",
                                        Describe(program.target()), device.status().message()));
  }
  const proto::TargetDescription& present = (*device)->description();
  if (present.architecture() == program.target().architecture()) return device;
  return absl::FailedPreconditionError(absl::StrFormat(
      "it was compiled for another GPU (%s) than this one (%s); compile the model again with "
      "--target=%s",
      Describe(program.target()), Describe(present), present.architecture()));
}

absl::StatusOr<int> FindEntry(const proto::Executable& program, absl::string_view name) {
  absl::ConsumePrefix(&name, "@");
  std::vector<absl::string_view> names;
  for (int i = 0; i < program.entries_size(); ++i) {
    const std::string& own = program.entries(i).name();
    if (own == name) return i;
    if (names.empty() || names.back() != own) names.emplace_back(own);
  }
  if (name.empty() && names.size() <= 1) return 0;
  return absl::InvalidArgumentError(
      absl::StrFormat("choose one of its entries with --entry: %s", absl::StrJoin(names, ", ")));
}

absl::StatusOr<Executable> Load(proto::Executable program, const DeviceOptions& options,
                                absl::string_view name) {
  GS_ASSIGN_OR_RETURN(const int entry, FindEntry(program, name));
  GS_ASSIGN_OR_RETURN(const DeviceName wanted, DeviceName::Parse(options.name));
  const std::string& kind = program.target().kind();
  if (wanted.kind != "auto" && wanted.kind != kind) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it was compiled for a %s device (%s), not for %s; compile the model again for that one",
        kind, Describe(program.target()), options.name));
  }
  // OpenCL's kernels are source, and each is checked against the device's limits as it loads.
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Device> device,
                      kind == "cpu"      ? OpenCpuFor(program, options.threads)
                      : kind == "opencl" ? OpenOpenClDevice(wanted.ordinal, options)
                                         : OpenGpuFor(program, wanted.ordinal));
  return Executable::Load(std::move(program), std::move(device), entry);
}

}  // namespace

absl::StatusOr<Executable> LoadExecutable(absl::string_view bytes, const std::string& name,
                                          const DeviceOptions& options, absl::string_view entry) {
  absl::StatusOr<proto::Executable> program = ParseExecutable(bytes);
  if (!program.ok()) {
    return absl::Status(program.status().code(),
                        absl::StrFormat("'%s' %s", name, program.status().message()));
  }
  absl::StatusOr<Executable> executable = Load(*std::move(program), options, entry);
  if (executable.ok()) return executable;
  return ErrorAt(absl::StrFormat("cannot load '%s'", name), executable.status());
}

}  // namespace gemmsmith
