#include "passes/fuse_epilogues.h"

#include "ir/activation.h"
#include "ir/padding.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "passes/attention/attention.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

constexpr size_t kMostOps = 32;
constexpr size_t kMostInputs = 4;

// The elementwise ops that follow a gemm, in order.
struct Followers {
  llvm::SmallVector<Operation*> ops;
  // The lengths at which the last op's result is the only one that others use.
  llvm::SmallVector<size_t> closed;
};

// `order` ranks the ops of each block. New gemms take the rank of the op that they replace.
Followers FindFollowers(GemmOp gemm, const llvm::DenseMap<Operation*, size_t>& order,
                        Rewriter& rewriter) {
  Followers followers;
  llvm::SmallSetVector<Operation*, 8> waiting(gemm->user_begin(), gemm->user_end());
  llvm::SmallDenseSet<Value> known = {gemm.getResult()};
  size_t inputs = 0;
  while (followers.ops.size() < kMostOps && !waiting.empty() && waiting.size() <= kMostOps) {
    Operation* next = *llvm::min_element(
        waiting, [&](Operation* a, Operation* b) { return order.lookup(a) < order.lookup(b); });
    if (!IsElementwise(next) || !rewriter.RunTogether(gemm, next)) break;
    // A gemm that masks its padding would have to visit it.
    if (ElementwiseKind(next) == kSelect && !LimitsOfMask(next->getOperand(0)).empty()) break;
    for (Value operand : next->getOperands()) {
      if (known.insert(operand).second && !SplatElement(operand)) ++inputs;
    }
    if (inputs > kMostInputs) break;
    waiting.remove(next);
    followers.ops.push_back(next);
    known.insert(next->getResult(0));
    if (waiting.empty() && ElementOf(next->getResult(0)).isFloat()) {
      followers.closed.push_back(followers.ops.size());
    }
    waiting.insert(next->user_begin(), next->user_end());
  }
  return followers;
}

// Of the factor that has fewer.
int64_t RowsOf(GemmOp gemm) {
  const GemmTensors tensors(gemm);
  const auto rows = [&](const Labeled& other) {
    return tensors.sizes().Product(Without(tensors.result.labels, other.labels));
  };
  return std::min(rows(tensors.lhs), rows(tensors.rhs));
}

void WriteTanhGelu(GemmOp gemm) {
  mlir::Block& body = gemm.getEpilogue().front();
  GraphBuilder builder(&body.back());
  const Value gelu = TanhGelu(builder, body.getArgument(0));
  body.back().setOperand(0, builder.Convert(gelu, ElementOf(gemm)));
  const auto ops = llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  for (Operation* op : llvm::reverse(ops)) {
    if (op->use_empty()) op->erase();
  }
}

bool FitsLibrary(GemmOp gemm, const PassEnvironment& environment) {
  if (!gemm.getInputs().empty()) return false;
  const proto::GemmProblem::Activation activation = RecogniseActivation(gemm.getEpilogue().front());
  if (activation == proto::GemmProblem::GELU_ERF && environment.fast_math) {
    WriteTanhGelu(gemm);
    return true;
  }
  return activation == proto::GemmProblem::RELU || activation == proto::GemmProblem::GELU_TANH;
}

}  // namespace

void FuseEpilogues(mlir::func::FuncOp function, const PassEnvironment& environment) {
  llvm::DenseMap<Operation*, size_t> order;
  for (auto [rank, op] : llvm::enumerate(GraphOps(function))) order[op] = rank;
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    // The softmax kernel that follows stored scores does its elementwise work for nothing.
    if (!gemm || !gemm.getEpilogue().empty() || SitesOf(gemm) != 0) return false;
    const bool exact = AccumulatorType(gemm).isInteger();
    const bool takes_any =
        RowsOf(gemm) <= environment.target->capabilities().rows_with_any_epilogue;
    if (exact && !takes_any) return false;
    const Followers followers = FindFollowers(gemm, order, rewriter);
    for (const size_t length : llvm::reverse(followers.closed)) {
      const auto ops = llvm::ArrayRef(followers.ops).take_front(length);
      const mlir::RankedTensorType type = TypeOf(ops.back()->getResult(0));
      if (type.getElementType().isF64() != ElementOf(gemm).isF64()) continue;
      auto fused = mlir::cast<GemmOp>(rewriter.Before(ops.back()).clone(*gemm));
      fused.getResult().setType(type);
      // Storing the result converts it anyway.
      if (!exact && length == 1 && ElementwiseKind(ops[0]) == kConvert &&
          ElementOf(gemm) == AccumulatorType(gemm)) {
        return rewriter.Replace(ops[0], fused.getResult());
      }
      fused.getInputsMutable().assign(OutlineScalarFunction(
          fused.getEpilogue(), gemm, ops, AccumulatorType(gemm), type.getElementType()));
      if (takes_any || FitsLibrary(fused, environment)) {
        order[fused] = order.lookup(ops.back());
        environment.Explain("fuse-epilogues", gemm.getLoc(),
                            llvm::Twine(length) + " elementwise ops became the epilogue");
        return rewriter.Replace(ops.back(), fused.getResult());
      }
      rewriter.EraseIfUnused(fused);
    }
    return false;
  });
}

}  // namespace gemmsmith
