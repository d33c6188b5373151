// Elementary functions of f32 and f64, as inline code for scalars or vectors on any target.
// Each is within 4 ULP, and treats zeros, infinities, NaNs and subnormals as C's library does.

#ifndef GEMMSMITH_COMPILER_CODEGEN_MATH_FUNCTIONS_H_
#define GEMMSMITH_COMPILER_CODEGEN_MATH_FUNCTIONS_H_

#include "compiler/codegen/code.h"

namespace gemmsmith {

Val Exp(Val x);
// A cheaper Exp for softmax, whose arguments are at most 0 or NaN. Subnormal results are 0.
Val ExpOfNonPositive(Val x);
Val Expm1(Val x);
Val Logistic(Val x);
Val Sinh(Val x);
Val Cosh(Val x);
Val Tanh(Val x);

Val Log(Val x);
Val Log1p(Val x);
Val Asinh(Val x);
Val Acosh(Val x);
Val Atanh(Val x);
Val Pow(Val x, Val y);
Val Cbrt(Val x);

Val Sin(Val x);
Val Cos(Val x);
Val Tan(Val x);
Val Asin(Val x);
Val Acos(Val x);
Val Atan(Val x);
Val Atan2(Val y, Val x);

Val Erf(Val x);
Val Erfc(Val x);
Val ErfInv(Val x);

// C's fmod, which is exact.
Val Fmod(Val x, Val y);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_MATH_FUNCTIONS_H_
