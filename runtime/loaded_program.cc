#include "runtime/loaded_program.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/host.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

// An executor is made only when all the others are busy, so this matters only after a burst.
constexpr size_t kIdleExecutors = 64;

// A caller that feeds results back in needs two of each; a few such callers can share these.
constexpr size_t kIdleBlocks = 4;

absl::Status MalformedEntries() {
  return absl::InvalidArgumentError(
      "the program has a malformed list of entries; compile the model again");
}

// Whether two entries differ at most in their sizes.
bool AreAlike(const Program& a, const Program& b) {
  const auto same_rank = [](const TensorSpec& x, const TensorSpec& y) {
    return x.type == y.type && x.shape.size() == y.shape.size();
  };
  const auto same_places = [](const auto& x, const auto& y) {
    return std::ranges::equal(x.places(), y.places(), [](const auto& p, const auto& q) {
      return p.argument() == q.argument() && p.dimension() == q.dimension();
    });
  };
  return a.entry().has_sizes() && b.entry().has_sizes() &&
         std::ranges::equal(a.entry().sizes().symbols(), b.entry().sizes().symbols(),
                            same_places) &&
         std::ranges::equal(a.signature().arguments, b.signature().arguments, same_rank,
                            &Signature::Argument::spec, &Signature::Argument::spec) &&
         std::ranges::equal(a.signature().results, b.signature().results, same_rank);
}

// Whether the result has the argument's bytes, whatever the true sizes are.
bool AlwaysFits(const Program& program, int argument, int result) {
  const proto::SizeRules& rules = program.entry().sizes();
  if (!program.entry().has_sizes()) return true;
  const std::vector<int64_t>& bounds = program.signature().arguments[argument].spec.shape;
  if (bounds != program.signature().results[result].shape) return false;
  std::vector<bool> varies(bounds.size());
  for (int i = 0; i < rules.symbols_size(); ++i) {
    for (const auto& place : rules.symbols(i).places()) {
      if (place.argument() != argument || rules.symbols(i).least() == rules.symbols(i).most())
        continue;
      if (rules.results(result).sizes(place.dimension()) != i) return false;
      varies[place.dimension()] = true;
    }
  }
  for (int d = 0; d < std::ssize(bounds); ++d) {
    if (!varies[d] && !IsConstant(rules.formulas(rules.results(result).sizes(d)))) return false;
  }
  return true;
}

}  // namespace

TensorSpec EntryChoice::ResultSpec(int result) const {
  TensorSpec spec = program->signature().results[result];
  if (!program->entry().has_sizes()) return spec;
  for (int d = 0; d < std::ssize(spec.shape); ++d) {
    const int64_t size = sizes[program->entry().sizes().results(result).sizes(d)];
    spec.shape[d] = std::clamp<int64_t>(size, 0, spec.shape[d]);
  }
  return spec;
}

absl::Status EntryChoice::CheckArguments(std::span<const int> wanted,
                                         std::span<const Buffer> buffers) const {
  for (size_t i = 0; i < buffers.size(); ++i) {
    GS_RETURN_IF_ERROR(program->Check(buffers[i], Program::ArgumentBlock(wanted[i])));
  }
  return absl::OkStatus();
}

LoadedProgram::LoadedProgram(proto::Executable source, std::shared_ptr<Device> device)
    : code_(std::move(source), std::move(device)), executors_(kIdleExecutors) {}

absl::StatusOr<std::shared_ptr<LoadedProgram>> LoadedProgram::Create(
    proto::Executable source, int entry, std::shared_ptr<Device> device) {
  if (entry < 0 || entry >= source.entries_size()) return MalformedEntries();
  auto loaded = std::make_shared<LoadedProgram>(std::move(source), std::move(device));
  const auto& entries = loaded->code_.source().entries();
  for (const proto::Entry& each : entries) {
    if (each.name() == entries[entry].name()) GS_RETURN_IF_ERROR(loaded->AddEntry(each));
  }
  return loaded;
}

absl::Status LoadedProgram::AddEntry(const proto::Entry& entry) {
  GS_ASSIGN_OR_RETURN(entries_.emplace_back(), Program::Create(code_, entry));
  const Program& program = *entries_.back();
  const bool is_first = entries_.size() == 1;
  if (!is_first && !AreAlike(program, *entries_.front())) return MalformedEntries();
  if (is_first) signature_ = program.signature();
  AddToSignature(entry.sizes(), program.signature(), signature_);
  for (int i = 0; i < entry.results_size(); ++i) {
    const std::optional<int> start = program.StartOf(i);
    if (is_first) {
      updated_.push_back(start);
      device_results_.emplace_back(kIdleBlocks);
    }
    if (updated_[i] != start || (start && !AlwaysFits(program, *start, i))) updated_[i].reset();
  }
  warmed_up_.emplace_back(false);
  memory_.emplace_back();
  while (std::ssize(memory_.back()) < program.PreparedBlock(0)) {
    memory_.back().emplace_back(kIdleBlocks);
  }
  return absl::OkStatus();
}

absl::StatusOr<EntryChoice> LoadedProgram::Choose(std::span<const int> wanted,
                                                  std::span<const Buffer> buffers,
                                                  std::vector<int64_t> known, Stage stage) const {
  GS_RETURN_IF_ERROR(signature_.CheckCount(wanted, buffers.size()));
  for (size_t i = 0; i < buffers.size() && !known.empty(); ++i) {
    GS_RETURN_IF_ERROR(signature_.ReadSizes(wanted[i], buffers[i].shape, known));
  }
  for (int entry = 0; entry < std::ssize(entries_); ++entry) {
    const proto::SizeRules& rules = entries_[entry]->entry().sizes();
    if (!Serves(rules, known)) continue;
    EntryChoice choice = {entry, entries_[entry].get(), EvaluateFormulas(rules, known)};
    GS_RETURN_IF_ERROR(CheckSizes(rules, choice.sizes, stage));
    return choice;
  }
  std::string sizes;
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i] != kUnknownSize)
      absl::StrAppend(&sizes, " ", signature_.sizes[i].name, "=", known[i]);
  }
  return absl::InvalidArgumentError(absl::StrCat("the model does not take these sizes:", sizes));
}

absl::StatusOr<std::shared_ptr<Executor>> LoadedProgram::StartRun(const EntryChoice& choice,
                                                                  const BoundMemory& memory,
                                                                  const RunOptions& options) {
  GS_ASSIGN_OR_RETURN(std::shared_ptr<Executor> executor,
                      executors_.Take([&] { return Executor::Create(*choice.program); }));
  executor->Start(*choice.program, memory.addresses, options.poison_padding);
  if (options.stream) GS_RETURN_IF_ERROR(executor->stream().WaitFor(*options.stream));
  GS_RETURN_IF_ERROR(executor->SetSizes(choice.sizes));
  return executor;
}

absl::StatusOr<std::shared_ptr<void>> LoadedProgram::TakeContextBlock(int entry, int block) {
  const int64_t bytes = entries_[entry]->blocks()[block].bytes;
  // Most models have no context, and are spared an allocation on the device.
  return memory_[entry][block].Take(
      [&] { return bytes == 0 ? AllocateHostMemory(bytes) : device().Allocate(bytes); });
}

void LoadedProgram::ReleaseHeldMemory() {
  // It is freed outside the pool's lock, since that calls the caller's `release`.
  std::vector<std::shared_ptr<const void>> held;
  executors_.ForEachIdle([&](Executor* executor) { held.push_back(executor->TakeHeld()); });
}

absl::StatusOr<std::shared_ptr<void>> LoadedProgram::TakeResult(int result, const TensorSpec& spec,
                                                                bool on_device) {
  if (on_device) {
    // Freeing a GPU's memory waits for all its work, so each block suits every size.
    int64_t bytes = std::max<int64_t>(spec.bytes(), 1);
    for (const auto& entry : entries_)
      bytes = std::max(bytes, entry->signature().results[result].bytes());
    return device_results_[result].Take([&] { return device().Allocate(bytes); });
  }
  const auto allocate = [&] { return AllocateHostMemory(spec.bytes()); };
  if (spec != signature_.results[result]) return allocate();
  return memory_.front()[entries_.front()->ResultBlock(result)].Take(allocate);
}

}  // namespace gemmsmith
