// Attention with a running softmax. It works on the transposed scores, S^T = K.Q^T and
// O^T = V^T.P^T, in panels that are one register tile wide. Each query then has a lane of its own,
// so the softmax never adds across lanes, K and V can be read where they lie, and a head size such
// as 40 wastes no part of a vector.
//
// Subtracting the maximum only keeps exp in range. Where the norms of Q and K show that it is in
// range anyway, the tiles of the first product exponentiate their own sums, and nothing is
// rescaled.

#include <algorithm>
#include <cmath>
#include <limits>
#include <new>
#include <numbers>
#include <optional>
#include <type_traits>
#include <vector>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/cpu/routines/panels.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

// With terms from 2^-64 to 2^64, values in this range give products that are normal numbers, and
// sums that are finite.
constexpr float kLargestPower = 64;
constexpr float kLeastValue = 0x1p-60;
constexpr float kLargestSumOfValues = 0x1p60;

// Measuring a key and its value costs about as much as 100 queries gain.
constexpr int64_t kFewestQueriesToMeasure = 160;

template <typename Real>
class BlockedAttention final : public AttentionRoutine {
 public:
  BlockedAttention(const proto::AttentionProblem& problem, const proto::BlockedAttention& algorithm,
                   const CpuInfo& cpu)
      : AttentionRoutine(problem, algorithm.block_queries(), algorithm.threads(), cpu),
        tile_rows_(algorithm.tile_rows()),
        width_(algorithm.tile_queries()),
        block_keys_(std::min(keys_, EvenBlock(keys_, algorithm.block_keys(), tile_rows_))),
        packs_(algorithm.pack_keys_and_values()),
        zero_masked_rows_(problem.zero_masked_rows()),
        scale_(problem.scale()),
        panel_(accumulator_, width_, 1),
        read_k_(packs_ ? Matrix(accumulator_, key_size_, 1) : k_),
        read_v_(packs_ ? Matrix::Padded(accumulator_, value_size_) : v_),
        streams_(Streams(problem, cpu)),
        scores_(read_k_, panel_, keys_, tile_rows_, Ending::kStores,
                Ahead(k_, key_size_, CeilDiv(block_keys_, tile_rows_), key_size_), kernels_),
        values_(read_v_.Transposed(), panel_, value_size_, EvenBlock(value_size_, tile_rows_, 1),
                Ending::kRescalesAndAdds,
                Ahead(v_, value_size_, CeilDiv(value_size_, tile_rows_), block_keys_), kernels_),
        queries_in_(q_, key_size_, width_, /*fills=*/true, kernels_),
        results_out_(o_, value_size_, width_, /*fills=*/false, kernels_) {
    proto::SoftmaxKernelSpec softmax;
    softmax.set_type(accumulator_);
    softmax.set_panel_columns(width_);
    softmax_ = kernels_.Add(softmax);
    if (problem.has_score()) {
      PlanScoreFunction(problem.score());
    } else if (std::is_same_v<Real, float> && queries_ >= kFewestQueriesToMeasure) {
      powers_.emplace(read_k_, panel_, keys_, tile_rows_, Ending::kExponentiates,
                      /*ahead=*/std::nullopt, kernels_);
      measured_offset_ = scratch_.Reserve(sizeof(Measured));
    }

    const int64_t panels = CeilDiv(block_queries_, width_);
    panel_bytes_ = RoundUp(panel_.Offset(key_size_ + value_size_ + kStateRows, 0), kCacheLineBytes);
    panels_offset_ = scratch_.Reserve(panels * panel_bytes_);
    plans_offset_ = scratch_.Reserve(panels * sizeof(Plan));
    scores_offset_ = scratch_.Reserve(panel_.Offset(block_keys_, 0));
    if (packs_) {
      k_offset_ = scratch_.Reserve(read_k_.Offset(block_keys_, 0));
      v_offset_ = scratch_.Reserve(read_v_.Offset(block_keys_, 0));
    }
    AllowCuts(width_);
    PlanWorkspace();
  }

 private:
  using Ending = PanelProduct::Ending;

  static constexpr int64_t kStateRows = 3;  // As PanelSoftmaxKernel has them.

  struct Plan {
    int64_t keys;  // How many the panel needs.
    bool bounded;  // Whether its scores are exponentiated as they are.
  };

  // The K and V that a thread measured last.
  struct Measured {
    const char* keys = nullptr;
    const char* values = nullptr;
    float longest_key = 0;  // Infinite if the values are out of range.
  };

  // The queries of one register tile, and what is known of them so far. Each is a column.
  struct Panel {
    int64_t first;
    int64_t queries;
    Plan& plan;
    Real* q;
    Real* o;
    Real* state;
  };

  // An input of the score function, as keys x queries.
  struct Input {
    Matrix source;
    std::optional<Matrix> staged;  // Where the queries' elements are not next to each other.
    int64_t offset = 0;
  };

  static char* Bytes(Real* values) { return reinterpret_cast<char*>(values); }

  // With few queries, K and V come from memory as fast as they are used. The tiles read them out of
  // order, which a core's own prefetcher does not follow.
  bool Streams(const proto::AttentionProblem& problem, const CpuInfo& cpu) const {
    const int64_t bytes =
        BatchSize(problem) * keys_ * (key_size_ * k_.width + value_size_ * v_.width);
    return queries_ <= kMostQueriesToStream && keys_ > block_keys_ && bytes > cpu.l2_bytes;
  }

  std::optional<PanelProduct::Ahead> Ahead(const Matrix& matrix, int64_t columns, int64_t tiles,
                                           int64_t depth) const {
    if (!streams_ || matrix.column_stride != 1) return std::nullopt;
    return PanelProduct::Ahead{matrix, block_keys_, columns, tiles, depth};
  }

  void PlanScoreFunction(proto::ScalarFunction function) {
    for (proto::MatrixLayout& layout : *function.mutable_inputs()) {
      Input& input = inputs_.emplace_back(Input{.source = Matrix(layout).Transposed()});
      if (input.source.column_stride != 0 && input.source.column_stride != 1) {
        input.staged = Matrix(layout.type(), input.source.row_stride == 0 ? 0 : width_, 1);
        input.offset = scratch_.Reserve(input.staged->Offset(block_keys_ - 1, width_));
      }
      layout = input.staged.value_or(input.source).ToProto();
    }
    score_.emplace(function, kernels_);
  }

  Panel PanelOf(const Block& block, int64_t index) const {
    auto* q = reinterpret_cast<Real*>(block.scratch + panels_offset_ + index * panel_bytes_);
    return {.first = block.first + index * width_,
            .queries = std::min(width_, block.queries - index * width_),
            .plan = reinterpret_cast<Plan*>(block.scratch + plans_offset_)[index],
            .q = q,
            .o = q + key_size_ * width_,
            .state = q + (key_size_ + value_size_) * width_};
  }

  void ResetScratch(char* scratch) const override {
    if (powers_) new (scratch + measured_offset_) Measured;
  }

  void RunBlock(const Block& block) const override {
    const int64_t panels = CeilDiv(block.queries, width_);
    int64_t needed = 0;
    for (int64_t index = 0; index < panels; ++index) {
      const Panel panel = PanelOf(block, index);
      const int64_t keys = RoundUp(KeysNeeded(block, panel.first, panel.queries), tile_rows_);
      panel.plan.keys = std::min(keys_, keys);
      needed = std::max(needed, panel.plan.keys);
    }
    for (int64_t key = 0; key < needed; key += block_keys_) {
      const char* k = block.matrices[1] + k_.Offset(key, 0);
      const char* v = block.matrices[2] + v_.Offset(key, 0);
      if (packs_) {
        const int64_t count = std::min(block_keys_, needed - key);
        CopyMatrix(k, k_, block.scratch + k_offset_, read_k_, count, key_size_);
        CopyMatrix(v, v_, block.scratch + v_offset_, read_v_, count, value_size_);
        k = block.scratch + k_offset_;
        v = block.scratch + v_offset_;
      }
      for (int64_t index = 0; index < panels; ++index) {
        const Panel panel = PanelOf(block, index);
        if (key >= panel.plan.keys) continue;
        if (key == 0) Start(block, panel);
        Attend(block, panel, key, k, v);
        if (key + block_keys_ >= panel.plan.keys) Finish(block, panel);
      }
    }
  }

  // Infinite if the values are out of range.
  float LongestKey(const Block& block) const {
    auto& measured = *reinterpret_cast<Measured*>(block.scratch + measured_offset_);
    if (measured.keys == block.matrices[1] && measured.values == block.matrices[2]) {
      return measured.longest_key;
    }
    measured = {block.matrices[1], block.matrices[2], INFINITY};
    const Magnitudes values = MagnitudesOf(block.matrices[2], v_, keys_, value_size_);
    if (values.least >= kLeastValue &&
        values.longest_row * static_cast<float>(keys_) <= kLargestSumOfValues) {
      measured.longest_key = MagnitudesOf(block.matrices[1], k_, keys_, key_size_).longest_row;
    }
    return measured.longest_key;
  }

  // Returns whether the scores are now powers of two that are in range. None exceeds the product of
  // its query's length and its key's.
  bool FillBounded(const Block& block, const Panel& panel) const {
    // A length that has underflowed was less than this.
    constexpr double kShort = 0x1p-50;
    const double longest_query = kLargestPower / (LongestKey(block) + kShort) - kShort;
    if (longest_query <= 0) return false;
    Fill(block, panel, scale_ * std::numbers::log2e);
    const auto limit = static_cast<Real>(longest_query * longest_query);
    return std::all_of(panel.state, panel.state + width_, [=](Real sum) { return sum <= limit; });
  }

  // Leaves each query's squared length in the first row of the state.
  void Fill(const Block& block, const Panel& panel, double scale) const {
    Real* factors = panel.state + width_;
    std::fill_n(factors, width_, static_cast<Real>(scale));
    queries_in_.Fill(block.matrices[0] + q_.Offset(panel.first, 0), panel.queries, panel.q, factors,
                     panel.state);
  }

  void Start(const Block& block, const Panel& panel) const {
    panel.plan.bounded = powers_ && FillBounded(block, panel);
    if (!panel.plan.bounded) Fill(block, panel, scale_);
    std::fill_n(panel.state, width_, std::numeric_limits<Real>::lowest());
    std::fill_n(panel.state + width_, width_, 0);
    std::fill_n(panel.state + 2 * width_, width_, 1);
  }

  void Attend(const Block& block, const Panel& panel, int64_t key, const char* k,
              const char* v) const {
    const int64_t count = std::min(block_keys_, panel.plan.keys - key);
    char* scores = block.scratch + scores_offset_;
    const int64_t next = key + count < keys_ ? key + count : key;
    const char* next_k = block.matrices[1] + k_.Offset(next, 0);
    const char* next_v = block.matrices[2] + v_.Offset(next, 0);
    if (panel.plan.bounded) {
      powers_->Run(k, Bytes(panel.q), scores, count, key_size_, next_k, panel.state + width_);
    } else {
      scores_.Run(k, Bytes(panel.q), scores, count, key_size_, next_k);
      if (score_) ApplyScoreFunction(block, panel, key, count, scores);
      kernels_.Get<PanelSoftmaxKernel>(softmax_)(scores, count, panel.state);
    }
    values_.Run(v, scores, Bytes(panel.o), value_size_, count, next_v, panel.state + 2 * width_,
                /*adds=*/key > 0);
  }

  void ApplyScoreFunction(const Block& block, const Panel& panel, int64_t key, int64_t count,
                          char* scores) const {
    Pointers inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Input& input = inputs_[i];
      char* source = block.matrices[inputs_index_ + i] + input.source.Offset(key, panel.first);
      inputs.push_back(input.staged ? block.scratch + input.offset : source);
      if (!input.staged) continue;
      CopyMatrix(source, input.source, inputs.back(), *input.staged,
                 input.source.row_stride == 0 ? 1 : count, panel.queries);
    }
    score_->Apply(scores, width_, scores, width_, {.rows = count, .columns = panel.queries},
                  inputs.data());
  }

  void Finish(const Block& block, const Panel& panel) const {
    Real* __restrict factors = panel.state + width_;
    for (int64_t c = 0; c < width_; ++c) {
      factors[c] = factors[c] == 0 && zero_masked_rows_ ? 0 : 1 / factors[c];
    }
    results_out_.Empty(panel.o, factors, block.matrices.back() + o_.Offset(panel.first, 0),
                       panel.queries);
  }

  int64_t tile_rows_;
  int64_t width_;  // Of a panel.
  int64_t block_keys_;
  bool packs_, zero_masked_rows_;
  double scale_;
  Matrix panel_, read_k_, read_v_;
  bool streams_;
  PanelProduct scores_, values_;
  PanelMover<Real> queries_in_, results_out_;
  std::optional<PanelProduct> powers_;
  int softmax_ = 0;
  std::optional<Epilogue> score_;
  std::vector<Input> inputs_;
  int64_t panel_bytes_ = 0;
  int64_t panels_offset_ = 0, plans_offset_ = 0, measured_offset_ = 0;
  int64_t scores_offset_ = 0, k_offset_ = 0, v_offset_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateBlockedAttention(
    const proto::AttentionProblem& problem, const proto::BlockedAttention& algorithm,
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
  if (accumulator == proto::F64) {
    return std::make_unique<BlockedAttention<double>>(problem, algorithm, cpu);
  }
  return std::make_unique<BlockedAttention<float>>(problem, algorithm, cpu);
}

}  // namespace gemmsmith
