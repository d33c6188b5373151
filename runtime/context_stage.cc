#include "runtime/context_stage.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status_macros.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

// Points the executor's blocks at the context, and adds to `memory` those that the calls will need.
absl::Status PlaceContext(LoadedProgram& loaded, const EntryChoice& choice, Executor& executor,
                          std::span<const Buffer> context, BoundMemory& memory) {
  const std::vector<Block>& blocks = choice.program->blocks();
  auto keep = [&](int block, void* data, std::shared_ptr<void> owner) {
    memory.addresses[block] = executor.addresses()[block] = data;
    memory.owners.push_back(std::move(owner));
  };
  auto allocate = [&](int block) -> absl::Status {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> owner,
                        loaded.TakeContextBlock(choice.entry, block));
    keep(block, owner.get(), owner);
    return executor.Poison(block);
  };
  const std::vector<int> wanted = loaded.signature().WithRole(proto::CONTEXT_STAGE);
  for (size_t i = 0; i < context.size(); ++i) {
    const int block = Program::ArgumentBlock(wanted[i]);
    if (!blocks[block].last_stage) continue;
    const bool outlives_stage = blocks[block].last_stage == proto::CALL_STAGE;
    if (!executor.CanUse(context[i], block) || (outlives_stage && context[i].owner == nullptr)) {
      GS_RETURN_IF_ERROR(outlives_stage ? allocate(block) : executor.UseOwnMemory(block));
      GS_RETURN_IF_ERROR(executor.CopyIn(context[i], block));
    } else if (outlives_stage) {
      keep(block, context[i].data, context[i].owner);
    } else {
      executor.addresses()[block] = context[i].data;
    }
  }
  GS_RETURN_IF_ERROR(allocate(Program::kContextBlock));
  return executor.UseOwnMemory(Program::ArenaBlock(proto::CONTEXT_STAGE));
}

absl::StatusOr<std::shared_ptr<const BoundMemory>> RunContextStage(
    LoadedProgram& loaded, const EntryChoice& choice,
    const std::shared_ptr<const BoundMemory>& weights, std::span<const Buffer> context,
    const RunOptions& options) {
  auto memory = std::make_shared<BoundMemory>();
  *memory = {weights->addresses, {weights}};
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                      loaded.StartRun(choice, *memory, options));
  absl::Status status = PlaceContext(loaded, choice, *executor, context, *memory);
  if (status.ok()) {
    status = executor->Run(choice.program->steps(proto::CONTEXT_STAGE), options.profile);
  }
  status.Update(executor->Synchronize());  // The calls may come on other streams.
  GS_RETURN_IF_ERROR(status);
  return memory;
}

}  // namespace

absl::StatusOr<std::shared_ptr<BoundContext>> BoundContext::Create(LoadedProgram& loaded,
                                                                   const EntryMemories& weights,
                                                                   std::span<const Buffer> context,
                                                                   const RunOptions& options,
                                                                   std::vector<int64_t>& sizes) {
  const std::vector<int> wanted = loaded.signature().WithRole(proto::CONTEXT_STAGE);
  GS_ASSIGN_OR_RETURN(const EntryChoice choice,
                      loaded.Choose(wanted, context, sizes, proto::CONTEXT_STAGE));
  GS_RETURN_IF_ERROR(choice.CheckArguments(wanted, context));
  std::copy_n(choice.sizes.begin(), sizes.size(), sizes.begin());
  auto bound = std::make_shared<BoundContext>();
  bound->ready_.resize(weights.size());
  const auto serves = [&](const auto& entry) { return Serves(entry->entry().sizes(), sizes); };
  if (std::ranges::count_if(loaded.entries(), serves) > 1) {
    GS_RETURN_IF_ERROR(bound->Keep(loaded, *choice.program, context, options));
  } else {
    GS_ASSIGN_OR_RETURN(bound->ready_[choice.entry],
                        RunContextStage(loaded, choice, weights[choice.entry], context, options));
  }
  return bound;
}

absl::Status BoundContext::Keep(LoadedProgram& loaded, const Program& program,
                                std::span<const Buffer> context, const RunOptions& options) {
  Device& device = loaded.device();
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  if (options.stream) GS_RETURN_IF_ERROR(stream->WaitFor(*options.stream));
  const std::vector<int> wanted = loaded.signature().WithRole(proto::CONTEXT_STAGE);
  shapes_.reserve(context.size());
  for (size_t i = 0; i < context.size(); ++i) {
    const Buffer& given = context[i];
    Buffer& kept = kept_.emplace_back(given);
    kept.shape = shapes_.emplace_back(given.shape.begin(), given.shape.end());
    const int64_t bytes = program.blocks()[Program::ArgumentBlock(wanted[i])].BytesOf(given);
    if (given.owner != nullptr || bytes == 0) continue;
    GS_ASSIGN_OR_RETURN(kept.owner, device.Allocate(bytes));
    kept.data = kept.owner.get();
    kept.on_device = !device.shares_host_memory();
    GS_RETURN_IF_ERROR(given.on_device ? stream->Copy(kept.data, given.data, bytes)
                                       : stream->Upload(kept.data, given.data, bytes));
  }
  return stream->Synchronize();
}

absl::StatusOr<std::shared_ptr<const BoundMemory>> BoundContext::For(
    LoadedProgram& loaded, const EntryChoice& choice,
    const std::shared_ptr<const BoundMemory>& weights, const RunOptions& options) {
  std::unique_lock lock(mutex_);
  if (ready_[choice.entry] != nullptr) return ready_[choice.entry];
  lock.unlock();
  GS_ASSIGN_OR_RETURN(std::shared_ptr<const BoundMemory> memory,
                      RunContextStage(loaded, choice, weights, kept_, options));
  lock.lock();
  return ready_[choice.entry] = std::move(memory);
}

}  // namespace gemmsmith
