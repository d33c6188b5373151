// The gamma function's kin in CHLO, as elementwise ops. They compute in f64, and take operands
// of one floating-point type.

#ifndef GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_
#define GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_

#include "mlir/IR/Builders.h"

namespace gemmsmith {

// Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, ...
mlir::Value CreateZeta(mlir::ImplicitLocOpBuilder& builder, mlir::Value s, mlir::Value q);

// The logarithm of the gamma function's magnitude, its derivative, and its (n + 1)th derivative.
mlir::Value CreateLogGamma(mlir::ImplicitLocOpBuilder& builder, mlir::Value x);
mlir::Value CreateDigamma(mlir::ImplicitLocOpBuilder& builder, mlir::Value x);
mlir::Value CreatePolygamma(mlir::ImplicitLocOpBuilder& builder, mlir::Value n, mlir::Value x);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_SPECIAL_FUNCTIONS_H_
