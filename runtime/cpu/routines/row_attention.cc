// Attention as two GEMMs around a softmax, on whole rows of scores for a few queries at a time.
// Vectors run along the keys or the head, so this is also the form for too few queries to fill one.

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/gemm_loops.h"
#include "runtime/cpu/routines/routines.h"

namespace gemmsmith {
namespace {

class RowAttention final : public AttentionRoutine {
 public:
  RowAttention(const proto::CpuAttentionPlan& plan, Symbols& symbols)
      : AttentionRoutine(plan), softmax_(symbols.Get<RowSoftmaxKernel>(plan.softmax_kernel())) {
    for (const proto::RowAttentionPlan::Products& products : plan_.rows().products()) {
      products_.push_back({products, {products.scores(), symbols}, {products.values(), symbols}});
    }
  }

 private:
  struct Products {
    const proto::RowAttentionPlan::Products& plan;
    GemmLoops scores;
    GemmLoops values;
  };

  void ResetScratch(char* scratch) const override {
    for (const Products& products : products_) {
      products.scores.ResetScratch(scratch + products.plan.scores_offset());
      products.values.ResetScratch(scratch + products.plan.values_offset());
    }
  }

  void RunBlock(const Block& block) const override {
    if (block.queries == plan_.block_queries()) return Attend(block, products_[0]);
    // The last, shorter block lays out the same scratch memory in its own way.
    ResetScratch(block.scratch);
    Attend(block, products_[1]);
    ResetScratch(block.scratch);
  }

  void Attend(const Block& block, const Products& products) const {
    const proto::GemmLoopsPlan& sizes = products.plan.scores();
    const int64_t key = block.key_block * block_keys_;
    const int64_t needed = block_keys_ == 0 ? KeysNeeded(block, block.first, block.queries).end()
                                            : std::min(block.keys - key, block_keys_);
    const int64_t columns =
        std::min(problem_.keys() - key, RoundUp(needed, sizes.blocking().tile_columns()));
    const int64_t keys = std::min(block.keys - key, columns);
    char* scores = block.scratch + plan_.scores_offset();

    Pointers first = {block.matrices[0] + q_.Offset(block.first, 0),
                      block.matrices[1] + k_.Offset(key, 0)};
    for (int i = plan_.first_input_buffer();
         const Matrix& input : products.scores.epilogue().inputs()) {
      first.push_back(block.matrices[i++] + input.Offset(block.first, key));
    }
    first.push_back(scores);
    products.scores.Run(first, columns, key_size_, block.scratch + products.plan.scores_offset());

    char* part = Part(block, block.key_block);
    softmax_(scores, sizes.d().row_stride(), block.queries, keys,
             block_keys_ == 0 ? nullptr : part + part_.Offset(block.queries, 0));

    const std::array<char*, 3> second = {scores, block.matrices[2] + v_.Offset(key, 0),
                                         block_keys_ == 0 ? Output(block) : part};
    products.values.Run(second, value_size_, keys, block.scratch + products.plan.values_offset());
  }

  char* Output(const Block& block) const {
    return block.matrices.back() + o_.Offset(block.first, 0);
  }

  char* Part(const Block& block, int64_t index) const {
    return block.parts + index * plan_.rows().part_bytes();
  }

  void JoinParts(const Block& block) const override {
    for (int64_t query = 0; query < block.queries; ++query)
      plan_.accumulator() == proto::F64 ? JoinRow<double>(block, query)
                                        : JoinRow<float>(block, query);
    CopyMatrix(Part(block, 0), part_, Output(block), o_, block.queries, value_size_);
  }

  // Leaves the query's result in the first part.
  template <typename Real>
  void JoinRow(const Block& block, int64_t query) const {
    const auto row = [&](int64_t part) {
      return reinterpret_cast<Real*>(Part(block, part)) + query * value_size_;
    };
    const auto totals = [&](int64_t part) {
      return reinterpret_cast<const Real*>(Part(block, part)) + block.queries * value_size_ +
             2 * query;
    };
    const int64_t parts = CeilDiv(block.keys, block_keys_);
    Real maximum = totals(0)[0];
    for (int64_t part = 1; part < parts; ++part) maximum = std::max(maximum, totals(part)[0]);
    Real* out = row(0);
    Real sum = 0;
    for (int64_t part = 0; part < parts; ++part) {
      const Real weight = std::exp(totals(part)[0] - maximum);
      const Real* in = row(part);
      sum += weight * totals(part)[1];
      for (int64_t i = 0; i < value_size_; ++i) out[i] = weight * in[i] + (part == 0 ? 0 : out[i]);
    }
    const Real factor = sum == 0 && problem_.zero_masked_rows() ? 0 : 1 / sum;
    for (int64_t i = 0; i < value_size_; ++i) out[i] *= factor;
  }

  int64_t block_keys_ = plan_.rows().block_keys();
  Matrix part_{plan_.accumulator(), value_size_, 1};
  std::vector<Products> products_;
  RowSoftmaxKernel softmax_;
};

}  // namespace

std::unique_ptr<Routine> LoadRowAttention(const proto::CpuAttentionPlan& plan, Symbols& symbols) {
  return std::make_unique<RowAttention>(plan, symbols);
}

}  // namespace gemmsmith
