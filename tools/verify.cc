#include "tools/verify.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "tools/results.h"

namespace gemmsmith {
namespace {

constexpr double kWorstElementSlack = 5;

// A few roundings of a 16-bit type; for the others, the sums of a deep model in another order.
double TypeTolerance(ElementType type) {
  switch (type) {
    case proto::BF16:
      return 4e-2;
    case proto::F16:
      return 1e-2;
    case proto::F32:
      return 2e-4;
    case proto::F64:
      return 1e-10;
    default:
      return 0;
  }
}

std::string DescribeElement(const Tensor& actual, const Tensor& expected, int64_t flat) {
  const std::vector<int64_t>& shape = expected.spec().shape;
  std::vector<int64_t> index(shape.size());
  for (int64_t d = std::ssize(shape) - 1, rest = flat; d >= 0; rest /= shape[d--]) {
    index[d] = rest % shape[d];
  }
  return absl::StrFormat("at [%s] it is %.9g, and should be %.9g", absl::StrJoin(index, ", "),
                         actual.Get(flat), expected.Get(flat));
}

absl::Status CompareExactly(const Tensor& actual, const Tensor& expected) {
  const int64_t width = ByteWidth(expected.spec().type);
  for (int64_t i = 0, count = expected.spec().elements(); i < count; ++i) {
    if (std::memcmp(static_cast<const char*>(actual.data()) + i * width,
                    static_cast<const char*>(expected.data()) + i * width, width) != 0) {
      return absl::DataLossError(DescribeElement(actual, expected, i));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> CompareByNorm(const Tensor& actual, const Tensor& expected,
                                     double tolerance) {
  // Long doubles hold the square of any double.
  long double error_squares = 0;
  long double squares = 0;
  double largest = 0;
  double worst_error = 0;
  int64_t worst = 0;
  for (int64_t i = 0, count = expected.spec().elements(); i < count; ++i) {
    const double a = actual.Get(i);
    const double e = expected.Get(i);
    if (!std::isfinite(a) || !std::isfinite(e)) {
      if (a == e || (std::isnan(a) && std::isnan(e))) continue;
      return absl::DataLossError(DescribeElement(actual, expected, i));
    }
    const double error = std::abs(a - e);
    error_squares += static_cast<long double>(error) * error;
    squares += static_cast<long double>(e) * e;
    largest = std::max(largest, std::abs(e));
    if (error > worst_error) {
      worst_error = error;
      worst = i;
    }
  }
  if (worst_error == 0) return 0.0;
  const auto relative = static_cast<double>(std::sqrt(error_squares / squares));
  if (relative <= tolerance && worst_error <= kWorstElementSlack * tolerance * largest) {
    return relative;
  }
  return absl::DataLossError(
      absl::StrFormat("%s; its relative error is %.2e, with a tolerance of %.2e",
                      DescribeElement(actual, expected, worst), relative, tolerance));
}

// Negates each column of each matrix that points away from the expected one.
absl::StatusOr<Tensor> AlignColumns(const Tensor& actual, const Tensor& expected) {
  const TensorSpec& spec = actual.spec();
  GS_ASSIGN_OR_RETURN(Tensor aligned, Tensor::Allocate(spec));
  const int64_t columns = spec.shape.back();
  const int64_t matrix = columns * spec.shape[spec.shape.size() - 2];
  for (int64_t first = 0, count = spec.elements(); first < count; first += matrix) {
    for (int64_t top = first; top < first + columns; ++top) {
      double dot = 0;
      for (int64_t i = top; i < first + matrix; i += columns)
        dot += actual.Get(i) * expected.Get(i);
      for (int64_t i = top; i < first + matrix; i += columns) {
        aligned.Set(i, dot < 0 ? -actual.Get(i) : actual.Get(i));
      }
    }
  }
  return aligned;
}

// With the reference's E and L, the matrix is A = E L E^T. So M = E^T V gives the residual
// A V - V L = E (L M - M L). Returns the larger of its norm over A's, and V's distance from
// orthonormal.
double ResidualOf(const Tensor& vectors, const Eigenpairs& reference, int64_t matrix) {
  const int64_t n = vectors.spec().shape.back();
  long double residual = 0, size = 0, skew = 0;
  for (int64_t i = 0; i < n; ++i) {
    const long double value = reference.values.Get(matrix * n + i);
    size += value * value;
    for (int64_t j = 0; j < n; ++j) {
      double overlap = 0, product = i == j ? -1 : 0;
      for (int64_t row = matrix * n * n; row < (matrix + 1) * n * n; row += n) {
        overlap += reference.vectors.Get(row + i) * vectors.Get(row + j);
        product += vectors.Get(row + i) * vectors.Get(row + j);
      }
      residual += std::pow(overlap * (value - reference.values.Get(matrix * n + j)), 2);
      skew += product * product;
    }
  }
  return static_cast<double>(std::sqrt(std::max(skew / n, residual == 0 ? 0 : residual / size)));
}

absl::StatusOr<double> CompareEigenvectors(const Tensor& actual, const Eigenpairs& reference,
                                           double tolerance) {
  const int64_t n = actual.spec().shape.back();
  double worst = 0;
  for (int64_t matrix = 0; matrix * n * n < actual.spec().elements(); ++matrix) {
    const double residual = ResidualOf(actual, reference, matrix);
    if (!(residual <= tolerance)) {
      return absl::DataLossError(
          absl::StrFormat("the eigenvectors of matrix %d have a relative residual of %.2e, with a "
                          "tolerance of %.2e",
                          matrix, residual, tolerance));
    }
    worst = std::max(worst, residual);
  }
  return worst;
}

// NaNs are unequal, so a decomposition that has any is compared element by element.
const Eigenpairs* FindEigh(const Tensor& vectors, const std::vector<Eigenpairs>& eighs) {
  const auto found = std::ranges::find_if(eighs, [&](const Eigenpairs& eigh) {
    int64_t equal = 0;
    const int64_t count = vectors.spec().elements();
    if (eigh.vectors.spec() != vectors.spec()) return false;
    while (equal < count && eigh.vectors.Get(equal) == vectors.Get(equal)) ++equal;
    return equal == count;
  });
  return found == eighs.end() ? nullptr : &*found;
}

absl::StatusOr<double> Compare(const Tensor& actual, const Tensor& expected,
                               const VerifyOptions& options, bool from_eigenvectors) {
  const double tolerance = options.tolerance;
  const TensorSpec& spec = expected.spec();
  if (actual.spec() != spec) {
    return absl::DataLossError(
        absl::StrCat("it is a ", actual.spec().ToString(), ", and should be a ", spec.ToString()));
  }
  if (!IsFloat(spec.type)) {
    GS_RETURN_IF_ERROR(CompareExactly(actual, expected));
    return 0.0;
  }
  const size_t rank = spec.shape.size();
  if (from_eigenvectors && rank >= 2 && spec.shape[rank - 2] > 1) {
    if (const Eigenpairs* reference = FindEigh(expected, options.eighs))
      return CompareEigenvectors(actual, *reference, tolerance);
    GS_ASSIGN_OR_RETURN(const Tensor aligned, AlignColumns(actual, expected));
    return CompareByNorm(aligned, expected, tolerance);
  }
  return CompareByNorm(actual, expected, tolerance);
}

}  // namespace

double DefaultTolerance(const Signature& signature, bool fast_math) {
  // TF32 has the ten fraction bits of f16.
  double tolerance = fast_math ? TypeTolerance(proto::F16) : 0;
  for (const Signature::Argument& argument : signature.arguments) {
    tolerance = std::max(tolerance, TypeTolerance(argument.spec.type));
  }
  for (const TensorSpec& result : signature.results) {
    tolerance = std::max(tolerance, TypeTolerance(result.type));
  }
  return tolerance;
}

absl::StatusOr<double> CompareResults(std::span<const Tensor> actual,
                                      std::span<const Tensor> expected,
                                      const VerifyOptions& options) {
  if (actual.size() != expected.size()) {
    return absl::DataLossError(absl::StrFormat("there are %d results, and there should be %d",
                                               actual.size(), expected.size()));
  }
  double largest = 0;
  for (size_t r = 0; r < actual.size(); ++r) {
    const bool free_signs = std::ranges::count(options.free_column_signs, static_cast<int>(r)) > 0;
    const absl::StatusOr<double> error = Compare(actual[r], expected[r], options, free_signs);
    if (!error.ok()) {
      return absl::DataLossError(absl::StrCat(
          ResultKey(r), " differs from the original graph's: ", error.status().message()));
    }
    largest = std::max(largest, *error);
  }
  return largest;
}

}  // namespace gemmsmith
