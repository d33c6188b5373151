// Compares a run's results with the reference evaluator's, for --verify.

#ifndef GEMMSMITH_TOOLS_VERIFY_H_
#define GEMMSMITH_TOOLS_VERIFY_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/compile.h"
#include "runtime/signature.h"
#include "runtime/tensor.h"

namespace gemmsmith {

struct VerifyOptions {
  // The largest error in the 2-norm, relative to the result's norm. The worst element may be five
  // times as far out, relative to the largest element.
  double tolerance = 0;
  // The results in which a column may be negated, as an eigenvector's may.
  std::vector<int> free_column_signs = {};
  // The reference's. A result that should be the vectors of one of these may be any orthonormal
  // basis with a small residual, since the vectors of equal eigenvalues are not unique.
  std::vector<Eigenpairs> eighs = {};
};

// Suits a whole model, whose precision is that of its narrowest floating-point argument or result.
double DefaultTolerance(const Signature& signature, bool fast_math);

// Returns the largest relative error, or says which result differs and where. Integers, NaNs and
// infinities must be equal.
absl::StatusOr<double> CompareResults(std::span<const Tensor> actual,
                                      std::span<const Tensor> expected,
                                      const VerifyOptions& options);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_VERIFY_H_
