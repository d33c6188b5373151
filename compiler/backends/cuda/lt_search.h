// The search for cuBLASLt algorithms that its heuristic does not offer.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_LT_SEARCH_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_LT_SEARCH_H_

#include <cstdint>
#include <vector>

#include "runtime/cuda/lt_matmul.h"

namespace gemmsmith::cuda {

struct LtBudget {
  int count;
  int checks;
};

// Up to `count` more algorithms: the neighbours of the first `seeds`, and then a sweep over ids,
// tiles, stages and split-K. At most `checks` are put to the library.
std::vector<LtChoice> SearchLt(const LtMatmul& matmul, const std::vector<LtChoice>& seeds,
                               LtBudget budget, int64_t workspace_limit);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_LT_SEARCH_H_
