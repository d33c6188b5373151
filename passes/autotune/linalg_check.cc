#include "passes/autotune/linalg_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "ir/evaluator/factorizations.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using Numbers = std::vector<double>;

// The batch repeats after this many matrices: a prime, and more than any vector has lanes.
constexpr int64_t kDistinctMatrices = 37;

double Uniform(std::mt19937_64& random) {
  return static_cast<double>(random() >> 11) * 0x1p-52 - 1;
}

}  // namespace

std::vector<OperandData> WellConditionedOperands(const proto::Problem& problem) {
  std::vector<OperandData> operands;
  std::mt19937_64 random(problem.linalg().rows());
  for (const Matrices& shape : OperandsOf(problem)) {
    const int64_t count = std::min(shape.count(), kDistinctMatrices);
    const bool is_a = operands.empty();
    Numbers values(count * shape.rows * shape.columns);
    for (double& value : values)
      value = Uniform(random) / static_cast<double>(is_a ? 2 * shape.columns : 1);
    std::vector<int64_t> rows(shape.rows);
    std::iota(rows.begin(), rows.end(), 0);
    for (int64_t matrix = 0; is_a && matrix < count; ++matrix) {
      const int64_t steps = std::min(shape.rows, shape.columns);
      for (int64_t j = 0; j < steps; ++j) {
        if (problem.linalg().kind() == proto::LinalgProblem::LU)
          std::swap(rows[j], rows[j + random() % (shape.rows - j)]);
        values[shape.Offset(matrix, rows[j], j)] = 1.5 + Uniform(random) / 4;
      }
    }
    operands.emplace_back(shape, std::move(values));
  }
  return operands;
}

ResultCheck CheckLinalg(const proto::Problem& problem, std::span<const OperandData> operands) {
  const proto::LinalgProblem& linalg = problem.linalg();
  std::vector<std::vector<Numbers>> expected;
  for (int64_t matrix = 0; matrix < std::min(linalg.batch(), kDistinctMatrices); ++matrix) {
    std::vector<Numbers> inputs;
    for (const OperandData& operand : operands) {
      const int64_t columns = operand.matrices().columns;
      Numbers& input = inputs.emplace_back(linalg.rows() * columns);
      for (int64_t row = 0; row < linalg.rows(); ++row)
        operand.ReadRow(matrix, row, std::span(input).subspan(row * columns, columns));
    }
    expected.push_back(evaluator::Factorize(linalg, inputs));
  }
  // No result is above 2, and each is a sum of at most one term for each step.
  const int64_t steps = std::min(linalg.rows(), operands[0].matrices().columns);
  const double limit = 2 * static_cast<double>(steps + 2) * Epsilon(linalg.type());
  return [limit, shapes = ResultsOf(problem), expected = std::move(expected)](
             std::span<const void* const> results) -> std::optional<std::string> {
    for (size_t r = 0; r < shapes.size(); ++r) {
      const Matrices& shape = shapes[r];
      for (int64_t matrix = 0; matrix < shape.count(); ++matrix) {
        const Numbers& right = expected[matrix % expected.size()][r];
        for (int64_t i = 0; i < std::ssize(right); ++i) {
          const double actual =
              LoadElement(shape.type(), results[r], matrix * std::ssize(right) + i);
          if (std::abs(actual - right[i]) <= limit) continue;
          return absl::StrFormat("%s[%d, %d] of matrix %d is %.7g, not %.7g", shape.name,
                                 i / shape.columns, i % shape.columns, matrix, actual, right[i]);
        }
      }
    }
    return std::nullopt;
  };
}

}  // namespace gemmsmith
