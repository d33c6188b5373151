#include "compiler/backends/cpu/generated_gemm.h"

#include <array>
#include <string>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/gemm_checks.h"
#include "compiler/backends/cpu/gemm_plan.h"
#include "compiler/backends/cpu/gemm_search.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

// The elements in a run of a kilobyte or so, which a core's prefetcher can follow.
constexpr int64_t kLongRun = 256;

// Splits the side that passes through the cache, unless it has only a few tiles.
void PlanLastTasks(proto::CpuGemmPlan& plan) {
  const GeneratedGemm& blocking = plan.loops().blocking();
  const int64_t k = plan.loops().k();
  const bool reads_rows_of_b =
      blocking.form() == GeneratedGemm::OUTER_PRODUCT && blocking.b() == GeneratedGemm::IN_PLACE;
  const int64_t width = RoundUp(reads_rows_of_b ? kLongRun : 1, blocking.tile_columns());
  const proto::TaskSplit rows =
      PlanSplit(blocking.block_rows(), blocking.tile_rows(), blocking.block_columns() * k);
  const proto::TaskSplit columns =
      PlanSplit(blocking.block_columns(), width, blocking.block_rows() * k);
  plan.set_splits_rows(blocking.walk() == GeneratedGemm::DOWN
                           ? rows.parts() > 2 * columns.parts()
                           : columns.parts() <= 2 * rows.parts());
  *plan.mutable_split() = plan.splits_rows() ? rows : columns;
}

// A padded GEMM keeps as many tasks as it has at its bounds, or else these for each thread.
constexpr int64_t kFewestTasksPerThread = 16;

void PlanLimits(const proto::GemmProblem& problem, proto::CpuGemmPlan& plan) {
  *plan.mutable_batch_limits() = problem.batch_limits();
  *plan.mutable_row_limits() = problem.row_limits();
  *plan.mutable_column_limits() = problem.column_limits();
  if (problem.batch_limits().empty() && problem.row_limits().empty()) return;
  const GeneratedGemm& blocking = plan.loops().blocking();
  const int64_t tasks = BatchSize(problem) * CeilDiv(problem.m(), blocking.block_rows()) *
                        CeilDiv(problem.n(), blocking.block_columns());
  if (blocking.threads() > 1)
    plan.set_fewest_tasks(std::min(tasks, kFewestTasksPerThread * blocking.threads()));
}

// Gives `b`, which is B or one of its parameters, the batch strides of its packed form, in which a
// broadcast matrix is held once. `codes` is for a B that has them.
proto::PackedOperand PlanPrepacking(Matrices& b, int64_t panel_columns,
                                    const proto::CodesPlan* codes, proto::BatchPlan& batch) {
  Matrices source = b;
  const int64_t width = ByteWidth(b.type());
  int64_t bytes = RoundUp(b.columns, panel_columns) *
                  (codes ? codes->padded_depth() * codes->bits() / 8 : b.rows * width);
  std::string layout =
      absl::StrFormat("%s panels of %d from %d:%d %d:%d", ElementTypeName(b.type()), panel_columns,
                      b.rows, b.layout.row_stride(), b.columns, b.layout.column_stride());
  if (codes)
    absl::StrAppendFormat(&layout, " as %d codes of %d bits", codes->padded_depth(), codes->bits());
  for (int i = b.layout.batch_strides_size() - 1; i >= 0; --i) {
    if (source.layout.batch_strides(i) == 0) {
      source.batch[i] = 1;
      continue;
    }
    b.layout.set_batch_strides(i, bytes / width);
    bytes *= b.batch[i];
    absl::StrAppendFormat(&layout, " %d:%d", b.batch[i], source.layout.batch_strides(i));
  }
  batch = PlanBatch(std::array{source, b});
  proto::PackedOperand packed;
  packed.set_bytes(bytes);
  packed.set_layout(layout);
  if (source.count() == 1 && b.layout.row_stride() == 1 && b.layout.column_stride() == b.rows) {
    proto::PackedTable& table = *packed.mutable_table();
    table.set_rows(b.columns);
    table.set_columns(b.rows);
    table.set_panel_rows(panel_columns);
    table.set_code_bits(codes ? codes->bits() : 0);
    table.set_padded_columns(codes ? codes->padded_depth() : 0);
  }
  return packed;
}

void PlanPrepacking(std::vector<Matrices>& buffers, proto::RoutinePlan& routine) {
  proto::CpuGemmPlan& plan = *routine.mutable_cpu_gemm();
  proto::GemmLoopsPlan& loops = *plan.mutable_loops();
  const int64_t columns = loops.panel().row_stride();
  (*routine.add_packed() =
       PlanPrepacking(buffers[1], columns, loops.has_codes() ? &loops.codes() : nullptr,
                      *plan.mutable_prepacking()))
      .set_index(loops.blocking().transposed() ? 0 : 1);
  for (int i = 0; i < loops.codes().parameters_size(); ++i) {
    proto::BatchPlan& batch = *loops.mutable_codes()->mutable_parameters(i)->mutable_prepacking();
    (*routine.add_packed() = PlanPrepacking(buffers[2 + i], columns, nullptr, batch))
        .set_index(2 + i);
  }
}

// Where K is split, each block of D has a matrix of sums for each block of K.
int64_t BytesOfParts(const proto::GemmProblem& problem, const proto::GemmLoopsPlan& plan) {
  const GeneratedGemm& blocking = plan.blocking();
  return BatchSize(problem) * CeilDiv(plan.m(), blocking.block_rows()) *
         CeilDiv(plan.n(), blocking.block_columns()) * CeilDiv(plan.k(), blocking.block_depth()) *
         Matrix(plan.sums()).Offset(blocking.block_rows(), 0);
}

class GeneratedGemms final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_generated();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    if (!problem.has_gemm()) return {};
    return GemmCandidates(problem.gemm(), cpu_, threads_, exhaustive);
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    return PlanGeneratedGemm(problem.gemm(), algorithm.cpu().generated(), cpu_, sources);
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const auto& x = algorithm.cpu().generated();
    return absl::StrFormat("generated %s mc=%d nc=%d kc=%d%s %s%s%s", DescribeTile(x),
                           x.block_rows(), x.block_columns(), x.block_depth(),
                           x.splits_depth() ? " split" : "",
                           x.walk() == GeneratedGemm::DOWN ? "down" : "across", DescribePacking(x),
                           OnThreads(x.threads()));
  }
};

}  // namespace

absl::StatusOr<proto::RoutinePlan> PlanGeneratedGemm(const proto::GemmProblem& problem,
                                                     const GeneratedGemm& choice,
                                                     const CpuInfo& cpu, KernelSources& sources) {
  const proto::GemmProblem oriented = choice.transposed() ? Transposed(problem) : problem;
  GS_RETURN_IF_ERROR(CheckThreads(choice.threads()));
  GS_RETURN_IF_ERROR(CheckGemmLoops(oriented, choice, cpu));
  Microkernels kernels(cpu.vector_bytes, sources);
  proto::RoutinePlan routine;
  proto::CpuGemmPlan& plan = *routine.mutable_cpu_gemm();
  *plan.mutable_loops() = PlanGemmLoops(oriented, choice, cpu, kernels);
  PlanLastTasks(plan);
  PlanLimits(oriented, plan);
  if (const auto ends = PositionOf(AsProblem(oriented), "group ends")) {
    plan.set_group_ends(*ends);
    plan.set_fewest_tasks(choice.threads() > 1 ? kFewestTasksPerThread * choice.threads() : 0);
  }
  std::vector<Matrices> buffers = BuffersOf(AsProblem(oriented));
  if (choice.b() == GeneratedGemm::PREPACKED) PlanPrepacking(buffers, routine);
  *plan.mutable_batch() = PlanBatch(buffers);
  routine.set_workspace_bytes(choice.threads() * plan.loops().scratch_bytes() +
                              (choice.splits_depth() ? BytesOfParts(oriented, plan.loops()) : 0));
  return routine;
}

std::unique_ptr<AlgorithmFamily> CreateGeneratedGemms(const CpuTarget& target) {
  return std::make_unique<GeneratedGemms>(target);
}

}  // namespace gemmsmith
