#include "runtime/executable.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/loaded_program.h"
#include "runtime/weight_stage.h"

namespace gemmsmith {

absl::StatusOr<Executable> Executable::Load(proto::Executable program,
                                            std::shared_ptr<Device> device, int entry) {
  GS_ASSIGN_OR_RETURN(std::shared_ptr<LoadedProgram> loaded,
                      LoadedProgram::Create(std::move(program), entry, std::move(device)));
  return Executable(std::move(loaded));
}

const Signature& Executable::signature() const { return loaded_->signature(); }

Device& Executable::device() const { return loaded_->device(); }

const proto::PeakProbe& Executable::peak_probe() const { return loaded_->code().source().peak(); }

std::optional<int> Executable::UpdatedArgument(int result) const {
  return loaded_->UpdatedArgument(result);
}

absl::StatusOr<Buffer> Executable::AllocateResult(int result, bool on_device,
                                                  const TensorSpec* spec) const {
  if (spec == nullptr) spec = &signature().results[result];
  if (std::ranges::count(spec->shape, kUnknownSize) > 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the sizes of result%d vary, so allocate it through the model, for given arguments",
        result));
  }
  if (on_device && !device().name().starts_with("cuda")) {
    return absl::InvalidArgumentError(
        absl::StrFormat("result%d cannot be in CUDA memory, since the model was compiled for %s",
                        result, device().name()));
  }
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory,
                      loaded_->TakeResult(result, *spec, on_device));
  if (!on_device) return Buffer{.data = memory.get(), .owner = memory};
  // The memory goes first, and only then perhaps the device.
  auto owner = std::make_shared<std::pair<Executable, DeviceMemory>>(*this, memory);
  return Buffer{.data = memory.get(), .on_device = true, .owner = std::move(owner)};
}

absl::StatusOr<Model> Executable::BindWeights(
    absl::FunctionRef<absl::StatusOr<Tensor>(int argument)> weight, bool are_private) const {
  return BindWeightBuffers([&](int argument) -> absl::StatusOr<Buffer> {
    GS_ASSIGN_OR_RETURN(const Tensor tensor, weight(argument));
    GS_RETURN_IF_ERROR(signature().Check(argument, tensor.spec()));
    return Buffer{.data = tensor.data(), .owner = tensor.shared_data(), .is_private = are_private};
  });
}

absl::StatusOr<Model> Executable::BindWeightBuffers(WeightSource weight) const {
  GS_ASSIGN_OR_RETURN(EntryMemories memory, RunWeightStages(*loaded_, weight));
  return WithMemory(std::move(memory));
}

Model Executable::WithMemory(EntryMemories memory) const {
  auto bound = std::make_shared<Model::Bound>();
  bound->loaded = loaded_;
  bound->sizes.assign(signature().sizes.size(), kUnknownSize);
  bound->memory = std::move(memory);
  bound->releaser = {nullptr, [loaded = loaded_](void*) { loaded->ReleaseHeldMemory(); }};
  for (int i = 0; i < std::ssize(signature().arguments); ++i) {
    if (signature().arguments[i].role != proto::WEIGHT_STAGE) bound->parameters.push_back(i);
  }
  return Model(std::move(bound));
}

absl::StatusOr<std::vector<Tensor>> Executable::RunOnce(std::span<const Tensor> arguments,
                                                        const RunOptions& options) const {
  if (arguments.size() != signature().arguments.size()) {
    return absl::InvalidArgumentError(absl::StrFormat("the model takes %d arguments, but got %d",
                                                      signature().arguments.size(),
                                                      arguments.size()));
  }
  GS_ASSIGN_OR_RETURN(const Model model, BindWeights([&](int i) { return arguments[i]; }));
  std::vector<Tensor> rest;
  for (const int argument : model.parameters()) rest.push_back(arguments[argument]);
  return model.Run(rest, options);
}

}  // namespace gemmsmith
