#include "passes/encodings/integer_gemms.h"

#include <cmath>

#include "ir/problem_info.h"
#include "passes/encodings/encoded.h"
#include "passes/encodings/integer_range.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// Shorter sums are index arithmetic, which is better fused with its users.
constexpr int64_t kShortestSum = 4;

// What a library for bytes may need each matrix's sides to be a multiple of.
constexpr int64_t kLibraryMultiple = 4;

// `a` and `b` are in the types that they are multiplied in.
class ProductBuilder {
 public:
  ProductBuilder(GraphBuilder& builder, const Target& target, Labels result)
      : builder_(builder), target_(target), result_(std::move(result)) {}

  Value Build(const Labeled& a, const Labeled& b) {
    const LabelSizes sizes = SizesOf({a, b});
    const GemmShape shape = {.n = sizes.Product(Without(b.labels, a.labels)),
                             .k = sizes.Product(Without(b.labels, result_)),
                             .transpose_b = true};
    if (Accepts(ElementOf(a.value), ElementOf(b.value), shape)) return Gemm(a, b, result_);
    const mlir::Type i8 = builder_.getI8Type();
    const bool bytes = ElementOf(a.value).isInteger(8) && ElementOf(b.value).isInteger(8);
    if (!bytes ||
        !Accepts(i8, i8, {.n = kLibraryMultiple, .k = kLibraryMultiple, .transpose_b = true}))
      return {};
    // With a = x + 128 and b = y + 128, a.b = x.y + 128 (sum of y) + 128 (sum of a).
    const Labeled y = Signed(b);
    Value sums = PaddedGemm(Signed(a), y, sizes);
    const auto correct = [&](const Labeled& by) {
      const Labeled wide = {builder_.Convert(by.value, builder_.getI32Type()), by.labels};
      const Labeled total = builder_.Reduce(wide, Without(by.labels, result_), kAdd);
      const Labeled scaled = {builder_.Scale(total.value, 128), total.labels};
      sums = builder_.Apply(kAdd, {sums, builder_.Arrange(scaled, result_, sizes)});
    };
    if (ElementOf(a.value) != i8) correct(y);
    if (ElementOf(b.value) != i8) correct(a);
    return sums;
  }

 private:
  mlir::Type SumOf(mlir::Type factor) const {
    return builder_.getIntegerType(factor.isInteger(64) ? 64 : 32);
  }

  bool Accepts(mlir::Type a, mlir::Type b, const GemmShape& shape) const {
    proto::Problem problem = PlainGemm(ToElementType(SumOf(a)), shape);
    problem.mutable_gemm()->mutable_a()->set_type(ToElementType(a));
    problem.mutable_gemm()->mutable_b()->set_type(ToElementType(b));
    return target_.Accepts(problem).ok();
  }

  Value Gemm(const Labeled& a, const Labeled& b, const Labels& result) {
    return builder_.Gemm(a, b, result, SumOf(ElementOf(a.value)), /*fast_math=*/false);
  }

  Labeled Signed(const Labeled& bytes) {
    if (!ElementOf(bytes.value).isUnsignedInteger()) return bytes;
    const Value wrapped = builder_.Convert(bytes.value, builder_.getI8Type());
    return {builder_.Apply(kXor, {wrapped, builder_.Splat(TypeOf(wrapped), -128.0)}), bytes.labels};
  }

  Value PaddedGemm(const Labeled& a, const Labeled& b, const LabelSizes& sizes) {
    const Labels batch = Intersect(result_, Intersect(a.labels, b.labels));
    const Labels m = Without(result_, b.labels);
    const Labels n = Without(result_, a.labels);
    const Labels k = Without(b.labels, result_);
    const auto flat = [&](const Labeled& factor, const Labels& free) {
      const Value matrices =
          builder_.Reshape(builder_.Arrange(factor, batch + free + k, sizes),
                           {sizes.Product(batch), sizes.Product(free), sizes.Product(k)});
      return PadToMultiple(builder_, matrices, 2, kLibraryMultiple);
    };
    const Value sums =
        Gemm({flat(a, m), "bmk"}, {PadToMultiple(builder_, flat(b, n), 1, kLibraryMultiple), "bnk"},
             "bmn");
    const Value cut = builder_.Slice(sums, 2, 0, sizes.Product(n));
    return builder_.Arrange({builder_.Reshape(cut, sizes.Shape(batch + m + n)), batch + m + n},
                            result_, sizes);
  }

  GraphBuilder& builder_;
  const Target& target_;
  Labels result_;
};

double Largest(Value value) {
  const IntegerRange range = RangeOf(value).value_or(RangeOfType(ElementOf(value)));
  return std::max(-range.low, range.high);
}

// The narrowest types for the factors. B gets the bytes if only one has them, and else the weight.
void Narrow(GraphBuilder& builder, Labeled& a, Labeled& b, int64_t terms, StageAnalysis& stages) {
  const bool needs_64_bits =
      ElementOf(a.value).isInteger(64) &&
      Largest(a.value) * Largest(b.value) * static_cast<double>(terms) >= 0x1p31;
  Value a_bytes = needs_64_bits ? Value() : AsBytes(builder, a.value);
  Value b_bytes = needs_64_bits ? Value() : AsBytes(builder, b.value);
  if (!a_bytes == !b_bytes ? stages.Of(a.value) < stages.Of(b.value) : !b_bytes) {
    std::swap(a, b);
    std::swap(a_bytes, b_bytes);
  }
  const mlir::Type i16 = builder.getI16Type();
  if (const auto range = RangeOf(a.value); b_bytes && range && range->Within(RangeOfType(i16))) {
    a.value = a_bytes ? a_bytes : ConvertIntegers(builder, a.value, i16);
    b.value = b_bytes;
    return;
  }
  for (Labeled* factor : {&a, &b})
    factor->value =
        ConvertIntegers(builder, factor->value, builder.getIntegerType(needs_64_bits ? 64 : 32));
}

}  // namespace

void FormIntegerGemms(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op);
    if (!reduce || ReductionKind(reduce) != kAdd || SplatNumber(op->getOperand(1)) != 0)
      return false;
    const Labeled products = {op->getOperand(0), LabelsOf(op->getOperand(0))};
    const mlir::Type element = ElementOf(products.value);
    if (!element.isInteger() || element.isInteger(1) || !DefinedBy(products.value, kMultiply))
      return false;
    Labeled a = PeeledOperand(products, 0);
    Labeled b = PeeledOperand(products, 1);
    Labels summed;
    for (const int64_t dimension : reduce.getDimensions()) summed += products.labels[dimension];
    const Labels result = Without(products.labels, summed);
    const Labels shared = Intersect(a.labels, b.labels);
    const int64_t terms = SizesOf(products).Product(summed);
    if (terms < kShortestSum || !Without(summed, shared).empty() ||
        Without(result, shared).empty() || !Without(result, a.labels + b.labels).empty()) {
      return false;
    }
    GraphBuilder builder = rewriter.Before(op);
    Narrow(builder, a, b, terms, rewriter.stages());
    const Value sums = ProductBuilder(builder, *environment.target, result).Build(a, b);
    environment.Explain(kFormIntegerGemms, op->getLoc(),
                        sums ? "the sum of integer products became a gemm"
                             : "held back: this device has no gemm for such wide integers");
    return sums && rewriter.Replace(op, builder.Convert(sums, element));
  });
}

}  // namespace gemmsmith
