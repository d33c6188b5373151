#include "runtime/cpu/routines/eigh_routine.h"

#include <algorithm>
#include <string>

#include "runtime/cpu/eigh/eigh.h"
#include "runtime/cpu/routines/gemm_search.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

constexpr int64_t kPiecesPerThread = 16;

class EighRoutine final : public CpuRoutine {
 public:
  EighRoutine(EighSolver solver, int threads, const CpuInfo& cpu)
      : CpuRoutine(cpu), solver_(std::move(solver)), threads_(threads) {
    memory_.workspace_bytes = threads * solver_.scratch_bytes();
  }

  absl::Status Run(Stream& stream, std::span<void* const> buffers, void* workspace) const override {
    const int64_t tasks = solver_.tasks();
    const int64_t pieces = std::min(tasks, threads_ * kPiecesPerThread);
    RunTasks(stream, threads_, pieces, [&](int64_t piece, int slot) {
      solver_.Run({buffers[0], buffers[1], buffers[2]}, tasks * piece / pieces,
                  tasks * (piece + 1) / pieces,
                  static_cast<char*>(workspace) + slot * solver_.scratch_bytes());
    });
    return absl::OkStatus();
  }

 private:
  EighSolver solver_;
  int threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateEigh(const proto::EighProblem& problem,
                                                       const proto::CpuEigh& algorithm,
                                                       const CpuInfo& cpu) {
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  GS_ASSIGN_OR_RETURN(EighSolver solver, EighSolver::Create(problem, algorithm.method()));
  return std::make_unique<EighRoutine>(std::move(solver), algorithm.threads(), cpu);
}

std::vector<proto::CpuAlgorithm> EighCandidates(const proto::EighProblem& problem, int threads) {
  std::vector<proto::CpuAlgorithm> candidates;
  for (const std::string& method : EighMethods(problem)) {
    const absl::StatusOr<EighSolver> solver = EighSolver::Create(problem, method);
    if (!solver.ok()) continue;
    const auto most = static_cast<int>(std::clamp<int64_t>(solver->tasks(), 1, threads));
    const double cycles = static_cast<double>(solver->tasks()) * solver->task_cost();
    proto::CpuEigh& eigh = *candidates.emplace_back().mutable_eigh();
    eigh.set_method(method);
    eigh.set_threads(UsefulThreads(cycles, most));
  }
  return candidates;
}

}  // namespace gemmsmith
