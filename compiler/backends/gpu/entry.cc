#include "compiler/backends/gpu/entry.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/fingerprint.h"
#include "ir/problem_info.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::gpu {
namespace {

namespace ll = mlir::LLVM;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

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
    branches_ = phases.size() > 1;
    Dispatch(phases, BlockIndex(code_));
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
      if (branches_) block.Rejoin();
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
  bool branches_ = false;
};

}  // namespace

Buffers Buffers::Of(const proto::Problem& problem) {
  return {OperandsOf(problem).size(), ResultsOf(problem).size(), /*has_scratch=*/true};
}

void WriteEntry(mlir::ModuleOp module, const std::string& name, const Buffers& buffers,
                std::span<const Phase> phases) {
  EntryWriter(module, name, buffers, phases.front().threads).Write(phases);
}

RoutineKernel RoutineKernel::ForThreads(const Resources& resources, const Buffers& buffers,
                                        int64_t count,
                                        std::function<absl::Status(Emitter&, Digits)> body) {
  const Phase grid = EachThread(resources, count, nullptr);
  return {buffers, grid.blocks, grid.threads, [=, body = std::move(body)](Block& block) {
            absl::Status status;
            EachThread(resources, count, [&](Emitter& emitter, Digits digits) {
              status = body(emitter, digits);
            }).emit(block);
            return status;
          }};
}

absl::StatusOr<proto::KernelLaunch> RoutineKernel::AddTo(KernelSources& kernels,
                                                         const std::string& name,
                                                         const std::string& key) const {
  if (blocks > INT32_MAX)
    return absl::InvalidArgumentError("the op needs more blocks than a grid has");
  proto::KernelLaunch launch;
  launch.set_symbol(absl::StrCat(name, "_", Fingerprint(absl::StrCat(threads, " ", key))));
  launch.set_tasks(blocks);
  launch.set_threads_per_block(threads);
  kernels.push_back({launch.symbol(), [*this, symbol = launch.symbol()](mlir::ModuleOp module) {
                       absl::Status status;
                       const Phase phase = {blocks, threads,
                                            [&](Block& block) { status = emit(block); }};
                       WriteEntry(module, symbol, buffers, {&phase, 1});
                       return status;
                     }});
  return launch;
}

proto::RoutinePlan PlanOf(const proto::KernelLaunch& launch) {
  proto::RoutinePlan plan;
  *plan.mutable_launches()->add_launches() = launch;
  return plan;
}

}  // namespace gemmsmith::gpu
