#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/schedules/loops.h"
#include "compiler/backends/cpu/schedules/small_loop.h"
#include "compiler/backends/cpu/schedules/task_grid.h"
#include "compiler/backends/cpu/task_function.h"
#include "compiler/codegen/llvm_module.h"
#include "ir/small_loops.h"

namespace gemmsmith {
namespace {

// A thread and a target machine take about as long to start as one kernel takes to compile.
constexpr size_t kKernelsPerThread = 4;

class CpuKernelGenerator final : public KernelGenerator {
 public:
  CpuKernelGenerator(CpuMachine machine, int vector_bytes, int threads)
      : machine_(std::move(machine)), vector_bytes_(vector_bytes), threads_(std::max(threads, 1)) {}

  absl::StatusOr<proto::FusionKernel> Add(FusionOp fusion) override {
    std::string key = FusionKey(fusion);
    if (auto known = kernels_.find(key); known != kernels_.end()) return known->second;
    std::vector<Nest> nests;
    if (!LoopOf(fusion)) {
      GS_ASSIGN_OR_RETURN(nests, PlanFusion(fusion));
    }
    if (!module_) {
      LoadCodeDialects(*fusion.getContext());
      module_ = mlir::ModuleOp::create(mlir::UnknownLoc::get(fusion.getContext()));
    }
    proto::FusionKernel kernel;
    if (!nests.empty() || LoopOf(fusion)) GS_RETURN_IF_ERROR(EmitKernel(fusion, nests, kernel));
    return kernels_[std::move(key)] = kernel;
  }

  absl::StatusOr<std::vector<proto::KernelModule>> Finish() override {
    const mlir::OwningOpRef<mlir::ModuleOp> all = std::move(module_);
    const size_t count =
        std::min<size_t>(threads_, llvm::divideCeil(functions_.size(), kKernelsPerThread));
    std::vector<proto::KernelModule> compiled(count);
    std::vector<mlir::ModuleOp> parts;
    for (size_t i = 0; i < count; ++i) {
      mlir::OpBuilder builder = mlir::OpBuilder::atBlockEnd(all.get().getBody());
      parts.push_back(mlir::ModuleOp::create(builder, builder.getUnknownLoc()));
    }
    std::vector<int64_t> sizes(count);
    for (const auto& [symbol, function] : functions_) {
      const size_t part = llvm::min_element(sizes) - sizes.begin();
      function->walk([&](mlir::Operation*) { ++sizes[part]; });
      function->moveBefore(parts[part].getBody(), parts[part].getBody()->end());
      compiled[part].add_symbols(symbol);
    }
    GS_ASSIGN_OR_RETURN(std::vector<std::string> objects, CompileEachForCpu(parts, machine_));
    for (auto [module, object] : llvm::zip(compiled, objects)) {
      module.set_code(std::move(object));
      module.add_cpu_features(machine_.Level());
    }
    return compiled;
  }

 private:
  // One function runs all the nests, whose tasks are numbered one after the other. A loop is one
  // task.
  absl::Status EmitKernel(FusionOp fusion, const std::vector<Nest>& nests,
                          proto::FusionKernel& kernel) {
    const int64_t buffer_count = fusion.getNumOperands() + fusion.getNumResults();
    proto::KernelLaunch& launch = *kernel.add_launches();
    launch.set_symbol(FusionSymbol(fusion));
    TaskFunction code(*module_, launch.symbol(), buffer_count);
    functions_.emplace_back(launch.symbol(), code.function());
    Workspace workspace(code.Slot(buffer_count));
    int64_t tasks = 0;
    double cycles = 0;
    if (LoopOf(fusion)) {
      GS_RETURN_IF_ERROR(EmitSmallLoop(code, workspace, fusion, code.buffers(), vector_bytes_));
      tasks = 1;
    }
    for (const Nest& nest : nests) {
      const Schedule schedule = ChooseSchedule(nest, vector_bytes_);
      Emitter emitter(code, code.buffers());
      EmitTasks(emitter, workspace, nest, schedule, Max(code.begin() - tasks, 0),
                Min(code.end() - tasks, schedule.tasks));
      *launch.add_grids() = PlanTaskGrid(fusion, nest, schedule);
      tasks += schedule.tasks;
      cycles += schedule.task_cycles * static_cast<double>(schedule.tasks);
    }
    if (llvm::all_of(launch.grids(), [](const auto& grid) { return grid.limits().empty(); }))
      launch.clear_grids();
    launch.set_tasks(tasks);
    launch.set_task_cost(std::llround(std::clamp(cycles / static_cast<double>(tasks), 1.0, 1e15)));
    kernel.set_scratch_bytes(workspace.scratch_bytes());
    return absl::OkStatus();
  }

  const CpuMachine machine_;
  const int vector_bytes_;
  const int threads_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  std::vector<std::pair<std::string, mlir::Operation*>> functions_;
  absl::flat_hash_map<std::string, proto::FusionKernel> kernels_;  // By FusionKey.
};

}  // namespace

std::unique_ptr<KernelGenerator> CreateCpuKernelGenerator(CpuMachine machine, int vector_bytes,
                                                          int threads) {
  return std::make_unique<CpuKernelGenerator>(std::move(machine), vector_bytes, threads);
}

}  // namespace gemmsmith
