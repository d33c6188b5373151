#include "runtime/limits.h"

#include <algorithm>
#include <utility>

namespace gemmsmith {

int64_t TrueSize(const proto::Limit& limit, TrueSizes sizes) {
  if (limit.size() < 0 || limit.size() >= std::ssize(sizes)) return limit.extent();
  return std::clamp<int64_t>(sizes[limit.size()], 0, limit.extent());
}

void Narrow(Runs& runs, int64_t inner, int64_t extent, int64_t size) {
  if (size >= extent || inner < 1) return;
  Runs narrower;
  for (const Stretch& run : runs) {
    for (int64_t first = run.first; first < run.end() && size > 0; first += inner * extent) {
      narrower.push_back({first, std::min(inner * size, run.end() - first)});
    }
  }
  runs = std::move(narrower);
}

Runs TrueRuns(int64_t count, const Limits& limits, TrueSizes sizes) {
  Runs runs = {{0, count}};
  for (const proto::Limit& limit : limits) {
    Narrow(runs, limit.inner(), limit.extent(), TrueSize(limit, sizes));
  }
  return runs;
}

int64_t CountOf(const Runs& runs) {
  int64_t count = 0;
  for (const Stretch& run : runs) count += run.count;
  return count;
}

int64_t FewestTrue(int64_t count, const Limits& limits) {
  for (const proto::Limit& limit : limits) count = count / limit.extent() * limit.least();
  return count;
}

void ForEachLimit(const proto::Problem& problem,
                  absl::FunctionRef<void(const proto::Limit&)> visit) {
  const proto::GemmProblem& gemm = problem.gemm();
  const proto::AttentionProblem& attention = problem.attention();
  for (const Limits* limits : {&gemm.batch_limits(), &gemm.row_limits(), &gemm.column_limits(),
                               &attention.batch_limits(), &attention.query_limits()}) {
    for (const proto::Limit& limit : *limits) visit(limit);
  }
  if (attention.has_true_keys()) visit(attention.true_keys());
}

}  // namespace gemmsmith
