// Creates StableHLO ops from shapes and letters, and leaves out those that would do nothing.

#ifndef GEMMSMITH_PASSES_REWRITING_BUILDER_H_
#define GEMMSMITH_PASSES_REWRITING_BUILDER_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "ir/equation.h"
#include "ir/ops.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "mlir/IR/Builders.h"

namespace gemmsmith {

// A value with a letter for each dimension.
struct Labeled {
  mlir::Value value;
  Labels labels;

  bool operator==(const Labeled&) const = default;
};

// The first letters of the alphabet, one for each dimension of `value`.
inline Labels LabelsOf(mlir::Value value) { return kLetters.take_front(RankOf(value)).str(); }

LabelSizes SizesOf(llvm::ArrayRef<Labeled> tensors);

// Looks through transposes and broadcasts. The result lacks the letters along which `tensor`
// repeats.
Labeled Peel(Labeled tensor);
// An operand of the elementwise op that computes `result`, peeled.
Labeled PeeledOperand(const Labeled& result, unsigned index);
// One step of Peel, if there is one.
std::optional<Labeled> PeelOnce(const Labeled& tensor);

class GraphBuilder : public mlir::OpBuilder {
 public:
  explicit GraphBuilder(mlir::Operation* before, Listener* listener = nullptr)
      : OpBuilder(before, listener), location_(before->getLoc()) {}

  mlir::Location location() const { return location_; }
  void set_location(mlir::Location location) { location_ = location; }

  template <typename Op, typename... Arguments>
  Op Create(Arguments&&... arguments) {
    return Op::create(*this, location_, std::forward<Arguments>(arguments)...);
  }

  // A rank-0 constant under a broadcast.
  mlir::Value Splat(mlir::RankedTensorType type, mlir::Attribute element);
  mlir::Value Splat(mlir::RankedTensorType type, double number);
  mlir::Value Scalar(mlir::Type element, double number) {
    return Splat(mlir::RankedTensorType::get({}, element), number);
  }

  // Becomes a transpose if the rank stays.
  mlir::Value Broadcast(mlir::Value value, llvm::ArrayRef<int64_t> shape,
                        llvm::ArrayRef<int64_t> dimensions);
  mlir::Value Reshape(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::Value Slice(mlir::Value value, int64_t dimension, int64_t start, int64_t limit,
                    int64_t stride = 1);
  mlir::Value Concatenate(mlir::ValueRange values, int64_t dimension);
  // Transposes and broadcasts `tensor` to the letters `to`, which include its own.
  mlir::Value Arrange(const Labeled& tensor, const Labels& to, const LabelSizes& sizes);

  mlir::Value Apply(Elementwise kind, mlir::ValueRange operands);
  mlir::Value Scale(mlir::Value value, double factor);
  // Puts `filler` where `mask`, which has some of the tensor's letters, is false.
  mlir::Value Mask(const Labeled& tensor, const Labeled& mask, double filler);
  // Converts a broadcast's source rather than all of its repeats.
  mlir::Value Convert(mlir::Value value, mlir::Type element);
  // The reduce has no body yet.
  stablehlo::ReduceOp Reduce(mlir::ValueRange inputs, mlir::ValueRange initial,
                             llvm::ArrayRef<int64_t> dimensions);
  mlir::Value Reduce(Elementwise kind, mlir::Value input, mlir::Value initial,
                     llvm::ArrayRef<int64_t> dimensions);
  // Reduces the letters `over` with add, maximum, and, or or. A maximum of integers is at least 0.
  Labeled Reduce(const Labeled& tensor, const Labels& over, Elementwise kind);

  GemmOp Gemm(const Labeled& lhs, const Labeled& rhs, const Labels& result, mlir::Type element,
              bool fast_math);
  // A copy of a one-result op, with other operands and another shape.
  mlir::Operation* CloneWith(mlir::Operation* op, mlir::ValueRange operands,
                             llvm::ArrayRef<int64_t> shape);

 private:
  mlir::Location location_;
};

// A copy of `product` that multiplies `factors`, and writes its result in the order `result`.
mlir::Operation* Rearranged(GraphBuilder& builder, mlir::Operation* product,
                            llvm::ArrayRef<Labeled> factors, const Labels& result);

// The tanh approximation of GELU.
mlir::Value TanhGelu(GraphBuilder& builder, mlir::Value x);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_REWRITING_BUILDER_H_
