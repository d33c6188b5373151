// Runs the context stage, and keeps what it leaves for the calls.

#ifndef GEMMSMITH_RUNTIME_CONTEXT_STAGE_H_
#define GEMMSMITH_RUNTIME_CONTEXT_STAGE_H_

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/loaded_program.h"

namespace gemmsmith {

// Where the sizes of a call decide which entry runs, the context is kept, and each entry's stage
// runs on the first call that needs it. Thread-safe.
class BoundContext {
 public:
  // Adds the context's own sizes to `sizes`.
  static absl::StatusOr<std::shared_ptr<BoundContext>> Create(LoadedProgram& loaded,
                                                              const EntryMemories& weights,
                                                              std::span<const Buffer> context,
                                                              const RunOptions& options,
                                                              std::vector<int64_t>& sizes);

  // All that the chosen entry's call stage reads, given its weights.
  absl::StatusOr<std::shared_ptr<const BoundMemory>> For(
      LoadedProgram& loaded, const EntryChoice& choice,
      const std::shared_ptr<const BoundMemory>& weights, const RunOptions& options);

 private:
  absl::Status Keep(LoadedProgram& loaded, const Program& program, std::span<const Buffer> context,
                    const RunOptions& options);

  std::vector<std::vector<int64_t>> shapes_;
  std::vector<Buffer> kept_;
  std::mutex mutex_;  // Not held while a stage runs, so two threads may both run one.
  EntryMemories ready_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CONTEXT_STAGE_H_
