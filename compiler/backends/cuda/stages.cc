#include "compiler/backends/cuda/stages.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gemmsmith::cuda {
namespace {

using gpu::GemmCode;
using gpu::Run;

// A thread's run of 16-bit elements is then the widest store.
constexpr int kMostLanes = 8;

absl::Status AddKernel(const Stages& stages, const char* name, const Matrices& over, int lanes,
                       const Matrices& staged, int64_t offset,
                       std::function<void(const GemmCode&, const gpu::Matrix&, Val, Val)> body) {
  const gpu::RoutineKernel kernel =
      gpu::FillKernel({}, gpu::Buffers::Of(stages.problem), over, lanes,
                      [=, problem = stages.problem, form = stages.form](
                          Emitter& emitter, const Vals& item, Val row, Val column) {
                        GS_ASSIGN_OR_RETURN(gpu::ProblemCode buffers,
                                            gpu::ProblemCode::Create(emitter, problem, item));
                        const gpu::Matrix matrix = buffers.InWorkspace(offset, staged);
                        body(GemmCode(std::move(buffers), problem, form), matrix, row, column);
                        return absl::OkStatus();
                      });
  const std::string key = absl::StrCat(staged.name, offset, staged.layout.SerializeAsString(),
                                       stages.problem.SerializeAsString());
  return stages.sequence.Add(kernel.AddTo(stages.kernels, name, key), stages.buffers);
}

}  // namespace

absl::Status Stages::Copy(const Matrices& target, Sequence::Place place) const {
  const bool is_a = target.name == "A";
  const bool down = gpu::IsColumnMajor(target);
  const int lanes = down && !is_a ? gpu::LanesAlongK(problem, form, kMostLanes)
                                  : gpu::ContiguousLanes(target, down ? Run::InColumn(kMostLanes)
                                                                      : Run::InRow(kMostLanes));
  const Run run = down ? Run::InColumn(lanes) : Run::InRow(lanes);
  return AddKernel(*this, "stage", target, lanes, target, place.offset,
                   [=](const GemmCode& gemm, const gpu::Matrix& to, Val row, Val column) {
                     to.Set(row, column, is_a ? gemm.A(row, column, run) : gemm.B(row, column, run),
                            down);
                   });
}

absl::Status Stages::Finish(const Matrices& product, Sequence::Place place) const {
  const Matrices d = ResultsOf(problem).front();
  if (problem.gemm().epilogue().gated()) {
    return AddKernel(*this, "gate", d, /*lanes=*/1, product, place.offset,
                     [=](const GemmCode& gemm, const gpu::Matrix& from, Val row, Val column) {
                       const Val first = from.Get(row, column);
                       gemm.FinishGate(row, column, first, from.Get(row, column + d.columns));
                     });
  }
  const int lanes = gpu::ContiguousLanes(product, Run::InRow(kMostLanes / 2));
  return AddKernel(*this, "finish", product, lanes, product, place.offset,
                   [=](const GemmCode& gemm, const gpu::Matrix& from, Val row, Val column) {
                     gemm.Finish(row, column, from.Get(row, column, Run::InRow(lanes)));
                   });
}

}  // namespace gemmsmith::cuda
