// Loads compiled objects into this process.

#ifndef GEMMSMITH_COMPILER_KERNELS_CPU_JIT_H_
#define GEMMSMITH_COMPILER_KERNELS_CPU_JIT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace llvm::orc {
class LLJIT;
}  // namespace llvm::orc

namespace gemmsmith {

// Thread-safe. Code stays loaded for as long as its Jit lives.
class Jit {
 public:
  static absl::StatusOr<std::unique_ptr<Jit>> Create();
  ~Jit();

  // Copies `object`. No two objects of one Jit may define the same symbol.
  absl::Status Add(absl::string_view object);

  absl::StatusOr<void*> Find(absl::string_view symbol);

 private:
  explicit Jit(std::unique_ptr<llvm::orc::LLJIT> jit);

  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_KERNELS_CPU_JIT_H_
