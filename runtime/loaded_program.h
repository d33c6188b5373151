// What an Executable and its models share.

#ifndef GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_
#define GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executable.h"
#include "runtime/executor.h"
#include "runtime/pool.h"
#include "runtime/program.h"

namespace gemmsmith {

struct LoadedProgram {
  explicit LoadedProgram(std::unique_ptr<const Program> loaded);

  absl::StatusOr<std::shared_ptr<Executor>> TakeExecutor();

  // Device memory for a block of the context, or host memory for a result.
  absl::StatusOr<std::shared_ptr<void>> TakeMemory(int block);

  // Fails, naming the argument or result, if `buffer` cannot stand for the block.
  absl::Status Check(const Buffer& buffer, int block) const;

  std::unique_ptr<const Program> program;  // First, so that the device outlives the pools.
  Pool<Executor> executors;
  std::vector<Pool<void>> memory;  // One for each block.
};

// The blocks that a model has filled, and what keeps them alive.
struct BoundMemory {
  std::vector<void*> addresses;
  std::vector<std::shared_ptr<const void>> owners;
};

struct Model::Bound {
  std::shared_ptr<LoadedProgram> loaded;
  std::shared_ptr<const BoundMemory> memory;
  bool has_context = false;  // Whether the context stage has run.
  std::vector<int> parameters;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_LOADED_PROGRAM_H_
