// The state of one run: a stream, the address of each block, and memory of its own.

#ifndef GEMMSMITH_RUNTIME_EXECUTOR_H_
#define GEMMSMITH_RUNTIME_EXECUTOR_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device.h"
#include "runtime/executable.h"
#include "runtime/program.h"
#include "runtime/replay_cache.h"

namespace gemmsmith {

// One thread at a time may use an executor. It serves run after run, and so allocates only in the
// first.
class Executor {
 public:
  static absl::StatusOr<std::shared_ptr<Executor>> Create(const Program& program);
  Executor(const Program& program, std::unique_ptr<Stream> stream);
  ~Executor();

  Stream& stream() { return *stream_; }

  // Starts a run of any entry that has the same signature, but for its bounds.
  void Start(const Program& program, const std::vector<void*>& addresses, bool poisons);

  // Gives the run its true sizes: a value for each of the entry's formulas.
  absl::Status SetSizes(std::span<const int64_t> sizes);

  // A handle for each of the program's blocks. The caller fills in those that the steps use.
  std::vector<void*>& addresses() { return addresses_; }

  // Points `block` at the executor's own memory for it.
  absl::Status UseOwnMemory(int block);

  // Fills the block with NaN, if the run asks for that.
  absl::Status Poison(int block);

  // Whether the device can use the caller's buffer as `block`, where it lies.
  bool CanUse(const Buffer& buffer, int block) const;

  // Both copy all of a block that is not padding, at its present address.
  absl::Status CopyIn(const Buffer& from, int block);
  absl::Status CopyOut(int block, const Buffer& to);

  // Puts the steps on the stream. With a profile, waits for each and records its time. Only a
  // warm-up may record a library's calls.
  absl::Status Run(std::span<const Step> steps, Profile* profile, bool is_warm_up = false);

  // Keeps `memory` from being freed or reused while work on the stream may be reading it.
  absl::Status HoldWhileBusy(std::shared_ptr<const void> memory);
  absl::Status Synchronize();
  // Waits for the stream if it holds any, and hands that over.
  std::shared_ptr<const void> TakeHeld();

 private:
  absl::Status RunSteps(std::span<const Step> steps);
  absl::Status RunStep(const Step& step);
  absl::Status RunLoop(const Step& step);
  absl::Status RunChoice(const Step& step);
  absl::Status KeepVerdict(const Step& step);
  absl::Status ReadVerdicts(std::span<const Step> steps);
  absl::Status RunTrueRows(const Step& step);
  absl::Status Launch(const Step& step);
  DeviceAddress AddressOf(const Step::Address& address) const;

  // Calls `copy` for each run of bytes that lie together in both the buffer and the block.
  absl::Status ForEachPart(
      const Buffer& buffer, int block,
      absl::FunctionRef<absl::Status(DeviceAddress data, DeviceAddress place, int64_t bytes)> copy)
      const;

  struct OwnMemory {
    DeviceMemory memory;
    int64_t bytes = 0;
  };

  const Program* program_;
  bool poisons_ = false;
  std::vector<int64_t> sizes_;
  std::vector<int32_t> lengths_;
  std::string size_inputs_;
  std::unique_ptr<Stream> stream_;
  std::vector<void*> addresses_;
  std::vector<OwnMemory> own_memory_;  // Each is as large as any entry has needed it.
  std::shared_ptr<const void> held_;
  ReplayCache replays_;
  std::vector<DeviceAddress> buffers_;  // Of the step in hand.
  std::vector<int64_t> verdicts_;
  Profile* profile_ = nullptr;
  bool is_warm_up_ = false;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_EXECUTOR_H_
