// Each elementary function against the C library's in long double, in f32 and f64.

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "compiler/backends/cpu/object_compiler.h"
#include "compiler/codegen/llvm_module.h"
#include "compiler/codegen/math/approximation.h"
#include "compiler/codegen/math/functions.h"
#include "gtest/gtest.h"
#include "runtime/cpu/loaded_object.h"
#include "tests/compiler/codegen/harness.h"

namespace gemmsmith {
namespace {

using Real = long double;

struct Function {
  const char* name;
  Val (*emit)(Val, Val);
  Real (*exact)(Real, Real);
};

void PrintTo(const Function& function, std::ostream* out) { *out << function.name; }

// Bisects, so that it shares no method with the code under test.
Real InverseErf(Real x) {
  const Real a = std::abs(x);
  if (!(a < 1)) return a == 1 ? x * INFINITY : NAN;
  Real low = a * 0.88L;
  Real high = a * 6;
  for (int i = 0; i < 64; ++i) {
    const Real middle = (low + high) / 2;
    const bool below = a < 0.5 ? std::erf(middle) < a : std::erfc(middle) > 1 - a;
    (below ? low : high) = middle;
  }
  return std::copysign(low, x);
}

#define UNARY(function, exact)                                                            \
  Function {                                                                              \
    #function, [](Val x, Val) { return function(x); }, [](Real x, Real) { return exact; } \
  }
#define BINARY(function, exact)                               \
  Function {                                                  \
    #function, function, [](Real x, Real y) { return exact; } \
  }

constexpr int kLanes = 8;

template <typename T>
std::vector<std::pair<T, T>> Arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges = {0,
                          Limits::denorm_min(),
                          Limits::min(),
                          Limits::max(),
                          Limits::infinity(),
                          Limits::quiet_NaN(),
                          0.5,
                          1,
                          2,
                          3,
                          std::nextafter(T{1}, T{0}),
                          std::nextafter(T{1}, T{2}),
                          T(M_PI / 2),
                          T(M_PI),
                          T(88.7),
                          T(89.4),
                          T(103.9),
                          T(709.7),
                          T(710.4),
                          T(745.1)};
  for (size_t i = edges.size(); i-- > 0;) edges.push_back(-edges[i]);
  std::vector<std::pair<T, T>> pairs;
  for (T x : edges) {
    for (T y : edges) pairs.emplace_back(x, y);
  }
  std::mt19937_64 random(7);
  const auto uniform = [&](double size) {
    return static_cast<T>(std::uniform_real_distribution(-size, size)(random));
  };
  const auto any = [&] {
    return std::bit_cast<T>(
        static_cast<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>(random()));
  };
  const char* wanted = std::getenv("GEMMSMITH_MATH_SAMPLES");
  for (int i = wanted == nullptr ? 1000 : std::atoi(wanted); i > 0; --i) {
    for (double size : {0.1, 1.0, 2.0, 6.0, 30.0, 110.0, 750.0, 1e6}) {
      pairs.emplace_back(uniform(size), i % 2 == 0 ? uniform(20) : std::round(uniform(20)));
    }
    pairs.emplace_back(any(), any());
    pairs.emplace_back(any(), uniform(1));
    pairs.emplace_back(1 + uniform(1) * std::exp2(T(-i % Limits::digits)), uniform(2000));
    pairs.emplace_back(T(M_PI / 2 * i), uniform(3));
  }
  pairs.resize(pairs.size() / kLanes * kLanes);
  return pairs;
}

template <typename T>
Real Ulps(T actual, Real exact) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) && std::isnan(exact) ? 0 : INFINITY;
  }
  if (std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (std::isinf(actual) || exact == 0) return actual == static_cast<T>(exact) ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent);
}

template <typename T>
void Check(const Function& function) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  LoadCodeDialects(context);
  const mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  {
    const mlir::Type pointer = Code::PointerType(&context);
    Code code(*module, "f", {pointer, pointer, pointer});
    const mlir::Type type = sizeof(T) == 4 ? code.F32() : code.F64();
    code.Store(function.emit(code.Load(type, code.argument(0), kLanes),
                             code.Load(type, code.argument(1), kLanes)),
               code.argument(2));
  }
  const absl::StatusOr<std::string> object = CompileForCpu(*module, HostMachine());
  ASSERT_TRUE(object.ok()) << object.status();
  const LoadedObject loaded = LoadedObject::Load(*object).value();
  const auto run = reinterpret_cast<void (*)(T*, T*, T*)>(loaded.exports().at("f"));

  static const auto& pairs = *new auto(Arguments<T>());
  Real worst = 0;
  std::string where;
  for (size_t first = 0; first < pairs.size(); first += kLanes) {
    T x[kLanes], y[kLanes], actual[kLanes];
    for (int i = 0; i < kLanes; ++i) std::tie(x[i], y[i]) = pairs[first + i];
    run(x, y, actual);
    for (int i = 0; i < kLanes; ++i) {
      Real exact = function.exact(x[i], y[i]);
      const bool flushes = function.name == std::string_view("Softmax");
      if (flushes && actual[i] == 0 && exact < std::numeric_limits<T>::min()) exact = 0;
      if (const Real error = Ulps(actual[i], exact); error > worst) {
        worst = error;
        where = absl::StrFormat("%s(%.17g, %.17g) = %.17g", function.name, x[i], y[i], actual[i]);
      }
    }
  }
  EXPECT_LE(worst, function.name == std::string_view("Fmod") ? 0 : 4) << where;
  absl::PrintF("f%d: %.2f ULP at %s\n", 8 * sizeof(T), worst, where);
}

Val Softmax(Val x) { return ExpOfNonPositive(-Abs(x)); }

// Compiles and runs a function that only stores to its argument.
template <typename T>
T Stored(llvm::function_ref<Val(Code&)> value) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  LoadCodeDialects(context);
  const mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  {
    Code code(*module, "f", Code::PointerType(&context));
    code.Store(value(code), code.argument(0));
  }
  const LoadedObject loaded = LoadedObject::Load(*CompileForCpu(*module, HostMachine())).value();
  T result = 0;
  reinterpret_cast<void (*)(T*)>(loaded.exports().at("f"))(&result);
  return result;
}

TEST(LiteralTest, AWholeDoubleKeepsItsValueAmongIntegers) {
  EXPECT_EQ(Stored<int64_t>([](Code& code) { return code.I64(7) * 3.0 + (Val(1.0) + 2); }), 24);
}

TEST(FitTest, CurvesThatDifferInCenterOrToleranceHaveTheirOwnCoefficients) {
  const auto at_one = [](double center, double tolerance) {
    const Curve curve = {[](Real x) { return std::exp(x); }, 0, 2, center, tolerance};
    return Stored<double>(
        [&](Code& code) { return Approximate(curve, code.Constant(code.F64(), 1.0)); });
  };
  EXPECT_NEAR(at_one(/*center=*/0, /*tolerance=*/1e12), std::exp(1.0), 1e-3);
  EXPECT_NEAR(at_one(/*center=*/0, /*tolerance=*/1), std::exp(1.0), 1e-14);
  EXPECT_NEAR(at_one(/*center=*/1, /*tolerance=*/1), std::exp(1.0), 1e-14);
}

class MathTest : public testing::TestWithParam<Function> {};

TEST_P(MathTest, IsWithinFourUlps) {
  Check<float>(GetParam());
  Check<double>(GetParam());
}

INSTANTIATE_TEST_SUITE_P(, MathTest,
                         testing::ValuesIn(std::vector<Function>{
                             UNARY(Exp, std::exp(x)),      UNARY(Softmax, std::exp(-std::abs(x))),
                             UNARY(Expm1, std::expm1(x)),  UNARY(Logistic, 1 / (1 + std::exp(-x))),
                             UNARY(Sinh, std::sinh(x)),    UNARY(Cosh, std::cosh(x)),
                             UNARY(Tanh, std::tanh(x)),    UNARY(Log, std::log(x)),
                             UNARY(Log1p, std::log1p(x)),  UNARY(Asinh, std::asinh(x)),
                             UNARY(Acosh, std::acosh(x)),  UNARY(Atanh, std::atanh(x)),
                             UNARY(Cbrt, std::cbrt(x)),    UNARY(Sin, std::sin(x)),
                             UNARY(Cos, std::cos(x)),      UNARY(Tan, std::tan(x)),
                             UNARY(Asin, std::asin(x)),    UNARY(Acos, std::acos(x)),
                             UNARY(Atan, std::atan(x)),    UNARY(Erf, std::erf(x)),
                             UNARY(Erfc, std::erfc(x)),    UNARY(ErfInv, InverseErf(x)),
                             BINARY(Pow, std::pow(x, y)),  BINARY(Atan2, std::atan2(x, y)),
                             BINARY(Fmod, std::fmod(x, y))}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gemmsmith
