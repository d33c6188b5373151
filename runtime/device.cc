#include "runtime/device.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

using Addresses = absl::InlinedVector<DeviceAddress, 12>;

Addresses WithWorkspace(DeviceAddresses buffers, DeviceAddress workspace) {
  Addresses all(buffers.begin(), buffers.end());
  all.push_back(workspace);
  return all;
}

// A routine whose operands are packed by kernels.
class PortableRoutine : public Routine {
 public:
  absl::Status FindPackers(const proto::RoutinePlan& plan, const KernelLibrary& library) {
    for (const proto::PackedOperand& packed : plan.packed()) {
      GS_ASSIGN_OR_RETURN(packers_[packed.index()], library.Find(packed.kernel()));
    }
    return absl::OkStatus();
  }

  absl::Status Pack(Stream& stream, int operand, DeviceAddress from, DeviceAddress to) const final {
    const auto packer = packers_.find(operand);
    return packer == packers_.end() ? Routine::Pack(stream, operand, from, to)
                                    : packer->second->Launch(stream, Addresses{from, to});
  }

 private:
  std::map<int, std::unique_ptr<Kernel>> packers_;
};

class Launches final : public PortableRoutine {
 public:
  absl::Status Load(const proto::RoutinePlan& plan, const KernelLibrary& library) {
    for (const proto::KernelLaunch& launch : plan.launches().launches()) {
      GS_ASSIGN_OR_RETURN(kernels_.emplace_back(), library.Find(launch));
    }
    return FindPackers(plan, library);
  }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    const Addresses all = WithWorkspace(buffers, workspace);
    for (const auto& kernel : kernels_) GS_RETURN_IF_ERROR(kernel->Launch(stream, all));
    return absl::OkStatus();
  }

 private:
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

class Sequence final : public PortableRoutine {
 public:
  absl::Status Load(const proto::RoutinePlan& plan, const KernelLibrary& library) {
    for (const proto::RoutinePlan& part : plan.sequence().plans()) {
      GS_ASSIGN_OR_RETURN(parts_.emplace_back(), library.LoadRoutine(part));
    }
    steps_ = plan.sequence().steps();
    return FindPackers(plan, library);
  }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    const Addresses all = WithWorkspace(buffers, workspace);
    for (const proto::PlanSequence::Step& step : steps_) {
      Addresses own;
      for (const proto::PlanSequence::Place& place : step.buffers())
        own.push_back(all[place.buffer()] + place.offset());
      GS_RETURN_IF_ERROR(
          parts_[step.plan()]->Run(stream, {own.data(), own.size() - 1}, own.back()));
    }
    return absl::OkStatus();
  }

  bool calls_library() const override {
    return std::ranges::any_of(parts_, &Routine::calls_library);
  }

 private:
  std::vector<std::unique_ptr<Routine>> parts_;
  google::protobuf::RepeatedPtrField<proto::PlanSequence::Step> steps_;
};

template <typename Kind>
absl::StatusOr<std::unique_ptr<Routine>> Load(const proto::RoutinePlan& plan,
                                              const KernelLibrary& library) {
  auto routine = std::make_unique<Kind>();
  GS_RETURN_IF_ERROR(routine->Load(plan, library));
  return routine;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> KernelLibrary::LoadRoutine(
    const proto::RoutinePlan& plan) const {
  if (plan.has_launches()) return Load<Launches>(plan, *this);
  if (plan.has_sequence()) return Load<Sequence>(plan, *this);
  absl::StatusOr<std::unique_ptr<Routine>> routine = LoadDeviceRoutine(plan);
  if (plan.has_fallback() && absl::IsFailedPrecondition(routine.status()))
    return LoadRoutine(plan.fallback());
  return routine;
}

}  // namespace gemmsmith
