// Judges the values of a candidate's results.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_RESULT_CHECK_H_
#define GEMMSMITH_PASSES_AUTOTUNE_RESULT_CHECK_H_

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "passes/autotune/scalar_reference.h"
#include "passes/autotune/test_data.h"
#include "runtime/limits.h"

namespace gemmsmith {

// Takes the first element of each result, in host memory. Says what is wrong, if anything.
using ResultCheck = std::function<std::optional<std::string>(std::span<const void* const>)>;

// Compares every element with the reference, which is computed here. That is quick for operands of
// short periods, whose result has few distinct rows, each of which soon repeats. An eigh has many
// right answers, so each matrix is judged by its equations. `operands` must outlive the check.
// With `sizes`, it is for a run of a padded problem at those, and passes over the padding.
absl::StatusOr<ResultCheck> CheckEveryElement(const proto::Problem& problem,
                                              std::span<const OperandData> operands,
                                              const ScalarReference& scalar_reference,
                                              bool rounds_early = false, TrueSizes sizes = {});

// The same for a sample of a GEMM or an attention that takes in every edge. It is quick for any
// operands.
absl::StatusOr<ResultCheck> CheckSample(const proto::Problem& problem,
                                        std::span<const OperandData> operands,
                                        const ScalarReference& scalar_reference,
                                        bool rounds_early = false);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_RESULT_CHECK_H_
