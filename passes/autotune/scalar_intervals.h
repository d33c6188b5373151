// The reference for epilogues and score functions: interval arithmetic over the plain evaluator.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_SCALAR_INTERVALS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_SCALAR_INTERVALS_H_

#include "passes/autotune/scalar_reference.h"

namespace mlir {
class MLIRContext;
}  // namespace mlir

namespace gemmsmith {

// Each op is evaluated in f64 at the ends of its operands' intervals, and its result is widened by
// the rounding that its type allows. So an answer is admitted whether or not it keeps intermediates
// in a higher precision. `context` must have the model's dialects, and outlive the result.
ScalarReference CreateScalarReference(mlir::MLIRContext& context);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_SCALAR_INTERVALS_H_
