// What the two families of the CPU's attention share.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_ATTENTION_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_ATTENTION_H_

#include <cstdint>

#include "compiler/backends/cpu/planning.h"

namespace gemmsmith {

// For one vector of scores: its maximum, exponential and sum.
inline constexpr double kSoftmaxCycles = 7;

// Ranks one family's configurations by a rough count of cycles.
class AttentionSearch {
 public:
  AttentionSearch(const proto::AttentionProblem& problem, const CpuInfo& cpu, int threads)
      : problem_(problem), cpu_(cpu), threads_(threads) {}

 protected:
  // At most `most` queries, and few enough that every thread has some tasks.
  int64_t BlockQueries(int64_t most, int64_t unit, int threads) const;

  const proto::AttentionProblem& problem_;
  const CpuInfo& cpu_;
  int threads_;
  int64_t width_ = ByteWidth(AccumulatorType(problem_));
  int64_t lanes_ = cpu_.vector_bytes / width_;
  int64_t batch_ = BatchSize(problem_), queries_ = problem_.queries(), keys_ = problem_.keys();
  int64_t head_ = problem_.key_size() + problem_.value_size();
};

// All but the form's own part, and the workspace. Tasks are not split.
proto::CpuAttentionPlan PlanAttention(const proto::Problem& problem, int64_t block_queries,
                                      int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_ATTENTION_H_
