#include "runtime/cuda/cuda_stream.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gemmsmith::cuda {
namespace {

// A library call costs the host about 5 microseconds, so several are queued during this pause, and
// the events then measure the GPU's work and not the host's.
constexpr uint32_t kPauseNanoseconds = 40'000;

}  // namespace

absl::StatusOr<std::unique_ptr<CudaStream>> CudaStream::Create(const Context& context) {
  const Driver& driver = context.driver();
  const auto event = [&](unsigned flags) {
    return context.Make(driver.cuEventDestroy_v2, driver.cuEventCreate, flags);
  };
  std::unique_ptr<CudaStream> stream(new CudaStream(context));
  GS_ASSIGN_OR_RETURN(stream->stream_, context.Make(driver.cuStreamDestroy_v2,
                                                    driver.cuStreamCreate, kStreamNonBlocking));
  GS_ASSIGN_OR_RETURN(stream->start_, event(0));
  GS_ASSIGN_OR_RETURN(stream->stop_, event(0));
  GS_ASSIGN_OR_RETURN(stream->marker_, event(kEventWithoutTiming));
  return stream;
}

CudaStream::~CudaStream() {
  if (stream_ != nullptr) Synchronize().IgnoreError();
}

absl::Status CudaStream::RefuseInCapture(const char* action) const {
  if (!capturing_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot ", action, " inside a CUDA graph"));
}

absl::Status CudaStream::Upload(DeviceAddress to, const void* from_host, int64_t bytes) {
  GS_RETURN_IF_ERROR(RefuseInCapture("upload"));
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  GS_RETURN_IF_ERROR(driver_.cuMemcpyHtoDAsync_v2(to.pointer(), from_host, bytes, handle()));
  // The caller's memory may be pinned, and the copy has then not read it yet.
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Download(void* to_host, DeviceAddress from, int64_t bytes) {
  GS_RETURN_IF_ERROR(RefuseInCapture("download"));
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  GS_RETURN_IF_ERROR(driver_.cuMemcpyDtoHAsync_v2(to_host, from.pointer(), bytes, handle()));
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) {
  if (bytes == 0 || to.pointer() == from.pointer()) return absl::OkStatus();
  const Context::Scope scope(context_);
  return driver_.cuMemcpyDtoDAsync_v2(to.pointer(), from.pointer(), bytes, handle());
}

absl::Status CudaStream::Fill(DeviceAddress to, uint8_t byte, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  return driver_.cuMemsetD8Async(to.pointer(), byte, bytes, handle());
}

absl::Status CudaStream::Synchronize() {
  GS_RETURN_IF_ERROR(RefuseInCapture("synchronise"));
  const Context::Scope scope(context_);
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Launch(Handle kernel, int64_t blocks, int threads, void** arguments) {
  if (blocks == 0) return absl::OkStatus();
  if (blocks < 0 || blocks > std::numeric_limits<int32_t>::max()) {
    return absl::InvalidArgumentError(absl::StrCat("a grid cannot have ", blocks, " blocks"));
  }
  const Context::Scope scope(context_);
  return driver_.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, handle(), arguments,
                                nullptr);
}

absl::StatusOr<double> CudaStream::Time(Work work) {
  GS_RETURN_IF_ERROR(RefuseInCapture("time work"));
  const Context::Scope scope(context_);
  uint32_t nanoseconds = kPauseNanoseconds;
  void* argument = &nanoseconds;
  GS_RETURN_IF_ERROR(Launch(context_.pause_kernel(), 1, 1, &argument));
  GS_RETURN_IF_ERROR(driver_.cuEventRecord(start_.get(), handle()));
  GS_RETURN_IF_ERROR(work());
  GS_RETURN_IF_ERROR(driver_.cuEventRecord(stop_.get(), handle()));
  GS_RETURN_IF_ERROR(driver_.cuEventSynchronize(stop_.get()));
  float milliseconds = 0;
  GS_RETURN_IF_ERROR(driver_.cuEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
  return milliseconds * 1e-3;
}

absl::StatusOr<std::function<absl::Status()>> CudaStream::Capture(Work work) {
  GS_RETURN_IF_ERROR(RefuseInCapture("record a graph"));
  const Context::Scope scope(context_);
  // In this mode other threads may go on allocating.
  GS_RETURN_IF_ERROR(driver_.cuStreamBeginCapture_v2(handle(), kCaptureThreadLocal));
  capturing_ = true;
  absl::Status status = work();
  capturing_ = false;
  Handle recorded = nullptr;
  status.Update(driver_.cuStreamEndCapture(handle(), &recorded));
  const Owned graph = recorded ? context_.Own(recorded, driver_.cuGraphDestroy) : nullptr;
  GS_RETURN_IF_ERROR(status);

  GS_ASSIGN_OR_RETURN(
      Owned replay,
      context_.Make(driver_.cuGraphExecDestroy, driver_.cuGraphInstantiateWithFlags, recorded, 0));
  return [this, replay = std::move(replay)] {
    const Context::Scope replay_scope(context_);
    return driver_.cuGraphLaunch(replay.get(), handle());
  };
}

absl::Status CudaStream::Order(Handle first, Handle second) {
  const Context::Scope scope(context_);
  GS_RETURN_IF_ERROR(driver_.cuEventRecord(marker_.get(), first));
  return driver_.cuStreamWaitEvent(second, marker_.get(), 0);
}

absl::Status CudaStream::WaitFor(void* foreign) { return Order(foreign, handle()); }

absl::Status CudaStream::Signal(void* foreign) { return Order(handle(), foreign); }

absl::StatusOr<Handle> CudaStream::BlasHandle() {
  if (blas_ != nullptr) return blas_.get();
  GS_RETURN_IF_ERROR(RefuseInCapture("start cuBLAS"));
  const Context::Scope scope(context_);
  const Blas& blas = context_.blas();
  GS_ASSIGN_OR_RETURN(Owned created, context_.Make(blas.cublasDestroy_v2, blas.cublasCreate_v2));
  GS_RETURN_IF_ERROR(blas.cublasSetStream_v2(created.get(), handle()));
  GS_RETURN_IF_ERROR(blas.cublasSetMathMode(created.get(), kMathWithoutReducedPrecision));
  blas_ = std::move(created);
  return blas_.get();
}

absl::StatusOr<Handle> CudaStream::SolverHandle() {
  GS_RETURN_IF_ERROR(RefuseInCapture("use cuSOLVER"));
  if (solver_ != nullptr) return solver_.get();
  const Context::Scope scope(context_);
  GS_ASSIGN_OR_RETURN(const Solver* solver, context_.solver());
  GS_ASSIGN_OR_RETURN(Owned created,
                      context_.Make(solver->cusolverDnDestroy, solver->cusolverDnCreate));
  GS_RETURN_IF_ERROR(solver->cusolverDnSetStream(created.get(), handle()));
  solver_ = std::move(created);
  return solver_.get();
}

absl::StatusOr<void*> CudaStream::Scratch(int64_t bytes) {
  if (scratch_ != nullptr && bytes <= scratch_bytes_) return scratch_.get();
  GS_RETURN_IF_ERROR(Synchronize());
  scratch_.reset();
  GS_ASSIGN_OR_RETURN(scratch_, context_.Allocate(bytes));
  scratch_bytes_ = bytes;
  return scratch_.get();
}

}  // namespace gemmsmith::cuda
