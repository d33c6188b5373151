#include "passes/rewriting/ties.h"

#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;

Ties ByLetters(const Labels& operand, const Labels& result) {
  return llvm::map_to_vector(operand, [&](char label) {
    return Has(result, label) ? static_cast<int64_t>(result.find(label)) : kUntied;
  });
}

Ties Where(int64_t rank, llvm::function_ref<bool(int64_t)> tied) {
  return llvm::map_to_vector(llvm::seq(rank), [&](int64_t d) { return tied(d) ? d : kUntied; });
}

Ties TiesOfProduct(mlir::OpOperand& use) {
  Operation* op = use.getOwner();
  const Equation equation = EquationOf(op);
  const unsigned index = use.getOperandNumber();
  if (index < equation.operands.size()) return ByLetters(equation.operands[index], equation.result);
  if (auto gemm = mlir::dyn_cast<GemmOp>(op); gemm && index >= gemm.getParametersStart())
    return Ties(RankOf(use.get()), kUntied);
  auto attention = mlir::dyn_cast<AttentionOp>(op);
  if (!attention) return ByLetters(equation.result, equation.result);
  const Labels scores = attention.getScores().str();
  const bool is_per_row = index < equation.operands.size() + attention.getKeyLimitMutable().size() +
                                      attention.getKeyStartMutable().size();
  return ByLetters(is_per_row ? Intersect(scores, equation.result) : scores, equation.result);
}

Ties TiesOfGather(hlo::GatherOp gather, unsigned index) {
  const hlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
  Ties ties(RankOf(gather->getOperand(index)), kUntied);
  const auto has = [](llvm::ArrayRef<int64_t> list, int64_t d) {
    return llvm::is_contained(list, d);
  };
  int64_t next = 0;
  for (int64_t to = 0; to < RankOf(gather); ++to) {
    if (has(numbers.getOffsetDims(), to) != (index == 0)) continue;
    while (index == 1 ? next == numbers.getIndexVectorDim()
                      : has(numbers.getCollapsedSliceDims(), next) ||
                            has(numbers.getOperandBatchingDims(), next)) {
      ++next;
    }
    if (index == 1 || !has(numbers.getStartIndexMap(), next)) ties[next] = to;
    ++next;
  }
  return ties;
}

}  // namespace

Ties TiesOf(mlir::OpOperand& use) {
  Operation* op = use.getOwner();
  const int64_t rank = RankOf(use.get());
  if (IsElementwise(op)) return Where(rank, [](int64_t) { return true; });
  if (mlir::isa<GemmOp, AttentionOp>(op)) return TiesOfProduct(use);
  if (auto gather = mlir::dyn_cast<hlo::GatherOp>(op))
    return TiesOfGather(gather, use.getOperandNumber());
  if (auto broadcast = mlir::dyn_cast<hlo::BroadcastInDimOp>(op))
    return Ties(broadcast.getBroadcastDimensions());
  if (auto transpose = mlir::dyn_cast<hlo::TransposeOp>(op)) {
    return llvm::map_to_vector(llvm::seq(rank), [&](int64_t d) -> int64_t {
      return llvm::find(transpose.getPermutation(), d) - transpose.getPermutation().begin();
    });
  }
  if (auto reduce = mlir::dyn_cast<hlo::ReduceOp>(op)) {
    int64_t kept = 0;
    return llvm::map_to_vector(llvm::seq(rank), [&](int64_t d) {
      return llvm::is_contained(reduce.getDimensions(), d) ? kUntied : kept++;
    });
  }
  return Where(rank, [&](int64_t d) {
    if (auto pad = mlir::dyn_cast<hlo::PadOp>(op))
      return pad.getEdgePaddingLow()[d] == 0 && pad.getInteriorPadding()[d] == 0;
    if (auto reverse = mlir::dyn_cast<hlo::ReverseOp>(op))
      return !llvm::is_contained(reverse.getDimensions(), d);
    if (auto sort = mlir::dyn_cast<hlo::SortOp>(op)) return d != sort.getDimension();
    if (auto scan = mlir::dyn_cast<ScanOp>(op)) return std::cmp_not_equal(d, scan.getDimension());
    if (mlir::isa<hlo::TopKOp>(op)) return d != rank - 1;
    // With the sizes equal, these take the whole dimension in order.
    return mlir::isa<hlo::SliceOp, hlo::DynamicSliceOp, hlo::ConcatenateOp, WindowsOp,
                     hlo::DynamicUpdateSliceOp>(op);
  });
}

}  // namespace gemmsmith
