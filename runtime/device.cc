#include "runtime/device.h"

#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

class LaunchSequence final : public Routine {
 public:
  explicit LaunchSequence(std::vector<std::unique_ptr<Kernel>> kernels)
      : kernels_(std::move(kernels)) {}

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    absl::InlinedVector<DeviceAddress, 12> all(buffers.begin(), buffers.end());
    all.push_back(workspace);
    for (const auto& kernel : kernels_) GS_RETURN_IF_ERROR(kernel->Launch(stream, all));
    return absl::OkStatus();
  }

 private:
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> KernelLibrary::LoadRoutine(
    const proto::RoutinePlan& plan) const {
  if (!plan.has_launches()) return LoadDeviceRoutine(plan);
  std::vector<std::unique_ptr<Kernel>> kernels;
  for (const proto::KernelLaunch& launch : plan.launches().launches()) {
    GS_ASSIGN_OR_RETURN(kernels.emplace_back(), Find(launch));
  }
  return std::make_unique<LaunchSequence>(std::move(kernels));
}

}  // namespace gemmsmith
