// The context and call stages.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/executable.h"
#include "runtime/loaded_program.h"
#include "runtime/profile.h"

namespace gemmsmith {
namespace {

absl::StatusOr<std::vector<Buffer>> ToBuffers(const Signature& signature,
                                              std::span<const int> wanted,
                                              std::span<const Tensor> tensors) {
  GS_RETURN_IF_ERROR(signature.CheckCount(wanted, tensors.size()));
  std::vector<Buffer> buffers;
  buffers.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    GS_RETURN_IF_ERROR(signature.Check(wanted[i], tensors[i].spec()));
    buffers.push_back({.data = tensors[i].data(), .owner = tensors[i].shared_data()});
  }
  return buffers;
}

absl::Status CheckArguments(const LoadedProgram& loaded, std::span<const int> wanted,
                            std::span<const Buffer> buffers) {
  GS_RETURN_IF_ERROR(loaded.program->signature().CheckCount(wanted, buffers.size()));
  for (size_t i = 0; i < buffers.size(); ++i) {
    GS_RETURN_IF_ERROR(loaded.Check(buffers[i], Program::ArgumentBlock(wanted[i])));
  }
  return absl::OkStatus();
}

// The caller's memory that a call writes.
class WrittenRanges {
 public:
  absl::Status Collect(const LoadedProgram& loaded, std::span<const Buffer> results) {
    const Program& program = *loaded.program;
    GS_RETURN_IF_ERROR(program.signature().CheckResultCount(results.size()));
    for (int i = 0; i < std::ssize(results); ++i) {
      GS_RETURN_IF_ERROR(loaded.Check(results[i], program.ResultBlock(i)));
      const auto begin = reinterpret_cast<uintptr_t>(results[i].data);
      const int64_t bytes = program.blocks()[program.ResultBlock(i)].bytes;
      if (bytes > 0) ranges_.push_back({begin, begin + bytes, i});
    }
    std::ranges::sort(ranges_, {}, &Range::begin);
    const auto clash = std::ranges::adjacent_find(
        ranges_, [](const Range& a, const Range& b) { return a.end > b.begin; });
    if (clash == ranges_.end()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "result%d and result%d share memory; give each its own, and donate an array only once",
        clash[0].result, clash[1].result));
  }

  bool Overlap(const void* data, int64_t bytes) const {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    const auto next = std::ranges::upper_bound(ranges_, begin, {}, &Range::end);
    return next != ranges_.end() && next->begin < begin + bytes;
  }

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    int result;
  };

  absl::InlinedVector<Range, 32> ranges_;
};

// One pass through the call stage, from the caller's arguments to the caller's results.
struct Call {
  absl::Status Run(bool with_context, Profile* profile) const {
    GS_RETURN_IF_ERROR(PlaceResults());
    GS_RETURN_IF_ERROR(PlaceArguments());
    GS_RETURN_IF_ERROR(executor.UseOwnMemory(Program::ArenaBlock(proto::CALL_STAGE)));
    if (with_context) {
      GS_RETURN_IF_ERROR(executor.UseOwnMemory(Program::kContextBlock));
      GS_RETURN_IF_ERROR(executor.Run(program.steps(proto::CONTEXT_STAGE), profile));
    }
    GS_RETURN_IF_ERROR(executor.Run(program.steps(proto::CALL_STAGE), profile));
    for (int i = 0; i < std::ssize(results); ++i) {
      const int block = program.ResultBlock(i);
      if (!executor.CanUse(results[i], block)) {
        GS_RETURN_IF_ERROR(executor.CopyOut(block, results[i]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status PlaceResults() const {
    for (int i = 0; i < std::ssize(results); ++i) {
      const int block = program.ResultBlock(i);
      executor.addresses()[block] = results[i].data;
      if (!executor.CanUse(results[i], block)) GS_RETURN_IF_ERROR(executor.UseOwnMemory(block));
    }
    return absl::OkStatus();
  }

  // No result is written until each argument that shares memory with one has been set aside.
  absl::Status PlaceArguments() const {
    absl::InlinedVector<std::pair<Buffer, int>, 8> starts;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const int block = Program::ArgumentBlock(parameters[i]);
      const Block& described = program.blocks()[block];
      const std::optional<int> result = described.becomes_result;
      Buffer source = {arguments[i].data, arguments[i].on_device};
      if (!result && !described.last_stage) continue;
      if (result && source.data == executor.addresses()[program.ResultBlock(*result)]) continue;
      const bool usable = executor.CanUse(source, block);
      const bool reachable = source.on_device || program.device().shares_host_memory();
      if ((reachable && written.Overlap(source.data, described.bytes)) || (!result && !usable)) {
        GS_RETURN_IF_ERROR(executor.UseOwnMemory(block));
        GS_RETURN_IF_ERROR(executor.CopyIn(source, block));
        source = {.data = executor.addresses()[block], .on_device = true};
      } else if (!result) {
        executor.addresses()[block] = source.data;
      }
      if (result) starts.emplace_back(source, program.ResultBlock(*result));
    }
    for (const auto& [source, block] : starts) GS_RETURN_IF_ERROR(executor.CopyIn(source, block));
    return absl::OkStatus();
  }

  const Program& program;
  Executor& executor;
  std::span<const int> parameters;
  std::span<const Buffer> arguments;
  std::span<const Buffer> results;
  const WrittenRanges& written;
};

// Points the executor's blocks at the context, and adds to `memory` those that the calls will need.
absl::Status PlaceContext(LoadedProgram& loaded, Executor& executor, std::span<const int> wanted,
                          std::span<const Buffer> context, BoundMemory& memory) {
  auto keep = [&](int block, void* data, std::shared_ptr<void> owner) {
    memory.addresses[block] = executor.addresses()[block] = data;
    memory.owners.push_back(std::move(owner));
  };
  auto allocate = [&](int block) -> absl::Status {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> owner, loaded.TakeMemory(block));
    keep(block, owner.get(), owner);
    return absl::OkStatus();
  };
  for (size_t i = 0; i < context.size(); ++i) {
    const int block = Program::ArgumentBlock(wanted[i]);
    const std::optional<proto::Stage> last_stage = loaded.program->blocks()[block].last_stage;
    if (!last_stage) continue;
    const bool outlives_stage = last_stage == proto::CALL_STAGE;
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

absl::StatusOr<std::shared_ptr<Executor>> StartRun(LoadedProgram& loaded, const BoundMemory& memory,
                                                   const RunOptions& options) {
  GS_ASSIGN_OR_RETURN(std::shared_ptr<Executor> executor, loaded.TakeExecutor());
  executor->addresses() = memory.addresses;
  if (options.stream) GS_RETURN_IF_ERROR(executor->stream().WaitFor(*options.stream));
  return executor;
}

}  // namespace

const std::vector<int>& Model::parameters() const { return bound_->parameters; }

absl::StatusOr<Model> Model::BindContext(std::span<const Tensor> context) const {
  const Signature& signature = bound_->loaded->program->signature();
  GS_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers,
                      ToBuffers(signature, signature.WithRole(proto::CONTEXT_STAGE), context));
  return BindContextBuffers(buffers);
}

absl::StatusOr<Model> Model::BindContextBuffers(std::span<const Buffer> context,
                                                const RunOptions& options) const {
  if (bound_->has_context) {
    return absl::FailedPreconditionError(
        "a context is already bound; bind the new one to the model that holds only the weights");
  }
  LoadedProgram& loaded = *bound_->loaded;
  const Program& program = *loaded.program;
  const std::vector<int> wanted = program.signature().WithRole(proto::CONTEXT_STAGE);
  GS_RETURN_IF_ERROR(CheckArguments(loaded, wanted, context));
  auto memory = std::make_shared<BoundMemory>();
  *memory = {bound_->memory->addresses, {bound_->memory}};
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor, StartRun(loaded, *memory, options));
  absl::Status status = PlaceContext(loaded, *executor, wanted, context, *memory);
  if (status.ok()) status = executor->Run(program.steps(proto::CONTEXT_STAGE), options.profile);
  status.Update(executor->Synchronize());  // The calls may come on other streams.
  GS_RETURN_IF_ERROR(status);
  return Model(std::make_shared<Bound>(Bound{bound_->loaded, std::move(memory),
                                             /*has_context=*/true,
                                             program.signature().WithRole(proto::CALL_STAGE)}));
}

absl::StatusOr<std::vector<Tensor>> Model::Run(std::span<const Tensor> arguments,
                                               const RunOptions& options) const {
  const Program& program = *bound_->loaded->program;
  const Signature& signature = program.signature();
  GS_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers,
                      ToBuffers(signature, parameters(), arguments));
  std::vector<std::shared_ptr<void>> memory(signature.results.size());
  for (const int donated : options.donate) {
    const auto position = std::ranges::lower_bound(parameters(), donated);
    if (position == parameters().end() || *position != donated) {
      return absl::InvalidArgumentError(
          absl::StrFormat("arg%d cannot be donated, since this call does not take it", donated));
    }
    if (const auto result = program.blocks()[Program::ArgumentBlock(donated)].becomes_result) {
      memory[*result] = buffers[position - parameters().begin()].owner;
    }
  }
  std::vector<Tensor> results;
  std::vector<Buffer> result_buffers;
  results.reserve(memory.size());
  result_buffers.reserve(memory.size());
  for (int i = 0; i < std::ssize(memory); ++i) {
    if (memory[i] == nullptr) {
      GS_ASSIGN_OR_RETURN(memory[i], bound_->loaded->TakeMemory(program.ResultBlock(i)));
    }
    result_buffers.push_back({.data = memory[i].get()});
    results.emplace_back(signature.results[i], std::move(memory[i]));
  }
  GS_RETURN_IF_ERROR(RunInto(buffers, result_buffers, options));
  return results;
}

absl::Status Model::RunInto(std::span<const Buffer> arguments, std::span<const Buffer> results,
                            const RunOptions& options) const {
  LoadedProgram& loaded = *bound_->loaded;
  GS_RETURN_IF_ERROR(CheckArguments(loaded, parameters(), arguments));
  WrittenRanges written;
  GS_RETURN_IF_ERROR(written.Collect(loaded, results));
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                      StartRun(loaded, *bound_->memory, options));
  const bool asynchronous = options.stream && std::ranges::all_of(results, &Buffer::on_device);
  if (asynchronous) GS_RETURN_IF_ERROR(executor->HoldWhileBusy(bound_->memory));
  const Call call{*loaded.program, *executor, parameters(), arguments, results, written};
  absl::Status status = call.Run(/*with_context=*/!bound_->has_context, options.profile);
  if (options.profile != nullptr) options.profile->CountCall();
  if (status.ok() && asynchronous) return executor->stream().Signal(*options.stream);
  status.Update(executor->Synchronize());
  return status;
}

}  // namespace gemmsmith
