// What a GEMM or an attention should give, by plain f64 arithmetic that shares no code with any
// candidate.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_
#define GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/sampling.h"
#include "passes/autotune/scalar_reference.h"
#include "passes/autotune/test_data.h"

namespace gemmsmith {

// The value of `type` that is nearest to `value`.
double RoundTo(proto::ElementType type, double value);

// The least and the greatest value that a right element may have. Both are infinite if any will do.
struct Bounds {
  double low = 0;
  double high = 0;
};

// The bounds of `width` elements along the row from each of `starts`, which for an attention are in
// column 0. Where the operands repeat, a term or a key is computed once and counted as often as it
// occurs. `rounds_early` is as in Capabilities.
absl::StatusOr<std::vector<Bounds>> ComputeReference(const proto::Problem& problem,
                                                     std::span<const OperandData> operands,
                                                     const ScalarReference& scalar_reference,
                                                     bool rounds_early,
                                                     std::span<const Position> starts,
                                                     int64_t width);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_
