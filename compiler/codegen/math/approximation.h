// What the elementary functions are built from: polynomials, and the parts of floats.

#ifndef GEMMSMITH_COMPILER_CODEGEN_MATH_APPROXIMATION_H_
#define GEMMSMITH_COMPILER_CODEGEN_MATH_APPROXIMATION_H_

#include <vector>

#include "compiler/codegen/code.h"

namespace gemmsmith {

// A smooth function on an interval. Its coefficients are found when code is generated, so that a
// formula stands in the source instead of a table for each precision.
struct Curve {
  long double (*function)(long double);
  double low;
  double high;
  double center = 0;       // The polynomial is in x - center.
  double tolerance = 0.2;  // The absolute error allowed, in units of the type's epsilon.
};

// The coefficients, lowest first, of the shortest Chebyshev series that is accurate enough for `x`.
std::vector<double> Fit(const Curve& curve, Val x);

Val Polynomial(Val x, llvm::ArrayRef<double> coefficients);
Val Approximate(const Curve& curve, Val x);

// For a curve that is 1 at 0: (curve(x) - 1) / x. The caller adds the leading term last.
Val ApproximateSlope(const Curve& curve, Val x);

// One constant for f32 and another for f64.
inline double ByType(Val x, double f32, double f64) { return x.bits() == 32 ? f32 : f64; }
inline int MantissaBits(Val x) { return x.bits() == 32 ? 23 : 52; }
inline int ExponentBias(Val x) { return x.bits() == 32 ? 127 : 1023; }
inline Val BitsOf(Val x) { return Bitcast(x, x.code().Int(x.bits())); }

Val CopySign(Val size, Val sign);

// A number that is held as a sum, for twice the precision.
struct TwoFloats {
  Val high;
  Val low;
};

TwoFloats ExactSum(Val a, Val b);
TwoFloats ExactProduct(Val a, Val b);

// factor * e^(x.high + x.low), where x.low is tiny. It may be a literal 0, and `factor` a
// literal 1.
Val ScaledExp(TwoFloats x, Val factor = 1.0, int power_of_two = 0);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_MATH_APPROXIMATION_H_
