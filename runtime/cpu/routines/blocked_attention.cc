// Attention with a running softmax. It works on the transposed scores, S^T = K.Q^T and
// O^T = V^T.P^T, in panels that are one register tile wide. Each query then has a lane of its own,
// so the softmax never adds across lanes, K and V can be read where they lie, and a head size such
// as 40 wastes no part of a vector.

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

// Multiplies rows of a matrix by a dense panel, into another.
class PanelProduct {
 public:
  PanelProduct() = default;

  // A call may cover all `rows`, or any part of them that starts and ends at whole tiles.
  PanelProduct(const Matrix& a, const Matrix& panel, int64_t rows, int64_t tile_rows, bool rescales,
               KernelTable& kernels)
      : kernels_(&kernels),
        tile_rows_(tile_rows),
        a_step_(a.Offset(tile_rows, 0)),
        out_step_(panel.Offset(tile_rows, 0)) {
    proto::TileKernelSpec spec;
    spec.set_columns(panel.row_stride);
    *spec.mutable_a() = a.ToProto();
    *spec.mutable_b() = *spec.mutable_out() = panel.ToProto();
    spec.set_accumulates(rescales);
    spec.set_rescales(rescales);
    spec.set_rows(tile_rows);
    if (rows >= tile_rows) whole_ = kernels.Add(spec);
    spec.set_rows(rows % tile_rows);
    if (spec.rows() > 0) edge_ = kernels.Add(spec);
  }

  // With `factors`, adds to `out` after multiplying each of its columns by one.
  void Run(const char* a, const char* panel, char* out, int64_t rows, int64_t depth,
           const void* factors = nullptr) const {
    TileArguments call = {.tiles = rows / tile_rows_,
                          .depth = depth,
                          .accumulate = factors != nullptr,
                          .a = {a, a_step_},
                          .b = {panel, 0},
                          .out = {out, out_step_},
                          .factors = factors};
    if (call.tiles > 0) kernels_->Get<TileKernel>(whole_)(&call);
    if (call.tiles * tile_rows_ == rows) return;
    call.a.first = a + call.tiles * a_step_;
    call.out.first = out + call.tiles * out_step_;
    call.tiles = 1;
    kernels_->Get<TileKernel>(edge_)(&call);
  }

 private:
  const KernelTable* kernels_ = nullptr;
  int64_t tile_rows_ = 1, a_step_ = 0, out_step_ = 0;
  int whole_ = 0, edge_ = 0;
};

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
        scale_(static_cast<Real>(problem.scale())),
        panel_(accumulator_, width_, 1),
        read_k_(packs_ ? Matrix(accumulator_, key_size_, 1) : k_),
        read_v_(packs_ ? Matrix::Padded(accumulator_, value_size_) : v_),
        scores_(read_k_, panel_, keys_, tile_rows_, /*rescales=*/false, kernels_),
        values_(read_v_.Transposed(), panel_, value_size_, EvenBlock(value_size_, tile_rows_, 1),
                /*rescales=*/true, kernels_) {
    proto::SoftmaxKernelSpec softmax;
    softmax.set_type(accumulator_);
    softmax.set_panel_columns(width_);
    softmax_ = kernels_.Add(softmax);
    if (problem.has_score()) PlanScoreFunction(problem.score());

    const int64_t panels = CeilDiv(block_queries_, width_);
    panel_bytes_ = RoundUp(panel_.Offset(key_size_ + value_size_ + kStateRows, 0), kCacheLineBytes);
    panels_offset_ = scratch_.Reserve(panels * panel_bytes_);
    limits_offset_ = scratch_.Reserve(panels * sizeof(int64_t));
    scores_offset_ = scratch_.Reserve(panel_.Offset(block_keys_, 0));
    if (packs_) {
      k_offset_ = scratch_.Reserve(read_k_.Offset(block_keys_, 0));
      v_offset_ = scratch_.Reserve(read_v_.Offset(block_keys_, 0));
    }
    PlanWorkspace();
  }

 private:
  static constexpr int64_t kStateRows = 3;  // As PanelSoftmaxKernel has them.

  // The queries of one register tile, and what is known of them so far. Each is a column.
  struct Panel {
    int64_t first;
    int64_t queries;
    int64_t& keys;  // How many it needs.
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
            .keys = reinterpret_cast<int64_t*>(block.scratch + limits_offset_)[index],
            .q = q,
            .o = q + key_size_ * width_,
            .state = q + (key_size_ + value_size_) * width_};
  }

  void RunBlock(const Block& block) const override {
    const int64_t panels = CeilDiv(block.queries, width_);
    int64_t needed = 0;
    for (int64_t index = 0; index < panels; ++index) {
      const Panel panel = PanelOf(block, index);
      Start(block, panel);
      needed = std::max(needed, panel.keys);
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
        if (key < panel.keys) Attend(block, panel, key, k, v);
      }
    }
    for (int64_t index = 0; index < panels; ++index) Finish(block, PanelOf(block, index));
  }

  void Start(const Block& block, const Panel& panel) const {
    const int64_t needed = KeysNeeded(block, panel.first, panel.queries);
    panel.keys = std::min(keys_, RoundUp(needed, tile_rows_));
    PackPanels(block.matrices[0] + q_.Offset(panel.first, 0), q_.Transposed(), Bytes(panel.q),
               panel_, /*panel_bytes=*/0, key_size_, panel.queries);
    if (const Real scale = scale_; scale != 1) {
      std::for_each(panel.q, panel.o, [=](Real& value) { value *= scale; });
    }
    std::fill_n(panel.state, width_, std::numeric_limits<Real>::lowest());
    std::fill_n(panel.state + width_, width_, 0);
  }

  void Attend(const Block& block, const Panel& panel, int64_t key, const char* k,
              const char* v) const {
    const int64_t count = std::min(block_keys_, panel.keys - key);
    char* scores = block.scratch + scores_offset_;
    scores_.Run(k, Bytes(panel.q), scores, count, key_size_);
    if (score_) {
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
    kernels_.Get<PanelSoftmaxKernel>(softmax_)(scores, count, panel.state);
    values_.Run(v, scores, Bytes(panel.o), value_size_, count,
                key == 0 ? nullptr : panel.state + 2 * width_);
  }

  void Finish(const Block& block, const Panel& panel) const {
    Real* __restrict factors = panel.state + width_;
    for (int64_t c = 0; c < width_; ++c) {
      factors[c] = factors[c] == 0 && zero_masked_rows_ ? 0 : 1 / factors[c];
    }
    for (int64_t row = 0; row < value_size_; ++row) {
      Real* __restrict sums = panel.o + row * width_;
      for (int64_t c = 0; c < width_; ++c) sums[c] *= factors[c];
    }
    CopyMatrix(Bytes(panel.o), panel_.Transposed(),
               block.matrices.back() + o_.Offset(panel.first, 0), o_, panel.queries, value_size_);
  }

  int64_t tile_rows_;
  int64_t width_;  // Of a panel.
  int64_t block_keys_;
  bool packs_, zero_masked_rows_;
  Real scale_;
  Matrix panel_, read_k_, read_v_;
  PanelProduct scores_, values_;
  int softmax_ = 0;
  std::optional<Epilogue> score_;
  std::vector<Input> inputs_;
  int64_t panel_bytes_ = 0;
  int64_t panels_offset_ = 0, limits_offset_ = 0, scores_offset_ = 0, k_offset_ = 0, v_offset_ = 0;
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
