// Opens NVIDIA's libraries at run time. They stay open until the process ends.

#ifndef GEMMSMITH_RUNTIME_CUDA_LIBRARIES_H_
#define GEMMSMITH_RUNTIME_CUDA_LIBRARIES_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cuda/api.h"

namespace gemmsmith::cuda {

// Turns a library's nonzero status into ours: kResourceExhausted for a lack of memory,
// kInvalidArgument for an invalid value, kFailedPrecondition for what it does not support, and
// kAborted once a kernel has faulted.
using Explain = std::function<absl::Status(const char* function, int status)>;

// An entry point, whose errors carry its name.
template <typename... Parameters>
class Function {
 public:
  Function() = default;
  Function(void* address, const char* name, Explain explain)
      : address_(reinterpret_cast<int (*)(Parameters...)>(address)),
        name_(name),
        explain_(std::move(explain)) {}

  bool exists() const { return address_ != nullptr; }

  absl::Status operator()(Parameters... arguments) const {
    const int status = address_(arguments...);
    return status == 0 ? absl::OkStatus() : explain_(name_, status);
  }

 private:
  int (*address_)(Parameters...) = nullptr;
  const char* name_ = "";
  Explain explain_;
};

// A handle that is destroyed with its last copy.
using Owned = std::shared_ptr<void>;

#define GS_DECLARE_FUNCTION(name, ...) Function<__VA_ARGS__> name;

struct Driver {
  // The code of the error is kNotFound if the machine has no driver or no GPU.
  static absl::StatusOr<Driver> Open();

  int version = 0;  // 12040 for CUDA 12.4.
  GS_CUDA_DRIVER_FUNCTIONS(GS_DECLARE_FUNCTION)
};

struct Blas {
  // Opens the newest cuBLAS and cuBLASLt that belong to CUDA `newest_release` or before.
  static absl::StatusOr<Blas> Open(int newest_release);

  int release = 0;      // Of CUDA: 12 or 13.
  int64_t version = 0;  // 130100 for cuBLAS 13.1.0.
  GS_CUBLAS_FUNCTIONS(GS_DECLARE_FUNCTION)
  GS_CUBLAS_LT_FUNCTIONS(GS_DECLARE_FUNCTION)
};

struct Solver {
  static absl::StatusOr<Solver> Open(int release);

  GS_CUSOLVER_FUNCTIONS(GS_DECLARE_FUNCTION)
  GS_CUSOLVER_OPTIONAL_FUNCTIONS(GS_DECLARE_FUNCTION)
};

struct Dnn {
  // Fails with kFailedPrecondition unless there is a new enough cuDNN 9.
  static absl::StatusOr<Dnn> Open();

  int64_t version = 0;  // 91900 for cuDNN 9.19.0.
  GS_CUDNN_FUNCTIONS(GS_DECLARE_FUNCTION)
};

#undef GS_DECLARE_FUNCTION

// "13.1.0" for 130100.
std::string VersionName(int64_t version);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_LIBRARIES_H_
