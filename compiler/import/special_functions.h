// The CHLO functions of two arguments, as elementwise ops. Both compute in f64, and take operands
// of one floating-point type.

#ifndef GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_
#define GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_

#include "mlir/IR/Builders.h"

namespace gemmsmith {

// Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, ...
mlir::Value CreateZeta(mlir::ImplicitLocOpBuilder& builder, mlir::Value s, mlir::Value q);

// The (n + 1)th derivative of the logarithm of the gamma function.
mlir::Value CreatePolygamma(mlir::ImplicitLocOpBuilder& builder, mlir::Value n, mlir::Value x);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_
