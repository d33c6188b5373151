// Device memory between two redzones, and the means to look at it.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_GUARDED_BUFFER_H_
#define GEMMSMITH_PASSES_AUTOTUNE_GUARDED_BUFFER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/device.h"

namespace gemmsmith {

// Fills redzones, and results before a run. Any float made of it is a NaN.
inline constexpr uint8_t kPoison = 0xFF;

// A stream, with a limit on the memory that is allocated beside it.
class TuningContext {
 public:
  TuningContext(Device& device, Stream& stream, int64_t memory_budget)
      : device_(device), stream_(stream), memory_left_(memory_budget) {}

  Device& device() const { return device_; }
  Stream& stream() const { return stream_; }

  // Fails with kResourceExhausted beyond the budget. The memory must not outlive the context.
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes);

  // The bytes as the host sees them, after one transfer at most. Valid until the next call.
  absl::StatusOr<absl::string_view> Read(DeviceAddress from, int64_t bytes);

  // Repeats the first `filled` bytes at `to` until there are `bytes`, in few copies.
  absl::Status Repeat(DeviceAddress to, int64_t filled, int64_t bytes) const;

 private:
  Device& device_;
  Stream& stream_;
  int64_t memory_left_;
  std::string staging_;
};

class GuardedBuffer {
 public:
  struct Contents {
    absl::string_view data;              // As from TuningContext::Read.
    std::optional<std::string> overrun;  // Which redzone was written, and where.
  };

  // The first byte's address is a multiple of `alignment` and, below 256, of nothing larger. The
  // second redzone starts right after the last byte. The contents are undefined.
  static absl::StatusOr<std::shared_ptr<GuardedBuffer>> Create(
      TuningContext& context, std::string name, int64_t bytes,
      int64_t alignment = kBufferAlignment);

  const std::string& name() const { return name_; }
  int64_t bytes() const { return bytes_; }
  DeviceAddress data() const { return {memory_.get(), front_}; }

  // Each of these restores the redzones too.
  absl::Status Fill(uint8_t byte);
  absl::Status FillWith(absl::string_view pattern);

  absl::StatusOr<Contents> Inspect() const;

  // Reads the redzones alone.
  absl::StatusOr<std::optional<std::string>> FindOverrun() const;

  // Makes as many copies of the contents as take up `bytes`, for Next to go round.
  absl::Status MakeCopies(int64_t bytes);

  // The copy that has gone unused the longest, or data() if there are none.
  DeviceAddress Next();

 private:
  explicit GuardedBuffer(TuningContext& context) : context_(context) {}

  absl::Status FillRedzones();

  TuningContext& context_;
  std::string name_;
  DeviceMemory memory_;
  int64_t front_ = 0;  // The redzones' sizes.
  int64_t back_ = 0;
  int64_t bytes_ = 0;

  DeviceMemory copy_memory_;
  std::vector<DeviceAddress> copies_;
  size_t next_copy_ = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_GUARDED_BUFFER_H_
