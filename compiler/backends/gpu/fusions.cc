#include "compiler/backends/gpu/fusions.h"

#include <map>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/gpu/entry.h"
#include "compiler/codegen/gpu/schedules.h"
#include "compiler/codegen/llvm_module.h"
#include "ir/types.h"
#include "ir/views.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::gpu {
namespace {

absl::StatusOr<Schedule> ScheduleNest(const Nest& nest, const Resources& resources,
                                      ScratchSpace& scratch) {
  if (nest.accumulates) return ScheduleScatter(nest, resources, scratch);
  if (!nest.ordering) {
    return nest.reductions.empty() ? SchedulePoints(nest, resources)
                                   : ScheduleRows(nest, resources, scratch);
  }
  if (nest.ordering->left->extent > INT32_MAX) {
    return absl::UnimplementedError(absl::StrFormat(
        "on a GPU a sorted dimension has at most %d elements; use --device=cpu", INT32_MAX));
  }
  return ScheduleOrdering(nest, resources, scratch);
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

class GpuKernelGenerator final : public KernelGenerator {
 public:
  GpuKernelGenerator(const Resources& resources, KernelLanguage language)
      : resources_(resources), language_(std::move(language)) {}

  absl::StatusOr<proto::FusionKernel> Add(FusionOp fusion) override {
    std::string key = absl::StrCat(AlignmentOf(fusion), " ", FusionKey(fusion));
    if (const auto known = kernels_.find(key); known != kernels_.end()) return known->second;
    GS_ASSIGN_OR_RETURN(proto::FusionKernel kernel, Generate(fusion));
    return kernels_[std::move(key)] = std::move(kernel);
  }

  absl::StatusOr<std::vector<proto::KernelModule>> Finish() override {
    std::vector<proto::KernelModule> modules;
    for (auto& [has_more_buffers, pending] : modules_) {
      proto::KernelModule& module = modules.emplace_back();
      GS_ASSIGN_OR_RETURN(*module.mutable_code(), language_.compile(*pending, has_more_buffers));
      for (auto function : pending->getOps<mlir::LLVM::LLVMFuncOp>()) {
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
      GS_ASSIGN_OR_RETURN(Schedule schedule, ScheduleNest(nest, resources_, scratch));
      for (auto [n, phase] : llvm::enumerate(schedule))
        launches[{n, phase.threads}].push_back(phase);
    }
    const Buffers buffers = {fusion.getNumOperands(), fusion.getNumResults(), scratch.bytes() > 0,
                             AlignmentOf(fusion)};
    if (buffers.size() > language_.most_buffers) {
      return absl::UnimplementedError(absl::StrFormat(
          "on this device a kernel takes at most %d tensors, and this one needs %d; join them in "
          "smaller groups, or use --device=cpu",
          language_.most_buffers, buffers.size()));
    }
    proto::FusionKernel kernel;
    kernel.set_scratch_bytes(scratch.bytes());
    for (const auto& [order, phases] : launches) {
      proto::KernelLaunch& launch = *kernel.add_launches();
      launch.set_symbol(absl::StrCat(FusionSymbol(fusion), "_", buffers.alignment, "_",
                                     kernel.launches_size() - 1));
      launch.set_threads_per_block(order.second);
      for (const Phase& phase : phases) launch.set_tasks(launch.tasks() + phase.blocks);
      if (launch.tasks() > INT32_MAX) {
        return absl::UnimplementedError("the op needs more blocks than a grid has");
      }
      WriteEntry(ModuleFor(fusion, buffers), launch.symbol(), buffers, phases);
    }
    return kernel;
  }

  mlir::ModuleOp ModuleFor(FusionOp fusion, const Buffers& buffers) {
    auto& module = modules_[buffers.size() > language_.usual_buffers];
    if (!module) {
      LoadCodeDialects(*fusion.getContext());
      module = mlir::ModuleOp::create(mlir::UnknownLoc::get(fusion.getContext()));
      if (language_.lacks_f64) Code::AvoidF64(*module);
    }
    return *module;
  }

  Resources resources_;
  KernelLanguage language_;
  absl::flat_hash_map<std::string, proto::FusionKernel> kernels_;
  std::map<bool, mlir::OwningOpRef<mlir::ModuleOp>> modules_;
};

}  // namespace

std::unique_ptr<KernelGenerator> CreateGpuKernelGenerator(const Resources& resources,
                                                          KernelLanguage language) {
  return std::make_unique<GpuKernelGenerator>(resources, std::move(language));
}

}  // namespace gemmsmith::gpu
