// The state of one run: a stream, the address of each block, and memory of its own.

#ifndef GEMMSMITH_RUNTIME_EXECUTOR_H_
#define GEMMSMITH_RUNTIME_EXECUTOR_H_

#include <memory>
#include <span>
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

  // A handle for each of the program's blocks. The caller fills in those that the steps use.
  std::vector<void*>& addresses() { return addresses_; }

  // Points `block` at the executor's own memory for it.
  absl::Status UseOwnMemory(int block);

  // Whether the device can use the caller's buffer as `block`, where it lies.
  bool CanUse(const Buffer& buffer, int block) const;

  // Both copy a whole block, at its present address.
  absl::Status CopyIn(const Buffer& from, int block);
  absl::Status CopyOut(int block, const Buffer& to);

  // Puts the steps on the stream. With a profile, waits for each and records its time.
  absl::Status Run(std::span<const Step> steps, Profile* profile);

  // Keeps `memory` from being freed or reused while work on the stream may be reading it.
  absl::Status HoldWhileBusy(std::shared_ptr<const void> memory);
  absl::Status Synchronize();

 private:
  absl::Status RunSteps(std::span<const Step> steps);
  absl::Status RunStep(const Step& step);
  absl::Status RunLoop(const Step& step);
  absl::Status RunChoice(const Step& step);
  absl::Status RunAssertion(const Step& step);
  absl::Status Launch(const Step& step);
  DeviceAddress AddressOf(const Step::Address& address) const;

  const Program& program_;
  std::unique_ptr<Stream> stream_;
  std::vector<void*> addresses_;
  std::vector<DeviceMemory> own_memory_;
  std::shared_ptr<const void> held_;
  ReplayCache replays_;
  std::vector<DeviceAddress> buffers_;  // Of the step in hand.
  Profile* profile_ = nullptr;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_EXECUTOR_H_
