// GEMMs as a call of oneDNN's sgemm for each block of D.

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/gemm_search.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

// Whether row-major BLAS takes the matrix as a transposed one, if it takes it at all.
std::optional<bool> IsTransposed(const proto::MatrixLayout& layout, int64_t rows, int64_t columns) {
  if (HoldsWindows(layout)) return std::nullopt;
  if (layout.column_stride() == 1 && layout.row_stride() >= columns) return false;
  if (layout.row_stride() == 1 && layout.column_stride() >= rows) return true;
  return std::nullopt;
}

// The library packs for each call, so each thread gets one block.
proto::Algorithm OneBlockEach(const proto::GemmProblem& problem, int threads, bool cuts_rows) {
  proto::Algorithm algorithm;
  proto::OneDnnGemm& gemm = *algorithm.mutable_cpu()->mutable_onednn();
  const int64_t pieces = CeilDiv(threads, BatchSize(problem));
  const auto cut = [&](int64_t extent) {
    return std::min(extent, RoundUp(CeilDiv(extent, pieces), 16));
  };
  gemm.set_block_rows(cuts_rows ? cut(problem.m()) : problem.m());
  gemm.set_block_columns(cuts_rows ? problem.n() : cut(problem.n()));
  gemm.set_threads(threads);
  return algorithm;
}

absl::Status Check(const proto::GemmProblem& problem, const proto::OneDnnGemm& algorithm) {
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  if (algorithm.block_rows() < 1 || algorithm.block_columns() < 1) {
    return absl::InvalidArgumentError("the algorithm has an empty block");
  }
  if (problem.a().type() != proto::F32 || problem.b().type() != proto::F32 ||
      problem.d().type() != proto::F32 || (problem.has_c() && problem.c().type() != proto::F32) ||
      (problem.has_bias() && problem.bias().type() != proto::F32)) {
    return absl::InvalidArgumentError("oneDNN's sgemm takes only f32");
  }
  if (!problem.batch_limits().empty() || !problem.row_limits().empty() ||
      !problem.column_limits().empty()) {
    return absl::InvalidArgumentError("oneDNN's sgemm would compute the padding too");
  }
  if (problem.has_group_ends()) return absl::InvalidArgumentError("oneDNN's sgemm has no groups");
  // BLAS may leave A and B unread then, which would lose their NaNs.
  if (static_cast<float>(problem.alpha()) == 0) {
    return absl::InvalidArgumentError("oneDNN's sgemm is not used with an alpha of 0");
  }
  return absl::OkStatus();
}

class OneDnnGemms final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_onednn();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    if (!problem.has_gemm()) return {};
    const proto::GemmProblem& gemm = problem.gemm();
    const int threads = RankGemms(gemm, cpu_, threads_).front().algorithm.threads();
    Configurations list = {{OneBlockEach(gemm, threads, /*cuts_rows=*/gemm.m() > gemm.n())}};
    for (bool cuts_rows : {false, true}) {
      if (exhaustive) list.algorithms.push_back(OneBlockEach(gemm, threads_, cuts_rows));
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    const proto::GemmProblem& gemm = problem.gemm();
    GS_RETURN_IF_ERROR(Check(gemm, algorithm.cpu().onednn()));
    const std::optional<bool> a = IsTransposed(gemm.a(), gemm.m(), gemm.k());
    const std::optional<bool> b = IsTransposed(gemm.b(), gemm.k(), gemm.n());
    if (!a || !b || IsTransposed(gemm.d(), gemm.m(), gemm.n()).value_or(true)) {
      return absl::InvalidArgumentError(
          "oneDNN's sgemm needs A and B row- or column-major, and D row-major");
    }
    GS_RETURN_IF_ERROR(CheckLibraries());
    GS_RETURN_IF_ERROR(OneDnnDescription().status());
    proto::RoutinePlan routine;
    proto::OneDnnPlan& plan = *routine.mutable_onednn();
    (*plan.mutable_problem() = gemm).clear_epilogue();
    proto::OneDnnGemm& blocking = *plan.mutable_blocking() = algorithm.cpu().onednn();
    blocking.set_block_rows(std::min(blocking.block_rows(), gemm.m()));
    blocking.set_block_columns(std::min(blocking.block_columns(), gemm.n()));
    *plan.mutable_buffers() = PlanBuffers(problem);
    *plan.mutable_batch() = PlanBatch(BuffersOf(problem));
    plan.set_transposes_a(*a);
    plan.set_transposes_b(*b);
    if (gemm.has_epilogue())
      *plan.mutable_epilogue() = Microkernels(cpu_.vector_bytes, sources).Add(gemm.epilogue());
    return routine;
  }

  std::vector<std::string> Versions() const override {
    return VersionsWith(OneDnnDescription().value_or(""));
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const auto& x = algorithm.cpu().onednn();
    return absl::StrFormat("oneDNN mc=%d nc=%d%s", x.block_rows(), x.block_columns(),
                           OnThreads(x.threads()));
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateOneDnnGemms(const CpuTarget& target) {
  return std::make_unique<OneDnnGemms>(target);
}

}  // namespace gemmsmith
