// From MLIR's LLVM dialect to a target's code, for any target.

#ifndef GEMMSMITH_COMPILER_CODEGEN_LLVM_MODULE_H_
#define GEMMSMITH_COMPILER_CODEGEN_LLVM_MODULE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace gemmsmith {

// Loads the LLVM dialect and its translation. Call it before building code in `context`.
void LoadCodeDialects(mlir::MLIRContext& context);

// A module in LLVM's own form. It has its own context, so any one thread may work on it.
class LlvmModule {
 public:
  // Verifies `module` first.
  static absl::StatusOr<std::unique_ptr<LlvmModule>> Translate(mlir::ModuleOp module);
  ~LlvmModule();

  const llvm::Module& module() const { return *module_; }

  // `passes` is a pipeline in the syntax of LLVM's opt.
  absl::Status RunPasses(const char* passes, llvm::TargetMachine* machine = nullptr);

  // Call it once. `tune_cpu`, if not empty, names the processor to schedule the code for.
  absl::StatusOr<std::string> Compile(llvm::TargetMachine& machine, bool assembly,
                                      llvm::StringRef tune_cpu = "");

 private:
  LlvmModule();

  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_LLVM_MODULE_H_
