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
#include <vector>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/magnitudes.h"
#include "runtime/cpu/routines/panels.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

// With terms from 2^-64 to 2^64, values in this range give products that are normal numbers, and
// sums that are finite.
constexpr float kLargestPower = 64;
constexpr float kLeastValue = 0x1p-60;
constexpr float kLargestSumOfValues = 0x1p60;

template <typename Real>
class BlockedAttention final : public AttentionRoutine {
 public:
  BlockedAttention(const proto::CpuAttentionPlan& plan, Symbols& symbols)
      : AttentionRoutine(plan),
        scores_(blocked_.scores(), symbols),
        powers_(blocked_.powers(), symbols),
        values_(blocked_.values(), symbols),
        queries_in_(q_, key_size_, panel_, symbols.Get<PanelKernel>(blocked_.fill_kernel())),
        results_out_(o_, value_size_, panel_, symbols.Get<PanelKernel>(blocked_.empty_kernel())),
        softmax_(symbols.Get<PanelSoftmaxKernel>(plan.softmax_kernel())),
        score_(blocked_.score(), symbols) {
    for (const auto& input : blocked_.inputs()) input_sources_.emplace_back(input.source());
  }

 private:
  struct Progress {
    int64_t end;  // Of the keys that the panel needs.
    int32_t start;
    bool bounded;  // Whether its scores are exponentiated as they are.
  };
  static_assert(sizeof(Progress) == kPanelProgressBytes);

  // The K and V that a thread measured last.
  struct Measured {
    const char* keys = nullptr;
    const char* values = nullptr;
    float longest_key = 0;  // Infinite if the values are out of range.
  };
  static_assert(sizeof(Measured) <= kNoteBytes);

  // The queries of one register tile, and what is known of them so far. Each is a column.
  struct Panel {
    int64_t first;
    int64_t queries;
    Progress& progress;
    Real* q;
    Real* o;
    Real* state;
  };

  static char* Bytes(Real* values) { return reinterpret_cast<char*>(values); }

  Panel PanelOf(const Block& block, int64_t index) const {
    auto* q = reinterpret_cast<Real*>(block.scratch + blocked_.panels_offset() +
                                      index * blocked_.panel_bytes());
    return {
        .first = block.first + index * width_,
        .queries = std::min(width_, block.queries - index * width_),
        .progress = reinterpret_cast<Progress*>(block.scratch + blocked_.progress_offset())[index],
        .q = q,
        .o = q + key_size_ * width_,
        .state = q + (key_size_ + value_size_) * width_};
  }

  void ResetScratch(char* scratch) const override {
    if (blocked_.has_powers()) new (scratch + blocked_.measured_offset()) Measured;
  }

  void RunBlock(const Block& block) const override {
    const int64_t panels = CeilDiv(block.queries, width_);
    const int64_t tile = blocked_.blocking().tile_rows();
    int64_t start = block.keys;
    int64_t needed = 0;
    for (int64_t index = 0; index < panels; ++index) {
      const Panel panel = PanelOf(block, index);
      const Stretch keys = KeysNeeded(block, panel.first, panel.queries);
      panel.progress.start = static_cast<int32_t>(keys.first / tile * tile);
      panel.progress.end = std::min(block.keys, RoundUp(keys.end(), tile));
      start = std::min<int64_t>(start, panel.progress.start);
      needed = std::max(needed, panel.progress.end);
    }
    // The blocks of keys are the same for any queries, so that the bits do not depend on the
    // threads.
    for (int64_t key = start / block_keys_ * block_keys_; key < needed; key += block_keys_) {
      const char* k = block.matrices[1] + k_.Offset(key, 0);
      const char* v = block.matrices[2] + v_.Offset(key, 0);
      if (blocked_.blocking().pack_keys_and_values()) {
        const int64_t count = std::min(block_keys_, needed - key);
        CopyMatrix(k, k_, block.scratch + blocked_.k_offset(), read_k_, count, key_size_);
        CopyMatrix(v, v_, block.scratch + blocked_.v_offset(), read_v_, count, value_size_);
        k = block.scratch + blocked_.k_offset();
        v = block.scratch + blocked_.v_offset();
      }
      for (int64_t index = 0; index < panels; ++index) {
        const Panel panel = PanelOf(block, index);
        const int64_t first = std::max<int64_t>(key, panel.progress.start);
        const int64_t end = std::min(key + block_keys_, panel.progress.end);
        if (first >= end) continue;
        if (first == panel.progress.start) Start(block, panel);
        Attend(block, panel, {first, end - first}, k + read_k_.Offset(first - key, 0),
               v + read_v_.Offset(first - key, 0));
        if (end == panel.progress.end) Finish(block, panel);
      }
    }
  }

  // Infinite if the values are out of range.
  float LongestKey(const Block& block) const {
    auto& measured = *reinterpret_cast<Measured*>(block.scratch + blocked_.measured_offset());
    if (measured.keys == block.matrices[1] && measured.values == block.matrices[2]) {
      return measured.longest_key;
    }
    measured = {block.matrices[1], block.matrices[2], INFINITY};
    const Magnitudes values = MagnitudesOf(block.matrices[2], v_, block.keys, value_size_);
    if (values.least >= kLeastValue &&
        values.longest_row * static_cast<float>(block.keys) <= kLargestSumOfValues) {
      measured.longest_key = MagnitudesOf(block.matrices[1], k_, block.keys, key_size_).longest_row;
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
    Fill(block, panel, problem_.scale() * std::numbers::log2e);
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
    panel.progress.bounded = blocked_.has_powers() && FillBounded(block, panel);
    if (!panel.progress.bounded) Fill(block, panel, problem_.scale());
    std::fill_n(panel.state, width_, std::numeric_limits<Real>::lowest());
    std::fill_n(panel.state + width_, width_, 0);
    std::fill_n(panel.state + 2 * width_, width_, 1);
  }

  void Attend(const Block& block, const Panel& panel, const Stretch& keys, const char* k,
              const char* v) const {
    const auto [key, count] = keys;
    char* scores = block.scratch + plan_.scores_offset();
    const int64_t next = key + count < block.keys ? key + count : key;
    const char* next_k = block.matrices[1] + k_.Offset(next, 0);
    const char* next_v = block.matrices[2] + v_.Offset(next, 0);
    if (panel.progress.bounded) {
      powers_.Run(k, Bytes(panel.q), scores, count, key_size_, next_k, panel.state + width_);
    } else {
      scores_.Run(k, Bytes(panel.q), scores, count, key_size_, next_k);
      if (score_) ApplyScoreFunction(block, panel, key, count, scores);
      softmax_(scores, count, panel.state);
    }
    values_.Run(v, scores, Bytes(panel.o), value_size_, count, next_v, panel.state + 2 * width_,
                /*adds=*/key > panel.progress.start);
  }

  void ApplyScoreFunction(const Block& block, const Panel& panel, int64_t key, int64_t count,
                          char* scores) const {
    Pointers inputs;
    for (int i = 0; i < blocked_.inputs_size(); ++i) {
      const Matrix& layout = input_sources_[i];
      char* source =
          block.matrices[plan_.first_input_buffer() + i] + layout.Offset(key, panel.first);
      const bool staged = blocked_.inputs(i).has_staged_offset();
      inputs.push_back(staged ? block.scratch + blocked_.inputs(i).staged_offset() : source);
      if (!staged) continue;
      CopyMatrix(source, layout, inputs.back(), score_.inputs()[i],
                 layout.row_stride == 0 ? 1 : count, panel.queries);
    }
    score_.Apply(scores, width_, scores, width_, {.rows = count, .columns = panel.queries},
                 inputs.data());
  }

  void Finish(const Block& block, const Panel& panel) const {
    Real* __restrict factors = panel.state + width_;
    for (int64_t c = 0; c < width_; ++c) {
      factors[c] = factors[c] == 0 && problem_.zero_masked_rows() ? 0 : 1 / factors[c];
    }
    results_out_.Empty(panel.o, factors, block.matrices.back() + o_.Offset(panel.first, 0),
                       panel.queries);
  }

  const proto::BlockedAttentionPlan& blocked_ = plan_.blocked();
  int64_t width_ = blocked_.blocking().tile_queries();  // Of a panel.
  int64_t block_keys_ = blocked_.blocking().block_keys();
  Matrix panel_{plan_.accumulator(), width_, 1}, read_k_{blocked_.read_k()},
      read_v_{blocked_.read_v()};
  PanelProduct scores_, powers_, values_;
  PanelMover<Real> queries_in_, results_out_;
  PanelSoftmaxKernel softmax_;
  ElementwiseFunction score_;
  std::vector<Matrix> input_sources_;
};

}  // namespace

std::unique_ptr<Routine> LoadBlockedAttention(const proto::CpuAttentionPlan& plan,
                                              Symbols& symbols) {
  if (plan.accumulator() == proto::F64)
    return std::make_unique<BlockedAttention<double>>(plan, symbols);
  return std::make_unique<BlockedAttention<float>>(plan, symbols);
}

}  // namespace gemmsmith
