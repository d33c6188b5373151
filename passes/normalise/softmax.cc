// Spells a softmax that was written through logarithms as a division.
//
//   before:  %e = exp(%x - %m);   %p = exp(%x - (log(sum(%e)) + %m))
//   after:   %e = exp(%x - %m);   %p = %e / sum(%e)
//
// The shift %m may be absent, or already part of %x.

#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// The exponentials whose sum `logarithm` is the logarithm of, if the sum runs over just those of
// the letters `all` that `logarithm` lacks.
Operation* SummedExponentials(const Labeled& logarithm, const Labels& all, Labeled& sum) {
  if (DefinedBy(logarithm.value, kLog) == nullptr) return nullptr;
  sum = PeeledOperand(logarithm, 0);
  if (DefinedBy(sum.value, kAbs) != nullptr) sum = PeeledOperand(sum, 0);
  auto reduce = sum.value.getDefiningOp<stablehlo::ReduceOp>();
  if (!reduce || ReductionKind(reduce) != kAdd || SplatNumber(reduce.getInitValues()[0]) != 0 ||
      sum.labels != Intersect(all, sum.labels) ||
      llvm::to_vector(reduce.getDimensions()) != Positions(Without(all, sum.labels), all)) {
    return nullptr;
  }
  const Value input = reduce.getInputs()[0];
  return RankOf(input) == std::ssize(all) ? DefinedBy(input, kExponential) : nullptr;
}

}  // namespace

bool SimplifySoftmax(Operation* op, Rewriter& rewriter) {
  if (ElementwiseKind(op) != kExponential) return false;
  const Labeled difference{op->getOperand(0), LabelsOf(op->getOperand(0))};
  if (DefinedBy(difference.value, kSubtract) == nullptr) return false;
  const Labeled x = PeeledOperand(difference, 0);
  const Labeled total = PeeledOperand(difference, 1);

  const auto divide = [&](const Labeled& logarithm, const Labeled& shift) {
    Labeled sum;
    Operation* exponentials = SummedExponentials(logarithm, difference.labels, sum);
    if (exponentials == nullptr) return false;
    const Labeled exponent = PeeledOperand({exponentials->getResult(0), difference.labels}, 0);
    const bool matches = !shift.value ? exponent == x
                                      : DefinedBy(exponent.value, kSubtract) != nullptr &&
                                            PeeledOperand(exponent, 0) == x &&
                                            PeeledOperand(exponent, 1) == shift;
    if (!matches || exponentials->getResult(0).getType() != difference.value.getType())
      return false;
    GraphBuilder builder = rewriter.Before(op);
    const Value sums = builder.Arrange(sum, difference.labels, SizesOf(difference));
    return rewriter.Replace(op, builder.Apply(kDivide, {exponentials->getResult(0), sums}));
  };
  if (DefinedBy(total.value, kAdd) == nullptr) return divide(total, {});
  const Labeled left = PeeledOperand(total, 0);
  const Labeled right = PeeledOperand(total, 1);
  return divide(left, right) || divide(right, left);
}

}  // namespace gemmsmith
