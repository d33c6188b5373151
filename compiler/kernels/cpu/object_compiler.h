// Compiles modules in MLIR's LLVM dialect to machine code for a CPU.

#ifndef GEMMSMITH_COMPILER_KERNELS_CPU_OBJECT_COMPILER_H_
#define GEMMSMITH_COMPILER_KERNELS_CPU_OBJECT_COMPILER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

// A CPU in LLVM's words, such as {"x86_64-linux-gnu", "skylake-avx512", ""}.
struct CpuMachine {
  std::string triple;
  std::string cpu;
  std::string features;  // "+avx2,-avx512f"; empty for those that `cpu` implies.

  static CpuMachine Host();

  // The width of the widest vector register: 16, 32 or 64.
  int VectorBytes() const;
};

enum class CodeFormat : uint8_t { kObject, kAssembly };

// Gives a relocatable, position-independent object. Code is taken to be vectorised and unrolled
// already, and is only cleaned up. The module's context must have passed through
// LoadCodeDialects() in llvm_module.h. Threads may compile different modules at once.
absl::StatusOr<std::string> CompileForCpu(mlir::ModuleOp module, const CpuMachine& machine,
                                          CodeFormat format = CodeFormat::kObject);

// An object for each of several modules, which may share a context. Each gets a thread.
absl::StatusOr<std::vector<std::string>> CompileEachForCpu(llvm::ArrayRef<mlir::ModuleOp> modules,
                                                           const CpuMachine& machine);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_KERNELS_CPU_OBJECT_COMPILER_H_
