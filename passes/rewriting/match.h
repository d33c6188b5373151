// Questions that rewrites ask about values.

#ifndef GEMMSMITH_PASSES_REWRITING_MATCH_H_
#define GEMMSMITH_PASSES_REWRITING_MATCH_H_

#include <cstdint>
#include <optional>

#include "ir/stablehlo/ops.h"
#include "passes/rewriting/builder.h"
#include "runtime/tensor.h"

namespace gemmsmith {

// Whether each element of the result comes from the same position in each operand.
bool IsElementwise(mlir::Operation* op);

// The op that computes `value`, if it is of that kind.
mlir::Operation* DefinedBy(mlir::Value value, Elementwise kind);

// The one element of a constant or of a view of it, if all are equal.
mlir::TypedAttr SplatElement(mlir::Value value);
// The same as a number. True is 1, and integers beyond 2^53 are rounded.
std::optional<double> SplatNumber(mlir::Value value);

// Whether every float of type `from` is also one of type `to`.
bool Widens(mlir::Type from, mlir::Type to);

// The op, if the combiner of a reduction is one associative op on its two arguments.
std::optional<Elementwise> CombinerKind(mlir::Block& body);
// The same for a reduce, except that xor gives nothing.
std::optional<Elementwise> ReductionKind(stablehlo::ReduceOp reduce);

// Whether the gemm is `alpha * A.B` and nothing more.
bool IsPlainProduct(GemmOp gemm);

// A gemm's three tensors with their letters.
struct GemmTensors {
  explicit GemmTensors(GemmOp gemm);
  // Renames the letters so that the result has `labels`, and no other letter is one of `taken`.
  // False if the alphabet runs out.
  bool Rename(const Labels& labels, const Labels& taken);

  Labels batch() const { return Intersect(result.labels, Intersect(lhs.labels, rhs.labels)); }
  Labels summed() const { return Without(lhs.labels, result.labels); }
  const Labeled& operand(int side) const { return side == 0 ? lhs : rhs; }
  LabelSizes sizes() const { return SizesOf({lhs, rhs}); }

  Labeled lhs;
  Labeled rhs;
  Labeled result;
};

// Evaluates a value that depends on no argument, unless that takes more than `max_elements`
// elements in all.
std::optional<Tensor> ConstantValue(mlir::Value value, int64_t max_elements);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_MATCH_H_
