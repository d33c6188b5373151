#include "compiler/codegen/math/approximation.h"

#include <cmath>
#include <map>
#include <mutex>
#include <numbers>
#include <tuple>

namespace gemmsmith {
namespace {

using Series = std::vector<long double>;

// Half as many again as the longest series needs, so that aliasing is negligible.
constexpr int kSamples = 64;

Series ChebyshevSeries(const Curve& curve, long double tolerance) {
  const auto angle = [](int sample, int order) {
    return std::numbers::pi_v<long double> * (order * (2 * sample + 1) % (4 * kSamples)) /
           (2 * kSamples);
  };
  const long double low = curve.low;
  const long double high = curve.high;
  Series samples;
  for (int i = 0; i < kSamples; ++i) {
    samples.push_back(curve.function((low + high) / 2 + (high - low) / 2 * std::cos(angle(i, 1))));
  }
  Series series;
  for (int order = 0; order < kSamples; ++order) {
    long double sum = 0;
    for (int i = 0; i < kSamples; ++i) sum += samples[i] * std::cos(angle(i, order));
    series.push_back(sum * (order == 0 ? 1 : 2) / kSamples);
    // One small term may be chance. Two in a row end the series.
    if (order >= 4 && std::abs(series[order]) + std::abs(series[order - 1]) < tolerance) {
      series.resize(order - 1);
      break;
    }
  }
  return series;
}

std::vector<double> ToPowers(const Curve& curve, const Series& series) {
  const long double scale = 2 / (static_cast<long double>(curve.high) - curve.low);
  const long double shift = (static_cast<long double>(curve.center) - curve.low) * scale - 1;
  Series sum(series.size());
  Series previous(series.size() + 1);
  Series current(series.size() + 1);
  current[0] = 1;
  for (size_t order = 0; order < series.size(); ++order) {
    Series next(series.size() + 1);
    const int twice = order == 0 ? 1 : 2;
    for (size_t power = 0; power <= order; ++power) {
      sum[power] += series[order] * current[power];
      next[power] += twice * shift * current[power] - previous[power];
      next[power + 1] += twice * scale * current[power];
    }
    previous = std::exchange(current, next);
  }
  return {sum.begin(), sum.end()};
}

constexpr size_t kHornerTerms = 2;

Val Horner(Val x, Val sum, llvm::ArrayRef<double> coefficients) {
  for (double coefficient : llvm::reverse(coefficients)) sum = Fma(sum, x, coefficient);
  return sum;
}

}  // namespace

std::vector<double> Fit(const Curve& curve, Val x) {
  static std::mutex mutex;
  using Key = std::tuple<void*, double, double, double, double, int>;
  static auto& known = *new std::map<Key, std::vector<double>>;
  const std::lock_guard lock(mutex);
  std::vector<double>& coefficients = known[{reinterpret_cast<void*>(curve.function), curve.low,
                                             curve.high, curve.center, curve.tolerance, x.bits()}];
  if (coefficients.empty()) {
    const double tolerance = std::ldexp(curve.tolerance, -MantissaBits(x));
    coefficients = ToPowers(curve, ChebyshevSeries(curve, tolerance));
  }
  return coefficients;
}

Val Polynomial(Val x, llvm::ArrayRef<double> coefficients) {
  // Horner's rule rounds least, but each step waits for the one before. So it takes only the low
  // terms of a long polynomial, whose small even and odd terms are summed side by side.
  if (coefficients.size() >= kHornerTerms + 6) {
    llvm::SmallVector<double> halves[2];
    for (size_t i = kHornerTerms; i < coefficients.size(); ++i) {
      halves[(i - kHornerTerms) % 2].push_back(coefficients[i]);
    }
    const Val square = x * x;
    return Horner(x, Fma(Polynomial(square, halves[1]), x, Polynomial(square, halves[0])),
                  coefficients.take_front(kHornerTerms));
  }
  return Horner(x, coefficients.back(), coefficients.drop_back());
}

Val Approximate(const Curve& curve, Val x) {
  return Polynomial(curve.center == 0 ? x : x - curve.center, Fit(curve, x));
}

Val ApproximateSlope(const Curve& curve, Val x) {
  const std::vector<double> coefficients = Fit(curve, x);
  return Polynomial(x, llvm::ArrayRef(coefficients).drop_front());
}

Val CopySign(Val size, Val sign) { return Intrinsic("llvm.copysign", {size, sign}); }

TwoFloats ExactSum(Val a, Val b) {
  const Val sum = a + b;
  const Val part_of_b = sum - a;
  return {sum, (a - (sum - part_of_b)) + (b - part_of_b)};
}

TwoFloats ExactProduct(Val a, Val b) {
  const Val product = a * b;
  return {product, Fma(a, b, -product)};
}

}  // namespace gemmsmith
