#include "compiler/backends/cuda/ptx.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/codegen/llvm_module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

namespace gemmsmith::cuda {
namespace {

// PTX 7.8 is the first with sm_90, and every CUDA 12 driver takes it. It gives a kernel 4 KiB of
// parameters. PTX 8.1 has 32 KiB, and needs CUDA 12.1.
constexpr int kUsualPtx = 78;
constexpr int kPtxWithManyParameters = 81;
constexpr size_t kUsualBuffers = 512;
constexpr size_t kMostBuffers = 4095;

// The driver compiles PTX for any newer GPU, and nothing here needs more than sm_90.
std::string ArchitectureFor(int capability) {
  return absl::StrCat("sm_", std::min(capability / 10 * 10, 90));
}

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> CreateMachine(int capability, int ptx) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) return absl::InternalError(problem);
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, ArchitectureFor(capability), absl::StrCat("+ptx", ptx),
                                  llvm::TargetOptions(), std::nullopt));
}

}  // namespace

gpu::KernelLanguage PtxFor(int capability) {
  return {kUsualBuffers, kMostBuffers,
          [=](mlir::ModuleOp module, bool has_more_buffers) -> absl::StatusOr<std::string> {
            const int version = has_more_buffers ? kPtxWithManyParameters : kUsualPtx;
            GS_ASSIGN_OR_RETURN(const auto machine, CreateMachine(capability, version));
            GS_ASSIGN_OR_RETURN(const auto translated, LlvmModule::Translate(module));
            return translated->Compile(*machine, /*assembly=*/true);
          }};
}

}  // namespace gemmsmith::cuda
