#include "runtime/cpu/cpu_stream.h"

#include <algorithm>
#include <cstring>

#include "base/status_macros.h"
#include "base/stopwatch.h"

namespace gemmsmith {
namespace {

// At 10 to 30 GB/s a piece takes 4 to 13 us, several times the cost of handing it out.
constexpr int64_t kPieceBytes = int64_t{128} << 10;

void ForEachPiece(ThreadPool& pool, int64_t bytes,
                  absl::FunctionRef<void(int64_t offset, int64_t size)> work) {
  pool.ParallelFor((bytes + kPieceBytes - 1) / kPieceBytes, [&](int64_t piece, int /*worker*/) {
    const int64_t offset = piece * kPieceBytes;
    work(offset, std::min(kPieceBytes, bytes - offset));
  });
}

}  // namespace

absl::Status CpuStream::Upload(DeviceAddress to, const void* from_host, int64_t bytes) {
  return Copy(to, const_cast<void*>(from_host), bytes);
}

absl::Status CpuStream::Download(void* to_host, DeviceAddress from, int64_t bytes) {
  return Copy(to_host, from, bytes);
}

absl::Status CpuStream::Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) {
  ForEachPiece(pool_, bytes, [&](int64_t offset, int64_t size) {
    std::memcpy(to.pointer() + offset, from.pointer() + offset, size);
  });
  return absl::OkStatus();
}

absl::Status CpuStream::Fill(DeviceAddress to, uint8_t byte, int64_t bytes) {
  ForEachPiece(pool_, bytes, [&](int64_t offset, int64_t size) {
    std::memset(to.pointer() + offset, byte, size);
  });
  return absl::OkStatus();
}

absl::StatusOr<double> CpuStream::Time(Work work) {
  const Stopwatch stopwatch;
  GS_RETURN_IF_ERROR(work());
  return stopwatch.Seconds();
}

}  // namespace gemmsmith
