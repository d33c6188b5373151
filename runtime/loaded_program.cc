#include "runtime/loaded_program.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

// An executor is made only when all the others are busy, so this matters only after a burst.
constexpr size_t kIdleExecutors = 64;

// A caller that feeds results back in needs two of each; a few such callers can share these.
constexpr size_t kIdleBlocks = 4;

}  // namespace

LoadedProgram::LoadedProgram(std::unique_ptr<const Program> loaded)
    : program(std::move(loaded)), executors(kIdleExecutors) {
  for (size_t i = 0; i < program->blocks().size(); ++i) memory.emplace_back(kIdleBlocks);
}

absl::StatusOr<std::shared_ptr<Executor>> LoadedProgram::TakeExecutor() {
  return executors.Take([&] { return Executor::Create(*program); });
}

absl::StatusOr<std::shared_ptr<void>> LoadedProgram::TakeMemory(int block) {
  const int64_t bytes = program->blocks()[block].bytes;
  const bool on_host = bytes == 0 || block >= program->ResultBlock(0);
  return memory[block].Take(
      [&] { return on_host ? AllocateHostMemory(bytes) : program->device().Allocate(bytes); });
}

absl::Status LoadedProgram::Check(const Buffer& buffer, int block) const {
  const char* fault = nullptr;
  if (buffer.data == nullptr && program->blocks()[block].bytes > 0) {
    fault = " has no data";
  } else if (buffer.on_device && program->device().shares_host_memory()) {
    fault = " is in a GPU's memory, but the model was compiled for the CPU; move it to the host";
  } else {
    return absl::OkStatus();
  }
  const int result = block - program->ResultBlock(0);
  const std::string name = result >= 0
                               ? absl::StrCat("result", result)
                               : program->signature().Describe(block - Program::ArgumentBlock(0));
  return absl::InvalidArgumentError(name + fault);
}

}  // namespace gemmsmith
