// Reduces an imported module to the few ops that the other passes know.
//
//   before:  %y = call @pool(%x)           with a reduce_window in @pool
//   after:   %w = gemmsmith.windows %x
//            %y = stablehlo.reduce(%w init: %zero) applies stablehlo.add ...
//
// Only public functions remain, with the ops of ir/ops.td, ir/stablehlo/ops.td and
// ir/stablehlo/elementwise.h. Beyond what their verifiers check:
// - No value is a tuple, and no op is unused.
// - The operands of an elementwise op have the result's shape.
// - The region of a reduce or a scatter works on its inputs' own element types.
// - A sort's dimension is not negative.
// - A dot with an integer or boolean result has operands of that type. One with a floating-point
//   result has two operands of one floating-point type.

#ifndef GEMMSMITH_PASSES_LEGALIZE_LEGALIZE_H_
#define GEMMSMITH_PASSES_LEGALIZE_LEGALIZE_H_

#include <memory>

#include "mlir/Pass/Pass.h"

namespace gemmsmith {

// Runs on a module, and is named "legalize".
std::unique_ptr<mlir::Pass> CreateLegalizePass();

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_LEGALIZE_LEGALIZE_H_
