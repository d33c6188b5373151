#include "passes/attention/inline_masks.h"

#include <utility>

#include "llvm/ADT/SetVector.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// A causal mask with a window and padding takes about ten. Each costs 1% of a head of 64.
constexpr int kMostOps = 20;

bool IsCheap(Operation* op) {
  return IsElementwise(op) &&
         llvm::is_contained({kAbs, kAdd, kAnd, kCompare, kConvert, kMaximum, kMinimum, kMultiply,
                             kNegate, kNot, kOr, kSelect, kSubtract, kXor},
                            *ElementwiseKind(op));
}

class Inliner {
 public:
  Inliner(AttentionOp attention, Rewriter& rewriter)
      : attention_(attention), rewriter_(rewriter), tensors_(attention), scalars_(attention) {}

  bool Run() {
    if (attention_.getInputs().empty()) return false;
    const llvm::SmallVector<Value> inputs = attention_.getInputs();
    scalars_.setInsertionPointToStart(&body());
    llvm::BitVector inlined(body().getNumArguments());
    for (auto [i, input] : llvm::enumerate(inputs)) {
      const Labeled source = Peel({input, tensors_.scores});
      if (int budget = kMostOps; !IsMatrixOfScores(source, tensors_) || !Separates(source, budget))
        continue;
      body().getArgument(i + 1).replaceAllUsesWith(Inline(source));
      inlined.set(i + 1);
    }
    if (inlined.none()) return false;
    inlined.resize(body().getNumArguments());
    body().eraseArguments(inlined);
    llvm::SetVector<Operation*> unused;
    for (size_t i = inputs.size(); i-- > 0;) {
      if (!inlined[i + 1]) continue;
      attention_.getInputsMutable().erase(i);
      unused.insert(inputs[i].getDefiningOp());
    }
    // One may be made from another, which goes with it.
    unused.remove_if([](Operation* op) { return !op->use_empty(); });
    for (Operation* op : unused) rewriter_.EraseIfUnused(op);
    return true;
  }

 private:
  mlir::Block& body() { return attention_.getScore().front(); }

  bool Separates(const Labeled& tensor, int& budget) const {
    if (!IsMatrixOfScores(tensor, tensors_)) return true;
    Operation* op = tensor.value.getDefiningOp();
    return op != nullptr && IsCheap(op) && --budget >= 0 &&
           llvm::all_of(llvm::seq(op->getNumOperands()),
                        [&](unsigned i) { return Separates(PeeledOperand(tensor, i), budget); });
  }

  // One element of `tensor`, in the score function.
  Value Inline(const Labeled& tensor) {
    for (const auto& [known, scalar] : known_) {
      if (known == tensor) return scalar;
    }
    const auto type = mlir::RankedTensorType::get({}, ElementOf(tensor.value));
    Value scalar;
    if (const mlir::TypedAttr element = SplatElement(tensor.value)) {
      scalar = scalars_.Splat(type, element);
    } else if (IsMatrixOfScores(tensor, tensors_)) {
      Operation* op = tensor.value.getDefiningOp();
      const auto operands = llvm::map_to_vector(llvm::seq(op->getNumOperands()), [&](unsigned i) {
        return Inline(PeeledOperand(tensor, i));
      });
      scalar = scalars_.CloneWith(op, operands, {})->getResult(0);
    } else {
      attention_.getInputsMutable().append(
          rewriter_.Before(attention_).Arrange(tensor, tensors_.scores, tensors_.sizes()));
      scalar = body().addArgument(type, tensor.value.getLoc());
    }
    return known_.emplace_back(tensor, scalar).second;
  }

  AttentionOp attention_;
  Rewriter& rewriter_;
  const AttentionTensors tensors_;
  GraphBuilder scalars_;
  llvm::SmallVector<std::pair<Labeled, Value>> known_;
};

}  // namespace

bool IsMatrixOfScores(const Labeled& input, const AttentionTensors& tensors) {
  return !Intersect(input.labels, tensors.queries()).empty() &&
         !Intersect(input.labels, tensors.keys()).empty();
}

bool InlineMasks(AttentionOp attention, Rewriter& rewriter) {
  return Inliner(attention, rewriter).Run();
}

}  // namespace gemmsmith
