#include "compiler/microkernels/jit_kernel_source.h"

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/kernels/cpu/jit.h"
#include "compiler/kernels/cpu/tile_function.h"
#include "compiler/kernels/llvm_module.h"
#include "compiler/microkernels/microkernels.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

absl::Status Emit(mlir::ModuleOp module, const std::string& name,
                  const proto::CpuKernelSpec& spec) {
  const int bytes = spec.vector_bytes();
  if (spec.has_elementwise()) return EmitTileFunction(module, name, spec.elementwise(), bytes);
  if (spec.has_tile()) {
    EmitTileKernel(module, name, spec.tile(), bytes);
  } else if (spec.has_softmax()) {
    EmitSoftmaxKernel(module, name, spec.softmax(), bytes);
  } else if (spec.has_panel()) {
    EmitPanelKernel(module, name, spec.panel(), bytes);
  } else {
    EmitPeakKernel(module, name, spec.peak(), bytes);
  }
  return absl::OkStatus();
}

class KernelCompiler {
 public:
  explicit KernelCompiler(CpuMachine machine)
      : machine_(std::move(machine)), context_(mlir::MLIRContext::Threading::DISABLED) {
    LoadCodeDialects(context_);
  }

  absl::StatusOr<proto::KernelModule> Compile(std::span<const proto::CpuKernelSpec> specs,
                                              CodeFormat format) {
    const mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context_));
    proto::KernelModule result;
    absl::flat_hash_set<std::string> seen;
    for (const proto::CpuKernelSpec& spec : specs) {
      const std::string symbol = KernelSymbol(spec);
      if (!seen.insert(symbol).second) continue;
      GS_RETURN_IF_ERROR(Emit(*module, symbol, spec));
      result.add_symbols(symbol);
    }
    GS_ASSIGN_OR_RETURN(*result.mutable_code(), CompileForCpu(*module, machine_, format));
    return result;
  }

 private:
  CpuMachine machine_;
  mlir::MLIRContext context_;
};

class JitKernelSource final : public KernelSource {
 public:
  absl::StatusOr<std::vector<void*>> Get(std::span<const proto::CpuKernelSpec> specs) override {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> symbols;
    std::vector<proto::CpuKernelSpec> missing;
    for (const proto::CpuKernelSpec& spec : specs) {
      if (!addresses_.contains(symbols.emplace_back(KernelSymbol(spec)))) missing.push_back(spec);
    }
    if (!missing.empty()) GS_RETURN_IF_ERROR(Load(missing));
    std::vector<void*> addresses;
    for (const std::string& symbol : symbols) addresses.push_back(addresses_[symbol]);
    return addresses;
  }

 private:
  absl::Status Load(std::span<const proto::CpuKernelSpec> specs) {
    if (jit_ == nullptr) {
      compiler_ = std::make_unique<KernelCompiler>(CpuMachine::Host());
      GS_ASSIGN_OR_RETURN(jit_, Jit::Create());
    }
    GS_ASSIGN_OR_RETURN(const proto::KernelModule module,
                        compiler_->Compile(specs, CodeFormat::kObject));
    GS_RETURN_IF_ERROR(jit_->Add(module.code()));
    for (const std::string& symbol : module.symbols()) {
      GS_ASSIGN_OR_RETURN(void* address, jit_->Find(symbol));
      addresses_[symbol] = address;
    }
    return absl::OkStatus();
  }

  std::mutex mutex_;
  std::unique_ptr<KernelCompiler> compiler_;
  std::unique_ptr<Jit> jit_;
  absl::flat_hash_map<std::string, void*> addresses_;
};

}  // namespace

std::unique_ptr<KernelSource> CreateJitKernelSource() {
  return std::make_unique<JitKernelSource>();
}

absl::StatusOr<proto::KernelModule> CompileCpuKernels(std::span<const proto::CpuKernelSpec> specs,
                                                      const CpuMachine& machine,
                                                      CodeFormat format) {
  return KernelCompiler(machine).Compile(specs, format);
}

}  // namespace gemmsmith
