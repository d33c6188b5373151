#include "runtime/cuda/cuda_stream.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cuda/graph.h"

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

absl::Status CudaStream::RefuseInRecording(const char* action) const {
  if (collected_ == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("cannot ", action, " inside a CUDA graph"));
}

absl::Status CudaStream::Upload(DeviceAddress to, const void* from_host, int64_t bytes) {
  GS_RETURN_IF_ERROR(RefuseInRecording("upload"));
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  GS_RETURN_IF_ERROR(driver_.cuMemcpyHtoDAsync_v2(to.pointer(), from_host, bytes, handle()));
  // The caller's memory may be pinned, and the copy has then not read it yet.
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Download(void* to_host, DeviceAddress from, int64_t bytes) {
  GS_RETURN_IF_ERROR(RefuseInRecording("download"));
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  GS_RETURN_IF_ERROR(driver_.cuMemcpyDtoHAsync_v2(to_host, from.pointer(), bytes, handle()));
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) {
  if (bytes == 0 || to.pointer() == from.pointer()) return absl::OkStatus();
  return Submit({.addresses = {to.pointer(), from.pointer()}, .bytes = bytes});
}

absl::Status CudaStream::Fill(DeviceAddress to, uint8_t byte, int64_t bytes) {
  GS_RETURN_IF_ERROR(RefuseInRecording("fill memory"));
  if (bytes == 0) return absl::OkStatus();
  const Context::Scope scope(context_);
  return driver_.cuMemsetD8Async(to.pointer(), byte, bytes, handle());
}

absl::Status CudaStream::Synchronize() {
  GS_RETURN_IF_ERROR(RefuseInRecording("synchronise"));
  const Context::Scope scope(context_);
  return driver_.cuStreamSynchronize(handle());
}

absl::Status CudaStream::Submit(Command command) {
  if (collected_ != nullptr) {
    collected_->push_back(std::move(command));
    return absl::OkStatus();
  }
  const Context::Scope scope(context_);
  if (command.call) return command.call();
  if (command.kernel == nullptr)
    return driver_.cuMemcpyDtoDAsync_v2(command.addresses[0], command.addresses[1], command.bytes,
                                        handle());
  absl::InlinedVector<void*, 16> arguments;
  for (void*& address : command.addresses) arguments.push_back(static_cast<void*>(&address));
  return driver_.cuLaunchKernel(command.kernel, command.blocks, 1, 1, command.threads, 1, 1, 0,
                                handle(), arguments.data(), nullptr);
}

absl::StatusOr<double> CudaStream::Time(Work work) {
  GS_RETURN_IF_ERROR(RefuseInRecording("time work"));
  const Context::Scope scope(context_);
  uint32_t nanoseconds = kPauseNanoseconds;
  void* argument = &nanoseconds;
  GS_RETURN_IF_ERROR(driver_.cuLaunchKernel(context_.pause_kernel(), 1, 1, 1, 1, 1, 1, 0, handle(),
                                            &argument, nullptr));
  GS_RETURN_IF_ERROR(driver_.cuEventRecord(start_.get(), handle()));
  GS_RETURN_IF_ERROR(work());
  GS_RETURN_IF_ERROR(driver_.cuEventRecord(stop_.get(), handle()));
  GS_RETURN_IF_ERROR(driver_.cuEventSynchronize(stop_.get()));
  float milliseconds = 0;
  GS_RETURN_IF_ERROR(driver_.cuEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
  return milliseconds * 1e-3;
}

std::unique_ptr<Recording> CudaStream::CreateRecording() { return CreateGraphRecording(*this); }

absl::StatusOr<std::vector<Command>> CudaStream::Collect(Work work) {
  GS_RETURN_IF_ERROR(RefuseInRecording("record a graph"));
  std::vector<Command> commands;
  collected_ = &commands;
  const absl::Status status = work();
  collected_ = nullptr;
  GS_RETURN_IF_ERROR(status);
  return commands;
}

absl::StatusOr<Owned> CudaStream::Capture(const Command& command) {
  const Context::Scope scope(context_);
  // In this mode other threads may go on allocating.
  GS_RETURN_IF_ERROR(driver_.cuStreamBeginCapture_v2(handle(), kCaptureThreadLocal));
  absl::Status status = command.call();
  Handle recorded = nullptr;
  status.Update(driver_.cuStreamEndCapture(handle(), &recorded));
  Owned graph = recorded ? context_.Own(recorded, driver_.cuGraphDestroy) : nullptr;
  GS_RETURN_IF_ERROR(status);
  return graph;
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
  GS_RETURN_IF_ERROR(RefuseInRecording("start cuBLAS"));
  const Context::Scope scope(context_);
  const Blas& blas = context_.blas();
  GS_ASSIGN_OR_RETURN(Owned created, context_.Make(blas.cublasDestroy_v2, blas.cublasCreate_v2));
  GS_RETURN_IF_ERROR(blas.cublasSetStream_v2(created.get(), handle()));
  GS_RETURN_IF_ERROR(blas.cublasSetMathMode(created.get(), kMathWithoutReducedPrecision));
  blas_ = std::move(created);
  return blas_.get();
}

absl::StatusOr<Handle> CudaStream::DnnHandle() {
  if (dnn_ != nullptr) return dnn_.get();
  GS_RETURN_IF_ERROR(RefuseInRecording("start cuDNN"));
  const Context::Scope scope(context_);
  GS_ASSIGN_OR_RETURN(const Dnn* dnn, context_.dnn());
  GS_ASSIGN_OR_RETURN(Owned created, context_.Make(dnn->cudnnDestroy, dnn->cudnnCreate));
  GS_RETURN_IF_ERROR(dnn->cudnnSetStream(created.get(), handle()));
  dnn_ = std::move(created);
  return dnn_.get();
}

absl::StatusOr<Handle> CudaStream::SolverHandle() {
  GS_RETURN_IF_ERROR(RefuseInRecording("use cuSOLVER"));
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
