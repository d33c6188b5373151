// How the autotuner, which knows no MLIR, learns what an epilogue or a score function computes.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_SCALAR_REFERENCE_H_
#define GEMMSMITH_PASSES_AUTOTUNE_SCALAR_REFERENCE_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// A value, and how far from it a right answer may lie. An infinite error admits any answer.
struct Estimate {
  double value = 0;
  double error = 0;
};

// Applies a function at many points. `inputs[i][p]` is its input i at point p. A gate has two
// `values` in turn for each point. The results' errors cover those of `values` and the rounding of
// each op in the function.
using ScalarReference = std::function<absl::StatusOr<std::vector<Estimate>>(
    const proto::ScalarFunction& function, const std::vector<Estimate>& values,
    const std::vector<std::vector<double>>& inputs)>;

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_SCALAR_REFERENCE_H_
