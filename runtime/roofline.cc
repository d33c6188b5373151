#include "runtime/roofline.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "base/status_macros.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/cpu_stream.h"

namespace gemmsmith {
namespace {

using Clock = std::chrono::steady_clock;

// By then every core or multiprocessor has had many tasks.
constexpr double kBusySeconds = 2e-3;

constexpr int kBandwidthRounds = 12;

// Enough that a thread which starts late is made up for by the others.
constexpr int64_t kReadTasksPerThread = 64;

// As f16, bf16, f32 or f64, bytes of this make a normal number.
constexpr uint8_t kFilling = 0x3C;

absl::StatusOr<double> BestSeconds(Stream& stream, int rounds, Stream::Work work,
                                   Clock::time_point deadline = Clock::time_point::max()) {
  double best = HUGE_VAL;
  for (int round = 0; round < rounds && (round == 0 || Clock::now() < deadline); ++round) {
    GS_ASSIGN_OR_RETURN(const double seconds, stream.Time(work));
    if (seconds > 0) best = std::min(best, seconds);
  }
  return best;
}

// Reads one word of each cache line. Several streams at once keep more requests under way.
void ReadLines(const char* data, int64_t bytes) {
  constexpr int64_t kStreams = 4;
  const int64_t length = bytes / kStreams;
  for (int64_t at = 0; at < length; at += kCacheLineBytes) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      *static_cast<const volatile char*>(data + stream * length + at);
    }
  }
}

}  // namespace

absl::StatusOr<double> MeasureFlops(Device& device, const proto::PeakProbe& probe, int rounds) {
  const std::vector<proto::KernelModule> modules(probe.modules().begin(), probe.modules().end());
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<KernelLibrary> library, device.Load(modules));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  double best = 0;
  for (const proto::PeakProbe::Size& size : probe.sizes()) {
    GS_ASSIGN_OR_RETURN(const std::unique_ptr<Routine> routine, library->LoadRoutine(size.plan()));
    GS_ASSIGN_OR_RETURN(const DeviceMemory workspace,
                        device.Allocate(size.plan().workspace_bytes()));
    std::vector<DeviceMemory> memory;
    std::vector<DeviceAddress> buffers;
    for (const int64_t bytes : size.buffer_bytes()) {
      GS_ASSIGN_OR_RETURN(memory.emplace_back(), device.Allocate(bytes));
      GS_RETURN_IF_ERROR(stream->Fill(buffers.emplace_back(memory.back().get()), kFilling, bytes));
    }
    const auto run = [&] { return routine->Run(*stream, buffers, workspace.get()); };
    // The first run may have to wake threads, or to start a library.
    GS_ASSIGN_OR_RETURN(double seconds, BestSeconds(*stream, /*rounds=*/2, run, deadline));
    const bool last =
        seconds > kBusySeconds || Clock::now() > deadline || &size == &*probe.sizes().rbegin();
    if (last) {
      GS_ASSIGN_OR_RETURN(seconds, BestSeconds(*stream, rounds, run, deadline));
    }
    best = std::max(best, size.flops() / seconds);
    if (last) break;
  }
  return best;
}

absl::StatusOr<double> MeasureBandwidth(Device& device) {
  const int64_t least = device.shares_host_memory() ? 128 << 20 : 0;
  const int64_t bytes =
      std::min(std::max(8 * device.cache_bytes(), least), device.memory_bytes() / 4);
  GS_ASSIGN_OR_RETURN(const DeviceMemory memory, device.Allocate(bytes));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  const DeviceAddress start = memory.get();
  GS_RETURN_IF_ERROR(stream->Fill(start, kFilling, bytes));
  const auto move = [&] {
    if (!device.shares_host_memory()) return stream->Copy(start + bytes / 2, start, bytes / 2);
    ThreadPool& pool = CpuStream::PoolOf(*stream);
    const int64_t tasks = pool.size() * kReadTasksPerThread;
    pool.ParallelFor(tasks, [&](int64_t task, int /*worker*/) {
      ReadLines(start.pointer() + bytes / tasks * task, bytes / tasks);
    });
    return absl::OkStatus();
  };
  GS_ASSIGN_OR_RETURN(const double seconds, BestSeconds(*stream, kBandwidthRounds, move));
  return static_cast<double>(bytes) / seconds;
}

}  // namespace gemmsmith
