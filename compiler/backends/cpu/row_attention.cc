// Attention as two GEMMs around a softmax, on whole rows of scores for a few queries at a time.
// Vectors run along the keys or the head, so this is also the form for too few queries to fill one.

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/attention.h"
#include "compiler/backends/cpu/gemm_checks.h"
#include "compiler/backends/cpu/gemm_plan.h"
#include "compiler/backends/cpu/gemm_search.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

// A block of keys then takes some microseconds, beside which joining it to the others is little.
constexpr int64_t kBlockKeys = 256;
// With this many heads for each thread, none is idle for more than a quarter of the time.
constexpr int64_t kFewHeads = 4;
// A guess for each row of scores: its maximum and its sum are folded across lanes, and then a
// division waits for them.
constexpr double kRowCycles = 60;

Matrix ScoresMatrix(const proto::AttentionProblem& problem) {
  return Matrix::Padded(AccumulatorType(problem), problem.keys());
}

// The batch is there so that the loops know how much data passes through the caches.
proto::GemmProblem Product(const proto::AttentionProblem& problem, int64_t queries, const Matrix& a,
                           const Matrix& b, const Matrix& d) {
  proto::GemmProblem gemm;
  *gemm.mutable_batch() = problem.batch();
  gemm.set_m(queries);
  gemm.set_alpha(1);
  *gemm.mutable_a() = a.ToProto();
  *gemm.mutable_b() = b.ToProto();
  *gemm.mutable_d() = d.ToProto();
  return gemm;
}

proto::GemmProblem ScoresGemm(const proto::AttentionProblem& problem, int64_t queries) {
  proto::GemmProblem gemm = Product(problem, queries, Matrix(problem.q()),
                                    Matrix(problem.k()).Transposed(), ScoresMatrix(problem));
  gemm.set_n(problem.keys());
  gemm.set_k(problem.key_size());
  gemm.set_alpha(problem.scale());
  if (problem.has_score()) *gemm.mutable_epilogue() = problem.score();
  return gemm;
}

proto::GemmProblem ValuesGemm(const proto::AttentionProblem& problem, int64_t queries,
                              bool splits_keys) {
  const Matrix part = {AccumulatorType(problem), problem.value_size(), 1};
  proto::GemmProblem gemm = Product(problem, queries, ScoresMatrix(problem), Matrix(problem.v()),
                                    splits_keys ? part : Matrix(problem.o()));
  gemm.set_n(problem.value_size());
  gemm.set_k(problem.keys());
  return gemm;
}

class Search : public AttentionSearch {
 public:
  using AttentionSearch::AttentionSearch;

  Configurations List(bool exhaustive) const {
    // Its blocks of queries cannot be cut short, which matters once there are several vectors of
    // them.
    if (!problem_.query_limits().empty() && queries_ > lanes_) return {};
    Configurations list = Rows(RowsThatFit());
    if (DoubtsThreads(*list.cycles, threads_)) {
      proto::Algorithm other = list.algorithms.front();
      proto::RowAttention& rows = *other.mutable_cpu()->mutable_row_attention();
      rows.set_threads(OtherThreads(rows.threads(), threads_));
      list.algorithms.insert(list.algorithms.begin() + 1, other);
    }
    if (queries_ <= 2 * lanes_ && keys_ >= 2 * kBlockKeys && threads_ > 1 &&
        batch_ < kFewHeads * threads_) {
      const proto::Algorithm split = Rows(queries_, /*splits_keys=*/true).algorithms.front();
      list.algorithms.insert(list.algorithms.begin() + (batch_ % threads_ == 0 ? 1 : 0), split);
    }
    // Attention decomposed: each head's scores are stored whole between its two GEMMs.
    if (queries_ > RowsThatFit() && queries_ * keys_ * width_ <= cpu_.last_cache_bytes / threads_)
      list.algorithms.insert(list.algorithms.begin() + 1, Rows(queries_).algorithms.front());
    if (exhaustive) list.algorithms.push_back(Rows(CeilDiv(RowsThatFit(), 2)).algorithms.front());
    return list;
  }

 private:
  // The rows of scores that half of the second cache holds, or enough for one tile.
  int64_t RowsThatFit() const { return std::max<int64_t>(cpu_.l2_bytes / 2 / (keys_ * width_), 6); }

  // The best three ways to do one of the products.
  std::vector<EstimatedGemm> Products(const proto::GemmProblem& gemm, bool may_pack_a,
                                      bool depth_varies = false) const {
    std::vector<EstimatedGemm> list = RankGemms(gemm, cpu_, /*threads=*/1);
    std::erase_if(list, [&](const EstimatedGemm& entry) {
      return entry.algorithm.transposed() ||
             (depth_varies && entry.algorithm.form() != GeneratedGemm::OUTER_PRODUCT) ||
             (entry.algorithm.a() == GeneratedGemm::PACKED && !may_pack_a);
    });
    list.resize(std::min<size_t>(list.size(), 3));
    return list;
  }

  // The best choice first, and then those that differ from it in one product.
  Configurations Rows(int64_t most, bool splits_keys = false) const {
    const double scores_count = static_cast<double>(batch_) * queries_ * keys_;
    const int threads = UsefulThreads(scores_count * head_ / lanes_, threads_);
    // Each block reads all of K and V, so a few queries are parted only to give every thread some.
    const int64_t block = splits_keys ? most
                          : queries_ > 2 * lanes_
                              ? BlockQueries(most, /*unit=*/1, threads)
                              : std::min(most, CeilDiv(queries_, CeilDiv(threads, batch_)));
    const bool widens = problem_.q().type() != AccumulatorType(problem_);
    const std::vector<EstimatedGemm> scores =
        Products(ScoresGemm(problem_, block), widens || problem_.q().column_stride() != 1);
    const std::vector<EstimatedGemm> values =
        Products(ValuesGemm(problem_, block, splits_keys), /*may_pack_a=*/false,
                 splits_keys || problem_.has_true_keys());
    const double softmax = scores_count * (kSoftmaxCycles + 1) / lanes_ +
                           kRowCycles * static_cast<double>(batch_ * queries_);
    Configurations list = {.cycles =
                               (scores[0].cycles + values[0].cycles) * queries_ / block + softmax};
    const auto add = [&](const EstimatedGemm& first, const EstimatedGemm& second) {
      proto::RowAttention& rows =
          *list.algorithms.emplace_back().mutable_cpu()->mutable_row_attention();
      rows.set_block_queries(block);
      *rows.mutable_scores() = first.algorithm;
      *rows.mutable_values() = second.algorithm;
      rows.set_threads(threads);
      if (splits_keys) rows.set_block_keys(RoundUp(kBlockKeys, first.algorithm.tile_columns()));
    };
    for (size_t i = 0; i < std::max(scores.size(), values.size()); ++i) {
      if (i < scores.size()) add(scores[i], values[0]);
      if (i > 0 && i < values.size()) add(scores[0], values[i]);
    }
    return list;
  }
};

absl::Status Check(const proto::AttentionProblem& problem, const proto::RowAttention& algorithm,
                   const CpuInfo& cpu) {
  GS_RETURN_IF_ERROR(CheckThreads(algorithm.threads()));
  if (algorithm.block_queries() < 1) {
    return absl::InvalidArgumentError("the algorithm has an empty block");
  }
  if (algorithm.scores().transposed() || algorithm.values().transposed()) {
    return absl::InvalidArgumentError("the products of whole-row attention cannot be transposed");
  }
  // Packed blocks are known by their address, which all blocks of probabilities share.
  if (algorithm.values().a() != GeneratedGemm::IN_PLACE) {
    return absl::InvalidArgumentError("the probabilities must be read in place");
  }
  const bool splits_keys = algorithm.block_keys() != 0;
  if ((splits_keys || problem.has_true_keys()) &&
      algorithm.values().form() != GeneratedGemm::OUTER_PRODUCT) {
    return absl::InvalidArgumentError("dot products cannot run over a varying number of keys");
  }
  GS_RETURN_IF_ERROR(CheckGemmLoops(ScoresGemm(problem, 1), algorithm.scores(), cpu));
  if (algorithm.block_keys() < 0 ||
      algorithm.block_keys() % algorithm.scores().tile_columns() != 0) {
    return absl::InvalidArgumentError("a block of keys must hold whole tiles of scores");
  }
  return CheckGemmLoops(ValuesGemm(problem, 1, splits_keys), algorithm.values(), cpu);
}

// Returns the bytes of all the parts.
int64_t PlanParts(int64_t block_keys, proto::CpuAttentionPlan& plan) {
  const proto::AttentionProblem& problem = plan.problem();
  const int64_t numbers = plan.block_queries() * (problem.value_size() + 2);
  plan.mutable_rows()->set_block_keys(block_keys);
  plan.mutable_rows()->set_part_bytes(
      RoundUp(numbers * ByteWidth(plan.accumulator()), kCacheLineBytes));
  return BatchSize(problem) * CeilDiv(problem.queries(), plan.block_queries()) *
         CeilDiv(problem.keys(), block_keys) * plan.rows().part_bytes();
}

class RowAttentions final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_row_attention();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    if (!problem.has_attention()) return {};
    return Search(problem.attention(), cpu_, threads_).List(exhaustive);
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_attention()) return WrongKindOfProblem();
    const proto::AttentionProblem& attention = problem.attention();
    const proto::RowAttention& choice = algorithm.cpu().row_attention();
    GS_RETURN_IF_ERROR(Check(attention, choice, cpu_));
    Microkernels kernels(cpu_.vector_bytes, sources);
    proto::RoutinePlan routine;
    proto::CpuAttentionPlan& plan = *routine.mutable_cpu_attention() =
        PlanAttention(problem, choice.block_queries(), choice.threads());
    // The code of a dot product fixes its depth's last, partial vector, so no key can be skipped.
    const bool splits_keys = choice.block_keys() != 0;
    if (choice.values().form() != GeneratedGemm::OUTER_PRODUCT || splits_keys)
      plan.clear_key_limit_buffer();
    plan.set_scores_offset(Reserve(plan, ScoresMatrix(attention).Offset(plan.block_queries(), 0)));
    int64_t scores_bytes = 0;
    int64_t values_bytes = 0;
    for (int64_t queries : {plan.block_queries(), attention.queries() % plan.block_queries()}) {
      if (queries == 0) continue;
      proto::RowAttentionPlan::Products& products = *plan.mutable_rows()->add_products();
      *products.mutable_scores() =
          PlanGemmLoops(ScoresGemm(attention, queries), choice.scores(), cpu_, kernels);
      *products.mutable_values() = PlanGemmLoops(ValuesGemm(attention, queries, splits_keys),
                                                 choice.values(), cpu_, kernels);
      scores_bytes = std::max(scores_bytes, products.scores().scratch_bytes());
      values_bytes = std::max(values_bytes, products.values().scratch_bytes());
    }
    const int64_t scores_offset = Reserve(plan, scores_bytes);
    const int64_t values_offset = Reserve(plan, values_bytes);
    for (proto::RowAttentionPlan::Products& products : *plan.mutable_rows()->mutable_products()) {
      products.set_scores_offset(scores_offset);
      products.set_values_offset(values_offset);
    }
    proto::SoftmaxKernelSpec softmax;
    softmax.set_type(plan.accumulator());
    softmax.set_zero_masked_rows(attention.zero_masked_rows());
    softmax.set_keeps_totals(splits_keys);
    plan.set_softmax_kernel(kernels.Add(softmax));
    routine.set_workspace_bytes(choice.threads() * plan.scratch_bytes() +
                                (splits_keys ? PlanParts(choice.block_keys(), plan) : 0));
    return routine;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const auto& x = algorithm.cpu().row_attention();
    return absl::StrFormat("whole rows queries=%d%s, scores %s%s, values %s%s%s", x.block_queries(),
                           x.block_keys() == 0 ? "" : absl::StrFormat(" keys=%d", x.block_keys()),
                           DescribeTile(x.scores()), DescribePacking(x.scores()),
                           DescribeTile(x.values()), DescribePacking(x.values()),
                           OnThreads(x.threads()));
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateRowAttentions(const CpuTarget& target) {
  return std::make_unique<RowAttentions>(target);
}

}  // namespace gemmsmith
