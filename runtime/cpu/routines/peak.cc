#include "runtime/cpu/routines/peak.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/cpu/routines/matrix.h"
#include "runtime/host.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

constexpr int kBandwidthRounds = 12;

// Enough that a thread which starts late is made up for by the others.
constexpr int64_t kTasksPerThread = 64;

absl::StatusOr<double> BestSeconds(Stream& stream, int rounds, ThreadPool::Task task) {
  ThreadPool& pool = CpuStream::PoolOf(stream);
  double best = HUGE_VAL;
  for (int round = 0; round < rounds; ++round) {
    GS_ASSIGN_OR_RETURN(const double seconds, stream.Time([&] {
      pool.ParallelFor(pool.size() * kTasksPerThread, task);
      return absl::OkStatus();
    }));
    best = std::min(best, seconds);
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

std::vector<proto::CpuKernelSpec> PeakKernels(ElementType type) {
  proto::CpuKernelSpec spec;
  spec.set_vector_bytes(HostCpu().vector_bytes);
  spec.mutable_peak()->set_type(type);
  spec.mutable_peak()->set_accumulators(HostCpu().vector_registers * 3 / 4);
  return {spec};
}

absl::StatusOr<double> MeasureCpuFlops(Stream& stream, KernelSource& kernels, ElementType type,
                                       int rounds) {
  if (type != proto::F32 && type != proto::F64) {
    return absl::InvalidArgumentError("the CPU's peak is measured in f32 or f64");
  }
  const std::vector<proto::CpuKernelSpec> specs = PeakKernels(type);
  GS_ASSIGN_OR_RETURN(const std::vector<void*> addresses, kernels.Get(specs));
  constexpr int64_t kSteps = 20000;
  GS_ASSIGN_OR_RETURN(const double seconds,
                      BestSeconds(stream, rounds, [&](int64_t /*task*/, int /*worker*/) {
                        std::array<double, 8> zeros = {};
                        reinterpret_cast<PeakKernel>(addresses[0])(kSteps, zeros.data());
                      }));
  const int64_t lanes = specs[0].vector_bytes() / ByteWidth(type);
  const int64_t tasks = CpuStream::PoolOf(stream).size() * kTasksPerThread;
  return static_cast<double>(2 * lanes * specs[0].peak().accumulators() * kSteps * tasks) / seconds;
}

absl::StatusOr<double> MeasureCpuBandwidth(Stream& stream) {
  ThreadPool& pool = CpuStream::PoolOf(stream);
  const int64_t tasks = pool.size() * kTasksPerThread;
  const int64_t wanted = std::max<int64_t>(8 * HostCpu().last_cache_bytes, 128 << 20);
  const int64_t share = RoundUp(std::min(wanted, HostMemoryBytes() / 4) / tasks + 1, 4096);
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory, AllocateHostMemory(share * tasks));
  const auto part = [&](int64_t task) { return static_cast<char*>(memory.get()) + task * share; };
  pool.ParallelFor(tasks, [&](int64_t task, int /*worker*/) { std::memset(part(task), 1, share); });
  GS_ASSIGN_OR_RETURN(const double seconds,
                      BestSeconds(stream, kBandwidthRounds, [&](int64_t task, int /*worker*/) {
                        ReadLines(part(task), share);
                      }));
  return static_cast<double>(share * tasks) / seconds;
}

}  // namespace gemmsmith
