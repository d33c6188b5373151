#include "compiler/backends/cpu/object_compiler.h"

#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/codegen/llvm_module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith {
namespace {

absl::StatusOr<std::string> Compile(LlvmModule& module, const CpuMachine& machine) {
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<llvm::TargetMachine> target, machine.CreateTarget());
  return module.Compile(*target, /*assembly=*/false, machine.tune);
}

// The highest level first. Empty unless `name` is of a 64-bit x86 processor.
std::vector<std::string> FeaturesOfX86(const std::string& name) {
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) == llvm::X86::CK_None) return {};
  const auto machine = CpuMachine{"x86_64-linux-gnu", name}.CreateTarget();
  if (!machine.ok()) return {};
  const llvm::MCSubtargetInfo& own = *(*machine)->getMCSubtargetInfo();
  // What the x86-64 psABI adds at each level.
  constexpr std::pair<const char*, const char*> kLevels[] = {
      {"x86-64-v2", "+cx16,+popcnt,+sahf,+sse4.2"},
      {"x86-64-v3", "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"},
      {"x86-64-v4", "+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"}};
  std::vector<std::string> features = {"x86-64"};
  for (const auto& [level, instructions] : kLevels) {
    if (!own.checkFeatures(instructions)) return features;
    features.emplace(features.begin(), level);
  }
  if (own.checkFeatures("+avx512vnni")) features.emplace_back("avx512vnni");
  return features;
}

std::vector<std::string> FeaturesOfArm(const std::string& name) {
  if (name == "arm64") return {"arm64"};
  const std::optional<llvm::AArch64::CpuInfo> cpu = llvm::AArch64::parseCpu(name);
  if (!cpu || name == "generic") return {};
  if (cpu->getImpliedExtensions().test(llvm::AArch64::AEK_DOTPROD)) return {"arm64", "asimddp"};
  return {"arm64"};
}

}  // namespace

absl::StatusOr<NamedCpu> NamedCpu::Find(const std::string& name) {
  std::vector<std::string> features = FeaturesOfX86(name);
  if (features.empty()) features = FeaturesOfArm(name);
  if (features.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", name,
        "' is not a processor; give a level (x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or arm64), or "
        "a name as Clang has it, such as icelake-server, znver4 or neoverse-n1"));
  }
  CpuMachine machine = CpuMachine::ForLevel(features.front());
  machine.tune = name == features.front() ? "" : name;
  return NamedCpu{CpuWithFeatures(std::move(features)), std::move(machine)};
}

CpuMachine CpuMachine::ForLevel(const std::string& level) {
  const std::string tune =
      llvm::is_contained(HostCpu().features, level) ? llvm::sys::getHostCPUName().str() : "";
  if (level == "arm64") return {"aarch64-linux-gnu", "generic", tune};
  return {"x86_64-linux-gnu", level, tune};
}

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> CpuMachine::CreateTarget() const {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  const llvm::Triple normal(llvm::Triple::normalize(triple));
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(normal, problem);
  if (target == nullptr) {
    return absl::UnimplementedError(
        absl::StrCat("cannot generate code for ", triple, "; x86-64 and arm64 are supported"));
  }
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(normal, cpu, /*Features=*/"", llvm::TargetOptions(),
                                  llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

std::set<std::string> ExtensionsOf(mlir::ModuleOp module) {
  std::set<std::string> extensions;
  for (auto function : module.getOps<mlir::LLVM::LLVMFuncOp>()) {
    if (!function.getTargetFeaturesAttr()) continue;
    for (const mlir::StringAttr feature : function.getTargetFeaturesAttr().getFeatures())
      extensions.insert(feature == "+dotprod" ? "asimddp" : feature.str().substr(1));
  }
  return extensions;
}

absl::StatusOr<std::string> CompileForCpu(mlir::ModuleOp module, const CpuMachine& machine) {
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<LlvmModule> translated, LlvmModule::Translate(module));
  return Compile(*translated, machine);
}

absl::StatusOr<std::vector<std::string>> CompileEachForCpu(llvm::ArrayRef<mlir::ModuleOp> modules,
                                                           const CpuMachine& machine) {
  std::vector<absl::StatusOr<std::string>> outcomes(modules.size());
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < modules.size(); ++i) {
      GS_ASSIGN_OR_RETURN(std::unique_ptr<LlvmModule> module, LlvmModule::Translate(modules[i]));
      auto work = [&, i, module = std::move(module)] { outcomes[i] = Compile(*module, machine); };
      if (i + 1 == modules.size()) {
        work();
      } else {
        threads.emplace_back(std::move(work));
      }
    }
  }
  std::vector<std::string> objects;
  for (absl::StatusOr<std::string>& outcome : outcomes) {
    GS_ASSIGN_OR_RETURN(objects.emplace_back(), std::move(outcome));
  }
  return objects;
}

}  // namespace gemmsmith
