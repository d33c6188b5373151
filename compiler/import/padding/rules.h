// How each op is computed on padded tensors. Every rule takes an op whose operands are at their
// bounds and whose structure is valid, and gives what stands for its results. Unless it keeps the
// op, the caller erases that.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_RULES_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_RULES_H_

#include "compiler/import/padding/padded_graph.h"
#include "ir/stablehlo/input_ops.h"

namespace gemmsmith::padding {

// The true contents of the operands that gave a dynamic op its sizes, in their order. Empty for an
// op whose own attributes are true.
using GivenSizes = std::vector<Sizes>;

// ---- moves.cc: ops that only move elements.

Padded Broadcast(PaddedGraph& graph, Padded x, llvm::ArrayRef<int64_t> dimensions,
                 const Sizes& sizes);
Padded Iota(PaddedGraph& graph, mlir::Type element, int64_t dimension, const Sizes& sizes);
Padded Reshape(PaddedGraph& graph, Padded x, const Sizes& sizes);
Padded Slice(PaddedGraph& graph, Padded x, const Sizes& starts, const Sizes& limits,
             const Sizes& strides);
Padded Concatenate(PaddedGraph& graph, Tensors parts, int64_t dimension);
Padded Reverse(PaddedGraph& graph, Padded x, llvm::ArrayRef<int64_t> dimensions);

struct Margins {
  Size low;
  Size high;
  Size interior;
};
Padded Pad(PaddedGraph& graph, Padded x, mlir::Value filler, llvm::ArrayRef<Margins> margins);

// ---- reductions.cc: ops whose results would depend on the padding, were it not masked.

Tensors Reduce(PaddedGraph& graph, stablehlo::ReduceOp op);
Tensors Dot(PaddedGraph& graph, mlir::Operation* op);
Tensors ReduceWindow(PaddedGraph& graph, stablehlo::ReduceWindowOp op, const GivenSizes& given);
Tensors Convolution(PaddedGraph& graph, stablehlo::ConvolutionOp op, const GivenSizes& given);
Tensors Sort(PaddedGraph& graph, stablehlo::SortOp op);
Tensors TopK(PaddedGraph& graph, mlir::Value operand, const Size& k);

// ---- indexing.cc: ops whose indices are data, and are clamped or dropped by the true sizes.

Padded DynamicSlice(PaddedGraph& graph, Padded x, mlir::ValueRange starts, const Sizes& sizes);
Tensors DynamicUpdateSlice(PaddedGraph& graph, stablehlo::DynamicUpdateSliceOp op);
Tensors Gather(PaddedGraph& graph, stablehlo::GatherOp op, const GivenSizes& given);
Tensors Scatter(PaddedGraph& graph, stablehlo::ScatterOp op);

inline Sizes ToSizes(llvm::ArrayRef<int64_t> numbers) { return {numbers.begin(), numbers.end()}; }

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_RULES_H_
