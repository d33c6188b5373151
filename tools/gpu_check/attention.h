// Checks a GPU's attention candidates against a plain computation in f64.

#ifndef GEMMSMITH_TOOLS_GPU_CHECK_ATTENTION_H_
#define GEMMSMITH_TOOLS_GPU_CHECK_ATTENTION_H_

#include <random>
#include <string>
#include <vector>

#include "tools/gpu_check/gemms.h"

namespace gemmsmith::gpu_check {

struct AttentionShape {
  ElementType type = proto::F16;
  int64_t sequences = 1;
  int64_t heads = 1;  // Of K and V.
  int64_t group = 1;  // The heads of Q that share one.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t key_size = 8;
  int64_t value_size = 8;
  enum class Score : uint8_t { kNone, kBias, kMask } score = Score::kNone;
};

// The heads of a token are adjacent. A bias is shared by the heads, and so is a mask.
proto::Problem DenseAttention(const AttentionShape& shape);

// With grouped heads, odd sizes, masks, keys that do not exist, and keys that may be skipped.
proto::Problem RandomAttention(std::mt19937& random, int scale);

// Runs every candidate on numbers with a NaN or a row that is wholly masked, and returns their
// summaries.
absl::StatusOr<std::vector<std::string>> CheckAttention(const Backend& gpu,
                                                        const proto::Problem& problem,
                                                        std::mt19937& random);

}  // namespace gemmsmith::gpu_check

#endif  // GEMMSMITH_TOOLS_GPU_CHECK_ATTENTION_H_
