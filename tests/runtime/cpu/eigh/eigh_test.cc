#include "runtime/cpu/eigh/eigh.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "runtime/cpu/eigh/kernels.h"
#include "runtime/cpu/eigh/slice.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsNan;

using Matrix = std::vector<double>;  // Row-major and symmetric.

struct Decomposition {
  std::vector<double> vectors;
  std::vector<double> values;
  bool operator==(const Decomposition&) const = default;
};

struct alignas(64) CacheLine {
  char bytes[64];
};

proto::EighProblem Problem(ElementType type, int64_t batch, int64_t n, bool lower = true) {
  proto::EighProblem problem;
  problem.set_type(type);
  problem.set_batch(batch);
  problem.set_n(n);
  problem.set_lower(lower);
  return problem;
}

// The triangle that must not be read holds NaN.
std::vector<Decomposition> SolveWith(const proto::EighProblem& problem,
                                     const std::vector<Matrix>& matrices,
                                     const std::function<void(EighSolver::Buffers)>& solve) {
  const int64_t n = problem.n();
  const int64_t batch = problem.batch();
  const int64_t width = ByteWidth(problem.type());
  std::vector<char> input(batch * n * n * width);
  std::vector<char> vectors(input.size());
  std::vector<char> values(batch * n * width);
  for (int64_t i = 0; i < batch * n * n; ++i) {
    const bool read = problem.lower() ? i / n % n >= i % n : i / n % n <= i % n;
    StoreElement(problem.type(), input.data(), i, read ? matrices[i / (n * n)][i % (n * n)] : NAN);
  }
  solve({input.data(), vectors.data(), values.data()});
  std::vector<Decomposition> results(batch);
  for (int64_t i = 0; i < batch * n * n; ++i) {
    results[i / (n * n)].vectors.push_back(LoadElement(problem.type(), vectors.data(), i));
  }
  for (int64_t i = 0; i < batch * n; ++i) {
    results[i / n].values.push_back(LoadElement(problem.type(), values.data(), i));
  }
  return results;
}

std::vector<Decomposition> Solve(const proto::EighProblem& problem, const std::string& method,
                                 const std::vector<Matrix>& matrices) {
  const EighSolver solver = EighSolver::Create(problem, method).value();
  std::vector<CacheLine> scratch(solver.scratch_bytes() / 64);
  return SolveWith(problem, matrices, [&](EighSolver::Buffers buffers) {
    solver.Run(buffers, solver.tasks() / 2, solver.tasks(), scratch.data());
    solver.Run(buffers, 0, solver.tasks() / 2, scratch.data());
  });
}

// The worst element of A.V - V.L relative to the largest eigenvalue, and of V^T.V - I.
double Error(const Matrix& matrix, const Decomposition& result) {
  const size_t n = result.values.size();
  const double norm = std::max({-result.values.front(), result.values.back(), 1e-300});
  const double* a = matrix.data();
  const double* v = result.vectors.data();
  double worst = 0;
  for (size_t i = 0; i < n * n; ++i) {
    double residual = -v[i] * result.values[i % n];
    double product = i / n == i % n ? -1 : 0;
    for (size_t k = 0; k < n; ++k) {
      residual += a[i / n * n + k] * v[k * n + i % n];
      product += v[k * n + i / n] * v[k * n + i % n];
    }
    if (std::isnan(residual + product)) return INFINITY;
    worst = std::max({worst, std::abs(residual) / norm, std::abs(product)});
  }
  return worst;
}

void ExpectRight(ElementType type, const std::vector<Matrix>& matrices,
                 const std::vector<Decomposition>& results) {
  for (size_t i = 0; i < matrices.size(); ++i) {
    // Rounding errors add like a random walk over the O(n) transformations that reach an element.
    const double tolerance = 8 * std::sqrt(results[i].values.size()) * Epsilon(type);
    EXPECT_LE(Error(matrices[i], results[i]), tolerance) << "matrix " << i;
    EXPECT_TRUE(std::ranges::is_sorted(results[i].values)) << "matrix " << i;
  }
}

Matrix Symmetric(int n, const std::function<double(int, int)>& element) {
  Matrix matrix(static_cast<size_t>(n) * n);
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j <= i; ++j) matrix[i * n + j] = matrix[j * n + i] = element(i, j);
  }
  return matrix;
}

std::vector<Matrix> HardMatrices(ElementType type, int n) {
  std::mt19937 random(n);
  const auto normal = [&] { return std::normal_distribution<double>()(random); };
  std::vector<double> u(n);
  std::ranges::generate(u, normal);
  const double edge = type == proto::F32 ? 1e36 : 1e290;
  const auto grade = [&](int i) { return std::pow(10.0, 30.0 * i / n - 15); };
  const std::vector<std::function<double(int, int)>> elements = {
      [&](int, int) { return 0; },
      [&](int, int) { return 1; },
      [&](int i, int j) { return i == j; },
      [&](int i, int j) { return i == j ? -i : 0; },
      [&](int i, int j) { return u[i] * u[j]; },
      [&](int i, int j) { return (i == j) + u[i] * u[j]; },
      [&](int i, int j) { return (i == j) + Epsilon(type) * normal(); },
      [&](int i, int j) { return i == j + 1; },
      [&](int i, int j) { return i == j ? std::abs(i - n / 2) : i == j + 1; },
      [&](int i, int j) { return i / 3 == j / 3 ? normal() : 0; },
      [&](int i, int j) { return 1.0 / (i + j + 1); },
      [&](int i, int j) { return normal() * grade(i) * grade(j); },
      [&](int i, int j) { return normal() / grade(i) / grade(j); },
      [&](int, int) { return normal() * std::pow(10.0, static_cast<int>(random() % 61) - 30); },
      [&](int, int) { return normal() * edge; },
      [&](int, int) { return normal() / edge; },
      [&](int, int) { return normal() * 1e-30; },
      [&](int, int) { return normal() * 1e30; },
      [&](int, int) { return normal(); },
  };
  std::vector<Matrix> matrices;
  matrices.reserve(elements.size());
  for (const auto& element : elements) matrices.push_back(Symmetric(n, element));
  return matrices;
}

// All that the solver takes, which is more than the compiler offers.
std::vector<std::string> MethodsFor(const proto::EighProblem& problem) {
  std::vector<std::string> methods = {"ql", "batched_ql"};
  for (const char* method : {"closed_form", "jacobi", "lapack"}) {
    if (EighSolver::Create(problem, method).ok()) methods.emplace_back(method);
  }
  return methods;
}

class EighTest : public ::testing::TestWithParam<ElementType> {};
INSTANTIATE_TEST_SUITE_P(Types, EighTest, ::testing::Values(proto::F32, proto::F64));

TEST_P(EighTest, EveryMethodSolvesHardMatricesFromEitherTriangle) {
  for (const int n : {1, 2, 3, 4, 5, 8, 16, 32, 45}) {
    const std::vector<Matrix> matrices = HardMatrices(GetParam(), n);
    for (const bool lower : {false, true}) {
      const auto problem = Problem(GetParam(), std::ssize(matrices), n, lower);
      for (const std::string& method : MethodsFor(problem)) {
        SCOPED_TRACE(method + " on " + problem.ShortDebugString());
        ExpectRight(GetParam(), matrices, Solve(problem, method, matrices));
      }
    }
  }
}

TEST_P(EighTest, EveryInstructionSetOfThisHostIsRight) {
  for (int bytes = 16; bytes <= HostCpu().vector_bytes; bytes *= 2) {
    for (const auto method : {eigh::Method::kJacobi, eigh::Method::kBatchedQl, eigh::Method::kQl}) {
      for (const int n : {2, 3, 11}) {
        const std::vector<Matrix> matrices = HardMatrices(GetParam(), n);
        const auto problem = Problem(GetParam(), std::ssize(matrices), n);
        const EighKernel kernel = eigh::FindKernel(method, GetParam() == proto::F64, n, bytes);
        std::vector<char> scratch(kernel.scratch_bytes);
        const auto solve = [&](EighSolver::Buffers buffers) {
          kernel.solve({buffers.matrices, buffers.vectors, buffers.values, problem.batch(), n,
                        /*lower=*/true, scratch.data()});
        };
        ExpectRight(GetParam(), matrices, SolveWith(problem, matrices, solve));
      }
    }
  }
}

TEST_P(EighTest, NonFiniteInputSpoilsOnlyItsOwnMatrix) {
  for (const int n : {1, 2, 3, 7, 30}) {
    const std::vector<Matrix> clean = HardMatrices(GetParam(), n);
    std::vector<Matrix> spoilt = clean;
    spoilt[1].back() = NAN;
    spoilt[5][static_cast<size_t>(n - 1) * n] = -INFINITY;
    const auto problem = Problem(GetParam(), std::ssize(clean), n);
    for (const std::string& method : MethodsFor(problem)) {
      const std::vector<Decomposition> expected = Solve(problem, method, clean);
      const std::vector<Decomposition> results = Solve(problem, method, spoilt);
      for (size_t i = 0; i < results.size(); ++i) {
        if (i == 1 || i == 5) {
          EXPECT_THAT(results[i].values, Each(IsNan())) << method;
          EXPECT_THAT(results[i].vectors, Each(IsNan())) << method;
        } else {
          EXPECT_TRUE(results[i] == expected[i]) << method << ", matrix " << i << ", n " << n;
        }
      }
    }
  }
}

TEST_P(EighTest, JacobiKeepsTheSmallEigenvaluesOfAGradedMatrix) {
  // By elimination from the top, the eigenvalues are 1e10, 1 - 0.25 and 1e-10 * (1 - 1/3).
  const Matrix matrix = {1e10, 0.5e5, 0, 0.5e5, 1, 0.5e-5, 0, 0.5e-5, 1e-10};
  EXPECT_THAT(
      Solve(Problem(GetParam(), 1, 3), "jacobi", {matrix})[0].values,
      ElementsAre(DoubleNear(2e-10 / 3, 1e-16), DoubleNear(0.75, 1e-6), DoubleNear(1e10, 1e4)));
}

TEST(EighSolverTest, RefusesWhatItCannotSolve) {
  EXPECT_THAT(EighSolver::Create(Problem(proto::F32, 1, 3), "closed_form").status().ToString(),
              HasSubstr("not available here for matrices of 3x3"));
  EXPECT_THAT(EighSolver::Create(Problem(proto::F16, 1, 3), "ql").status().ToString(),
              HasSubstr("needs f32 or f64"));
}

}  // namespace
}  // namespace gemmsmith
