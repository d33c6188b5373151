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
#include "runtime/signature.h"

namespace gemmsmith {

// A block of memory that thunks refer to. A run keeps a table of the blocks' addresses.
struct Block {
  int64_t bytes = 0;
  int64_t alignment = kBufferAlignment;  // What the caller's memory needs, to stand for it.
  std::optional<proto::Stage> last_stage = std::nullopt;  // The last that uses it.
  std::optional<int> becomes_result = std::nullopt;       // The result that starts as it.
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
  int capturable_steps = 0;                // How many in a row, from this one on.
};

// Immutable.
class Program {
 public:
  static absl::StatusOr<std::unique_ptr<Program>> Create(proto::Executable source, int entry,
                                                         std::shared_ptr<Device> device);

  // The numbers of the blocks. The context and call stages share an arena.
  static constexpr int kConstantsBlock = 0;
  static int ArenaBlock(proto::Stage stage) { return stage == proto::WEIGHT_STAGE ? 1 : 2; }
  static constexpr int kContextBlock = 3;
  static int ArgumentBlock(int argument) { return 4 + argument; }
  int ResultBlock(int result) const { return ArgumentBlock(entry_.arguments_size() + result); }
  int PreparedBlock(int weight) const { return ResultBlock(entry_.results_size() + weight); }

  Device& device() const { return *device_; }
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  const proto::Entry& entry() const { return entry_; }
  const proto::PeakProbe& peak_probe() const { return source_.peak(); }
  const Signature& signature() const { return signature_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  const std::vector<Step>& steps(proto::Stage stage) const { return stages_[stage]; }
  void* constants() const { return constants_.get(); }

  // The argument that a result's memory must hold when the call stage starts.
  std::optional<int> StartOf(int result) const;

 private:
  Program(proto::Executable source, int entry, std::shared_ptr<Device> device);

  absl::Status ListBlocks();
  absl::Status CheckMemory() const;
  absl::Status LoadCode();
  absl::StatusOr<const Routine*> LoadRoutine(int number);
  absl::Status UploadConstants();
  absl::StatusOr<Step::Address> Resolve(const proto::Slice& slice, proto::Stage stage);
  absl::StatusOr<Step> Resolve(const proto::Thunk& thunk, proto::Stage stage);
  absl::StatusOr<std::vector<Step>> Resolve(const proto::ThunkList& list, proto::Stage stage);

  std::shared_ptr<Device> device_;
  proto::Executable source_;
  const proto::Entry& entry_;
  Signature signature_;
  std::vector<Block> blocks_;
  DeviceMemory constants_;
  std::unique_ptr<KernelLibrary> library_;
  std::vector<std::vector<std::unique_ptr<Kernel>>> kernels_;
  std::vector<std::unique_ptr<Routine>> routines_;  // Null for those of other entries.
  std::array<std::vector<Step>, proto::Stage_ARRAYSIZE> stages_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_PROGRAM_H_
