#include "compiler/codegen/llvm_module.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

namespace gemmsmith {
namespace {

// Generated code is vectorised and unrolled already, so LLVM's costly loop passes would add
// nothing. The second sroa finds the stack's values whose indices have become constants.
constexpr char kCleanUp[] =
    "function(sroa,early-cse,sroa,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

}  // namespace

void LoadCodeDialects(mlir::MLIRContext& context) {
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
  context.loadDialect<mlir::LLVM::LLVMDialect>();
}

LlvmModule::LlvmModule() : context_(std::make_unique<llvm::LLVMContext>()) {}
LlvmModule::~LlvmModule() = default;

absl::StatusOr<std::unique_ptr<LlvmModule>> LlvmModule::Translate(mlir::ModuleOp module) {
  std::string problem;
  const mlir::ScopedDiagnosticHandler handler(module.getContext(), [&](mlir::Diagnostic& found) {
    if (problem.empty()) problem = found.str();
  });
  std::unique_ptr<LlvmModule> result(new LlvmModule());
  result->context_->setDiscardValueNames(true);
  if (mlir::succeeded(mlir::verify(module))) {
    result->module_ = mlir::translateModuleToLLVMIR(module, *result->context_, "kernels");
  }
  if (result->module_ == nullptr) {
    return absl::InternalError(absl::StrCat("generated code is invalid: ", problem));
  }
  return result;
}

absl::Status LlvmModule::RunPasses(const char* passes, llvm::TargetMachine* machine) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(llvm::wrap(module_.get()), passes,
                                     reinterpret_cast<LLVMTargetMachineRef>(machine), options);
  LLVMDisposePassBuilderOptions(options);
  return error == nullptr ? absl::OkStatus()
                          : absl::InternalError(llvm::toString(llvm::unwrap(error)));
}

absl::StatusOr<std::string> LlvmModule::Compile(llvm::TargetMachine& machine, bool assembly,
                                                llvm::StringRef tune_cpu) {
  module_->setTargetTriple(machine.getTargetTriple());
  module_->setDataLayout(machine.createDataLayout());
  for (llvm::Function& function : *module_) {
    function.setDoesNotThrow();
    if (!tune_cpu.empty() && !function.isDeclaration()) function.addFnAttr("tune-cpu", tune_cpu);
  }

  GS_RETURN_IF_ERROR(RunPasses(kCleanUp, &machine));

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  const auto kind =
      assembly ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, kind)) {
    return absl::UnimplementedError(
        absl::StrCat("LLVM cannot write code for ", machine.getTargetTriple().str()));
  }
  passes.run(*module_);
  return std::string(code);
}

}  // namespace gemmsmith
