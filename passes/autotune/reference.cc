#include "passes/autotune/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "ir/quantized_activations.h"
#include "runtime/axes.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Enough to hide the parsing of a scalar function, and few enough for their points to stay cached.
constexpr size_t kStartsAtOnce = 256;

// A quantised activation this near the middle between two codes may be rounded to either.
constexpr double kTie = 1e-3;

double AccumulatorEpsilon(const proto::Problem& problem) {
  const ElementType type =
      problem.has_gemm() ? AccumulatorType(problem.gemm()) : AccumulatorType(problem.attention());
  return IsFloat(type) ? Epsilon(type) : 0;
}

// c(K) in the bound c(K) * epsilon * sum |term|. With terms of random sign the partial sums grow as
// sqrt(K), so even an adder that truncates, as a tensor core does, errs by at most about
// K * epsilon * sqrt(K) * |term| / 2. The worst case over all data, c = K, would hide whole terms.
double Growth(int64_t terms) { return 4 + std::sqrt(static_cast<double>(terms)) / 2; }

// The elements of A.B, or of Q.K^T, with their scale.
class Product {
 public:
  Product(const proto::Problem& problem, std::span<const OperandData> operands, double epsilon)
      : x_(*FindOperand(operands, problem.has_gemm() ? "A" : "Q")),
        y_(*FindOperand(operands, problem.has_gemm() ? "B" : "K")),
        encoding_(problem.gemm().encoding()),
        parameters_({FindOperand(operands, "scales"), FindOperand(operands, "zero points"),
                     FindOperand(operands, "offsets")}),
        transposed_(problem.has_attention()),
        scale_(transposed_ ? problem.attention().scale() : problem.gemm().alpha()),
        epsilon_(epsilon),
        // With this cap, a sum that lacks any one term is off by at least three times what is
        // allowed. It binds only in sums that the data make exact.
        most_error_(transposed_ || encoding_.bits() > 0 ? kInfinity
                                                        : x_.Smallest() * y_.Smallest() / 4) {}

  Estimate At(const Position& at) {
    Phases phases = {x_.Phase(at.matrix, at.row, 0), transposed_
                                                         ? y_.Phase(at.matrix, at.column, 0)
                                                         : y_.Phase(at.matrix, 0, at.column)};
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i] != nullptr) phases[2 + i] = parameters_[i]->Phase(at.matrix, 0, at.column);
    }
    const auto [known, is_new] = known_.try_emplace(phases);
    if (is_new) known->second = Compute(at);
    return known->second;
  }

 private:
  using Phases = std::array<int64_t, 5>;  // Of the two factors, and of the parameters.

  void DecodeColumn(const Position& at) {
    const auto size = static_cast<size_t>(encoding_.group_size());
    for (size_t first = 0; first < column_.size(); first += size) {
      const auto parameter = [&](int i, double absent) {
        const auto group = static_cast<int64_t>(first / size);
        return static_cast<float>(parameters_[i] ? parameters_[i]->At(at.matrix, group, at.column)
                                                 : absent);
      };
      const float scale = parameter(0, 1), zero_point = parameter(1, 0), offset = parameter(2, 0);
      for (double& code :
           std::span(column_).subspan(first, std::min(size, column_.size() - first))) {
        const float scaled = (static_cast<float>(code) - zero_point) * scale;
        code = scaled + offset;
        if (IsFloat(encoding_.rounds_to())) code = RoundTo(encoding_.rounds_to(), code);
      }
    }
  }

  // Returns how far ties may move the sum.
  double QuantizeRow() {
    double error = 0;
    double step = 0;
    for (size_t i = 0; i < row_.size(); ++i) {
      const size_t count = std::min<size_t>(kActivationGroup, row_.size() - i);
      if (i % kActivationGroup == 0) step = ActivationStep({&row_[i], count}, encoding_.bits());
      const double code = std::nearbyint(row_[i] / step);
      if (std::abs(row_[i] / step - code) > 0.5 - kTie) error += step * std::abs(column_[i]);
      row_[i] = code * step;
    }
    return error;
  }

  Estimate Compute(const Position& at) {
    const int64_t terms = x_.matrices().columns;
    const bool encoded = encoding_.bits() > 0;
    const bool repeats_along_k = !encoded && !HoldsWindows(x_.matrices().layout);
    const int64_t distinct =
        !repeats_along_k ? terms : std::min(terms, std::lcm(x_.period(), y_.period()));
    row_.resize(distinct);
    column_.resize(distinct);
    x_.ReadRow(at.matrix, at.row, row_);
    transposed_ ? y_.ReadRow(at.matrix, at.column, column_)
                : y_.ReadColumn(at.matrix, at.column, column_);
    if (encoded) DecodeColumn(at);
    const double ties = encoding_.quantizes_a() ? QuantizeRow() : 0;
    const auto [repeats, rest] = std::div(terms, distinct);
    double sum = 0;
    double magnitude = 0;
    for (int64_t i = 0; i < distinct; ++i) {
      const double term = row_[i] * column_[i] * static_cast<double>(repeats + (i < rest ? 1 : 0));
      sum += term;
      magnitude += std::abs(term);
    }
    if (epsilon_ == 0 && x_.matrices().type() != proto::I64)
      sum = static_cast<int32_t>(static_cast<int64_t>(sum));
    const double error = std::min(Growth(terms) * epsilon_ * magnitude, most_error_) + ties;
    return {scale_ * sum, std::abs(scale_) * error};
  }

  const OperandData& x_;
  const OperandData& y_;
  const proto::Encoding& encoding_;
  std::array<const OperandData*, 3> parameters_;  // Null where absent.
  bool transposed_;
  double scale_;
  double epsilon_;
  double most_error_;
  absl::flat_hash_map<Phases, Estimate> known_;
  std::vector<double> row_;
  std::vector<double> column_;
};

// The keys of one query that have the same K, V and inputs of the score function.
struct KeyGroup {
  int64_t first = 0;
  int64_t count = 0;
};

// The probability of each group as a whole. Its error is how far it can rise; what the others lose
// by that is counted by the caller. `rounding` is the relative error that a right score leaves.
std::vector<Estimate> Softmax(std::span<const Estimate> scores, std::span<const KeyGroup> groups,
                              double rounding, double epsilon) {
  const double top = std::ranges::max(scores, {}, &Estimate::value).value;
  double total = 0;
  std::vector<Estimate> probabilities;
  for (size_t i = 0; i < scores.size(); ++i) {
    const double shifted = scores[i].value - top;
    const auto count = static_cast<double>(groups[i].count);
    const double value = count * std::exp(shifted);
    const double highest = count * std::exp(shifted * (1 - 2 * epsilon) + scores[i].error);
    probabilities.push_back({value, highest * (1 + rounding) - value});
    total += value;
  }
  for (Estimate& probability : probabilities) {
    probability = {probability.value / total, probability.error / total};
  }
  return probabilities;
}

class Reference {
 public:
  Reference(const proto::Problem& problem, std::span<const OperandData> operands,
            const ScalarReference& scalar_reference, bool rounds_early, int64_t width)
      : problem_(problem),
        operands_(operands),
        scalar_reference_(scalar_reference),
        rounds_early_(rounds_early),
        width_(width),
        function_(problem.has_gemm() ? problem.gemm().epilogue() : problem.attention().score()),
        inputs_(operands.last(function_.inputs_size())),
        epsilon_(AccumulatorEpsilon(problem)),
        product_(problem, operands, epsilon_) {}

  absl::StatusOr<std::vector<Estimate>> Compute(std::span<const Position> starts) {
    return problem_.has_gemm() ? ComputeGemm(starts) : ComputeAttention(starts);
  }

 private:
  absl::StatusOr<std::vector<Estimate>> ApplyFunction(std::vector<Estimate> values,
                                                      std::span<const Position> positions) const {
    if (function_.mlir().empty()) return values;
    std::vector<std::vector<double>> inputs;
    for (const OperandData& input : inputs_) {
      inputs.emplace_back();
      for (const Position& at : positions) {
        inputs.back().push_back(input.At(at.matrix, at.row, at.column));
      }
    }
    return scalar_reference_(function_, values, inputs);
  }

  absl::StatusOr<std::vector<Estimate>> ComputeGemm(std::span<const Position> starts) {
    const proto::GemmProblem& gemm = problem_.gemm();
    const std::array addends = {std::pair(FindOperand(operands_, "C"), gemm.beta()),
                                std::pair(FindOperand(operands_, "bias"), 1.0)};
    // A sum may start from the addend, and then rounds it at every step.
    const double addend_rounding = Growth(std::min<int64_t>(gemm.k(), 1024)) * epsilon_;

    const bool is_narrow = IsFloat(gemm.d().type()) && ByteWidth(gemm.d().type()) == 2;
    const bool has_tail = gemm.has_c() || gemm.has_bias() || gemm.has_epilogue();
    const double early_rounding =
        rounds_early_ && is_narrow && has_tail && gemm.a().type() == gemm.d().type()
            ? Epsilon(gemm.d().type()) / 2
            : 0;

    std::vector<Position> positions;
    std::vector<Estimate> sums;
    for (const Position& start : starts) {
      for (Position at = start; at.column < start.column + width_; ++at.column) {
        positions.push_back(at);
        if (function_.gated()) {
          for (const int64_t half : {int64_t{0}, gemm.n() / 2})
            sums.push_back(product_.At({at.matrix, at.row, half + at.column}));
          continue;
        }
        Estimate& sum = sums.emplace_back(product_.At(at));
        sum.error += early_rounding * std::abs(sum.value);
        for (const auto& [operand, scale] : addends) {
          const double addend = operand ? scale * operand->At(at.matrix, at.row, at.column) : 0;
          sum.value += addend;
          sum.error += addend_rounding * std::abs(addend);
        }
      }
    }
    GS_ASSIGN_OR_RETURN(std::vector<Estimate> results, ApplyFunction(sums, positions));
    if (rounds_early_ && gemm.activation() == proto::GemmProblem::GELU_TANH &&
        (is_narrow || gemm.allow_tf32())) {
      for (size_t i = 0; i < sums.size(); ++i)
        results[i].error += kHardwareTanhError / 2 * std::abs(sums[i].value);
    }
    return results;
  }

  // A key joins the group of the key one period before it, unless an input tells them apart.
  std::vector<KeyGroup> GroupKeys(const Position& query) const {
    const int64_t keys = problem_.attention().keys();
    const int64_t period = std::min(keys, std::lcm(FindOperand(operands_, "K")->period(),
                                                   FindOperand(operands_, "V")->period()));
    std::vector<uint8_t> differs(keys);
    std::vector<double> row(keys);
    for (const OperandData& input : inputs_) {
      input.ReadRow(query.matrix, query.row, row);
      for (int64_t key = period; key < keys; ++key) differs[key] |= row[key] != row[key - period];
    }
    std::vector<KeyGroup> groups;
    for (int64_t first = 0; first < period; ++first) {
      for (int64_t key = first; key < keys; key += period) {
        if (key == first || differs[key] != 0) groups.push_back({.first = key});
        ++groups.back().count;
      }
    }
    return groups;
  }

  absl::StatusOr<std::vector<Estimate>> ComputeAttention(std::span<const Position> queries) {
    std::vector<std::vector<KeyGroup>> groups;
    std::vector<Position> positions;
    std::vector<Estimate> scores;
    for (const Position& query : queries) {
      for (const KeyGroup& group : groups.emplace_back(GroupKeys(query))) {
        positions.push_back({query.matrix, query.row, group.first});
        scores.push_back(product_.At(positions.back()));
      }
    }
    GS_ASSIGN_OR_RETURN(scores, ApplyFunction(std::move(scores), positions));

    std::vector<Estimate> outputs(queries.size() * width_);
    std::span<const Estimate> rest = scores;
    for (size_t i = 0; i < queries.size(); ++i) {
      AverageValues(queries[i].matrix, rest.first(groups[i].size()), groups[i],
                    std::span(outputs).subspan(i * width_, width_));
      rest = rest.subspan(groups[i].size());
    }
    return outputs;
  }

  // `outputs` start as zeros.
  void AverageValues(int64_t matrix, std::span<const Estimate> scores,
                     std::span<const KeyGroup> groups, std::span<Estimate> outputs) const {
    const auto masked = [](const Estimate& score) { return score.value == -kInfinity; };
    if (problem_.attention().zero_masked_rows() && std::ranges::all_of(scores, masked)) return;
    // Equal terms round alike, so their errors add up in step, and only those of groups at random.
    int64_t squared_counts = 0;
    for (const KeyGroup& group : groups) squared_counts += group.count * group.count;
    // A probability may be rounded to V's type, and meets the rounding of exp and of two sums.
    const OperandData& v = *FindOperand(operands_, "V");
    // TF32 has the bits of f16, and may be cut instead of rounded.
    const double rounding = (problem_.attention().allow_tf32() ? Epsilon(proto::F16)
                                                               : Epsilon(v.matrices().type()) / 2) +
                            (8 + 2 * Growth(squared_counts)) * epsilon_;
    const std::vector<Estimate> probabilities = Softmax(scores, groups, rounding, epsilon_);

    double total_error = 0;
    std::vector<double> values(width_);
    for (size_t i = 0; i < groups.size(); ++i) {
      v.ReadRow(matrix, groups[i].first, values);
      total_error += probabilities[i].error;
      for (int64_t column = 0; column < width_; ++column) {
        outputs[column].value += probabilities[i].value * values[column];
        outputs[column].error += probabilities[i].error * std::abs(values[column]);
      }
    }
    for (Estimate& output : outputs) output.error += total_error * std::abs(output.value);
  }

  const proto::Problem& problem_;
  std::span<const OperandData> operands_;
  const ScalarReference& scalar_reference_;
  bool rounds_early_;
  int64_t width_;
  const proto::ScalarFunction& function_;
  std::span<const OperandData> inputs_;  // Of the function.
  double epsilon_;
  Product product_;
};

// An element whose reference is not finite says nothing: a right answer may avoid an overflow.
// Rounding is monotonic, so a right answer lies between the rounded ends of the interval.
Bounds ToBounds(const Estimate& estimate, ElementType type) {
  const auto [value, error] = estimate;
  if (!std::isfinite(value) || !std::isfinite(error)) return {-kInfinity, kInfinity};
  if (!IsFloat(type)) return {RoundTo(type, value) - error, RoundTo(type, value) + error};
  return {RoundTo(type, value - error), RoundTo(type, value + error)};
}

}  // namespace

double RoundTo(ElementType type, double value) {
  double storage = 0;
  StoreElement(type, &storage, 0, value);
  return LoadElement(type, &storage, 0);
}

absl::StatusOr<std::vector<Bounds>> ComputeReference(const proto::Problem& problem,
                                                     std::span<const OperandData> operands,
                                                     const ScalarReference& scalar_reference,
                                                     bool rounds_early,
                                                     std::span<const Position> starts,
                                                     int64_t width) {
  const ElementType type = ResultsOf(problem).front().type();
  Reference reference(problem, operands, scalar_reference, rounds_early, width);
  std::vector<Bounds> bounds;
  bounds.reserve(starts.size() * width);
  for (size_t first = 0; first < starts.size(); first += kStartsAtOnce) {
    GS_RETURN_IF_ERROR(Checkpoint());
    const size_t count = std::min(kStartsAtOnce, starts.size() - first);
    GS_ASSIGN_OR_RETURN(const std::vector<Estimate> estimates,
                        reference.Compute(starts.subspan(first, count)));
    for (const Estimate& estimate : estimates) bounds.push_back(ToBounds(estimate, type));
  }
  return bounds;
}

}  // namespace gemmsmith
