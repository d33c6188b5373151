#include "passes/fuse_epilogues.h"

#include "ir/activation.h"
#include "ir/padding.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "passes/attention/attention.h"
#include "passes/layout/products.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// An epilogue's code is repeated in each of a gemm's kernels. The usual activations fit in this.
constexpr size_t kMostOps = 32;
// Each input is one more stream through the cache that holds the gemm's blocks.
constexpr size_t kMostInputs = 4;

// The elementwise ops that follow a gemm, in order.
struct Followers {
  llvm::SmallVector<Operation*> ops;
  // The lengths at which the last op's result is the only one that others use.
  llvm::SmallVector<size_t> closed;
};

// Ranks the ops of each block. New gemms take the rank of the op that they replace.
using Order = llvm::DenseMap<Operation*, size_t>;

Order OrderOf(mlir::func::FuncOp function) {
  Order order;
  for (auto [rank, op] : llvm::enumerate(GraphOps(function))) order[op] = rank;
  return order;
}

Followers FindFollowers(GemmOp gemm, llvm::ArrayRef<Value> sources, const Order& order,
                        Rewriter& rewriter) {
  Followers followers;
  llvm::SmallSetVector<Operation*, 8> waiting;
  for (const Value source : sources) waiting.insert(source.user_begin(), source.user_end());
  llvm::SmallDenseSet<Value> known(sources.begin(), sources.end());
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

// The two halves of each row of the product, as last reshaped, if nothing else reads it.
llvm::SmallVector<Value> HalvesOf(GemmOp gemm) {
  llvm::SmallVector<int64_t> half(ShapeOf(gemm));
  if (half.empty() || half.back() % 2 != 0 || !gemm.getResult().hasNUses(2)) return {};
  half.back() /= 2;
  llvm::SmallVector<Value> halves(2);
  for (Operation* user : gemm->getUsers()) {
    auto slice = mlir::dyn_cast<stablehlo::SliceOp>(user);
    if (!slice || ShapeOf(slice) != llvm::ArrayRef(half) || slice.getStrides().back() != 1 ||
        slice.getStartIndices().back() % half.back() != 0) {
      return {};
    }
    Value& value = halves[slice.getStartIndices().back() / half.back()] = slice;
    while (value.hasOneUse() && mlir::isa<stablehlo::ReshapeOp, ContiguousOp>(*value.user_begin()))
      value = value.user_begin()->getResult(0);
  }
  if (!halves[0] || !halves[1] || halves[0].getType() != halves[1].getType()) return {};
  return halves;
}

}  // namespace

void FuseEpilogues(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Order order = OrderOf(function);
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    // The softmax kernel that follows stored scores does its elementwise work for nothing.
    if (!gemm || !gemm.getEpilogue().empty() || SitesOf(gemm) != 0) return false;
    const bool exact = AccumulatorType(gemm).isInteger();
    const bool takes_any =
        RowsOf(gemm) <= environment.target->capabilities().rows_with_any_epilogue;
    if (exact && !takes_any) return false;
    const Followers followers = FindFollowers(gemm, {gemm.getResult()}, order, rewriter);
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
      fused.getInputsMutable().assign(OutlineScalarFunction(fused.getEpilogue(), {gemm.getResult()},
                                                            ops, AccumulatorType(gemm),
                                                            type.getElementType()));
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

void FuseGates(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!environment.target->capabilities().launches_are_costly) return;
  const Order order = OrderOf(function);
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    if (!gemm || !gemm.getEpilogue().empty()) return false;
    const Equation equation = Equation::Parse(gemm.getEquation());
    const llvm::SmallVector<Value> halves = HalvesOf(gemm);
    if (halves.empty() || Has(equation.operands[0], equation.result.back())) return false;
    const Followers followers = FindFollowers(gemm, halves, order, rewriter);
    for (const size_t length : llvm::reverse(followers.closed)) {
      const auto ops = llvm::ArrayRef(followers.ops).take_front(length);
      const Value last = ops.back()->getResult(0);
      if (ElementOf(last) != ElementOf(gemm)) continue;
      GraphBuilder builder = rewriter.Before(ops.back());
      auto fused = mlir::cast<GemmOp>(builder.clone(*gemm));
      fused.setGated(true);
      fused.getResult().setType(TypeOf(gemm->user_begin()->getResult(0)));
      if (OutlineScalarFunction(fused.getEpilogue(), halves, ops, AccumulatorType(gemm),
                                ElementOf(gemm))
              .empty() &&
          AcceptedProblem(fused, rewriter.stages(), environment).ok()) {
        environment.Explain("fuse-epilogues", gemm.getLoc(),
                            "the gate between the halves of the product became the epilogue");
        return rewriter.Replace(ops.back(), builder.Reshape(fused, ShapeOf(last)));
      }
      rewriter.EraseIfUnused(fused);
    }
    return false;
  });
}

}  // namespace gemmsmith
