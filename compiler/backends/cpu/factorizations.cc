// Cholesky, LU and triangular solves on the CPU.

#include "compiler/codegen/factorizations.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/planning.h"
#include "compiler/backends/cpu/task_function.h"

namespace gemmsmith {
namespace {

// A 32 x 32 matrix in each lane of the widest vector, and a few columns of B. Threads have 8 MiB of
// stack, or 128 KiB with the smallest C libraries.
constexpr int64_t kMostStackBytes = 80 << 10;

class CpuFactorizations final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.named().family() == LaneMethod::kFamily;
  }

  // Whichever of the batch and the columns fills more lanes comes first.
  Configurations List(const proto::Problem& whole, bool /*exhaustive*/) const override {
    if (!whole.has_linalg()) return {};
    const proto::LinalgProblem& problem = whole.linalg();
    const auto lanes_for = [&](uint64_t count) {
      return static_cast<int>(std::min<uint64_t>(std::bit_ceil(count), MostLanes(problem)));
    };
    LaneMethod first = {LaneMethod::kBatch, lanes_for(problem.batch())};
    LaneMethod second = {LaneMethod::kColumns, lanes_for(problem.columns())};
    if (second.lanes >= first.lanes) std::swap(first, second);
    Configurations list;
    for (const int share : {1, 2, 4}) {
      for (const LaneMethod& method : {first, second}) {
        if (method.lanes < share || (method.lanes == share && method.layout == LaneMethod::kBatch))
          continue;
        list.algorithms.push_back(LaneMethod{method.layout, method.lanes / share}.ToAlgorithm());
      }
    }
    list.algorithms.push_back(LaneMethod().ToAlgorithm());
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& whole,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!whole.has_linalg()) return WrongKindOfProblem();
    const proto::LinalgProblem& problem = whole.linalg();
    GS_ASSIGN_OR_RETURN(const LaneMethod method,
                        LaneMethod::Read(problem, algorithm, MostLanes(problem), kMostStackBytes));
    const std::string symbol =
        "factor_" + Fingerprint(problem.SerializeAsString() + algorithm.SerializeAsString());
    const int64_t count = std::ssize(BuffersOf(whole));
    const auto emit = [=](mlir::ModuleOp module) {
      TaskFunction code(module, symbol, count);
      code.For(code.begin(), code.end(), 1,
               [&](Val task) { EmitFactorization(problem, method, code.buffers(), task); });
      return absl::OkStatus();
    };
    kernels.push_back({symbol, emit});
    proto::RoutinePlan plan;
    proto::KernelLaunch& launch = *plan.mutable_launches()->add_launches();
    launch.set_symbol(symbol);
    launch.set_tasks(method.Tasks(problem));
    // About a cycle for each vector's flop, and one for each element that is moved.
    const double cycles = FlopsOf(whole) / method.lanes + static_cast<double>(TrafficOf(whole)) / 4;
    launch.set_task_cost(std::llround(cycles / static_cast<double>(launch.tasks())));
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    return LaneMethod::Summarize(algorithm);
  }

 private:
  int MostLanes(const proto::LinalgProblem& problem) const {
    return static_cast<int>(cpu_.vector_bytes / ByteWidth(problem.type()));
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateCpuFactorizations(const CpuTarget& target) {
  return std::make_unique<CpuFactorizations>(target);
}

}  // namespace gemmsmith
