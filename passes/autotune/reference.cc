#include "passes/autotune/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "passes/autotune/eigh_check.h"
#include "passes/autotune/sampling.h"
#include "runtime/element_type.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The reference takes about 3 ns a term, so this is 12 ms for a problem.
constexpr int64_t kSampledTerms = 1 << 22;
constexpr int64_t kFewestSamples = 64;
constexpr int64_t kMostSamples = 4096;
// A point of a scalar function costs as much as hundreds of terms.
constexpr int64_t kMostScalarPoints = 1024;

struct Expectation {
  Position at;
  Estimate estimate;
};

double AccumulatorEpsilon(std::span<const OperandData> factors, const Matrices& result) {
  const bool wide = result.type() == proto::F64 || std::ranges::any_of(factors, [](const auto& f) {
                      return f.matrices().type() == proto::F64;
                    });
  return Epsilon(wide ? proto::F64 : proto::F32);
}

// c(K) in the bound c(K) * epsilon * sum |term|. With terms of random sign the partial sums grow as
// sqrt(K), so even an adder that truncates, as a tensor core does, errs by at most about
// K * epsilon * sqrt(K) * |term| / 2. The worst case over all data, c = K, would hide whole terms.
double Growth(size_t terms) { return 4 + std::sqrt(static_cast<double>(terms)) / 2; }

// `smallest_term` caps the error at a quarter of itself, so a sum that lacks any one term is off by
// at least three times what is allowed. The cap binds only in sums that the data make exact.
Estimate Dot(const std::vector<double>& x, const std::vector<double>& y, double scale,
             double epsilon, double smallest_term) {
  double sum = 0;
  double magnitude = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    sum += x[i] * y[i];
    magnitude += std::abs(x[i] * y[i]);
  }
  const double error = std::min(Growth(x.size()) * epsilon * magnitude, smallest_term / 4);
  return {scale * sum, std::abs(scale) * error};
}

absl::StatusOr<std::vector<Estimate>> Apply(const proto::ScalarFunction& function,
                                            const ScalarReference& scalar_reference,
                                            std::vector<Estimate> values,
                                            std::span<const Position> positions,
                                            std::span<const OperandData> operands) {
  if (function.mlir().empty()) return values;
  std::vector<std::vector<double>> inputs;
  for (const OperandData& input : operands.last(function.inputs_size())) {
    inputs.emplace_back();
    for (const Position& at : positions)
      inputs.back().push_back(input.At(at.matrix, at.row, at.column));
  }
  return scalar_reference(function, values, inputs);
}

absl::StatusOr<std::vector<Expectation>> ExpectGemm(const proto::GemmProblem& problem,
                                                    std::span<const OperandData> operands,
                                                    const Matrices& result,
                                                    const ScalarReference& scalar_reference) {
  const int64_t limit = std::clamp(kSampledTerms / problem.k(), kFewestSamples,
                                   problem.has_epilogue() ? kMostScalarPoints : kMostSamples);
  const std::vector<Position> positions =
      SamplePositions(result.count(), result.rows, result.columns, limit);
  const double epsilon = AccumulatorEpsilon(operands.first(2), result);
  const double smallest_term = operands[0].Smallest() * operands[1].Smallest();

  std::vector<double> addend_scales;
  if (problem.has_c()) addend_scales.push_back(problem.beta());
  if (problem.has_bias()) addend_scales.push_back(1);

  std::vector<Estimate> sums;
  std::vector<double> row;
  std::vector<double> column;
  for (const Position& at : positions) {
    operands[0].ReadRow(at.matrix, at.row, row);
    operands[1].ReadColumn(at.matrix, at.column, column);
    Estimate sum = Dot(row, column, problem.alpha(), epsilon, smallest_term);
    for (size_t i = 0; i < addend_scales.size(); ++i) {
      const double addend = addend_scales[i] * operands[2 + i].At(at.matrix, at.row, at.column);
      sum.value += addend;
      // A sum may start from the addend, and then rounds it at every step.
      sum.error += Growth(std::min<size_t>(row.size(), 1024)) * epsilon * std::abs(addend);
    }
    sums.push_back(sum);
  }
  GS_ASSIGN_OR_RETURN(sums, Apply(problem.epilogue(), scalar_reference, sums, positions, operands));

  std::vector<Expectation> expected;
  for (size_t i = 0; i < sums.size(); ++i) expected.push_back({positions[i], sums[i]});
  return expected;
}

// Each probability's error is how far it can rise; what the others lose by that is counted by the
// caller. `rounding` is the relative error of a probability that has the right score.
std::vector<Estimate> Softmax(std::span<const Estimate> scores, double rounding, double epsilon) {
  const double top = std::ranges::max(scores, {}, &Estimate::value).value;
  double total = 0;
  for (const Estimate& score : scores) total += std::exp(score.value - top);
  std::vector<Estimate> probabilities;
  for (const Estimate& score : scores) {
    const double shifted = score.value - top;
    const double value = std::exp(shifted) / total;
    const double highest = std::exp(shifted * (1 - 2 * epsilon) + score.error) / total;
    probabilities.push_back({value, highest * (1 + rounding) - value});
  }
  return probabilities;
}

void ExpectAttentionRow(const proto::AttentionProblem& problem, const OperandData& v, Position at,
                        std::span<const Estimate> scores, double epsilon,
                        std::vector<Expectation>& expected) {
  const bool zeroed = problem.zero_masked_rows() && std::ranges::all_of(scores, [](const auto& s) {
                        return s.value == -kInfinity;
                      });
  // A probability may be rounded to V's type, and meets the rounding of exp and of two sums.
  const double rounding =
      Epsilon(v.matrices().type()) / 2 + (8 + 2 * Growth(scores.size())) * epsilon;
  const std::vector<Estimate> probabilities =
      zeroed ? std::vector<Estimate>(scores.size()) : Softmax(scores, rounding, epsilon);
  std::vector<double> column;
  for (at.column = 0; at.column < problem.value_size(); ++at.column) {
    v.ReadColumn(at.matrix, at.column, column);
    Estimate output;
    for (size_t key = 0; key < column.size(); ++key) {
      output.value += probabilities[key].value * column[key];
    }
    for (size_t key = 0; key < column.size(); ++key) {
      output.error += probabilities[key].error * (std::abs(column[key]) + std::abs(output.value));
    }
    expected.push_back({at, output});
  }
}

absl::StatusOr<std::vector<Expectation>> ExpectAttention(const proto::AttentionProblem& problem,
                                                         std::span<const OperandData> operands,
                                                         const Matrices& result,
                                                         const ScalarReference& scalar_reference) {
  const int64_t keys = problem.keys();
  const int64_t limit = std::clamp<int64_t>(4 * kMostScalarPoints / keys, 8, 64);
  const std::vector<Position> rows = SamplePositions(result.count(), result.rows, 1, limit);
  const double epsilon = AccumulatorEpsilon(operands.first(3), result);

  std::vector<Position> positions;
  std::vector<Estimate> scores;
  std::vector<double> query;
  std::vector<double> key;
  for (Position at : rows) {
    operands[0].ReadRow(at.matrix, at.row, query);
    for (at.column = 0; at.column < keys; ++at.column) {
      operands[1].ReadRow(at.matrix, at.column, key);
      scores.push_back(Dot(query, key, problem.scale(), epsilon, kInfinity));
      positions.push_back(at);
    }
  }
  GS_ASSIGN_OR_RETURN(scores,
                      Apply(problem.score(), scalar_reference, scores, positions, operands));

  std::vector<Expectation> expected;
  for (size_t i = 0; i < rows.size(); ++i) {
    ExpectAttentionRow(problem, operands[2], rows[i], std::span(scores).subspan(i * keys, keys),
                       epsilon, expected);
  }
  return expected;
}

// An element whose reference is not finite says nothing: a right answer may avoid an overflow.
// Rounding is monotonic, so a right answer lies between the rounded ends of the interval.
bool Admits(const Estimate& estimate, ElementType type, double actual) {
  if (!std::isfinite(estimate.value) || !std::isfinite(estimate.error)) return true;
  if (!IsFloat(type)) return std::abs(actual - RoundTo(type, estimate.value)) <= estimate.error;
  return actual >= RoundTo(type, estimate.value - estimate.error) &&
         actual <= RoundTo(type, estimate.value + estimate.error);
}

std::optional<std::string> Compare(const std::vector<Expectation>& expected, const Matrices& result,
                                   const void* data) {
  int64_t wrong = 0;
  std::string first;
  for (const auto& [at, estimate] : expected) {
    const double actual =
        LoadElement(result.type(), data, result.Offset(at.matrix, at.row, at.column));
    if (Admits(estimate, result.type(), actual) || wrong++ > 0) continue;
    first = absl::StrFormat("%s[%d, %d] of matrix %d is %.7g, not %.7g +- %.2g", result.name,
                            at.row, at.column, at.matrix, actual, estimate.value, estimate.error);
  }
  if (wrong == 0) return std::nullopt;
  return absl::StrFormat("%s; %d of %d sampled elements are wrong", first, wrong, expected.size());
}

}  // namespace

double RoundTo(ElementType type, double value) {
  double storage = 0;
  StoreElement(type, &storage, 0, value);
  return LoadElement(type, &storage, 0);
}

absl::StatusOr<ResultCheck> CreateResultCheck(const proto::Problem& problem,
                                              std::span<const OperandData> operands,
                                              const ScalarReference& scalar_reference) {
  if (problem.has_eigh()) {
    return ResultCheck([eigh = problem.eigh(), operands](std::span<const void* const> results) {
      return CheckEigh(eigh, operands[0], results[0], results[1]);
    });
  }
  const Matrices result = ResultsOf(problem).front();
  GS_ASSIGN_OR_RETURN(
      std::vector<Expectation> expected,
      problem.has_gemm()
          ? ExpectGemm(problem.gemm(), operands, result, scalar_reference)
          : ExpectAttention(problem.attention(), operands, result, scalar_reference));
  return ResultCheck(
      [expected = std::move(expected), result](std::span<const void* const> results) {
        return Compare(expected, result, results[0]);
      });
}

}  // namespace gemmsmith
