// The call stage, and the methods of a model.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/context_stage.h"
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
    buffers.push_back({.data = tensors[i].data(),
                       .owner = tensors[i].shared_data(),
                       .shape = tensors[i].spec().shape});
  }
  return buffers;
}

absl::Status CheckResultShapes(const EntryChoice& choice, std::span<const Buffer> results) {
  for (int i = 0; i < std::ssize(results) && choice.program->entry().has_sizes(); ++i) {
    const TensorSpec wanted = choice.ResultSpec(i);
    if (std::ranges::equal(results[i].shape, wanted.shape)) continue;
    const TensorSpec given = {wanted.type, {results[i].shape.begin(), results[i].shape.end()}};
    return absl::InvalidArgumentError(
        absl::StrFormat("result%d is given a %s, but for these arguments the model returns a %s", i,
                        given.ToString(), wanted.ToString()));
  }
  return absl::OkStatus();
}

// The caller's memory that a call writes.
class WrittenRanges {
 public:
  absl::Status Collect(const Program& program, std::span<const Buffer> results) {
    for (int i = 0; i < std::ssize(results); ++i) {
      GS_RETURN_IF_ERROR(program.Check(results[i], program.ResultBlock(i)));
      const auto begin = reinterpret_cast<uintptr_t>(results[i].data);
      const int64_t bytes = program.blocks()[program.ResultBlock(i)].BytesOf(results[i]);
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
  absl::Status Run(bool with_context, Profile* profile, bool is_warm_up) const {
    GS_RETURN_IF_ERROR(PlaceResults());
    GS_RETURN_IF_ERROR(PlaceArguments());
    GS_RETURN_IF_ERROR(executor.UseOwnMemory(Program::ArenaBlock(proto::CALL_STAGE)));
    if (with_context) {
      GS_RETURN_IF_ERROR(executor.UseOwnMemory(Program::kContextBlock));
      GS_RETURN_IF_ERROR(executor.Run(program.steps(proto::CONTEXT_STAGE), profile, is_warm_up));
    }
    GS_RETURN_IF_ERROR(executor.Run(program.steps(proto::CALL_STAGE), profile, is_warm_up));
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
      Buffer source = {.data = arguments[i].data, .on_device = arguments[i].on_device};
      const bool padded = described.Pads(arguments[i]);
      if (!result && !described.last_stage) continue;
      if (result && !padded && source.data == executor.addresses()[program.ResultBlock(*result)])
        continue;
      const bool usable = executor.CanUse(source, block);
      const bool reachable = source.on_device || program.device().shares_host_memory();
      if (padded || (reachable && written.Overlap(source.data, described.bytes)) ||
          (!result && !usable)) {
        GS_RETURN_IF_ERROR(executor.UseOwnMemory(block));
        GS_RETURN_IF_ERROR(executor.CopyIn(arguments[i], block));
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

}  // namespace

const std::vector<int>& Model::parameters() const { return bound_->parameters; }

absl::StatusOr<Model> Model::BindContext(std::span<const Tensor> context) const {
  const Signature& signature = bound_->loaded->signature();
  GS_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers,
                      ToBuffers(signature, signature.WithRole(proto::CONTEXT_STAGE), context));
  return BindContextBuffers(buffers);
}

absl::StatusOr<Model> Model::BindContextBuffers(std::span<const Buffer> context,
                                                const RunOptions& options) const {
  if (bound_->context != nullptr) {
    return absl::FailedPreconditionError(
        "a context is already bound; bind the new one to the model that holds only the weights");
  }
  Bound bound = *bound_;
  bound.parameters = bound.loaded->signature().WithRole(proto::CALL_STAGE);
  GS_ASSIGN_OR_RETURN(bound.context, BoundContext::Create(*bound.loaded, bound.memory, context,
                                                          options, bound.sizes));
  return Model(std::make_shared<Bound>(std::move(bound)));
}

absl::StatusOr<std::vector<TensorSpec>> Model::ResultsFor(std::span<const Buffer> arguments) const {
  GS_ASSIGN_OR_RETURN(const EntryChoice choice,
                      bound_->loaded->Choose(parameters(), arguments, bound_->sizes));
  std::vector<TensorSpec> results(choice.program->entry().results_size());
  for (int i = 0; i < std::ssize(results); ++i) results[i] = choice.ResultSpec(i);
  return results;
}

absl::StatusOr<std::vector<Tensor>> Model::Run(std::span<const Tensor> arguments,
                                               const RunOptions& options) const {
  LoadedProgram& loaded = *bound_->loaded;
  GS_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers,
                      ToBuffers(loaded.signature(), parameters(), arguments));
  GS_ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, ResultsFor(buffers));
  std::vector<std::shared_ptr<void>> memory(specs.size());
  for (const int donated : options.donate) {
    const auto position = std::ranges::lower_bound(parameters(), donated);
    if (position == parameters().end() || *position != donated) {
      return absl::InvalidArgumentError(
          absl::StrFormat("arg%d cannot be donated, since this call does not take it", donated));
    }
    for (int i = 0; i < std::ssize(memory); ++i) {
      if (loaded.UpdatedArgument(i) == donated)
        memory[i] = buffers[position - parameters().begin()].owner;
    }
  }
  std::vector<Tensor> results;
  std::vector<Buffer> result_buffers;
  results.reserve(memory.size());
  result_buffers.reserve(memory.size());
  for (int i = 0; i < std::ssize(memory); ++i) {
    if (memory[i] == nullptr) {
      GS_ASSIGN_OR_RETURN(memory[i], loaded.TakeResult(i, specs[i]));
    }
    result_buffers.push_back({.data = memory[i].get(), .shape = specs[i].shape});
    results.emplace_back(specs[i], std::move(memory[i]));
  }
  GS_RETURN_IF_ERROR(RunInto(buffers, result_buffers, options));
  return results;
}

absl::Status Model::RunInto(std::span<const Buffer> arguments, std::span<const Buffer> results,
                            const RunOptions& options) const {
  LoadedProgram& loaded = *bound_->loaded;
  GS_ASSIGN_OR_RETURN(const EntryChoice choice,
                      loaded.Choose(parameters(), arguments, bound_->sizes));
  const Program& program = *choice.program;
  GS_RETURN_IF_ERROR(choice.CheckArguments(parameters(), arguments));
  GS_RETURN_IF_ERROR(loaded.signature().CheckResultCount(results.size()));
  GS_RETURN_IF_ERROR(CheckResultShapes(choice, results));
  WrittenRanges written;
  GS_RETURN_IF_ERROR(written.Collect(program, results));
  std::shared_ptr<const BoundMemory> memory = bound_->memory[choice.entry];
  if (bound_->context != nullptr) {
    GS_ASSIGN_OR_RETURN(memory, bound_->context->For(loaded, choice, memory, options));
  }
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                      loaded.StartRun(choice, *memory, options));
  const bool asynchronous = options.stream && std::ranges::all_of(results, &Buffer::on_device);
  if (asynchronous) GS_RETURN_IF_ERROR(executor->HoldWhileBusy(memory));
  const Call call{program, *executor, parameters(), arguments, results, written};
  absl::Status status = call.Run(/*with_context=*/bound_->context == nullptr, options.profile,
                                 loaded.TakeWarmUp(choice.entry));
  if (options.profile != nullptr) options.profile->CountCall();
  if (status.ok() && asynchronous) return executor->stream().Signal(*options.stream);
  status.Update(executor->Synchronize());
  return status;
}

}  // namespace gemmsmith
