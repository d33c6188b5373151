// One open GPU: its context and its libraries.

#ifndef GEMMSMITH_RUNTIME_CUDA_CONTEXT_H_
#define GEMMSMITH_RUNTIME_CUDA_CONTEXT_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cuda/libraries.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

inline constexpr int kOldestCapability = 70;

struct GpuProperties {
  std::string name;
  int capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  int64_t l2_bytes = 0;
  int64_t memory_bytes = 0;
};

// Thread-safe. It shares the GPU's primary context with any other CUDA code in the process.
class Context {
 public:
  // Makes the context current on this thread, and then restores the one that was. Every call of
  // the driver or of a library needs one. If this fails, so does that call, and it says why.
  class Scope {
   public:
    explicit Scope(const Context& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
    bool pushed_;
  };

  static absl::StatusOr<std::unique_ptr<Context>> Open(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const GpuProperties& gpu() const { return gpu_; }
  const Driver& driver() const { return driver_; }
  const Blas& blas() const { return blas_; }
  Handle lt() const { return lt_.get(); }

  Handle handle() const { return context_; }

  // cuSOLVER and cuDNN are large and not always needed, so they are opened on first use.
  absl::StatusOr<const Solver*> solver() const;
  absl::StatusOr<const Dnn*> dnn() const;

  // Calls `use` with a cuDNN handle for making plans, which no other thread has meanwhile.
  absl::Status WithDnnHandle(absl::FunctionRef<absl::Status(const Dnn&, Handle)> use) const;

  // Calls `create` with the address of a handle and `arguments`. `destroy` is one of our tables'.
  template <typename Create, typename... Arguments>
  absl::StatusOr<Owned> Make(const Function<Handle>& destroy, const Create& create,
                             Arguments... arguments) const {
    const Scope scope(*this);
    Handle handle = nullptr;
    if (absl::Status status = create(&handle, arguments...); !status.ok()) return status;
    return Own(handle, destroy);
  }
  Owned Own(Handle handle, const Function<Handle>& destroy) const;

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) const;
  absl::StatusOr<Owned> LoadModule(const std::string& ptx) const;
  absl::StatusOr<Handle> FindKernel(Handle module, const std::string& name) const;

  // It keeps the GPU busy for as many nanoseconds as its one u32 parameter says.
  Handle pause_kernel() const { return pause_kernel_; }

 private:
  explicit Context(Driver driver) : driver_(std::move(driver)) {}

  absl::Status Describe(int ordinal);
  absl::Status Start();

  Driver driver_;
  Blas blas_;
  GpuProperties gpu_;
  int device_ = 0;
  Handle context_ = nullptr;
  Owned lt_;
  Owned pause_module_;
  Handle pause_kernel_ = nullptr;

  mutable std::once_flag solver_opened_;
  mutable absl::StatusOr<Solver> solver_;
  mutable std::once_flag dnn_opened_;
  mutable absl::StatusOr<Dnn> dnn_;
  mutable std::mutex dnn_mutex_;
  mutable Owned dnn_handle_;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CONTEXT_H_
