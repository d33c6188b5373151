// Tells the true part of a padded tensor or problem from its padding. See proto/limit.proto.

#ifndef GEMMSMITH_RUNTIME_LIMITS_H_
#define GEMMSMITH_RUNTIME_LIMITS_H_

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// Real models have a few dozen. It bounds the table of sizes that a tuner makes up.
inline constexpr int kMostFormulas = 1 << 16;

// Of one run. With none, every size is at its bound.
struct TrueSizes {
  std::span<const int64_t> formulas;  // The values of the entry's.
  std::span<const int32_t> lengths;   // Of each sequence of a ragged batch.
};

inline constexpr int64_t kAnySequence = -1;

using Limits = google::protobuf::RepeatedPtrField<proto::Limit>;

// Consecutive numbers.
struct Stretch {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
};
using Runs = absl::InlinedVector<Stretch, 16>;  // In order, and none is empty.

int64_t TrueSize(const proto::Limit& limit, TrueSizes sizes, int64_t sequence = kAnySequence);

// The sequence that the thing with this number belongs to, if one of the limits says.
int64_t SequenceOf(int64_t number, const Limits& limits);

// Keeps the numbers i with i / inner % extent < size. Each run must hold whole periods of that.
void Narrow(Runs& runs, int64_t inner, int64_t extent, int64_t size);

// The numbers below `count` that are not padding.
Runs TrueRuns(int64_t count, const Limits& limits, TrueSizes sizes);

int64_t CountOf(const Runs& runs);

// How many of them there are when every size is at its least.
int64_t FewestTrue(int64_t count, const Limits& limits);

// The number at position `index` among those of runs that are equally long, as TrueRuns gives them
// for limits with no LENGTH.
inline int64_t NumberAt(const Runs& runs, int64_t index) {
  return runs.size() == 1 ? runs[0].first + index
                          : runs[index / runs[0].count].first + index % runs[0].count;
}

void ForEachLimit(const proto::Problem& problem,
                  absl::FunctionRef<void(const proto::Limit&)> visit);

// The part of the work that is not on padding.
double TrueShare(const proto::Limit& limit, TrueSizes sizes);
double TrueShare(const proto::Problem& problem, TrueSizes sizes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_LIMITS_H_
