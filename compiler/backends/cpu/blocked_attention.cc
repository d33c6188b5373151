// Attention with a running softmax over blocks of keys. runtime/cpu/routines/blocked_attention.cc
// describes the method.

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/attention.h"
#include "compiler/backends/cpu/gemm_checks.h"
#include "compiler/backends/cpu/gemm_search.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

// To transpose and scale one element of Q or O.
constexpr double kTransposeCycles = 0.9;

// Addresses this far apart share a set of the first cache.
constexpr int64_t kCacheWayBytes = 4096;

// Each block of keys is prefetched during the one before. With more queries than this, waiting for
// them takes less time than that would.
constexpr int64_t kMostQueriesToStream = 48;

// Each row that is prefetched costs a load in every round.
constexpr int64_t kMostRowsAhead = 16;

// Measuring a key and its value costs about as much as 100 queries gain.
constexpr int64_t kFewestQueriesToMeasure = 160;

// Estimates are rough, so a tile within the first ratio of the best may well be faster. Beyond the
// second, not even an exhaustive search times it.
constexpr double kCloseRatio = 1.3;
constexpr double kHopelessRatio = 4;

class Search : public AttentionSearch {
 public:
  using AttentionSearch::AttentionSearch;

  Configurations List(bool exhaustive) const {
    std::vector<Estimated> tiles;
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(CeilDiv(queries_, lanes_), 4);
         ++vectors) {
      tiles.push_back(Blocked(vectors));
    }
    std::ranges::stable_sort(tiles, {}, &Estimated::cycles);
    std::vector<proto::Algorithm> list = {tiles[0].algorithm};
    if (DoubtsThreads(tiles[0].cycles, threads_)) {
      auto& other =
          *list.emplace_back(tiles[0].algorithm).mutable_cpu()->mutable_blocked_attention();
      other.set_threads(OtherThreads(other.threads(), threads_));
    }
    const double limit = (exhaustive ? kHopelessRatio : kCloseRatio) * tiles[0].cycles;
    for (size_t i = 0; i < tiles.size() && tiles[i].cycles <= limit; ++i) {
      if (i == 0 || exhaustive) {
        AddVariants(tiles[i].algorithm, exhaustive, list);
      } else if (i == 1) {
        list.push_back(tiles[i].algorithm);
      }
    }
    return {std::move(list), tiles[0].cycles};
  }

 private:
  struct Estimated {
    proto::Algorithm algorithm;
    double cycles = 0;
  };

  bool MustPack() const {
    const ElementType accumulator = AccumulatorType(problem_);
    return problem_.k().type() != accumulator || problem_.v().type() != accumulator;
  }

  Estimated Blocked(int64_t vectors) const {
    const int64_t width = vectors * lanes_;
    const int64_t rows = std::min<int64_t>(MaxOuterProductRows(vectors, cpu_), 12);
    const int64_t padded = RoundUp(queries_, width);
    const int64_t value_rows = EvenBlock(problem_.value_size(), rows, 1);
    const double cycles =
        static_cast<double>(batch_) *
        (OuterProductCycles(keys_, padded, problem_.key_size(), rows, vectors, lanes_) +
         OuterProductCycles(problem_.value_size(), padded, keys_, value_rows, vectors, lanes_) +
         static_cast<double>(padded) *
             (kSoftmaxCycles * keys_ / lanes_ + kTransposeCycles * head_));

    Estimated estimated = {.cycles = cycles};
    proto::BlockedAttention& blocked =
        *estimated.algorithm.mutable_cpu()->mutable_blocked_attention();
    blocked.set_tile_rows(rows);
    blocked.set_tile_queries(width);
    blocked.set_threads(UsefulThreads(cycles, threads_));
    // A block's queries and results take a quarter of the second cache. Its keys, values and scores
    // fill the first, unless that leaves too few keys to make up for rescaling the results.
    const int64_t quarter = cpu_.l2_bytes / 4 / (head_ * width_);
    blocked.set_block_queries(BlockQueries(quarter, width, blocked.threads()));
    const int64_t in_first_cache = cpu_.l1_bytes / ((head_ + width) * width_);
    // Nothing prefetches the first block, so it is short where that tells.
    const int64_t most_keys = std::min(quarter, queries_ <= kMostQueriesToStream && keys_ > 128
                                                    ? 64
                                                    : std::max<int64_t>(in_first_cache, 128));
    blocked.set_block_keys(std::min(keys_, EvenBlock(keys_, std::max(most_keys, 4 * rows), rows)));
    // A copy pays if many panels read it, and the rows would otherwise crowd a few cache sets.
    const bool dense = problem_.k().row_stride() == problem_.key_size() &&
                       problem_.v().row_stride() == problem_.value_size();
    const int64_t panels = CeilDiv(blocked.block_queries(), width);
    const int64_t period = std::gcd(problem_.v().row_stride() * width_, kCacheWayBytes);
    const bool crowded = blocked.block_keys() * period > cpu_.l1_bytes;
    blocked.set_pack_keys_and_values(MustPack() || (panels >= 12 && !dense) ||
                                     (panels >= 4 && crowded) || rows * period > cpu_.l1_bytes);
    // Each panel is one thread's work.
    const int64_t tasks = batch_ * CeilDiv(queries_, width);
    if (tasks < blocked.threads())
      estimated.cycles *= static_cast<double>(blocked.threads()) / static_cast<double>(tasks);
    return estimated;
  }

  void AddVariants(const proto::Algorithm& algorithm, bool exhaustive,
                   std::vector<proto::Algorithm>& list) const {
    const proto::BlockedAttention& base = algorithm.cpu().blocked_attention();
    for (double query_scale : {1.0, 0.5, 2.0}) {
      for (double key_scale : {1.0, 0.5, 2.0}) {
        for (bool flips : {false, true}) {
          const int changes = (query_scale != 1) + (key_scale != 1) + flips;
          if ((changes > 1 && !exhaustive) || (flips && MustPack())) continue;
          const auto scaled = [](int64_t block, double scale, int64_t extent, int64_t unit) {
            return std::min(extent, RoundUp(std::max<int64_t>(block * scale, 1), unit));
          };
          auto& variant = *list.emplace_back(algorithm).mutable_cpu()->mutable_blocked_attention();
          variant.set_block_queries(
              scaled(base.block_queries(), query_scale, queries_, base.tile_queries()));
          variant.set_block_keys(scaled(base.block_keys(), key_scale, keys_, base.tile_rows()));
          variant.set_pack_keys_and_values(base.pack_keys_and_values() != flips);
        }
      }
    }
  }
};

class Planner {
 public:
  Planner(const proto::Problem& problem, const proto::BlockedAttention& algorithm,
          const CpuInfo& cpu, KernelSources& sources)
      : problem_(problem.attention()),
        algorithm_(algorithm),
        cpu_(cpu),
        kernels_(cpu.vector_bytes, sources),
        plan_(PlanAttention(problem, algorithm.block_queries(), algorithm.threads())) {}

  proto::CpuAttentionPlan Run() {
    (*blocked_.mutable_blocking() = algorithm_).set_block_keys(block_keys_);
    *blocked_.mutable_read_k() = read_k_.ToProto();
    *blocked_.mutable_read_v() = read_v_.ToProto();
    PlanProducts();
    blocked_.set_fill_kernel(PlanMove(Matrix(problem_.q()), key_size_, /*fills=*/true));
    blocked_.set_empty_kernel(PlanMove(Matrix(problem_.o()), value_size_, /*fills=*/false));
    proto::SoftmaxKernelSpec softmax;
    softmax.set_type(panel_.type);
    softmax.set_panel_columns(width_);
    plan_.set_softmax_kernel(kernels_.Add(softmax));
    if (problem_.has_score()) PlanScoreFunction(problem_.score());

    const int64_t panels = CeilDiv(plan_.block_queries(), width_);
    blocked_.set_panel_bytes(
        RoundUp(panel_.Offset(key_size_ + value_size_ + kSoftmaxStateRows, 0), kCacheLineBytes));
    blocked_.set_panels_offset(Reserve(plan_, panels * blocked_.panel_bytes()));
    blocked_.set_progress_offset(Reserve(plan_, panels * kPanelProgressBytes));
    plan_.set_scores_offset(Reserve(plan_, panel_.Offset(block_keys_, 0)));
    if (packs_) {
      blocked_.set_k_offset(Reserve(plan_, read_k_.Offset(block_keys_, 0)));
      blocked_.set_v_offset(Reserve(plan_, read_v_.Offset(block_keys_, 0)));
    }
    *plan_.mutable_split() =
        PlanSplit(plan_.block_queries(), width_, keys_ * (key_size_ + value_size_));
    return plan_;
  }

 private:
  void PlanProducts() {
    proto::TileKernelSpec plain;
    plain.set_columns(width_);
    *plain.mutable_b() = *plain.mutable_out() = panel_.ToProto();

    proto::TileKernelSpec scores = plain;
    PlanPrefetch(k_, key_size_, CeilDiv(block_keys_, tile_rows_), key_size_, scores,
                 *blocked_.mutable_scores());
    PlanScores(scores, *blocked_.mutable_scores());

    proto::TileKernelSpec values = plain;
    values.set_accumulates(true);
    values.set_rescales(true);
    PlanPrefetch(v_, value_size_, CeilDiv(value_size_, tile_rows_), block_keys_, values,
                 *blocked_.mutable_values());
    PlanProduct(read_v_.Transposed(), value_size_, EvenBlock(value_size_, tile_rows_, 1), values,
                *blocked_.mutable_values());

    if (problem_.has_score() || panel_.type != proto::F32 ||
        problem_.queries() < kFewestQueriesToMeasure)
      return;
    plain.set_exponentiates(true);
    PlanScores(plain, *blocked_.mutable_powers());
    blocked_.set_measured_offset(Reserve(plan_, kNoteBytes));
  }

  // With few queries, K and V come from memory as fast as they are used. The tiles read them out of
  // order, which a core's own prefetcher does not follow. So the rows of the next block are
  // prefetched, spread evenly over `tiles` tiles of this depth.
  void PlanPrefetch(const Matrix& matrix, int64_t columns, int64_t tiles, int64_t depth,
                    proto::TileKernelSpec& spec, proto::PanelProductPlan& plan) const {
    const int64_t bytes =
        BatchSize(problem_) * keys_ * (key_size_ * k_.width + value_size_ * v_.width);
    const bool streams =
        problem_.queries() <= kMostQueriesToStream && keys_ > block_keys_ && bytes > cpu_.l2_bytes;
    if (!streams || matrix.column_stride != 1) return;
    const int64_t lines = std::min(CeilDiv(block_keys_, tiles), kMostRowsAhead);
    spec.set_background_lines(lines);
    spec.set_background_stride(matrix.Offset(1, 0));
    plan.set_background_step(matrix.Offset(lines, 0));
    plan.set_background_round_step(
        CeilDiv(matrix.Offset(0, columns), CeilDiv(depth, kStepsPerRound)));
  }

  // A call may cover all `rows` of `a`, or any part of them that starts and ends at whole tiles.
  void PlanProduct(const Matrix& a, int64_t rows, int64_t tile_rows, proto::TileKernelSpec spec,
                   proto::PanelProductPlan& plan) {
    plan.set_tile_rows(tile_rows);
    plan.set_a_step(a.Offset(tile_rows, 0));
    plan.set_out_step(panel_.Offset(tile_rows, 0));
    *spec.mutable_a() = a.ToProto();
    spec.set_rows(tile_rows);
    if (rows >= tile_rows) plan.set_kernel(kernels_.Add(spec));
    spec.set_rows(rows % tile_rows);
    if (spec.rows() > 0) plan.set_edge_kernel(kernels_.Add(spec));
  }

  void PlanScores(proto::TileKernelSpec spec, proto::PanelProductPlan& plan) {
    if (!problem_.has_true_keys()) return PlanProduct(read_k_, keys_, tile_rows_, spec, plan);
    PlanProduct(read_k_, tile_rows_, tile_rows_, spec, plan);
    *spec.mutable_a() = read_k_.ToProto();
    for (int64_t rows = 1; rows < tile_rows_; rows *= 2) {
      spec.set_rows(rows);
      plan.add_short_kernels(kernels_.Add(spec));
    }
  }

  // Only the usual kind of matrix gets a kernel to move it into a panel, or back.
  std::string PlanMove(const Matrix& matrix, int64_t columns, bool fills) {
    if (panel_.type != proto::F32 || matrix.type != proto::F32 || matrix.column_stride != 1 ||
        columns < kPanelKernelLeastColumns) {
      return "";
    }
    proto::PanelKernelSpec spec;
    spec.set_fills(fills);
    spec.set_rows(width_);
    spec.set_columns(columns);
    spec.set_row_stride(matrix.row_stride);
    return kernels_.Add(spec);
  }

  // An input is staged where its queries' elements are not next to each other.
  void PlanScoreFunction(proto::ScalarFunction function) {
    for (proto::MatrixLayout& layout : *function.mutable_inputs()) {
      Matrix read = Matrix(layout).Transposed();
      proto::BlockedAttentionPlan::Input& input = *blocked_.add_inputs();
      *input.mutable_source() = read.ToProto();
      if (read.column_stride != 0 && read.column_stride != 1) {
        read = Matrix(read.type, read.row_stride == 0 ? 0 : width_, 1);
        input.set_staged_offset(Reserve(plan_, read.Offset(block_keys_ - 1, width_)));
      }
      layout = read.ToProto();
    }
    *blocked_.mutable_score() = kernels_.Add(function);
  }

  const proto::AttentionProblem& problem_;
  const proto::BlockedAttention& algorithm_;
  const CpuInfo& cpu_;
  Microkernels kernels_;
  proto::CpuAttentionPlan plan_;
  proto::BlockedAttentionPlan& blocked_ = *plan_.mutable_blocked();

  const int64_t keys_ = problem_.keys(), key_size_ = problem_.key_size(),
                value_size_ = problem_.value_size();
  const int64_t tile_rows_ = algorithm_.tile_rows(), width_ = algorithm_.tile_queries();
  const int64_t block_keys_ =
      std::min(keys_, EvenBlock(keys_, algorithm_.block_keys(), tile_rows_));
  const bool packs_ = algorithm_.pack_keys_and_values();
  const Matrix k_{problem_.k()}, v_{problem_.v()}, panel_{plan_.accumulator(), width_, 1};
  const Matrix read_k_ = packs_ ? Matrix(panel_.type, key_size_, 1) : k_;
  const Matrix read_v_ = packs_ ? Matrix::Padded(panel_.type, value_size_) : v_;
};

absl::Status Check(const proto::AttentionProblem& problem, const proto::BlockedAttention& algorithm,
                   const CpuInfo& cpu) {
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  const int64_t rows = algorithm.tile_rows();
  const int64_t columns = algorithm.tile_queries();
  if (std::min({rows, columns, algorithm.block_queries(), algorithm.block_keys()}) < 1) {
    return absl::InvalidArgumentError("the algorithm has an empty tile or block");
  }
  const ElementType accumulator = AccumulatorType(problem);
  GS_RETURN_IF_ERROR(CheckOuterProductTile(rows, columns, accumulator, cpu));
  if (!algorithm.pack_keys_and_values() &&
      (problem.k().type() != accumulator || problem.v().type() != accumulator)) {
    return absl::InvalidArgumentError("K and V must be packed, to widen their elements");
  }
  return absl::OkStatus();
}

class BlockedAttentions final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_blocked_attention();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    if (!problem.has_attention()) return {};
    return Search(problem.attention(), cpu_, threads_).List(exhaustive);
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_attention()) return WrongKindOfProblem();
    const proto::BlockedAttention& choice = algorithm.cpu().blocked_attention();
    GS_RETURN_IF_ERROR(Check(problem.attention(), choice, cpu_));
    proto::RoutinePlan routine;
    *routine.mutable_cpu_attention() = Planner(problem, choice, cpu_, sources).Run();
    routine.set_workspace_bytes(choice.threads() * routine.cpu_attention().scratch_bytes());
    return routine;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const auto& x = algorithm.cpu().blocked_attention();
    return absl::StrFormat(
        "blocked %dx%d queries=%d keys=%d%s%s", x.tile_rows(), x.tile_queries(), x.block_queries(),
        x.block_keys(), x.pack_keys_and_values() ? " packed K and V" : "", OnThreads(x.threads()));
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateBlockedAttentions(const CpuTarget& target) {
  return std::make_unique<BlockedAttentions>(target);
}

}  // namespace gemmsmith
