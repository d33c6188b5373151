#include "runtime/executable.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/loaded_program.h"
#include "runtime/pages.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

using WeightSource = absl::FunctionRef<absl::StatusOr<Buffer>(int argument)>;

void ForEachArgument(const Step& step, absl::FunctionRef<void(int argument)> visit) {
  for (const Step::Address& address : step.buffers) {
    if (address.block >= Program::ArgumentBlock(0)) {
      visit(address.block - Program::ArgumentBlock(0));
    }
  }
  for (const std::vector<Step>& region : step.regions) {
    for (const Step& inner : region) ForEachArgument(inner, visit);
  }
}

// Runs the weight stage step by step, holding each weight only while it is needed.
class WeightStage {
 public:
  WeightStage(const LoadedProgram& loaded, Executor& executor, WeightSource source)
      : loaded_(loaded),
        program_(*loaded.program),
        executor_(executor),
        source_(source),
        owners_(program_.blocks().size()),
        fetched_(program_.signature().arguments.size()) {}

  absl::StatusOr<BoundMemory> Run() {
    const int arena = Program::ArenaBlock(proto::WEIGHT_STAGE);
    executor_.addresses()[Program::kConstantsBlock] = program_.constants();
    GS_RETURN_IF_ERROR(Allocate(Program::KeptBlock(proto::WEIGHT_STAGE)));
    GS_RETURN_IF_ERROR(Allocate(arena));
    GS_RETURN_IF_ERROR(RunSteps());
    Release(arena);
    for (const int argument : program_.signature().WithRole(Role::kWeight)) {
      GS_RETURN_IF_ERROR(Fetch(argument));
      if (!OutlivesStage(argument)) Release(Program::ArgumentBlock(argument));
    }
    std::erase(owners_, nullptr);
    return BoundMemory{executor_.addresses(), std::move(owners_)};
  }

 private:
  absl::Status RunSteps() {
    const std::vector<Step>& steps = program_.steps(proto::WEIGHT_STAGE);
    std::vector<const Step*> last_reader(fetched_.size());
    for (const Step& step : steps) {
      ForEachArgument(step, [&](int argument) { last_reader[argument] = &step; });
    }
    for (const Step& step : steps) {
      absl::Status status;
      ForEachArgument(step, [&](int argument) {
        if (status.ok()) status = Fetch(argument);
      });
      if (status.ok()) status = executor_.Run({&step, 1}, /*profile=*/nullptr);
      status.Update(executor_.Synchronize());
      GS_RETURN_IF_ERROR(status);
      ForEachArgument(step, [&](int argument) {
        if (last_reader[argument] == &step) FinishReading(argument);
      });
    }
    return absl::OkStatus();
  }

  // Of a table that is packed and also looked up, the calls may read only a few rows.
  void FinishReading(int argument) {
    const int block = Program::ArgumentBlock(argument);
    if (!OutlivesStage(argument)) return Release(block);
    if (program_.device().shares_host_memory()) {
      DropFilePages(executor_.addresses()[block], program_.blocks()[block].bytes);
    }
  }

  bool OutlivesStage(int argument) const {
    return program_.blocks()[Program::ArgumentBlock(argument)].last_stage > proto::WEIGHT_STAGE;
  }

  absl::Status Fetch(int argument) {
    if (fetched_[argument]) return absl::OkStatus();
    fetched_[argument] = true;
    const int block = Program::ArgumentBlock(argument);
    GS_ASSIGN_OR_RETURN(Buffer weight, source_(argument));
    GS_RETURN_IF_ERROR(loaded_.Check(weight, block));
    if (!program_.blocks()[block].last_stage) return absl::OkStatus();
    if (executor_.CanUse(weight, block) && (weight.owner != nullptr || !OutlivesStage(argument))) {
      executor_.addresses()[block] = weight.data;
      owners_[block] = std::move(weight.owner);
      return absl::OkStatus();
    }
    GS_RETURN_IF_ERROR(Allocate(block));
    GS_RETURN_IF_ERROR(executor_.CopyIn(weight, block));
    return executor_.Synchronize();
  }

  absl::Status Allocate(int block) {
    const int64_t bytes = program_.blocks()[block].bytes;
    if (bytes == 0) return absl::OkStatus();
    GS_ASSIGN_OR_RETURN(DeviceMemory memory, program_.device().Allocate(bytes));
    executor_.addresses()[block] = memory.get();
    owners_[block] = std::move(memory);
    return absl::OkStatus();
  }

  void Release(int block) {
    executor_.addresses()[block] = nullptr;
    owners_[block] = nullptr;
  }

  const LoadedProgram& loaded_;
  const Program& program_;
  Executor& executor_;
  WeightSource source_;
  std::vector<std::shared_ptr<const void>> owners_;  // One for each block.
  std::vector<bool> fetched_;
};

}  // namespace

absl::StatusOr<Executable> Executable::Load(proto::Executable program,
                                            std::shared_ptr<Device> device) {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<Program> ready,
                      Program::Create(std::move(program), std::move(device)));
  return Executable(std::make_shared<LoadedProgram>(std::move(ready)));
}

const Signature& Executable::signature() const { return loaded_->program->signature(); }

Device& Executable::device() const { return loaded_->program->device(); }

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

absl::StatusOr<Binding> Executable::BindWeights(
    absl::FunctionRef<absl::StatusOr<Tensor>(int argument)> weight) const {
  return BindWeightBuffers([&](int argument) -> absl::StatusOr<Buffer> {
    GS_ASSIGN_OR_RETURN(const Tensor tensor, weight(argument));
    GS_RETURN_IF_ERROR(signature().Check(argument, tensor.spec()));
    return Buffer{.data = tensor.data(), .owner = tensor.shared_data()};
  });
}

absl::StatusOr<Binding> Executable::BindWeightBuffers(WeightSource weight) const {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                      Executor::Create(*loaded_->program));
  GS_ASSIGN_OR_RETURN(BoundMemory memory, WeightStage(*loaded_, *executor, weight).Run());
  auto bound = std::make_shared<Binding::Bound>();
  bound->loaded = loaded_;
  bound->memory = std::make_shared<BoundMemory>(std::move(memory));
  for (int i = 0; i < std::ssize(signature().arguments); ++i) {
    if (signature().arguments[i].role != Role::kWeight) bound->parameters.push_back(i);
  }
  return Binding(std::move(bound));
}

absl::StatusOr<std::vector<Tensor>> Executable::RunOnce(std::span<const Tensor> arguments) const {
  if (arguments.size() != signature().arguments.size()) {
    return absl::InvalidArgumentError(absl::StrFormat("the model takes %d arguments, but got %d",
                                                      signature().arguments.size(),
                                                      arguments.size()));
  }
  GS_ASSIGN_OR_RETURN(const Binding model, BindWeights([&](int i) { return arguments[i]; }));
  std::vector<Tensor> rest;
  for (const int argument : model.parameters()) rest.push_back(arguments[argument]);
  return model.Run(rest);
}

}  // namespace gemmsmith
