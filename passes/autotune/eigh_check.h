// Judges eigendecompositions, which are not unique, by the equations that define them.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_EIGH_CHECK_H_
#define GEMMSMITH_PASSES_AUTOTUNE_EIGH_CHECK_H_

#include <optional>
#include <string>

#include "passes/autotune/test_data.h"

namespace gemmsmith {

// Checks of every matrix that the values ascend, that A V = V diag(values), and that V is
// orthogonal.
std::optional<std::string> CheckEigh(const proto::EighProblem& problem, const OperandData& input,
                                     const void* vectors, const void* values);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_EIGH_CHECK_H_
