// A CUDA stream, with the library handles that are bound to it.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_

#include <cstdint>
#include <memory>

#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<CudaStream>> Create(const Context& context);
  ~CudaStream() override;

  // `stream` must come from a CUDA device.
  static CudaStream& From(Stream& stream) { return static_cast<CudaStream&>(stream); }

  absl::Status Upload(DeviceAddress to, const void* from_host, int64_t bytes) override;
  absl::Status Download(void* to_host, DeviceAddress from, int64_t bytes) override;
  absl::Status Copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override;
  absl::Status Fill(DeviceAddress to, uint8_t byte, int64_t bytes) override;
  absl::Status Synchronize() override;
  absl::StatusOr<double> Time(Work work) override;
  absl::StatusOr<std::function<absl::Status()>> Capture(Work work) override;
  absl::Status WaitFor(void* foreign) override;
  absl::Status Signal(void* foreign) override;

  Handle handle() const { return stream_.get(); }

  // `arguments` points to each parameter's value.
  absl::Status Launch(Handle kernel, int64_t blocks, int threads, void** arguments);

  // These make what they return on first use, which must not be inside Capture.
  absl::StatusOr<Handle> BlasHandle();
  absl::StatusOr<Handle> SolverHandle();
  // For a library whose needs cannot be planned. Valid until a larger one is asked for.
  absl::StatusOr<void*> Scratch(int64_t bytes);

 private:
  explicit CudaStream(const Context& context) : context_(context), driver_(context.driver()) {}

  absl::Status RefuseInCapture(const char* action) const;
  absl::Status Order(Handle first, Handle second);

  const Context& context_;
  const Driver& driver_;
  bool capturing_ = false;

  Owned stream_;
  Owned start_;
  Owned stop_;
  Owned marker_;
  Owned blas_;
  Owned solver_;
  DeviceMemory scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_
