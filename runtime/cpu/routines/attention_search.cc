// Which algorithms are worth trying for attention, ranked by a rough count of cycles.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/gemm_search.h"

namespace gemmsmith {
namespace {

using proto::CpuAlgorithm;
using proto::GeneratedGemm;

// For one vector of scores: its maximum, exponential and sum.
constexpr double kSoftmaxCycles = 7;

// To transpose and scale one element of Q or O.
constexpr double kTransposeCycles = 0.9;

// Addresses this far apart share a set of the first cache.
constexpr int64_t kCacheWayBytes = 4096;

constexpr int64_t kTasksPerThread = 4;

struct Estimated {
  CpuAlgorithm algorithm;
  double cycles = 0;
};

class Search {
 public:
  Search(const proto::AttentionProblem& problem, const CpuInfo& cpu, int threads)
      : problem_(problem),
        cpu_(cpu),
        threads_(threads),
        width_(ByteWidth(AccumulatorType(problem))),
        lanes_(cpu.vector_bytes / width_),
        batch_(BatchSize(problem)),
        queries_(problem.queries()),
        keys_(problem.keys()),
        head_(problem.key_size() + problem.value_size()) {}

  std::vector<CpuAlgorithm> Candidates(bool exhaustive) const {
    std::vector<Estimated> tiles;
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(CeilDiv(queries_, lanes_), 4);
         ++vectors) {
      tiles.push_back(Blocked(vectors));
    }
    std::ranges::stable_sort(tiles, {}, &Estimated::cycles);
    const std::vector<Estimated> rows = Rows(RowsThatFit());
    const bool blocked_leads = tiles[0].cycles <= rows[0].cycles;
    const Estimated& best = blocked_leads ? tiles[0] : rows[0];

    std::vector<CpuAlgorithm> list = {best.algorithm, (blocked_leads ? rows : tiles)[0].algorithm};
    if (UsefulThreads(best.cycles / 20, threads_ + 1) <= threads_) {
      list.push_back(WithOtherThreads(best.algorithm));
    }
    const double limit = (exhaustive ? 4 : 1.3) * best.cycles;
    for (size_t i = 0; i < tiles.size() && tiles[i].cycles <= limit; ++i) {
      if (i == 0 || exhaustive) {
        AddVariants(tiles[i].algorithm, exhaustive, list);
      } else if (i == 1) {
        list.push_back(tiles[i].algorithm);
      }
    }
    if (exhaustive || !blocked_leads) {
      for (const Estimated& variant : rows) list.push_back(variant.algorithm);
    }
    if (exhaustive) list.push_back(Rows(CeilDiv(RowsThatFit(), 2))[0].algorithm);
    return list;
  }

 private:
  // At most `most` queries, and few enough that every thread has some tasks.
  int64_t BlockQueries(int64_t most, int64_t unit, int threads) const {
    const int64_t blocks = threads == 1 ? 1 : CeilDiv(threads * kTasksPerThread, batch_);
    return std::min(queries_, EvenBlock(queries_, std::min(most, CeilDiv(queries_, blocks)), unit));
  }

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
    proto::BlockedAttention& blocked = *estimated.algorithm.mutable_blocked_attention();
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

  void AddVariants(const CpuAlgorithm& algorithm, bool exhaustive,
                   std::vector<CpuAlgorithm>& list) const {
    const proto::BlockedAttention& base = algorithm.blocked_attention();
    for (double query_scale : {1.0, 0.5, 2.0}) {
      for (double key_scale : {1.0, 0.5, 2.0}) {
        for (bool flips : {false, true}) {
          const int changes = (query_scale != 1) + (key_scale != 1) + flips;
          if ((changes > 1 && !exhaustive) || (flips && MustPack())) continue;
          const auto scaled = [](int64_t block, double scale, int64_t extent, int64_t unit) {
            return std::min(extent, RoundUp(std::max<int64_t>(block * scale, 1), unit));
          };
          auto& variant = *list.emplace_back(algorithm).mutable_blocked_attention();
          variant.set_block_queries(
              scaled(base.block_queries(), query_scale, queries_, base.tile_queries()));
          variant.set_block_keys(scaled(base.block_keys(), key_scale, keys_, base.tile_rows()));
          variant.set_pack_keys_and_values(base.pack_keys_and_values() != flips);
        }
      }
    }
  }

  // The rows of scores that half of the second cache holds, or enough for one tile.
  int64_t RowsThatFit() const { return std::max<int64_t>(cpu_.l2_bytes / 2 / (keys_ * width_), 6); }

  // The best three ways to do one of the products.
  std::vector<EstimatedGemm> Products(const proto::GemmProblem& gemm, bool may_pack_a) const {
    std::vector<EstimatedGemm> list = RankGemms(gemm, cpu_, /*threads=*/1);
    std::erase_if(list, [&](const EstimatedGemm& entry) {
      return entry.algorithm.transposed() ||
             (entry.algorithm.a() == GeneratedGemm::PACKED && !may_pack_a);
    });
    list.resize(std::min<size_t>(list.size(), 3));
    return list;
  }

  // The best choice first, and then those that differ from it in one product.
  std::vector<Estimated> Rows(int64_t most) const {
    const double scores_count = static_cast<double>(batch_) * queries_ * keys_;
    const int threads = UsefulThreads(scores_count * head_ / lanes_, threads_);
    // Each block reads all of K and V, so a few queries are parted only to give every thread some.
    const int64_t block = queries_ > 2 * lanes_
                              ? BlockQueries(most, /*unit=*/1, threads)
                              : std::min(most, CeilDiv(queries_, CeilDiv(threads, batch_)));
    const bool widens = problem_.q().type() != AccumulatorType(problem_);
    const std::vector<EstimatedGemm> scores =
        Products(ScoresGemm(problem_, block), widens || problem_.q().column_stride() != 1);
    const std::vector<EstimatedGemm> values =
        Products(ValuesGemm(problem_, block), /*may_pack_a=*/false);
    const double softmax = scores_count * (kSoftmaxCycles + 1) / lanes_ +
                           60.0 * static_cast<double>(batch_ * queries_);
    std::vector<Estimated> list;
    const auto add = [&](const EstimatedGemm& first, const EstimatedGemm& second) {
      Estimated& estimated = list.emplace_back();
      estimated.cycles = (first.cycles + second.cycles) * queries_ / block + softmax;
      proto::RowAttention& rows = *estimated.algorithm.mutable_row_attention();
      rows.set_block_queries(block);
      *rows.mutable_scores() = first.algorithm;
      *rows.mutable_values() = second.algorithm;
      rows.set_threads(threads);
    };
    for (size_t i = 0; i < std::max(scores.size(), values.size()); ++i) {
      if (i < scores.size()) add(scores[i], values[0]);
      if (i > 0 && i < values.size()) add(scores[0], values[i]);
    }
    return list;
  }

  CpuAlgorithm WithOtherThreads(CpuAlgorithm algorithm) const {
    const auto change = [&](auto& choice) {
      choice.set_threads(OtherThreads(choice.threads(), threads_));
    };
    if (algorithm.has_row_attention()) {
      change(*algorithm.mutable_row_attention());
    } else {
      change(*algorithm.mutable_blocked_attention());
    }
    return algorithm;
  }

  const proto::AttentionProblem& problem_;
  const CpuInfo& cpu_;
  int threads_;
  int64_t width_, lanes_, batch_, queries_, keys_;
  int64_t head_;  // The sizes of a key and a value together.
};

}  // namespace

std::vector<CpuAlgorithm> AttentionCandidates(const proto::AttentionProblem& problem,
                                              const CpuInfo& cpu, int threads, bool exhaustive) {
  return Search(problem, cpu, threads).Candidates(exhaustive);
}

}  // namespace gemmsmith
