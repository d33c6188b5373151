#include "ir/evaluator/factorizations.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace gemmsmith::evaluator {
namespace {

using Numbers = std::vector<double>;

Numbers Cholesky(const Numbers& a, int64_t n) {
  Numbers l(n * n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      const double rest =
          a[i * n + j] - std::inner_product(&l[i * n], &l[i * n + j], &l[j * n], 0.0);
      l[i * n + j] = j < i ? rest / l[j * n + j] : rest > 0 ? std::sqrt(rest) : NAN;
    }
  }
  return l;
}

std::vector<Numbers> Lu(Numbers a, int64_t rows, int64_t columns) {
  const auto at = [&](int64_t i, int64_t j) -> double& { return a[i * columns + j]; };
  Numbers pivots;
  Numbers permutation(rows);
  std::iota(permutation.begin(), permutation.end(), 0);
  for (int64_t j = 0; j < std::min(rows, columns); ++j) {
    int64_t pivot = j;
    for (int64_t i = j + 1; i < rows; ++i) {
      if (std::abs(at(i, j)) > std::abs(at(pivot, j))) pivot = i;
    }
    pivots.push_back(static_cast<double>(pivot));
    std::swap(permutation[j], permutation[pivot]);
    for (int64_t k = 0; k < columns; ++k) std::swap(at(j, k), at(pivot, k));
    for (int64_t i = j + 1; i < rows; ++i) {
      if (at(j, j) != 0) at(i, j) /= at(j, j);
      for (int64_t k = j + 1; k < columns; ++k) at(i, k) -= at(i, j) * at(j, k);
    }
  }
  return {a, pivots, permutation};
}

Numbers Solve(const proto::LinalgProblem& problem, const Numbers& a, Numbers x) {
  const int64_t n = problem.rows();
  const int64_t width = problem.columns();
  const bool forward = problem.lower() != problem.transposed();
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = forward ? step : n - 1 - step;
    for (int64_t k = forward ? 0 : i + 1; k < (forward ? i : n); ++k) {
      const double factor = a[problem.transposed() ? k * n + i : i * n + k];
      for (int64_t j = 0; j < width; ++j) x[i * width + j] -= factor * x[k * width + j];
    }
    for (int64_t j = 0; j < width && !problem.unit_diagonal(); ++j)
      x[i * width + j] /= a[i * n + i];
  }
  return x;
}

}  // namespace

std::vector<Numbers> Factorize(const proto::LinalgProblem& problem,
                               std::span<const Numbers> operands) {
  if (problem.kind() == proto::LinalgProblem::LU)
    return Lu(operands[0], problem.rows(), problem.columns());
  return {problem.kind() == proto::LinalgProblem::CHOLESKY
              ? Cholesky(operands[0], problem.rows())
              : Solve(problem, operands[0], operands[1])};
}

}  // namespace gemmsmith::evaluator
