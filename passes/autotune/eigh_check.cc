#include "passes/autotune/eigh_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using Vector = std::vector<double>;

void Load(ElementType type, const void* data, int64_t index, Vector& values) {
  const int64_t count = std::ssize(values);
  for (int64_t i = 0; i < count; ++i) values[i] = LoadElement(type, data, index * count + i);
}

void Multiply(const Vector& matrix, const Vector& x, Vector& y) {
  for (size_t i = 0; i < x.size(); ++i) {
    y[i] = std::inner_product(x.begin(), x.end(), &matrix[i * x.size()], 0.0);
  }
}

// Applies V^T V = I and V^T A V = diag(values) to a vector of random signs, so that a matrix costs
// n^2 and not n^3. Each component is judged by itself: an error in one eigenvalue, or in one
// element of an eigenvector, then shows at about its full size, however large the matrix.
class Judge {
 public:
  explicit Judge(const proto::EighProblem& problem)
      : problem_(problem),
        n_(problem.n()),
        // A stable solver's errors grow no faster than n * epsilon.
        limit_(8 * static_cast<double>(n_ + 8) * Epsilon(problem.type())),
        a_(n_ * n_),
        v_(n_ * n_),
        values_(n_),
        x_(n_),
        vx_(n_),
        avx_(n_) {
    std::mt19937_64 random(n_);
    for (double& sign : x_) sign = random() % 2 == 0 ? 1 : -1;
  }

  std::optional<std::string> Check(const OperandData& input, const void* vectors,
                                   const void* values, int64_t matrix) {
    ReadSymmetric(input, matrix);
    Load(problem_.type(), vectors, matrix, v_);
    Load(problem_.type(), values, matrix, values_);
    if (!std::ranges::is_sorted(values_)) return "the eigenvalues do not ascend";

    Multiply(v_, x_, vx_);
    Multiply(a_, vx_, avx_);
    // The Frobenius norm over sqrt(n) is the root mean square of the eigenvalues.
    const double size = std::sqrt(std::inner_product(a_.begin(), a_.end(), a_.begin(), 0.0) /
                                  static_cast<double>(n_));
    for (int64_t j = 0; j < n_; ++j) {
      double skew = -x_[j];
      double residual = -x_[j] * values_[j];
      for (int64_t i = 0; i < n_; ++i) {
        skew += v_[i * n_ + j] * vx_[i];
        residual += v_[i * n_ + j] * avx_[i];
      }
      if (!(std::abs(skew) <= limit_)) {
        return absl::StrFormat("the eigenvectors are %.2g from orthogonal, and may be %.2g",
                               std::abs(skew), limit_);
      }
      if (!(std::abs(residual) <= limit_ * size)) {
        return absl::StrFormat("the relative residual is %.2g, and may be %.2g",
                               std::abs(residual) / size, limit_);
      }
    }
    return std::nullopt;
  }

 private:
  // The other triangle of the input holds unrelated values, which exposes a solver that reads it.
  void ReadSymmetric(const OperandData& input, int64_t matrix) {
    for (int64_t i = 0; i < n_; ++i) {
      const std::span<double> line(&a_[i * n_], i + 1);
      problem_.lower() ? input.ReadRow(matrix, i, line) : input.ReadColumn(matrix, i, line);
      for (int64_t j = 0; j < i; ++j) a_[j * n_ + i] = line[j];
    }
  }

  const proto::EighProblem& problem_;
  int64_t n_;
  double limit_;
  Vector a_;
  Vector v_;
  Vector values_;
  Vector x_;
  Vector vx_;
  Vector avx_;
};

}  // namespace

std::optional<std::string> CheckEigh(const proto::EighProblem& problem, const OperandData& input,
                                     const void* vectors, const void* values) {
  Judge judge(problem);
  for (int64_t matrix = 0; matrix < problem.batch(); ++matrix) {
    if (const std::optional<std::string> fault = judge.Check(input, vectors, values, matrix)) {
      return absl::StrFormat("in matrix %d, %s", matrix, *fault);
    }
  }
  return std::nullopt;
}

}  // namespace gemmsmith
