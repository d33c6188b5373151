// Spreads the tasks of runtime/cpu/eigh over threads.

#include <algorithm>
#include <utility>

#include "base/status_macros.h"
#include "runtime/cpu/eigh/eigh.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

class EighRoutine final : public Routine {
 public:
  EighRoutine(EighSolver solver, int threads) : solver_(std::move(solver)), threads_(threads) {}

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress workspace) const override {
    const int64_t pieces = solver_.Pieces(threads_);
    RunTasks(stream, threads_, pieces, [&](int64_t piece, int slot) {
      solver_.RunPiece({buffers[0].pointer(), buffers[1].pointer(), buffers[2].pointer()}, piece,
                       pieces, workspace.pointer() + slot * solver_.scratch_bytes());
    });
    return absl::OkStatus();
  }

 private:
  EighSolver solver_;
  int threads_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> LoadEigh(const proto::CpuEighPlan& plan) {
  GS_ASSIGN_OR_RETURN(
      EighSolver solver,
      EighSolver::Create(plan.problem(), plan.algorithm().method(), plan.vector_bytes()));
  return std::make_unique<EighRoutine>(std::move(solver), plan.algorithm().threads());
}

}  // namespace gemmsmith
