// Lets one race serve the neighbouring sizes of a symbolic model.
//
// A bucket holds the problems that differ only in sizes that may vary, each within a range. The
// first of them to be met is raced. Each of the others takes its own candidate that is most like
// that winner, so that its tiles and blocks still fit its own sizes.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_BUCKETS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_BUCKETS_H_

#include <span>
#include <string>

#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

struct Bucket {
  proto::Problem key;  // Equal for all the problems in the bucket. It is none that could be run.
  std::string sizes;   // Such as "m=9:32".
};

// The problem must pass ValidateProblem.
Bucket BucketOf(const proto::Problem& problem);

// The first of the candidates that differ least from `wanted`. There must be one.
const proto::Algorithm& NearestAlgorithm(const proto::Algorithm& wanted,
                                         std::span<const proto::Algorithm> candidates);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_BUCKETS_H_
