#include "passes/autotune/eigh_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "absl/strings/str_format.h"
#include "passes/autotune/sampling.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using Vector = std::vector<double>;

// Both equations are applied to a random vector, so a matrix costs n^2 and not n^3. This many
// elements take about 2 ms to convert and multiply.
constexpr int64_t kCheckedElements = 1 << 17;

Vector Load(ElementType type, const void* data, int64_t first, int64_t count) {
  Vector values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = LoadElement(type, data, first + i);
  return values;
}

// The other triangle of the input holds unrelated values, which exposes a solver that reads it.
Vector SymmetricMatrix(const proto::EighProblem& problem, const OperandData& input,
                       int64_t matrix) {
  const int64_t n = problem.n();
  Vector symmetric(n * n);
  Vector line;
  for (int64_t i = 0; i < n; ++i) {
    problem.lower() ? input.ReadRow(matrix, i, line) : input.ReadColumn(matrix, i, line);
    for (int64_t j = 0; j <= i; ++j) symmetric[i * n + j] = symmetric[j * n + i] = line[j];
  }
  return symmetric;
}

Vector Multiply(const Vector& matrix, const Vector& x, bool transposed = false) {
  const size_t n = x.size();
  Vector y(n);
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < n; ++j)
      y[transposed ? j : i] += matrix[i * n + j] * x[transposed ? i : j];
  }
  return y;
}

double Norm(const Vector& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

double Distance(Vector x, const Vector& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] -= y[i];
  return Norm(x);
}

std::optional<std::string> CheckOne(const Vector& a, const Vector& vectors, const Vector& values,
                                    double epsilon) {
  if (!std::ranges::is_sorted(values)) return "the eigenvalues do not ascend";

  const auto n = static_cast<double>(values.size());
  std::mt19937_64 random(values.size());
  Vector x(values.size());
  Vector scaled(values.size());
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = (random() % 2 == 0 ? 1 : -1) / std::sqrt(n);
    scaled[i] = x[i] * values[i];
  }
  // A stable solver's errors grow no faster than n * epsilon. One wrong eigenpair gives about
  // 1 / sqrt(n), which in f32 is the larger up to n = 10,000.
  const double limit = 8 * (n + 8) * epsilon;
  const Vector y = Multiply(vectors, x);

  const double skew = Distance(Multiply(vectors, y, /*transposed=*/true), x);
  if (!(skew <= limit)) {
    return absl::StrFormat("the eigenvectors are %.2g from orthogonal, and may be %.2g", skew,
                           limit);
  }
  // The Frobenius norm over sqrt(n) is the root mean square of the eigenvalues.
  const double residual =
      Distance(Multiply(a, y), Multiply(vectors, scaled)) / (Norm(a) / std::sqrt(n));
  if (!(residual <= limit)) {
    return absl::StrFormat("the relative residual is %.2g, and may be %.2g", residual, limit);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> CheckEigh(const proto::EighProblem& problem, const OperandData& input,
                                     const void* vectors, const void* values) {
  const int64_t n = problem.n();
  const int64_t limit = std::min<int64_t>(kCheckedElements / (n * n), 256);
  for (const Position& at : SamplePositions(problem.batch(), 1, 1, limit)) {
    const std::optional<std::string> fault =
        CheckOne(SymmetricMatrix(problem, input, at.matrix),
                 Load(problem.type(), vectors, at.matrix * n * n, n * n),
                 Load(problem.type(), values, at.matrix * n, n), Epsilon(problem.type()));
    if (fault) return absl::StrFormat("in matrix %d, %s", at.matrix, *fault);
  }
  return std::nullopt;
}

}  // namespace gemmsmith
