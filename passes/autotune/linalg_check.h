// Test data for a factorisation or a solve, and the judge of its results.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_LINALG_CHECK_H_
#define GEMMSMITH_PASSES_AUTOTUNE_LINALG_CHECK_H_

#include <span>
#include <vector>

#include "passes/autotune/result_check.h"
#include "passes/autotune/test_data.h"

namespace gemmsmith {

// Each row has one element that outweighs all its others, so that rounding errors do not grow and
// no two pivots come near a tie. What must not be read holds unrelated numbers.
std::vector<OperandData> WellConditionedOperands(const proto::Problem& problem);

// Compares every element with what f64 arithmetic gives for those operands.
ResultCheck CheckLinalg(const proto::Problem& problem, std::span<const OperandData> operands);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_LINALG_CHECK_H_
