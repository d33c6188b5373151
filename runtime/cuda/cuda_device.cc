#include "runtime/cuda/cuda_device.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/cuda_target.h"
#include "runtime/cuda/eigh.h"
#include "runtime/cuda/gemm.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace cuda {
namespace {

class CudaKernel final : public Kernel {
 public:
  CudaKernel(Handle function, const proto::KernelLaunch& launch)
      : function_(function), blocks_(launch.tasks()), threads_(launch.threads_per_block()) {}

  absl::Status Launch(Stream& stream, std::span<void* const> buffers) const override {
    absl::InlinedVector<void*, 16> arguments;
    // The driver only reads through these.
    for (void* const& buffer : buffers) {
      arguments.push_back(static_cast<void*>(const_cast<void**>(&buffer)));
    }
    return CudaStream::From(stream).Launch(function_, blocks_, threads_, arguments.data());
  }

 private:
  Handle function_;
  int64_t blocks_;
  int threads_;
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
    GS_ASSIGN_OR_RETURN(Handle function, context_.FindKernel(module->second.get(), module->first));
    return std::make_unique<CudaKernel>(function, launch);
  }

 private:
  const Context& context_;
  absl::flat_hash_map<std::string, Owned> modules_;  // By symbol.
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::unique_ptr<Context> context)
      : context_(std::move(context)), target_(*context_) {}

  const Target& target() const override { return target_; }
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

  absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                           bool exhaustive) override {
    GS_RETURN_IF_ERROR(target_.Accepts(problem));
    std::vector<proto::Algorithm> candidates;
    if (problem.has_eigh()) {
      for (proto::CudaEigh& method : EighCandidates(*context_, problem.eigh(), exhaustive)) {
        *candidates.emplace_back().mutable_cuda()->mutable_eigh() = std::move(method);
      }
      return candidates;
    }
    GS_ASSIGN_OR_RETURN(const GemmCall call, GemmCall::For(problem.gemm()));
    GS_ASSIGN_OR_RETURN(auto algorithms, GemmCandidates(*context_, call, exhaustive));
    for (proto::CudaAlgorithm& algorithm : algorithms) {
      *candidates.emplace_back().mutable_cuda() = std::move(algorithm);
    }
    return candidates;
  }

  absl::StatusOr<std::unique_ptr<Routine>> Prepare(const proto::Problem& problem,
                                                   const proto::Algorithm& algorithm) override {
    GS_RETURN_IF_ERROR(target_.Plan(problem, algorithm).status());
    if (problem.has_eigh()) return PrepareEigh(*context_, problem.eigh(), algorithm.cuda().eigh());
    GS_ASSIGN_OR_RETURN(const GemmCall call, GemmCall::For(problem.gemm()));
    return PrepareGemm(*context_, call, algorithm.cuda());
  }

 private:
  std::unique_ptr<Context> context_;
  CudaTarget target_;
};

}  // namespace
}  // namespace cuda

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<cuda::Context> context, cuda::Context::Open(ordinal));
  return std::make_unique<cuda::CudaDevice>(std::move(context));
}

}  // namespace gemmsmith
