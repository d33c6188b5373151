#include "compiler/backends/cuda/cuda_kernel_generator.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/codegen/gpu/schedules.h"
#include "compiler/codegen/llvm_module.h"
#include "ir/types.h"
#include "ir/views.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::cuda {
namespace {

namespace ll = mlir::LLVM;
using gpu::Block;
using gpu::kVectorBytes;
using gpu::Phase;
using gpu::Schedule;
using gpu::ScratchSpace;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr int64_t kLargestInt32 = std::numeric_limits<int32_t>::max();

// The usual PTX gives a kernel 4 KiB of parameters. PTX 8.1 has 32 KiB, and needs CUDA 12.1.
constexpr int kPtxWithManyParameters = 81;
constexpr size_t kUsualMostBuffers = 512;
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

absl::StatusOr<Schedule> ScheduleNest(const Nest& nest, ScratchSpace& scratch) {
  if (!nest.ordering) {
    return nest.reductions.empty() ? gpu::SchedulePoints(nest) : ScheduleRows(nest, scratch);
  }
  if (nest.ordering->left->extent > kLargestInt32) {
    return absl::UnimplementedError(absl::StrFormat(
        "on CUDA a sorted dimension has at most %d elements; use --device=cpu", kLargestInt32));
  }
  return ScheduleOrdering(nest, scratch);
}

// Buffers are aligned, but an operand may be a slice of one.
int AlignmentOf(FusionOp fusion) {
  int64_t alignment = kVectorBytes;
  for (const mlir::Value operand : fusion.getOperands()) {
    if (const std::optional<View> view = ResolveView(operand)) {
      alignment = std::gcd(alignment, view->offset * ByteWidth(ToElementType(ElementOf(operand))));
    }
  }
  return static_cast<int>(alignment);
}

class EntryWriter {
 public:
  EntryWriter(mlir::ModuleOp module, const std::string& name, const Buffers& buffers, int threads)
      : code_(module, name,
              llvm::SmallVector<mlir::Type>(buffers.size(),
                                            Code::PointerType(module.getContext(), kGlobalSpace))),
        threads_(threads),
        alignment_(buffers.alignment) {
    auto function = mlir::cast<ll::LLVMFuncOp>(code_.function());
    mlir::OpBuilder builder(function);
    function.setCConv(ll::CConv::PTX_Kernel);
    function.setPassthroughAttr(
        builder.getArrayAttr(builder.getStrArrayAttr({"nvvm.maxntid", absl::StrCat(threads)})));
    for (size_t i = 0; i < buffers.size(); ++i) {
      pointers_.push_back(code_.argument(static_cast<int>(i)));
      // Together these let operands be read through the non-coherent cache.
      function.setArgAttr(i, ll::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
      if (i >= buffers.operands) continue;
      function.setArgAttr(i, ll::LLVMDialect::getReadonlyAttrName(), builder.getUnitAttr());
    }
    shared_ = ll::GlobalOp::create(builder, code_.location(), Bytes(0), /*isConstant=*/false,
                                   ll::Linkage::Internal, name + "_shared", mlir::Attribute(),
                                   /*alignment=*/kVectorBytes, kSharedSpace);
    shared_address_ = ll::AddressOfOp::create(code_.builder(), code_.location(), shared_);
  }

  void Write(std::span<const Phase> phases) {
    Dispatch(phases, gpu::BlockIndex(code_));
    if (shared_bytes_ > 0) return shared_.setGlobalType(Bytes(shared_bytes_));
    shared_address_.erase();
    shared_.erase();
  }

 private:
  mlir::Type Bytes(int64_t count) { return ll::LLVMArrayType::get(code_.Int(8), count); }

  void Dispatch(std::span<const Phase> phases, Val number) {
    if (phases.size() == 1) {
      Emitter emitter(code_, pointers_, alignment_);
      Block block(emitter, number, threads_, code_.Wrap(shared_address_), pointers_.back());
      phases.front().emit(block);
      shared_bytes_ = std::max(shared_bytes_, block.shared_bytes());
      return;
    }
    const std::span<const Phase> first = phases.first(phases.size() / 2);
    int64_t blocks = 0;
    for (const Phase& phase : first) blocks += phase.blocks;
    code_.If(
        number < blocks, [&] { Dispatch(first, number); },
        [&] { Dispatch(phases.subspan(first.size()), number - blocks); });
  }

  Code code_;
  int threads_;
  int alignment_;
  Vals pointers_;
  ll::GlobalOp shared_;
  ll::AddressOfOp shared_address_;
  int64_t shared_bytes_ = 0;
};

class CudaKernelGenerator final : public KernelGenerator {
 public:
  explicit CudaKernelGenerator(int capability) : capability_(capability) {}

  absl::StatusOr<proto::FusionKernel> Add(FusionOp fusion) override {
    std::string key = absl::StrCat(AlignmentOf(fusion), " ", FusionKey(fusion));
    if (const auto known = kernels_.find(key); known != kernels_.end()) return known->second;
    GS_ASSIGN_OR_RETURN(proto::FusionKernel kernel, Generate(fusion));
    return kernels_[std::move(key)] = std::move(kernel);
  }

  absl::StatusOr<std::vector<proto::KernelModule>> Finish() override {
    std::vector<proto::KernelModule> modules;
    for (auto& [ptx, pending] : modules_) {
      proto::KernelModule& module = modules.emplace_back();
      GS_ASSIGN_OR_RETURN(*module.mutable_code(), CompileToPtx(*pending, capability_, ptx));
      for (auto function : pending->getOps<ll::LLVMFuncOp>()) {
        module.add_symbols(function.getName().str());
      }
    }
    modules_.clear();
    return modules;
  }

 private:
  absl::StatusOr<proto::FusionKernel> Generate(FusionOp fusion) {
    GS_ASSIGN_OR_RETURN(const std::vector<Nest> nests, PlanFusion(fusion));
    // Nests are independent, so their n-th phases share a launch if their blocks are equally large.
    std::map<std::pair<size_t, int>, std::vector<Phase>> launches;
    ScratchSpace scratch;
    for (const Nest& nest : nests) {
      GS_ASSIGN_OR_RETURN(Schedule schedule, ScheduleNest(nest, scratch));
      for (auto [n, phase] : llvm::enumerate(schedule))
        launches[{n, phase.threads}].push_back(phase);
    }
    const Buffers buffers = {fusion.getNumOperands(), fusion.getNumResults(), scratch.bytes() > 0,
                             AlignmentOf(fusion)};
    if (buffers.size() > kMostBuffers) {
      return absl::UnimplementedError(absl::StrFormat(
          "a CUDA kernel takes at most %d tensors, and this one needs %d; join them in smaller "
          "groups, or use --device=cpu",
          kMostBuffers, buffers.size()));
    }
    proto::FusionKernel kernel;
    kernel.set_scratch_bytes(scratch.bytes());
    for (const auto& [order, phases] : launches) {
      proto::KernelLaunch& launch = *kernel.add_launches();
      launch.set_symbol(absl::StrCat(FusionSymbol(fusion), "_", buffers.alignment, "_",
                                     kernel.launches_size() - 1));
      launch.set_threads_per_block(order.second);
      for (const Phase& phase : phases) launch.set_tasks(launch.tasks() + phase.blocks);
      if (launch.tasks() > kLargestInt32) {
        return absl::UnimplementedError("the op needs more blocks than a CUDA grid has");
      }
      WriteEntry(ModuleFor(fusion, buffers), launch.symbol(), buffers, phases);
    }
    return kernel;
  }

  mlir::ModuleOp ModuleFor(FusionOp fusion, const Buffers& buffers) {
    auto& module =
        modules_[buffers.size() > kUsualMostBuffers ? kPtxWithManyParameters : kUsualPtx];
    if (!module) {
      LoadCodeDialects(*fusion.getContext());
      module = mlir::ModuleOp::create(mlir::UnknownLoc::get(fusion.getContext()));
    }
    return *module;
  }

  int capability_;
  absl::flat_hash_map<std::string, proto::FusionKernel> kernels_;
  std::map<int, mlir::OwningOpRef<mlir::ModuleOp>> modules_;  // By version of PTX.
};

}  // namespace

std::unique_ptr<KernelGenerator> CreateCudaKernelGenerator(int capability) {
  return std::make_unique<CudaKernelGenerator>(capability);
}

void WriteEntry(mlir::ModuleOp module, const std::string& name, const Buffers& buffers,
                std::span<const Phase> phases) {
  EntryWriter(module, name, buffers, phases.front().threads).Write(phases);
}

absl::StatusOr<std::string> CompileToPtx(mlir::ModuleOp module, int capability, int ptx) {
  GS_ASSIGN_OR_RETURN(const auto machine, CreateMachine(capability, ptx));
  return CompileModule(module, *machine, /*assembly=*/true);
}

}  // namespace gemmsmith::cuda
