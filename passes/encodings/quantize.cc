#include "passes/encodings/quantize.h"

#include "absl/strings/str_replace.h"
#include "ir/quantized_activations.h"
#include "llvm/Support/Regex.h"

namespace gemmsmith {
namespace {

using mlir::Value;
using stablehlo::ComparisonDirection;
using enum Elementwise;

// Stands for the size of a row or a group of zeros, and leaves its scale a normal number.
constexpr double kTiny = 0x1p-100;

// The codes that a group's largest element is tried at. Beyond 8 it is clipped, for the sake of the
// others. More trials lower the error by under 1%.
constexpr int64_t kTrials = 8;
constexpr double kFirstTrial = 6.9;
constexpr double kTrialStep = 0.35;

// The letters are r for a row, g for a group, t for a trial and e for an element of a group.
class Quantizer {
 public:
  Quantizer(GraphBuilder& builder, Value matrix)
      : builder_(builder),
        columns_(ShapeOf(matrix)[1]),
        padded_(PadToMultiple(builder, Materialize(builder, matrix, builder.getF32Type()), 1,
                              kActivationGroup)) {
    sizes_.Add("rgte", {ShapeOf(matrix)[0], ShapeOf(padded_)[1] / kActivationGroup, kTrials,
                        kActivationGroup});
    x_ = {builder.Reshape(padded_, sizes_.Shape("rge")), "rge"};
  }

  // As fine a scale as keeps the codes within 127, and the norms within their limit.
  Encoded ToBytes() {
    const Labeled largest = Op(kMaximum, Reduce(Op(kAbs, x_), "ge", kMaximum), Number(kTiny));
    const Labeled unit = Op(kDivide, x_, largest);
    const Labeled half =
        Op(kRemainder, Op(kFloor, Op(kMultiply, Iota('e'), Number(0.5))), Number(2));
    const auto squares = [&](const Labeled& chosen) {
      return Reduce(Op(kMultiply, Op(kMultiply, unit, unit), chosen), "e", kAdd);
    };
    const Labeled most = Op(kMaximum, squares(half), squares(Op(kSubtract, Number(1), half)));
    const Labeled norm = Op(kSqrt, Reduce(most, "g", kMaximum));
    const Labeled scale =
        Op(kMultiply, largest,
           Op(kMaximum, Op(kDivide, norm, Number(kWeightNorm)), Number(1.0 / 127)));
    return Finish(8, Op(kDivide, x_, scale), builder_.Reshape(scale.value, {sizes_.Of('r'), 1}),
                  columns_);
  }

  // Each trial's codes get the scale that fits them best, and the least squared error wins. A
  // scale has the sign that gives the largest element the code -8, which has no opposite.
  Encoded ToNibbles() {
    const Labeled high = Op(kMaximum, Reduce(x_, "e", kMaximum), Number(kTiny));
    const Labeled low = Reduce(Op(kNegate, x_), "e", kMaximum);
    const Labeled extreme = Where(ComparisonDirection::GE, high, low, Op(kNegate, high), low);
    const Labeled unit = Op(kDivide, x_, extreme);
    const Labeled reach =
        Op(kAdd, Op(kMultiply, Iota('t'), Number(kTrialStep)), Number(kFirstTrial));
    const Labeled codes = Round(4, Op(kMultiply, unit, reach));
    const Labeled fit = Reduce(Op(kMultiply, codes, unit), "e", kAdd);
    const Labeled step =
        Op(kDivide, fit, Op(kMaximum, Reduce(Op(kMultiply, codes, codes), "e", kAdd), Number(1)));
    const Labeled gain = Op(kMultiply, fit, step);
    const Labeled best =
        Reduce(Where(ComparisonDirection::LT, gain, Reduce(gain, "t", kMaximum), Number(0), step),
               "t", kMaximum);
    // The codes are chosen for the scale as it is stored, so its 8 bits of precision cost nothing.
    const Value scale =
        builder_.Convert(Op(kMultiply, best, extreme).value, builder_.getBF16Type());
    return Finish(4, Op(kDivide, x_, {builder_.Convert(scale, builder_.getF32Type()), "rg"}), scale,
                  kActivationGroup);
  }

 private:
  Labeled Number(double number) { return {builder_.Scalar(builder_.getF32Type(), number), ""}; }

  Labeled Iota(char label) {
    const auto type = mlir::RankedTensorType::get(sizes_.Of(label), builder_.getF32Type());
    return {builder_.Create<stablehlo::IotaOp>(type, 0), {label}};
  }

  Labeled Op(Elementwise kind, const Labeled& a) {
    return {builder_.Apply(kind, a.value), a.labels};
  }

  Labeled Op(Elementwise kind, const Labeled& a, const Labeled& b) {
    const Labels all = Intersect("rgte", a.labels + b.labels);
    return {builder_.Apply(kind, {Spread(a, all), Spread(b, all)}), all};
  }

  Value Spread(const Labeled& x, const Labels& to) { return builder_.Arrange(x, to, sizes_); }

  Labeled Reduce(const Labeled& x, const Labels& over, Elementwise kind) {
    return builder_.Reduce(x, over, kind);
  }

  // All the others have some of the letters of `a`.
  Labeled Where(ComparisonDirection direction, const Labeled& a, const Labeled& b,
                const Labeled& yes, const Labeled& no) {
    const Value holds =
        builder_.Create<stablehlo::CompareOp>(a.value, Spread(b, a.labels), direction);
    return {builder_.Apply(kSelect, {holds, Spread(yes, a.labels), Spread(no, a.labels)}),
            a.labels};
  }

  Labeled Round(int bits, const Labeled& x) {
    const double most = 1 << (bits - 1);
    return Op(kMinimum, Op(kMaximum, Op(kRoundNearestEven, x), Number(-most)), Number(most - 1));
  }

  // The codes are made in the matrix's own shape, in which lookups can share their packed form.
  Encoded Finish(int bits, const Labeled& exact, Value scales, int64_t group_size) {
    const Value codes = builder_.Reshape(Round(bits, exact).value, ShapeOf(padded_));
    return {.codes = builder_.Convert(builder_.Slice(codes, 1, 0, columns_), builder_.getI8Type()),
            .bits = bits,
            .parameters = {scales},
            .group_size = group_size};
  }

  GraphBuilder& builder_;
  int64_t columns_;
  Value padded_;
  LabelSizes sizes_;
  Labeled x_;
};

}  // namespace

Encoded Quantize(GraphBuilder& builder, Value matrix, int bits) {
  Quantizer quantizer(builder, matrix);
  return bits == 8 ? quantizer.ToBytes() : quantizer.ToNibbles();
}

bool Exempts(const std::string& pattern, const std::string& name, int64_t position) {
  const std::string start = absl::StrReplaceAll(llvm::Regex::escape(pattern), {{"\\*", ".*"}});
  return pattern == "arg" + std::to_string(position) ||
         llvm::Regex("^" + start + "($|[.[/])").match(name);
}

}  // namespace gemmsmith
