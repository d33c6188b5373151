// What an Executable and its models share: the entries of one function, and pools for their runs.

#ifndef GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_
#define GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executable.h"
#include "runtime/executor.h"
#include "runtime/loaded_code.h"
#include "runtime/pool.h"
#include "runtime/program.h"

namespace gemmsmith {

// The blocks that a model has filled, and what keeps them alive.
struct BoundMemory {
  std::vector<void*> addresses;
  std::vector<std::shared_ptr<const void>> owners;
};
using EntryMemories = std::vector<std::shared_ptr<const BoundMemory>>;  // One for each entry.

// The entry that serves some sizes.
struct EntryChoice {
  TensorSpec ResultSpec(int result) const;
  absl::Status CheckArguments(std::span<const int> wanted, std::span<const Buffer> buffers) const;

  int entry = 0;
  const Program* program = nullptr;
  std::vector<int64_t> sizes;  // The values of its formulas, of which the first are its symbols.
};

class LoadedProgram {
 public:
  static absl::StatusOr<std::shared_ptr<LoadedProgram>> Create(proto::Executable source, int entry,
                                                               std::shared_ptr<Device> device);
  LoadedProgram(proto::Executable source, std::shared_ptr<Device> device);

  Device& device() const { return *code_.device(); }
  const LoadedCode& code() const { return code_; }
  const std::vector<std::unique_ptr<const Program>>& entries() const { return entries_; }
  const Signature& signature() const { return signature_; }

  // Only if every entry agrees, and the two always have one shape.
  std::optional<int> UpdatedArgument(int result) const { return updated_[result]; }

  // The first entry for the arguments `wanted` and the values of the symbols that are `known`.
  // Fails if the model does not take those sizes, as far as that can be told by `stage`.
  absl::StatusOr<EntryChoice> Choose(std::span<const int> wanted, std::span<const Buffer> buffers,
                                     std::vector<int64_t> known,
                                     Stage stage = proto::CALL_STAGE) const;

  absl::StatusOr<std::shared_ptr<Executor>> StartRun(const EntryChoice& choice,
                                                     const BoundMemory& memory,
                                                     const RunOptions& options);

  // True for the first call of each entry.
  bool TakeWarmUp(int entry) { return !warmed_up_[entry].exchange(true); }

  // Frees the memory that idle executors hold for work on a caller's stream, once that is done.
  void ReleaseHeldMemory();

  // Device memory for a block of an entry's context, and memory for a result.
  absl::StatusOr<std::shared_ptr<void>> TakeContextBlock(int entry, int block);
  absl::StatusOr<std::shared_ptr<void>> TakeResult(int result, const TensorSpec& spec,
                                                   bool on_device = false);

 private:
  absl::Status AddEntry(const proto::Entry& entry);

  LoadedCode code_;  // First, so that the device outlives the pools.
  std::vector<std::unique_ptr<const Program>> entries_;
  Signature signature_;
  std::vector<std::optional<int>> updated_;
  std::deque<std::atomic<bool>> warmed_up_;
  Pool<Executor> executors_;
  std::deque<Pool<void>> device_results_;
  std::vector<std::vector<Pool<void>>> memory_;  // For each entry, and within it each block.
};

class BoundContext;

struct Model::Bound {
  std::shared_ptr<LoadedProgram> loaded;
  EntryMemories memory;                   // With the weights.
  std::shared_ptr<BoundContext> context;  // Null until one is bound.
  std::vector<int64_t> sizes;             // Of the symbols, as far as the context gives them.
  std::vector<int> parameters;
  // Calls ReleaseHeldMemory when the last model with these weights goes.
  std::shared_ptr<void> releaser;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_
