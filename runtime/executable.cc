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
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Program> ready,
                      Program::Create(std::move(program), entry, std::move(device)));
  return Executable(std::make_shared<LoadedProgram>(std::move(ready)));
}

const Signature& Executable::signature() const { return loaded_->program->signature(); }

Device& Executable::device() const { return loaded_->program->device(); }

const proto::PeakProbe& Executable::peak_probe() const { return loaded_->program->peak_probe(); }

std::optional<int> Executable::UpdatedArgument(int result) const {
  return loaded_->program->StartOf(result);
}

absl::StatusOr<Buffer> Executable::AllocateResult(int result, bool on_device) const {
  if (!on_device) {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory,
                        loaded_->TakeMemory(loaded_->program->ResultBlock(result)));
    return Buffer{.data = memory.get(), .owner = memory};
  }
  if (device().shares_host_memory()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "result%d cannot be in a GPU's memory, since the model was compiled for the CPU", result));
  }
  const int64_t bytes = std::max<int64_t>(signature().results[result].bytes(), 1);
  GS_ASSIGN_OR_RETURN(const DeviceMemory memory, device().Allocate(bytes));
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
  GS_ASSIGN_OR_RETURN(BoundMemory memory, RunWeightStage(*loaded_, weight));
  auto bound = std::make_shared<Model::Bound>();
  bound->loaded = loaded_;
  bound->memory = std::make_shared<BoundMemory>(std::move(memory));
  for (int i = 0; i < std::ssize(signature().arguments); ++i) {
    if (signature().arguments[i].role != proto::WEIGHT_STAGE) bound->parameters.push_back(i);
  }
  return Model(std::move(bound));
}

absl::StatusOr<std::vector<Tensor>> Executable::RunOnce(std::span<const Tensor> arguments) const {
  if (arguments.size() != signature().arguments.size()) {
    return absl::InvalidArgumentError(absl::StrFormat("the model takes %d arguments, but got %d",
                                                      signature().arguments.size(),
                                                      arguments.size()));
  }
  GS_ASSIGN_OR_RETURN(const Model model, BindWeights([&](int i) { return arguments[i]; }));
  std::vector<Tensor> rest;
  for (const int argument : model.parameters()) rest.push_back(arguments[argument]);
  return model.Run(rest);
}

}  // namespace gemmsmith
