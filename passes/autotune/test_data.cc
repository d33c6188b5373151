#include "passes/autotune/test_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "base/status_macros.h"
#include "ir/quantized_activations.h"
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

// The values of one input of a score function that keep a key and that mask it.
struct Mask {
  int input = 0;
  double keep = 0;
  double drop = 0;
};

// Tries each input as a select's condition of either sense, and as a bias, with the others at 1.
absl::StatusOr<std::optional<Mask>> FindMask(const proto::ScalarFunction& score,
                                             const ScalarReference& scalar_reference) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Mask> trials;
  for (int i = 0; i < score.inputs_size(); ++i) {
    if (score.inputs(i).column_stride() == 0) continue;
    trials.insert(trials.end(), {{i, 1, 0}, {i, 0, 1}});
    if (IsFloat(score.inputs(i).type())) trials.push_back({i, 0, -kInfinity});
  }
  for (const Mask& trial : trials) {
    std::vector<std::vector<double>> inputs(score.inputs_size(), {1, 1, 1, 1});
    inputs[trial.input] = {trial.keep, trial.keep, trial.drop, trial.drop};
    GS_ASSIGN_OR_RETURN(const std::vector<Estimate> scores,
                        scalar_reference(score, {{-8}, {8}, {-8}, {8}}, inputs));
    if (scores[0].value > kMaskedScore / 10 && scores[1].value > kMaskedScore / 10 &&
        scores[2].value < kMaskedScore && scores[3].value < kMaskedScore) {
      return trial;
    }
  }
  return std::nullopt;
}

OperandData Uniform(const Matrices& matrices, double value) { return {matrices, {value}}; }

// A limit promises that the keys beyond it are masked, so the two are made together: causal if both
// vary by row, and otherwise with the last quarter of the keys as padding.
void MaskBeyondLimit(const Mask& mask, OperandData& limit_data, OperandData& mask_data) {
  const Matrices limits = limit_data.matrices();
  const Matrices masks = mask_data.matrices();
  const int64_t keys = masks.columns;
  const bool causal = limits.layout.row_stride() != 0 && masks.layout.row_stride() != 0;
  std::vector<double> limit_values(limits.Span(), static_cast<double>(keys));
  std::vector<double> mask_values(masks.Span(), mask.keep);
  std::vector<bool> written(masks.Span());
  for (int64_t matrix = 0; matrix < masks.count(); ++matrix) {
    for (int64_t row = 0; row < masks.rows; ++row) {
      const int64_t limit =
          std::max<int64_t>(1, causal ? keys - masks.rows + row + 1 : keys - keys / 4);
      limit_values[limits.Offset(matrix, row, 0)] = static_cast<double>(limit);
      const int64_t start = masks.Offset(matrix, row, 0);
      if (written[start]) continue;
      written[start] = true;
      for (int64_t key = limit; key < keys; ++key) {
        mask_values[start + key * masks.layout.column_stride()] = mask.drop;
      }
    }
  }
  limit_data = OperandData(limits, std::move(limit_values));
  mask_data = OperandData(masks, std::move(mask_values));
}

// Whether every row keeps its first key and masks its limit's, which overlapping rows may not.
bool KeepsPromise(const Mask& mask, const OperandData& limits, const OperandData& masks) {
  const Matrices& shape = masks.matrices();
  for (int64_t matrix = 0; matrix < shape.count(); ++matrix) {
    for (int64_t row = 0; row < shape.rows; ++row) {
      const auto limit = static_cast<int64_t>(limits.At(matrix, row, 0));
      if (masks.At(matrix, row, 0) != mask.keep) return false;
      if (limit < shape.columns && (masks.At(matrix, row, limit) != mask.drop ||
                                    masks.At(matrix, row, shape.columns - 1) != mask.drop)) {
        return false;
      }
    }
  }
  return true;
}

// Leaves every limit at `keys`, which promises nothing, unless an input is found that masks.
absl::Status SetKeyLimits(const proto::AttentionProblem& problem,
                          const ScalarReference& scalar_reference, OperandData& limits,
                          std::span<OperandData> inputs) {
  limits = Uniform(limits.matrices(), static_cast<double>(problem.keys()));
  GS_ASSIGN_OR_RETURN(const std::optional<Mask> mask, FindMask(problem.score(), scalar_reference));
  if (!mask) return absl::OkStatus();

  OperandData new_limits = limits;
  OperandData new_mask = inputs[mask->input];
  MaskBeyondLimit(*mask, new_limits, new_mask);
  if (!KeepsPromise(*mask, new_limits, new_mask)) return absl::OkStatus();
  // The mask was found with the other inputs at 1. Floats near that are biases and scales, but a
  // condition could undo the mask.
  for (OperandData& input : inputs) {
    if (!IsFloat(input.matrices().type())) input = Uniform(input.matrices(), 1);
  }
  limits = std::move(new_limits);
  inputs[mask->input] = std::move(new_mask);
  return absl::OkStatus();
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
  Read(Phase(matrix, row, 0), matrices_.layout.column_stride(), values);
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
  return operands;
}

absl::StatusOr<std::vector<OperandData>> RandomOperands(const proto::Problem& problem,
                                                        Periods periods,
                                                        const ScalarReference& scalar_reference) {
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
  if (const std::optional<int> limit = PositionOf(problem, "key_limit")) {
    const auto inputs = std::span(operands).last(problem.attention().score().inputs_size());
    GS_RETURN_IF_ERROR(
        SetKeyLimits(problem.attention(), scalar_reference, operands[*limit], inputs));
  }
  return operands;
}

}  // namespace gemmsmith
