#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/loaded_object.h"
#include "runtime/cpu/routines/routines.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cpu/true_tasks.h"
#include "runtime/host.h"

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
      : function_(function), launch_(launch), threads_(threads) {}

  absl::Status Launch(Stream& stream, DeviceAddresses addresses) const override {
    return LaunchWithin(stream, addresses, {});
  }

  absl::Status LaunchWithin(Stream& stream, DeviceAddresses addresses,
                            TrueSizes sizes) const override {
    absl::InlinedVector<void*, 32> buffers;
    for (const DeviceAddress& address : addresses) buffers.push_back(address.pointer());
    const Runs runs = TrueTasks(launch_, sizes);
    const int64_t tasks = CountOf(runs);
    // Its bounds count only the true tasks.
    const auto run = [&](int64_t begin, int64_t end) {
      for (auto next = runs.begin(); end > 0; begin -= next->count, end -= next->count, ++next) {
        if (begin >= next->count) continue;
        function_(buffers.data(), next->first + std::max<int64_t>(begin, 0),
                  next->first + std::min(end, next->count));
      }
    };
    const int64_t pieces = PiecesFor(tasks);
    if (pieces > 1) {
      CpuStream::PoolOf(stream).ParallelFor(pieces, [&](int64_t piece, int /*worker*/) {
        run(tasks * piece / pieces, tasks * (piece + 1) / pieces);
      });
    } else {
      run(0, tasks);
    }
    return absl::OkStatus();
  }

 private:
  int64_t PiecesFor(int64_t tasks) const {
    const double cycles = static_cast<double>(tasks) * static_cast<double>(launch_.task_cost());
    const int64_t most = threads_ == 1 ? 1 : std::min(tasks, threads_ * kPiecesPerThread);
    const auto pieces =
        static_cast<int64_t>(std::min(cycles / kMinPieceCycles, static_cast<double>(most)));
    return pieces > threads_ && pieces < tasks ? pieces - pieces % threads_ : pieces;
  }

  Function function_;
  proto::KernelLaunch launch_;
  int threads_;
};

class PeakRoutine final : public Routine {
 public:
  PeakRoutine(const proto::CpuPeakPlan& plan, Symbols& symbols)
      : plan_(plan), kernel_(symbols.Get<PeakKernel>(plan.kernel())) {}

  absl::Status Run(Stream& stream, DeviceAddresses /*buffers*/,
                   DeviceAddress /*workspace*/) const override {
    CpuStream::PoolOf(stream).ParallelFor(plan_.tasks(), [&](int64_t /*task*/, int /*worker*/) {
      std::array<double, 8> zeros = {};
      kernel_(plan_.rounds(), zeros.data());
    });
    return absl::OkStatus();
  }

 private:
  proto::CpuPeakPlan plan_;
  PeakKernel kernel_;
};

class CpuKernelLibrary final : public KernelLibrary {
 public:
  explicit CpuKernelLibrary(int threads) : threads_(threads) {}

  absl::Status Add(const proto::KernelModule& module) {
    GS_ASSIGN_OR_RETURN(objects_.emplace_back(), LoadedObject::Load(module.code()));
    addresses_.insert(objects_.back().exports().begin(), objects_.back().exports().end());
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Find(const proto::KernelLaunch& launch) const override {
    Symbols symbols(addresses_);
    const auto function = symbols.Get<CpuKernel::Function>(launch.symbol());
    GS_RETURN_IF_ERROR(symbols.status());
    return std::make_unique<CpuKernel>(function, launch, threads_);
  }

 private:
  static absl::StatusOr<std::unique_ptr<Routine>> Create(const proto::RoutinePlan& plan,
                                                         Symbols& symbols) {
    const proto::CpuAttentionPlan& attention = plan.cpu_attention();
    if (plan.has_cpu_gemm()) return LoadGemm(plan.cpu_gemm(), symbols);
    if (plan.has_winograd()) return LoadWinograd(plan.winograd(), symbols);
    if (plan.has_onednn()) return LoadOneDnn(plan.onednn(), symbols);
    if (attention.has_blocked()) return LoadBlockedAttention(attention, symbols);
    if (attention.has_rows()) return LoadRowAttention(attention, symbols);
    if (plan.has_cpu_eigh()) return LoadEigh(plan.cpu_eigh());
    if (plan.has_cpu_peak()) return std::make_unique<PeakRoutine>(plan.cpu_peak(), symbols);
    return absl::InvalidArgumentError("a routine is not for the CPU; compile the model again");
  }

  absl::StatusOr<std::unique_ptr<Routine>> LoadDeviceRoutine(
      const proto::RoutinePlan& plan) const override {
    Symbols symbols(addresses_);
    absl::StatusOr<std::unique_ptr<Routine>> routine = Create(plan, symbols);
    GS_RETURN_IF_ERROR(symbols.status());
    return routine;
  }

  std::vector<LoadedObject> objects_;
  absl::flat_hash_map<std::string, void*> addresses_;
  int threads_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(ThreadPool::Shared(threads)) {
    description_.set_kind("cpu");
    description_.set_model(HostCpu().model);
    description_.set_architecture(HostCpu().architecture);
    description_.set_parallelism(threads);
  }

  std::string name() const override { return "cpu"; }
  const proto::TargetDescription& description() const override { return description_; }
  bool shares_host_memory() const override { return true; }
  int64_t cache_bytes() const override { return HostCpu().last_cache_bytes; }
  int64_t memory_bytes() const override { return HostMemoryBytes(); }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    return AllocateHostMemory(bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>(*pool_);
  }

  absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) override {
    auto library = std::make_unique<CpuKernelLibrary>(pool_->size());
    for (const proto::KernelModule& module : modules) GS_RETURN_IF_ERROR(library->Add(module));
    return library;
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  proto::TargetDescription description_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int threads) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot use %d threads; give 0 to %d", threads, ThreadPool::kMaxThreads));
  }
  return std::make_unique<CpuDevice>(threads == 0 ? AvailableCores() : threads);
}

}  // namespace gemmsmith
