#include "passes/normalise/normalise.h"

#include "ir/views.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Real graphs settle in three rounds. One that does not is still right, only less tidy.
constexpr int kMostRounds = 6;

bool Simplify(mlir::func::FuncOp function) {
  Rewriter rewriter(function);
  const bool changed = rewriter.Sweep([&](Operation* op) {
    return RemoveEmpty(op, rewriter) || SimplifyArithmetic(op, rewriter) ||
           SimplifyViews(op, rewriter) || FoldConstants(op, rewriter) ||
           SimplifySoftmax(op, rewriter) || SimplifyControlFlow(op, rewriter);
  });
  MergeEqualOps(function);
  return changed;
}

Value ExpandDot(stablehlo::DotGeneralOp dot, GraphBuilder& builder, bool tf32) {
  const stablehlo::DotDimensionNumbersAttr numbers = dot.getDotDimensionNumbers();
  Labeled lhs{dot.getLhs(), LabelsOf(dot.getLhs())};
  Labeled rhs{dot.getRhs(), kLetters.substr(lhs.labels.size(), RankOf(dot.getRhs())).str()};
  const auto pair = [&](llvm::ArrayRef<int64_t> left, llvm::ArrayRef<int64_t> right) {
    Labels shared;
    for (auto [l, r] : llvm::zip(left, right)) shared += rhs.labels[r] = lhs.labels[l];
    return shared;
  };
  const Labels batch = pair(numbers.getLhsBatchingDimensions(), numbers.getRhsBatchingDimensions());
  const Labels summed =
      pair(numbers.getLhsContractingDimensions(), numbers.getRhsContractingDimensions());
  const Labels result = batch + Without(lhs.labels + rhs.labels, batch + summed);

  const mlir::Type element = ElementOf(dot);
  if (CountOf(lhs.value) == 0 || CountOf(rhs.value) == 0) return builder.Splat(TypeOf(dot), 0.0);
  if (element.isFloat() && !summed.empty()) {
    GemmOp gemm =
        builder.Gemm(lhs, rhs, result, element, dot.asksForTf32() || (tf32 && !dot.isExact()));
    gemm.setExact(dot.isExact() && IsViewOfWindows(lhs.value));
    return gemm;
  }
  const mlir::Type wider = Widens(element, ElementOf(lhs.value)) ? ElementOf(lhs.value) : element;
  const Labels all = result + summed;
  const LabelSizes sizes = SizesOf({lhs, rhs});
  const auto spread = [&](const Labeled& factor) {
    return builder.Arrange({builder.Convert(factor.value, wider), factor.labels}, all, sizes);
  };
  const bool boolean = element.isInteger(1);
  const Value products = builder.Apply(boolean ? Elementwise::kAnd : Elementwise::kMultiply,
                                       {spread(lhs), spread(rhs)});
  const Labeled sums =
      builder.Reduce({products, all}, summed, boolean ? Elementwise::kOr : Elementwise::kAdd);
  return builder.Convert(sums.value, element);
}

}  // namespace

void FormGemms(mlir::func::FuncOp function, bool tf32) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto dot = mlir::dyn_cast<stablehlo::DotGeneralOp>(op);
    if (!dot) return false;
    GraphBuilder builder = rewriter.Before(op);
    return rewriter.Replace(op, ExpandDot(dot, builder, tf32));
  });
}

void Normalise(mlir::func::FuncOp function) {
  Simplify(function);
  for (int round = 0; round < kMostRounds; ++round) {
    bool changed = HoistInvariants(function, [](Operation* op) { return !mlir::isa<GemmOp>(op); });
    changed |= SplitDimensions(function);
    changed |= Simplify(function);
    if (!changed) break;
  }
}

}  // namespace gemmsmith
