// Attention as two GEMMs around a softmax, on whole rows of scores for a few queries at a time.
// Vectors run along the keys or the head, so this is also the form for too few queries to fill one.

#include <algorithm>
#include <array>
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
    const Products& products = products_[block.queries == plan_.block_queries() ? 0 : 1];
    const proto::GemmLoopsPlan& sizes = products.plan.scores();
    const int64_t needed = KeysNeeded(block, block.first, block.queries);
    const int64_t columns =
        std::min(problem_.keys(), RoundUp(needed, sizes.blocking().tile_columns()));
    const int64_t keys = std::min(block.keys, columns);
    char* scores = block.scratch + plan_.scores_offset();

    Pointers first = {block.matrices[0] + q_.Offset(block.first, 0), block.matrices[1]};
    for (int i = plan_.first_input_buffer();
         const Matrix& input : products.scores.epilogue().inputs()) {
      first.push_back(block.matrices[i++] + input.Offset(block.first, 0));
    }
    first.push_back(scores);
    products.scores.Run(first, columns, key_size_, block.scratch + products.plan.scores_offset());

    softmax_(scores, sizes.d().row_stride(), block.queries, keys);

    const std::array<char*, 3> second = {scores, block.matrices[2],
                                         block.matrices.back() + o_.Offset(block.first, 0)};
    products.values.Run(second, value_size_, keys, block.scratch + products.plan.values_offset());
  }

  std::vector<Products> products_;
  RowSoftmaxKernel softmax_;
};

}  // namespace

std::unique_ptr<Routine> LoadRowAttention(const proto::CpuAttentionPlan& plan, Symbols& symbols) {
  return std::make_unique<RowAttention>(plan, symbols);
}

}  // namespace gemmsmith
