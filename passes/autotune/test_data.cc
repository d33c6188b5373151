#include "passes/autotune/test_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "base/status_macros.h"
#include "ir/quantized_activations.h"
#include "passes/autotune/linalg_check.h"
#include "runtime/axes.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

// Primes, so that no usual stride meets the same value twice, and different ones, so that two
// operands never fall into step. A pattern of f32 takes 32 KiB, and stays in the L2 cache.
constexpr std::array<int64_t, 5> kLongPeriods = {8191, 8179, 8171, 8167, 8161};

// Wider than a tile of registers, and yet a product has under a thousand distinct sums.
constexpr int64_t kLeastShortPeriod = 29;

// Beyond this many terms, rounding in f32 could come near the size of one term. Such sums take
// factors of 1/2 and 3/4, whose products and partial sums are exact in any order.
constexpr int64_t kLongestRoundedSum = 16384;
constexpr int kExactFractionBits = 1;

constexpr int kTf32FractionBits = 10;
constexpr int kAllFractionBits = 52;

// A score this low has a probability of 0 in any type.
constexpr double kMaskedScore = -1000;

struct Distribution {
  double scale = 1;  // Magnitudes lie between half of this and this.
  int fraction_bits = kAllFractionBits;
  bool is_signed = true;
  // Of an integer. By default it is fit to be an index, a count or a shift.
  int64_t lowest = 0;
  int64_t highest = 3;
};

// Keeps f16 values normal and finite.
double PowerOfTwoNear(double value) {
  const double exponent = std::round(std::log2(std::abs(value)));
  return std::isfinite(exponent) ? std::exp2(std::clamp(exponent, -12.0, 12.0)) : 1;
}

// For each factor of a sum of `terms` products that is multiplied by `alpha`.
Distribution FactorDistribution(double alpha, int64_t terms) {
  // The mean square of a factor is 7/12, so a sum's deviation is 7/12 sqrt(terms).
  const double deviation = 7.0 / 12 * std::sqrt(static_cast<double>(terms)) * std::abs(alpha);
  return {.scale = PowerOfTwoNear(1 / std::sqrt(deviation)),
          .fraction_bits = terms > kLongestRoundedSum ? kExactFractionBits : kAllFractionBits};
}

// All that the type holds, or that the encoding allows.
Distribution CodeDistribution(const proto::Encoding& encoding, ElementType type) {
  if (encoding.quantizes_a() && encoding.bits() == 8) {
    const auto most = static_cast<int64_t>(kWeightNorm / std::sqrt(kActivationGroup / 2));
    return {.lowest = -most, .highest = most};
  }
  const int64_t values = encoding.bits() == 4 ? 16 : ByteWidth(type) == 1 ? 256 : 2048;
  const int64_t lowest = type == proto::U8 ? 0 : -values / 2;
  return {.lowest = lowest, .highest = lowest + values - 1};
}

Distribution DistributionOf(const proto::Problem& problem, const Matrices& operand) {
  const proto::GemmProblem& gemm = problem.gemm();
  if (problem.has_eigh() || operand.name == "V" || operand.name == "bias") return {};
  if (operand.name == "C") return {.scale = PowerOfTwoNear(1 / gemm.beta())};
  // A function's inputs are positive, so that it may take their roots and logarithms.
  if (!operand.factor) return {.is_signed = false};
  if (problem.has_attention()) {
    return FactorDistribution(problem.attention().scale(), problem.attention().key_size());
  }
  if (!IsFloat(operand.type())) return CodeDistribution(gemm.encoding(), operand.type());
  Distribution factor = FactorDistribution(gemm.alpha(), gemm.k());
  if (operand.name == "scales") factor.scale /= 1 << (gemm.encoding().bits() - 2);
  // Where TF32 is allowed the factors are exact in it, and the tolerance need not widen.
  if (gemm.allow_tf32()) factor.fraction_bits = std::min(factor.fraction_bits, kTf32FractionBits);
  return factor;
}

double Draw(ElementType type, const Distribution& distribution, uint64_t bits) {
  if (type == proto::I1) return static_cast<double>(bits % 2);
  if (!IsFloat(type)) {
    const uint64_t values = distribution.highest - distribution.lowest + 1;
    return static_cast<double>(distribution.lowest + static_cast<int64_t>(bits % values));
  }
  const auto fraction = static_cast<double>(bits >> (64 - distribution.fraction_bits));
  const auto steps = static_cast<double>(uint64_t{1} << distribution.fraction_bits);
  const double magnitude = distribution.scale * (1 + fraction / steps) / 2;
  return distribution.is_signed && bits % 2 == 1 ? -magnitude : magnitude;
}

// The next prime that divides no size or stride, so that neighbouring rows, columns and matrices
// all differ.
int64_t ShortPeriodFrom(int64_t least, std::span<const Matrices> shapes) {
  std::vector<int64_t> numbers;
  for (const Matrices& shape : shapes) {
    const proto::MatrixLayout& layout = shape.layout;
    numbers.insert(numbers.end(),
                   {shape.rows, shape.columns, layout.row_stride(), layout.column_stride()});
    numbers.insert(numbers.end(), layout.batch_strides().begin(), layout.batch_strides().end());
    for (const StridedAxes* axes : {&layout.row_axes(), &layout.column_axes()}) {
      for (const proto::Axis& axis : *axes) numbers.push_back(axis.stride());
    }
  }
  std::erase(numbers, 0);
  for (int64_t period = least;; ++period) {
    int64_t divisor = 2;
    while (period % divisor != 0) ++divisor;
    const auto divided = [&](int64_t number) { return number % period == 0; };
    if (divisor == period && std::ranges::none_of(numbers, divided)) return period;
  }
}

// Whether the values nearly cancel. If those of a short period did not, a long sum would grow with
// its length, and not with the root of it.
bool Balanced(ElementType type, const Distribution& distribution, std::span<const double> values) {
  return !IsFloat(type) || !distribution.is_signed ||
         std::abs(std::accumulate(values.begin(), values.end(), 0.0)) <= distribution.scale;
}

// Values of a score function's inputs that keep a key, and the one change that masks it.
struct Mask {
  std::vector<double> keep;
  int input = 0;
  double drop = 0;
};

// Tries each input as a condition, as a position and as a bias.
absl::StatusOr<std::optional<Mask>> FindMask(const proto::ScalarFunction& score,
                                             const ScalarReference& scalar_reference) {
  // Every combination of three values of the first six inputs, each for a low and a high product.
  constexpr int kMostVaried = 6;
  std::vector<std::vector<double>> trials = {std::vector<double>(score.inputs_size(), 1)};
  for (int i = 0; i < std::min(score.inputs_size(), kMostVaried); ++i) {
    const ElementType type = score.inputs(i).type();
    const size_t count = trials.size();
    for (const double value : {0.0, IsFloat(type) ? -HUGE_VAL : 2}) {
      for (size_t j = 0; j < count && (type != proto::I1 || value == 0); ++j)
        trials.emplace_back(trials[j])[i] = value;
    }
  }
  std::vector<Estimate> products;
  std::vector<std::vector<double>> inputs(score.inputs_size());
  for (const std::vector<double>& trial : trials) {
    products.insert(products.end(), {{-8}, {8}});
    for (size_t i = 0; i < trial.size(); ++i) inputs[i].insert(inputs[i].end(), 2, trial[i]);
  }
  GS_ASSIGN_OR_RETURN(const std::vector<Estimate> scores,
                      scalar_reference(score, products, inputs));
  for (size_t kept = 0; kept < trials.size(); ++kept) {
    if (!(scores[2 * kept].value > kMaskedScore / 10 &&
          scores[2 * kept + 1].value > kMaskedScore / 10))
      continue;
    for (size_t other = 0; other < trials.size(); ++other) {
      if (!(scores[2 * other].value < kMaskedScore && scores[2 * other + 1].value < kMaskedScore))
        continue;
      const auto [keep, drop] = std::ranges::mismatch(trials[kept], trials[other]);
      const auto input = static_cast<int>(keep - trials[kept].begin());
      if (score.inputs(input).column_stride() != 0 &&
          std::equal(keep + 1, trials[kept].end(), drop + 1))
        return Mask{trials[kept], input, *drop};
    }
  }
  return std::nullopt;
}

OperandData Uniform(const Matrices& matrices, double value) { return {matrices, {value}}; }

// The limits of a row's keys, and the input that masks the others.
struct MaskedKeys {
  OperandData limits;
  OperandData mask;
};

// A limit promises that the keys beyond it are masked, so the two are made together: causal if both
// vary by row, and otherwise with the last quarter of the keys as padding. So are those before
// `start`.
MaskedKeys MaskBeyondLimit(const Mask& mask, const Matrices& limits, const Matrices& masks,
                           int64_t start) {
  const int64_t keys = masks.columns;
  const bool causal = limits.layout.row_stride() != 0 && masks.layout.row_stride() != 0;
  std::vector<double> limit_values(limits.Span(), static_cast<double>(keys));
  std::vector<double> mask_values(masks.Span(), mask.keep[mask.input]);
  std::vector<bool> written(masks.Span());
  for (int64_t matrix = 0; matrix < masks.count(); ++matrix) {
    for (int64_t row = 0; row < masks.rows; ++row) {
      const int64_t limit =
          std::max(start + 1, causal ? keys - masks.rows + row + 1 : keys - keys / 4);
      limit_values[limits.Offset(matrix, row, 0)] = static_cast<double>(limit);
      const int64_t first = masks.Offset(matrix, row, 0);
      if (written[first]) continue;
      written[first] = true;
      for (int64_t key = 0; key < keys; ++key) {
        if (key < start || key >= limit)
          mask_values[first + key * masks.layout.column_stride()] = mask.drop;
      }
    }
  }
  // Rows of the result with equal limits are known to repeat only if the pattern is one number.
  if (!causal) limit_values.resize(1);
  return {{limits, std::move(limit_values)}, {masks, std::move(mask_values)}};
}

// Whether every row keeps its first key and masks those outside, which overlapping rows may not.
bool KeepsPromise(const Mask& mask, const MaskedKeys& keys, int64_t start) {
  const Matrices& shape = keys.mask.matrices();
  for (int64_t matrix = 0; matrix < shape.count(); ++matrix) {
    for (int64_t row = 0; row < shape.rows; ++row) {
      const auto drops = [&](int64_t key) { return keys.mask.At(matrix, row, key) == mask.drop; };
      const auto limit = static_cast<int64_t>(keys.limits.At(matrix, row, 0));
      if (drops(start) || (start > 0 && !(drops(0) && drops(start - 1))) ||
          (limit < shape.columns && !(drops(limit) && drops(shape.columns - 1)))) {
        return false;
      }
    }
  }
  return true;
}

// Leaves every start at 0 and every limit at `keys`, which promises nothing, unless an input is
// found that masks.
absl::Status SetKeyLimits(const proto::Problem& problem, const ScalarReference& scalar_reference,
                          std::span<OperandData> operands) {
  const proto::AttentionProblem& attention = problem.attention();
  const std::optional<int> limit = PositionOf(problem, "key_limit");
  const std::optional<int> start = PositionOf(problem, "key_start");
  if (!limit) return absl::OkStatus();
  const auto fill = [](OperandData& operand, auto value) {
    operand = Uniform(operand.matrices(), static_cast<double>(value));
  };
  fill(operands[*limit], attention.keys());
  if (start) fill(operands[*start], 0);
  GS_ASSIGN_OR_RETURN(const std::optional<Mask> mask,
                      FindMask(attention.score(), scalar_reference));
  if (!mask) return absl::OkStatus();

  // A padded problem is also checked with its fewest keys, of which one must be kept.
  const int64_t fewest =
      attention.has_true_keys() ? attention.true_keys().least() : attention.keys();
  const int64_t first = start ? fewest / 4 : 0;
  const auto inputs = operands.last(attention.score().inputs_size());
  MaskedKeys keys =
      MaskBeyondLimit(*mask, operands[*limit].matrices(), inputs[mask->input].matrices(), first);
  if (!KeepsPromise(*mask, keys, first)) return absl::OkStatus();
  // Floats near 1 are biases and scales, but any other change could undo the mask.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsFloat(inputs[i].matrices().type()) || mask->keep[i] != 1) fill(inputs[i], mask->keep[i]);
  }
  operands[*limit] = std::move(keys.limits);
  if (start) fill(operands[*start], first);
  inputs[mask->input] = std::move(keys.mask);
  return absl::OkStatus();
}

// Each row goes to a group at random, as a router sends it. So a few rows leave most groups empty.
OperandData GroupEnds(const Matrices& ends, int64_t rows) {
  std::vector<double> counts(ends.count());
  std::mt19937_64 random(rows);
  for (int64_t row = 0; row < rows; ++row) ++counts[random() % counts.size()];
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return {ends, std::move(counts)};
}

// The operands that say which work there is.
void SetExtents(const proto::Problem& problem, std::span<OperandData> operands) {
  if (const std::optional<int> ends = PositionOf(problem, "group ends"))
    operands[*ends] = GroupEnds(operands[*ends].matrices(), problem.gemm().m());
  if (const std::optional<int> position = PositionOf(problem, "key_mask")) {
    const Matrices mask = operands[*position].matrices();
    std::vector<double> exists(mask.Span());
    for (int64_t matrix = 0; matrix < mask.count(); ++matrix) {
      for (int64_t key = 0; key < TestedKeys(problem.attention()); ++key)
        exists[mask.Offset(matrix, 0, key)] = 1;
    }
    operands[*position] = {mask, std::move(exists)};
  }
}

}  // namespace

OperandData::OperandData(Matrices matrices, std::vector<double> values)
    : matrices_(std::move(matrices)),
      values_(std::move(values)),
      pattern_(values_.size() * ByteWidth(matrices_.type()), '\0') {
  for (int64_t i = 0; i < std::ssize(values_); ++i) {
    StoreElement(matrices_.type(), pattern_.data(), i, values_[i]);
    values_[i] = LoadElement(matrices_.type(), pattern_.data(), i);
  }
  // Copying and comparing in small pieces would be slow.
  const int64_t least =
      std::min(matrices_.Span(), kLongPeriods.back()) * ByteWidth(matrices_.type());
  while (std::ssize(pattern_) < least) pattern_ += pattern_;
}

int64_t OperandData::Phase(int64_t matrix, int64_t row, int64_t column) const {
  return matrices_.Offset(matrix, row, column) % period();
}

double OperandData::At(int64_t matrix, int64_t row, int64_t column) const {
  return values_[Phase(matrix, row, column)];
}

void OperandData::ReadRow(int64_t matrix, int64_t row, std::span<double> values) const {
  const proto::MatrixLayout& layout = matrices_.layout;
  for (int64_t column = 0, count = 0; column < std::ssize(values); column += count) {
    count = RunAlong(layout.column_axes(), column, std::ssize(values));
    Read(Phase(matrix, row, column), layout.column_stride(), values.subspan(column, count));
  }
}

void OperandData::ReadColumn(int64_t matrix, int64_t column, std::span<double> values) const {
  Read(Phase(matrix, 0, column), matrices_.layout.row_stride(), values);
}

void OperandData::Read(int64_t phase, int64_t stride, std::span<double> values) const {
  const int64_t step = stride % period();
  for (double& value : values) {
    value = values_[phase];
    phase += step;
    if (phase >= period()) phase -= period();
  }
}

double OperandData::Smallest() const {
  return std::abs(std::ranges::min(values_, {}, [](double value) { return std::abs(value); }));
}

int64_t TestedKeys(const proto::AttentionProblem& problem) {
  return problem.keys() - (problem.has_key_mask() ? problem.keys() / 3 : 0);
}

const OperandData* FindOperand(std::span<const OperandData> operands, absl::string_view name) {
  for (const OperandData& operand : operands) {
    if (operand.matrices().name == name) return &operand;
  }
  return nullptr;
}

std::vector<OperandData> ZeroOperands(const proto::Problem& problem) {
  std::vector<OperandData> operands;
  for (const Matrices& matrices : OperandsOf(problem)) {
    const bool is_limit = matrices.name == "key_limit";
    operands.push_back(
        Uniform(matrices, is_limit ? static_cast<double>(problem.attention().keys()) : 0));
  }
  SetExtents(problem, operands);
  return operands;
}

absl::StatusOr<std::vector<OperandData>> RandomOperands(const proto::Problem& problem,
                                                        Periods periods,
                                                        const ScalarReference& scalar_reference) {
  if (problem.has_linalg()) return WellConditionedOperands(problem);
  const std::vector<Matrices> shapes = OperandsOf(problem);

  // All but the first operand share a short period, with which the result's rows then repeat.
  const bool is_short = periods == Periods::kShort && !problem.has_eigh();
  const int64_t first_period = ShortPeriodFrom(kLeastShortPeriod, shapes);
  const int64_t other_period = ShortPeriodFrom(first_period + 1, shapes);

  std::vector<OperandData> operands;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const ElementType type = shapes[i].type();
    const Distribution distribution = DistributionOf(problem, shapes[i]);
    const int64_t long_period = std::min(shapes[i].Span(), kLongPeriods[i % kLongPeriods.size()]);
    std::vector<double> values(!is_short ? long_period : i == 0 ? first_period : other_period);
    std::mt19937_64 random(i);
    do {
      for (double& value : values) value = Draw(type, distribution, random());
    } while (is_short && !Balanced(type, distribution, values));
    operands.emplace_back(shapes[i], std::move(values));
  }
  SetExtents(problem, operands);
  GS_RETURN_IF_ERROR(SetKeyLimits(problem, scalar_reference, operands));
  return operands;
}

}  // namespace gemmsmith
