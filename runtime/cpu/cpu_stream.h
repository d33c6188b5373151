// The CPU's stream, on which work is finished when each call returns.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_STREAM_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_STREAM_H_

#include <cstdint>

#include "runtime/cpu/thread_pool.h"
#include "runtime/device.h"

namespace gemmsmith {

class CpuStream final : public Stream {
 public:
  explicit CpuStream(ThreadPool& pool) : pool_(pool) {}

  // The pool behind a stream that was passed to a CPU routine or kernel.
  static ThreadPool& PoolOf(Stream& stream) { return static_cast<CpuStream&>(stream).pool_; }

  absl::Status Upload(DeviceAddress to, const void* from_host, int64_t bytes) override;
  absl::Status Download(void* to_host, DeviceAddress from, int64_t bytes) override;
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override;
  absl::Status Fill(DeviceAddress to, uint8_t byte, int64_t bytes) override;
  absl::Status Synchronize() override { return absl::OkStatus(); }
  absl::StatusOr<double> Time(Work work) override;

 private:
  ThreadPool& pool_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_STREAM_H_
