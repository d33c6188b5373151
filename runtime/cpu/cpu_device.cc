#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/loaded_object.h"
#include "runtime/cpu/routines/cpu_routines.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/host.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

// Handing work to another core and hearing back takes about 2000 cycles, so a piece is worth
// sharing from about twice that.
constexpr double kMinPieceCycles = 4000;

// With eight pieces for each thread, one that is slow or late holds the rest up by an eighth.
constexpr int64_t kPiecesPerThread = 8;

class CpuKernel final : public Kernel {
 public:
  using Function = void (*)(void* const* buffers, int64_t begin, int64_t end);

  CpuKernel(Function function, const proto::KernelLaunch& launch, int threads)
      : function_(function), tasks_(launch.tasks()) {
    const double cycles = static_cast<double>(tasks_) * static_cast<double>(launch.task_cost());
    const int64_t most = threads == 1 ? 1 : std::min(tasks_, threads * kPiecesPerThread);
    pieces_ = static_cast<int64_t>(std::min(cycles / kMinPieceCycles, static_cast<double>(most)));
    if (pieces_ > threads && pieces_ < tasks_) pieces_ -= pieces_ % threads;
  }

  absl::Status Launch(Stream& stream, std::span<void* const> buffers) const override {
    if (pieces_ > 1) {
      CpuStream::PoolOf(stream).ParallelFor(pieces_, [&](int64_t piece, int /*worker*/) {
        function_(buffers.data(), tasks_ * piece / pieces_, tasks_ * (piece + 1) / pieces_);
      });
    } else if (tasks_ > 0) {
      function_(buffers.data(), 0, tasks_);
    }
    return absl::OkStatus();
  }

 private:
  Function function_;
  int64_t tasks_;
  int64_t pieces_;
};

class CpuKernelLibrary final : public KernelLibrary {
 public:
  CpuKernelLibrary(std::vector<LoadedObject> objects, int threads)
      : objects_(std::move(objects)), threads_(threads) {}

  absl::StatusOr<std::unique_ptr<Kernel>> Find(const proto::KernelLaunch& launch) const override {
    for (const LoadedObject& object : objects_) {
      if (void* address = object.Find(launch.symbol())) {
        return std::make_unique<CpuKernel>(reinterpret_cast<CpuKernel::Function>(address), launch,
                                           threads_);
      }
    }
    return absl::NotFoundError(
        absl::StrFormat("the program lacks the kernel %s; compile it again", launch.symbol()));
  }

 private:
  std::vector<LoadedObject> objects_;
  int threads_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, std::unique_ptr<KernelSource> kernels, const CpuInfo& cpu)
      : pool_(ThreadPool::Shared(threads)), routines_(threads, cpu), kernels_(std::move(kernels)) {}

  KernelSource& kernels() const { return *kernels_; }

  const Target& target() const override { return routines_; }
  bool shares_host_memory() const override { return true; }
  int64_t cache_bytes() const override { return routines_.cpu().last_cache_bytes; }
  int64_t memory_bytes() const override { return HostMemoryBytes(); }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    return AllocateHostMemory(bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>(*pool_);
  }

  absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) override {
    std::vector<LoadedObject> objects;
    for (const proto::KernelModule& module : modules) {
      GS_ASSIGN_OR_RETURN(objects.emplace_back(), LoadedObject::Load(module.code()));
    }
    return std::make_unique<CpuKernelLibrary>(std::move(objects), pool_->size());
  }

  absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                           bool exhaustive) override {
    return routines_.Candidates(problem, exhaustive);
  }

  absl::StatusOr<std::unique_ptr<Routine>> Prepare(const proto::Problem& problem,
                                                   const proto::Algorithm& algorithm) override {
    return routines_.Prepare(problem, algorithm, *kernels_);
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  CpuRoutines routines_;
  std::unique_ptr<KernelSource> kernels_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int threads,
                                                        std::unique_ptr<KernelSource> kernels,
                                                        const CpuInfo& cpu) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot use %d threads; give 0 to %d", threads, ThreadPool::kMaxThreads));
  }
  return std::make_unique<CpuDevice>(threads == 0 ? AvailableCores() : threads, std::move(kernels),
                                     cpu);
}

KernelSource& KernelSourceOf(Device& device) { return static_cast<CpuDevice&>(device).kernels(); }

}  // namespace gemmsmith
