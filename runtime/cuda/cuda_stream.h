// A CUDA stream, with the library handles that are bound to it.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

// One thing that a stream is told to do: a launch, a copy, or a library's call.
struct Command {
  absl::InlinedVector<void*, 8> addresses;  // For a copy, its target and then its source.

  Handle kernel = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;

  int64_t bytes = 0;

  const void* caller = nullptr;  // Its calls differ only in their addresses.
  std::function<absl::Status()> call = nullptr;
};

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
  std::unique_ptr<Recording> CreateRecording() override;
  absl::Status WaitFor(void* foreign) override;
  absl::Status Signal(void* foreign) override;

  Handle handle() const { return stream_.get(); }

  const Context& context() const { return context_; }

  absl::Status Submit(Command command);

  // What `work` would submit. None of it runs.
  absl::StatusOr<std::vector<Command>> Collect(Work work);

  // The graph of a library's call. While this runs, a synchronisation of the whole device fails, on
  // any thread.
  absl::StatusOr<Owned> Capture(const Command& command);

  // These make what they return on first use, which must not be inside Collect.
  absl::StatusOr<Handle> DnnHandle();
  absl::StatusOr<Handle> BlasHandle();
  absl::StatusOr<Handle> SolverHandle();
  // For a library whose needs cannot be planned. Valid until a larger one is asked for.
  absl::StatusOr<void*> Scratch(int64_t bytes);

 private:
  explicit CudaStream(const Context& context) : context_(context), driver_(context.driver()) {}

  absl::Status RefuseInRecording(const char* action) const;
  absl::Status Order(Handle first, Handle second);

  const Context& context_;
  const Driver& driver_;
  std::vector<Command>* collected_ = nullptr;

  Owned stream_;
  Owned start_;
  Owned stop_;
  Owned marker_;
  Owned blas_;
  Owned solver_;
  Owned dnn_;
  DeviceMemory scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDA_STREAM_H_
