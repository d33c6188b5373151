// One entry of a compiled program, with its kernels, routines and constants ready on a device.

#ifndef GEMMSMITH_RUNTIME_PROGRAM_H_
#define GEMMSMITH_RUNTIME_PROGRAM_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/executable.pb.h"
#include "runtime/device.h"
#include "runtime/executable.h"
#include "runtime/loaded_code.h"
#include "runtime/signature.h"

namespace gemmsmith {

// A block of memory that thunks refer to. A run keeps a table of the blocks' addresses.
struct Block {
  int64_t bytes = 0;
  int64_t alignment = kBufferAlignment;  // What the caller's memory needs, to stand for it.
  std::optional<proto::Stage> last_stage = std::nullopt;  // The last that uses it.
  std::optional<int> becomes_result = std::nullopt;       // The result that starts as it.
  const TensorSpec* spec = nullptr;                       // Of an argument or a result.

  // It is copied to or from memory whose address stays the same, for a recorded library call.
  bool is_staged = false;

  // Whether the buffer is smaller than the block, which then holds it with padding.
  bool Pads(const Buffer& buffer) const;
  int64_t BytesOf(const Buffer& buffer) const;
};

// A thunk with everything looked up.
struct Step {
  struct Address {
    int block;
    int64_t offset;
  };

  const proto::Thunk* thunk = nullptr;
  std::vector<Address> buffers;
  std::vector<const Kernel*> kernels;
  const Routine* routine = nullptr;
  std::vector<std::vector<Step>> regions;  // The condition and the body, or the branches.
  int recordable_steps = 0;                // How many in a row, from this one on.
  int64_t verdict = 0;  // Where an assertion keeps each of its buffers, as a 64-bit word.
};

// Immutable.
class Program {
 public:
  // `code` must outlive the program.
  static absl::StatusOr<std::unique_ptr<Program>> Create(LoadedCode& code,
                                                         const proto::Entry& entry);

  // The numbers of the blocks. The context and call stages share an arena.
  static constexpr int kConstantsBlock = 0;
  static int ArenaBlock(proto::Stage stage) { return stage == proto::WEIGHT_STAGE ? 1 : 2; }
  static constexpr int kContextBlock = 3;
  static constexpr int kSizesBlock = 4;
  static constexpr int kVerdictsBlock = 5;
  static int ArgumentBlock(int argument) { return 6 + argument; }
  int ResultBlock(int result) const { return ArgumentBlock(entry_.arguments_size() + result); }
  int PreparedBlock(int weight) const { return ResultBlock(entry_.results_size() + weight); }

  Device& device() const { return *code_.device(); }
  const std::shared_ptr<Device>& shared_device() const { return code_.device(); }
  const proto::Entry& entry() const { return entry_; }
  const proto::Executable& source() const { return code_.source(); }
  const Signature& signature() const { return signature_; }  // With the bounds for its sizes.
  const std::vector<Block>& blocks() const { return blocks_; }
  const std::vector<Step>& steps(proto::Stage stage) const { return stages_[stage]; }
  void* constants() const { return code_.constants(); }

  // The argument that a result's memory must hold when the call stage starts.
  std::optional<int> StartOf(int result) const;

  // Fails, naming the argument or result, if `buffer` cannot stand for the block.
  absl::Status Check(const Buffer& buffer, int block) const;

 private:
  Program(LoadedCode& code, const proto::Entry& entry);

  absl::Status ListBlocks();
  absl::Status CheckMemory() const;
  void StageBuffersOf(const Step& step);
  absl::StatusOr<Step::Address> Resolve(const proto::Slice& slice, proto::Stage stage);
  absl::StatusOr<Step> Resolve(const proto::Thunk& thunk, proto::Stage stage);
  absl::StatusOr<std::vector<Step>> Resolve(const proto::ThunkList& list, proto::Stage stage);

  LoadedCode& code_;
  const proto::Entry& entry_;
  Signature signature_;
  std::vector<Block> blocks_;
  std::array<std::vector<Step>, proto::Stage_ARRAYSIZE> stages_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_PROGRAM_H_
