// Batched symmetric eigendecomposition on the CPU.

#include "runtime/cpu/eigh/eigh.h"

#include <algorithm>

#include "base/status_macros.h"
#include "compiler/backends/cpu/planning.h"
#include "compiler/backends/eigh_methods.h"

namespace gemmsmith {
namespace {

class CpuEighs final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override { return algorithm.cpu().has_eigh(); }

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!problem.has_eigh()) return {};
    Configurations list;
    const int64_t n = problem.eigh().n();
    for (const std::string& method : RankEighMethods(problem.eigh())) {
      const auto solver = EighSolver::Create(problem.eigh(), method, cpu_.vector_bytes);
      if (!solver.ok() || (method == "lapack" && !has_libraries_)) continue;
      // About n^2 rotations, each of 50 cycles to find and 4 * n to apply, and 3 for each element
      // moved.
      const int64_t task_cycles = n * n * (50 + 4 * n + 3 * solver->matrices_per_task());
      const auto most = static_cast<int>(std::clamp<int64_t>(solver->tasks(), 1, threads_));
      proto::CpuEigh& eigh = *list.algorithms.emplace_back().mutable_cpu()->mutable_eigh();
      eigh.set_method(method);
      eigh.set_threads(UsefulThreads(static_cast<double>(solver->tasks()) * task_cycles, most));
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& /*sources*/) const override {
    if (!problem.has_eigh()) return WrongKindOfProblem();
    const proto::CpuEigh& choice = algorithm.cpu().eigh();
    GS_RETURN_IF_ERROR(CheckThreads(choice.threads()));
    GS_RETURN_IF_ERROR(CheckEighMethod(problem.eigh(), choice.method()));
    if (choice.method() == "lapack") GS_RETURN_IF_ERROR(CheckLibraries());
    GS_ASSIGN_OR_RETURN(const EighSolver solver,
                        EighSolver::Create(problem.eigh(), choice.method(), cpu_.vector_bytes));
    proto::RoutinePlan routine;
    *routine.mutable_cpu_eigh()->mutable_problem() = problem.eigh();
    *routine.mutable_cpu_eigh()->mutable_algorithm() = choice;
    routine.mutable_cpu_eigh()->set_vector_bytes(solver.vector_bytes());
    routine.set_workspace_bytes(choice.threads() * solver.scratch_bytes());
    return routine;
  }

  std::vector<std::string> Versions() const override { return VersionsWith(LapackDescription()); }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const auto& x = algorithm.cpu().eigh();
    return x.method() + OnThreads(x.threads());
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateCpuEighs(const CpuTarget& target) {
  return std::make_unique<CpuEighs>(target);
}

}  // namespace gemmsmith
