#include "runtime/limits.h"

#include <algorithm>
#include <utility>

namespace gemmsmith {
namespace {

template <typename SizeAt>
void NarrowEach(Runs& runs, int64_t inner, int64_t extent, SizeAt size_at) {
  Runs narrower;
  for (const Stretch& run : runs) {
    for (int64_t first = run.first; first < run.end(); first += inner * extent) {
      const int64_t count = std::min(inner * size_at(first), run.end() - first);
      if (count > 0) narrower.push_back({first, count});
    }
  }
  runs = std::move(narrower);
}

}  // namespace

int64_t TrueSize(const proto::Limit& limit, TrueSizes sizes, int64_t sequence) {
  int64_t size = limit.extent();
  if (limit.has_size() && limit.size() >= 0 && limit.size() < std::ssize(sizes.formulas))
    size = std::min(size, sizes.formulas[limit.size()]);
  if (limit.role() == proto::Limit::LENGTH && !sizes.lengths.empty()) {
    const bool is_known = sequence >= 0 && sequence < std::ssize(sizes.lengths);
    size = std::min<int64_t>(size,
                             is_known ? sizes.lengths[sequence] : std::ranges::max(sizes.lengths));
  }
  return std::max<int64_t>(size, 0);
}

int64_t SequenceOf(int64_t number, const Limits& limits) {
  for (const proto::Limit& limit : limits) {
    if (limit.role() == proto::Limit::LENGTH) break;
    if (limit.role() == proto::Limit::SEQUENCE) return number / limit.inner() % limit.extent();
  }
  return kAnySequence;
}

void Narrow(Runs& runs, int64_t inner, int64_t extent, int64_t size) {
  if (size < extent && inner > 0) NarrowEach(runs, inner, extent, [=](int64_t) { return size; });
}

Runs TrueRuns(int64_t count, const Limits& limits, TrueSizes sizes) {
  Runs runs = {{0, count}};
  for (const proto::Limit& limit : limits) {
    if (limit.role() != proto::Limit::LENGTH || sizes.lengths.empty()) {
      Narrow(runs, limit.inner(), limit.extent(), TrueSize(limit, sizes));
      continue;
    }
    NarrowEach(runs, limit.inner(), limit.extent(),
               [&](int64_t first) { return TrueSize(limit, sizes, SequenceOf(first, limits)); });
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

double TrueShare(const proto::Limit& limit, TrueSizes sizes) {
  const bool is_ragged = limit.role() == proto::Limit::LENGTH && !sizes.lengths.empty();
  const int64_t count = is_ragged ? std::ssize(sizes.lengths) : 1;
  int64_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += TrueSize(limit, sizes, i);
  return static_cast<double>(sum) / static_cast<double>(count * limit.extent());
}

double TrueShare(const proto::Problem& problem, TrueSizes sizes) {
  double share = 1;
  ForEachLimit(problem, [&](const proto::Limit& limit) { share *= TrueShare(limit, sizes); });
  return share;
}

}  // namespace gemmsmith
