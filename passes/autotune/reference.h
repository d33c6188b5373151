// Judges a candidate's results by plain f64 arithmetic that shares no code with any candidate.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_
#define GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "passes/autotune/scalar_reference.h"
#include "passes/autotune/test_data.h"

namespace gemmsmith {

// The value of `type` that is nearest to `value`.
double RoundTo(proto::ElementType type, double value);

// Takes the first element of each result, in host memory. Says what is wrong, if anything.
using ResultCheck = std::function<std::optional<std::string>(std::span<const void* const>)>;

// A GEMM or an attention is computed once, here, on a sample that takes in every edge. An eigh has
// many right answers, so each is judged by its residual and orthogonality. `operands` must outlive
// the check.
absl::StatusOr<ResultCheck> CreateResultCheck(const proto::Problem& problem,
                                              std::span<const OperandData> operands,
                                              const ScalarReference& scalar_reference);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_REFERENCE_H_
