// Attention as two GEMMs around a softmax, on whole rows of scores for a few queries at a time.
// Vectors run along the keys or the head, so this is also the form for too few queries to fill one.

#include <algorithm>
#include <array>
#include <optional>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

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

class RowAttention final : public AttentionRoutine {
 public:
  RowAttention(const proto::AttentionProblem& problem, const proto::RowAttention& algorithm,
               const CpuInfo& cpu)
      : AttentionRoutine(problem, algorithm.block_queries(), algorithm.threads(), cpu),
        scores_(ScoresMatrix(problem)),
        scores_offset_(scratch_.Reserve(scores_.Offset(block_queries_, 0))),
        skips_(algorithm.values().form() == GeneratedGemm::OUTER_PRODUCT) {
    for (const proto::MatrixLayout& input : problem.score().inputs()) inputs_.emplace_back(input);
    for (int64_t queries : {block_queries_, queries_ % block_queries_}) {
      if (queries == 0) continue;
      Products& made = products_.emplace_back(
          Products{GemmLoops(ScoresGemm(problem, queries), algorithm.scores(), cpu, kernels_),
                   GemmLoops(ValuesGemm(problem, queries), algorithm.values(), cpu, kernels_)});
      made.scores_offset = scratch_.Reserve(made.scores.scratch_bytes());
      made.values_offset = scratch_.Reserve(made.values.scratch_bytes());
    }
    proto::SoftmaxKernelSpec softmax;
    softmax.set_type(accumulator_);
    softmax.set_zero_masked_rows(problem.zero_masked_rows());
    softmax_ = kernels_.Add(softmax);
    PlanWorkspace();
  }

 private:
  struct Products {
    GemmLoops scores;
    GemmLoops values;
    int64_t scores_offset = 0;
    int64_t values_offset = 0;
  };

  void ResetScratch(char* scratch) const override {
    for (const Products& products : products_) {
      products.scores.ResetScratch(scratch + products.scores_offset);
      products.values.ResetScratch(scratch + products.values_offset);
    }
  }

  void RunBlock(const Block& block) const override {
    const Products& products = products_[block.queries == block_queries_ ? 0 : 1];
    const int64_t needed = skips_ ? KeysNeeded(block, block.first, block.queries) : keys_;
    const int64_t keys = std::min(keys_, RoundUp(needed, products.scores.tile_columns()));
    char* scores = block.scratch + scores_offset_;

    Pointers first = {block.matrices[0] + q_.Offset(block.first, 0), block.matrices[1]};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      first.push_back(block.matrices[inputs_index_ + i] + inputs_[i].Offset(block.first, 0));
    }
    first.push_back(scores);
    products.scores.Run(first.data(), keys, key_size_, block.scratch + products.scores_offset);

    kernels_.Get<RowSoftmaxKernel>(softmax_)(scores, scores_.row_stride, block.queries, keys);

    const std::array<char*, 3> second = {scores, block.matrices[2],
                                         block.matrices.back() + o_.Offset(block.first, 0)};
    products.values.Run(second.data(), value_size_, keys, block.scratch + products.values_offset);
  }

  Matrix scores_;
  int64_t scores_offset_;
  bool skips_;  // The code of a dot product fixes its depth's last, partial vector.
  std::vector<Matrix> inputs_;
  std::vector<Products> products_;  // For whole blocks, and for a shorter last one.
  int softmax_ = 0;
};

}  // namespace

proto::GemmProblem ScoresGemm(const proto::AttentionProblem& problem, int64_t queries) {
  proto::GemmProblem gemm = Product(problem, queries, Matrix(problem.q()),
                                    Matrix(problem.k()).Transposed(), ScoresMatrix(problem));
  gemm.set_n(problem.keys());
  gemm.set_k(problem.key_size());
  gemm.set_alpha(problem.scale());
  if (problem.has_score()) *gemm.mutable_epilogue() = problem.score();
  return gemm;
}

proto::GemmProblem ValuesGemm(const proto::AttentionProblem& problem, int64_t queries) {
  proto::GemmProblem gemm =
      Product(problem, queries, ScoresMatrix(problem), Matrix(problem.v()), Matrix(problem.o()));
  gemm.set_n(problem.value_size());
  gemm.set_k(problem.keys());
  return gemm;
}

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateRowAttention(
    const proto::AttentionProblem& problem, const proto::RowAttention& algorithm,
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
  GS_RETURN_IF_ERROR(GemmLoops::Check(ScoresGemm(problem, 1), algorithm.scores(), cpu));
  GS_RETURN_IF_ERROR(GemmLoops::Check(ValuesGemm(problem, 1), algorithm.values(), cpu));
  return std::make_unique<RowAttention>(problem, algorithm, cpu);
}

}  // namespace gemmsmith
