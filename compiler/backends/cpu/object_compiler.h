// Compiles modules in MLIR's LLVM dialect to machine code for a CPU.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_OBJECT_COMPILER_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_OBJECT_COMPILER_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "runtime/cpu/cpu_info.h"

namespace llvm {
class TargetMachine;
}  // namespace llvm

namespace gemmsmith {

// A CPU in LLVM's words, such as {"x86_64-linux-gnu", "x86-64-v3", "znver3"}.
struct CpuMachine {
  std::string triple;
  std::string cpu;   // Decides which instructions may be used.
  std::string tune;  // Decides which of them are preferred, if it is not `cpu`.

  // For an instruction set level of CpuInfo::features. Its code runs on every processor that has
  // the level, and is tuned for the host.
  static CpuMachine ForLevel(const std::string& level);

  std::string Level() const { return cpu == "generic" ? "arm64" : cpu; }

  absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> CreateTarget() const;
};

// For a name that LLVM gives a processor, such as "znver4", "x86-64-v3" or "neoverse-n1", or for
// "arm64". Its features are its levels, and those extensions that some kernel uses.
struct NamedCpu {
  static absl::StatusOr<NamedCpu> Find(const std::string& name);

  CpuInfo info;
  CpuMachine machine;
};

// The extensions beyond its level that a module's functions ask for, as CpuInfo::features names
// them.
std::set<std::string> ExtensionsOf(mlir::ModuleOp module);

// Gives a relocatable, position-independent object. Code is taken to be vectorised and unrolled
// already, and is only cleaned up. The module's context must have passed through
// LoadCodeDialects() in llvm_module.h. Threads may compile different modules at once.
absl::StatusOr<std::string> CompileForCpu(mlir::ModuleOp module, const CpuMachine& machine);

// An object for each of several modules, which may share a context. Each gets a thread.
absl::StatusOr<std::vector<std::string>> CompileEachForCpu(llvm::ArrayRef<mlir::ModuleOp> modules,
                                                           const CpuMachine& machine);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_OBJECT_COMPILER_H_
