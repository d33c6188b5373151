#include "compiler/backends/cpu/attention.h"

#include <algorithm>

#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

constexpr int64_t kTasksPerThread = 4;

// Checking that a key is finite costs about as much as attending to it from two queries.
constexpr int64_t kFewestQueriesToSkip = 8;

}  // namespace

int64_t AttentionSearch::BlockQueries(int64_t most, int64_t unit, int threads) const {
  const int64_t blocks = threads == 1 ? 1 : CeilDiv(threads * kTasksPerThread, batch_);
  return std::min(queries_, EvenBlock(queries_, std::min(most, CeilDiv(queries_, blocks)), unit));
}

proto::CpuAttentionPlan PlanAttention(const proto::Problem& problem, int64_t block_queries,
                                      int threads) {
  const proto::AttentionProblem& attention = problem.attention();
  proto::CpuAttentionPlan plan;
  (*plan.mutable_problem() = attention).clear_score();
  plan.set_accumulator(AccumulatorType(attention));
  if (attention.has_key_limit() && attention.queries() >= kFewestQueriesToSkip) {
    plan.set_key_limit_buffer(*PositionOf(problem, "key_limit"));
    if (attention.has_key_start()) plan.set_key_start_buffer(*PositionOf(problem, "key_start"));
  }
  plan.set_first_input_buffer(PositionOf(problem, "score input 0").value_or(0));
  *plan.mutable_batch() = PlanBatch(BuffersOf(problem));
  plan.set_block_queries(std::min(block_queries, attention.queries()));
  *plan.mutable_split() = PlanSplit(plan.block_queries(), plan.block_queries(), /*products=*/1);
  plan.set_threads(threads);
  Reserve(plan, kNoteBytes);
  return plan;
}

}  // namespace gemmsmith
