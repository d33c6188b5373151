#include "runtime/cuda/cuda_device.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/cudnn_routine.h"
#include "runtime/cuda/eigh.h"
#include "runtime/cuda/gemm.h"

namespace gemmsmith {
namespace cuda {
namespace {

class CudaKernel final : public Kernel {
 public:
  CudaKernel(Handle function, const proto::KernelLaunch& launch)
      : function_(function), blocks_(launch.tasks()), threads_(launch.threads_per_block()) {}

  absl::Status Launch(Stream& stream, DeviceAddresses buffers) const override {
    if (blocks_ == 0) return absl::OkStatus();
    Command command = {.kernel = function_, .blocks = blocks_, .threads = threads_};
    for (const DeviceAddress& buffer : buffers) command.addresses.push_back(buffer.pointer());
    return CudaStream::From(stream).Submit(std::move(command));
  }

 private:
  Handle function_;
  unsigned blocks_;
  unsigned threads_;
};

class CudaKernelLibrary final : public KernelLibrary {
 public:
  explicit CudaKernelLibrary(const Context& context) : context_(context) {}

  absl::Status Add(const proto::KernelModule& source) {
    GS_ASSIGN_OR_RETURN(const Owned module, context_.LoadModule(source.code()));
    for (const std::string& symbol : source.symbols()) modules_[symbol] = module;
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Find(const proto::KernelLaunch& launch) const override {
    const auto module = modules_.find(launch.symbol());
    if (module == modules_.end()) {
      return absl::NotFoundError(absl::StrCat("no PTX module has the kernel ", launch.symbol()));
    }
    if (launch.tasks() < 0 || launch.tasks() > INT32_MAX)
      return absl::InvalidArgumentError(
          absl::StrCat("a grid cannot have ", launch.tasks(), " blocks"));
    GS_ASSIGN_OR_RETURN(Handle function, context_.FindKernel(module->second.get(), module->first));
    return std::make_unique<CudaKernel>(function, launch);
  }

 private:
  absl::StatusOr<std::unique_ptr<Routine>> LoadDeviceRoutine(
      const proto::RoutinePlan& plan) const override {
    if (plan.has_cublas()) return LoadGemm(context_, plan.cublas(), *this);
    if (plan.has_cudnn()) return LoadCudnn(context_, plan.cudnn());
    if (plan.has_cuda_eigh()) return LoadEigh(context_, plan.cuda_eigh(), *this);
    return absl::InvalidArgumentError("a routine is not for CUDA; compile the model again");
  }

  const Context& context_;
  absl::flat_hash_map<std::string, Owned> modules_;  // By symbol.
};

class CudaDevice final : public Device {
 public:
  CudaDevice(std::unique_ptr<Context> context, int ordinal)
      : context_(std::move(context)), ordinal_(ordinal) {
    description_.set_kind("cuda");
    description_.set_model(context_->gpu().name);
    description_.set_architecture(absl::StrCat("sm_", context_->gpu().capability));
    description_.set_parallelism(context_->gpu().multiprocessors);
    description_.add_libraries("cuBLAS " + VersionName(context_->blas().version));
  }

  const Context& context() const { return *context_; }

  std::string name() const override { return absl::StrCat("cuda:", ordinal_); }
  const proto::TargetDescription& description() const override { return description_; }
  bool shares_host_memory() const override { return false; }
  int64_t cache_bytes() const override { return context_->gpu().l2_bytes; }
  int64_t memory_bytes() const override { return context_->gpu().memory_bytes; }

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    return context_->Allocate(bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return CudaStream::Create(*context_);
  }

  absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) override {
    auto library = std::make_unique<CudaKernelLibrary>(*context_);
    for (const proto::KernelModule& module : modules) GS_RETURN_IF_ERROR(library->Add(module));
    return library;
  }

 private:
  std::unique_ptr<Context> context_;
  int ordinal_;
  proto::TargetDescription description_;
};

}  // namespace

const Context& ContextOf(const Device& device) {
  return static_cast<const CudaDevice&>(device).context();
}

}  // namespace cuda

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<cuda::Context> context, cuda::Context::Open(ordinal));
  return std::make_unique<cuda::CudaDevice>(std::move(context), ordinal);
}

}  // namespace gemmsmith
