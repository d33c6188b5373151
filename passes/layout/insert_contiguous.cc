#include <string>
#include <utility>

#include "ir/views.h"
#include "passes/attention/attention.h"
#include "passes/layout/contiguous.h"
#include "passes/layout/products.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// A view whose result is not dense just because its operand is.
bool IsStridingView(Operation* op) { return IsViewOp(op) && !mlir::isa<stablehlo::ReshapeOp>(op); }

class Inserter {
 public:
  Inserter(mlir::func::FuncOp function, const PassEnvironment& environment)
      : environment_(environment), rewriter_(function) {}

  mlir::LogicalResult Run() {
    rewriter_.Sweep([&](Operation* op) {
      if (auto gemm = mlir::dyn_cast<GemmOp>(op)) return MakeDense(gemm) || MakeAcceptable(gemm);
      if (auto attention = mlir::dyn_cast<AttentionOp>(op)) {
        return MakeDense(attention) || MakeAcceptable(attention);
      }
      return CopyOperands(op);
    });
    return mlir::failure(failed_);
  }

 private:
  bool CopyOperands(Operation* op) {
    if (IsStridingView(op) || mlir::isa<ContiguousOp>(op)) return false;
    if (IsViewOp(op) && IsViewOfWindows(op->getResult(0))) return false;
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      const Value value = operand.get();
      const bool is_splat = RankOf(ViewBase(value)) == 0;
      if (NeedsDenseOperands(op) ? IsWhole(value) && !IsStridingView(value.getDefiningOp())
                                 : is_splat || !IsStridingView(value.getDefiningOp())) {
        continue;
      }
      auto copy = rewriter_.Before(op).Create<ContiguousOp>(value.getType(), value);
      // Such a copy is never kept, and would take its users into the call stage with it.
      if (!IsElementwise(op) || !ExpandsGreatly(copy)) operand.set(copy);
    }
    return false;
  }

  static bool IsWhole(Value value) {
    const std::optional<View> view = ResolveView(value);
    return view && view->IsWholeBase();
  }

  bool GathersWindows(Operation* op) const {
    return environment_.target->capabilities().gathers_windows && mlir::isa<GemmOp>(op) &&
           !mlir::cast<GemmOp>(op).getGroupEnds() && IsViewOfWindows(op->getOperand(0));
  }

  // Replaces the product unless its factors are dense, and all is in the order of `wanted`. Windows
  // that the target gathers count as dense.
  bool MakeDense(Operation* op, llvm::ArrayRef<Labeled> factors, const Equation& wanted) {
    const Equation equation = EquationOf(op);
    const auto is_dense = [&](const Labeled& factor) {
      return (GathersWindows(op) && factor == factors[0]) ||
             (!IsStridingView(factor.value.getDefiningOp()) && IsWhole(factor.value));
    };
    if (wanted.ToString() == equation.ToString() && llvm::all_of(factors, is_dense)) return false;

    GraphBuilder builder = rewriter_.Before(op);
    const LabelSizes sizes = SizesOf(factors);
    llvm::SmallVector<Labeled> dense;
    for (auto [factor, order] : llvm::zip(factors, wanted.operands)) {
      Labeled arranged{builder.Arrange(factor, order, sizes), order};
      if (!is_dense(arranged))
        arranged.value = builder.Create<ContiguousOp>(arranged.value.getType(), arranged.value);
      dense.push_back(std::move(arranged));
    }
    const Value result = Rearranged(builder, op, dense, wanted.result)->getResult(0);
    return rewriter_.Replace(op, builder.Arrange({result, wanted.result}, equation.result, sizes));
  }

  // The stage of what `value` is a view or a copy of. Such ops leave their loop in the end.
  Stage StageBehind(Value value) {
    value = ViewBase(value);
    while (auto copy = value.getDefiningOp<ContiguousOp>()) value = ViewBase(copy.getInput());
    return rewriter_.stages().Of(value);
  }

  // The order of `labels` in whichever of the two tensors would cost more to copy.
  Labels OrderOf(const Labels& labels, const Labeled& a, const Labeled& b) {
    const auto cost = [&](const Labeled& tensor) {
      return std::pair(StageBehind(tensor.value), BytesOf(tensor.value));
    };
    return Intersect((cost(b) > cost(a) ? b : a).labels, labels);
  }

  // A convolution's kernel has its taps in the order in which the image holds them, and its groups
  // and features innermost, as the result does. Codes keep the order of their groups.
  bool MakeKernelDense(GemmOp gemm, const GemmTensors& tensors) {
    const Labeled& a = tensors.lhs;
    const Labeled& b = tensors.rhs;
    const Labels features = Intersect(tensors.result.labels, b.labels);
    Labels k = tensors.summed();
    const llvm::SmallVector<int64_t> strides = ResolveView(a.value).value_or(View()).strides;
    std::ranges::stable_sort(k, std::greater(), [&](char x) { return strides[a.labels.find(x)]; });
    const Labels kernel = gemm.getCodeBits() ? b.labels : k + features;
    return MakeDense(
        gemm, {a, b},
        {.operands = {a.labels, kernel},
         .result = Without(Intersect(a.labels, tensors.result.labels), features) + features});
  }

  bool MakeGroupsDense(GemmOp gemm, const GemmTensors& tensors) {
    if (const Value ends = gemm.getGroupEnds(); !IsWhole(ends)) {
      gemm.getGroupEndsMutable().assign(
          rewriter_.Before(gemm).Create<ContiguousOp>(ends.getType(), ends));
    }
    const Labels m = Without(tensors.result.labels, tensors.rhs.labels);
    return MakeDense(gemm, {tensors.lhs, tensors.rhs},
                     {.operands = {m + tensors.summed(), tensors.rhs.labels},
                      .result = m + Without(tensors.result.labels, m)});
  }

  bool MakeDense(GemmOp gemm) {
    const GemmTensors tensors(gemm);
    Labeled a = tensors.lhs;
    Labeled b = tensors.rhs;
    const Labels& d = tensors.result.labels;
    if (gemm.getGroupEnds()) return MakeGroupsDense(gemm, tensors);
    if (GathersWindows(gemm)) return MakeKernelDense(gemm, tensors);
    if (ElementOf(b.value).isInteger()) {
      // Integers are multiplied several at a time along K, and B's parameters follow its order.
      const Labels batch = Intersect(b.labels, tensors.batch());
      const Labels m = Without(d, b.labels);
      const Labels n = Without(b.labels, a.labels);
      const Labels k = Without(b.labels, d);
      return MakeDense(gemm, {a, b},
                       {.operands = {batch + m + k, batch + n + k}, .result = batch + m + n});
    }
    // B is the operand that can be packed ahead, or else the one that gives D its columns.
    const Stage left = StageBehind(a.value);
    const Stage right = StageBehind(b.value);
    const Labels free = Without(d, tensors.batch());
    const bool has_both = !Without(free, a.labels).empty() && !Without(free, b.labels).empty();
    const bool columns_on_left = !free.empty() && Has(a.labels, free.back());
    if (left != right && has_both ? left < right : columns_on_left) std::swap(a, b);

    const Labels batch = tensors.batch();
    const Labels m = Without(d, b.labels);
    const Labels n = Without(d, a.labels);
    const Labels k = OrderOf(tensors.summed(), a, b);
    return MakeDense(gemm, {a, b},
                     {.operands = {batch + m + k, batch + k + n}, .result = batch + m + n});
  }

  // The kernel reads a mask or a bias a vector of keys at a time.
  void LayKeysInnermost(mlir::OpOperand& input, const AttentionTensors& tensors,
                        const Labels& rows) {
    const Labeled source = Peel({input.get(), tensors.scores});
    const Labels keys = tensors.keys();
    if (Intersect(source.labels, keys).empty() || source.labels.ends_with(keys)) return;
    GraphBuilder builder = rewriter_.Before(input.getOwner());
    const LabelSizes sizes = tensors.sizes();
    const Labels order = Intersect(rows, source.labels) + keys;
    const Value arranged = builder.Arrange(source, order, sizes);
    const Value dense = builder.Create<ContiguousOp>(arranged.getType(), arranged);
    rewriter_.SetOperand(input, builder.Arrange({dense, order}, tensors.scores, sizes));
  }

  bool MakeDense(AttentionOp attention) {
    const AttentionTensors tensors(attention);
    const Labels queries = tensors.queries();
    const Labels features = Without(tensors.result.labels, tensors.scores);
    const Labels batch = Without(tensors.result.labels, queries + features);
    const Labels keys = tensors.keys();
    const Labels summed =
        OrderOf(Without(tensors.query.labels, tensors.scores), tensors.query, tensors.key);
    const auto order = [&](const Labeled& tensor, const Labels& matrix) {
      return Intersect(batch, tensor.labels) + matrix;
    };
    for (mlir::OpOperand& input : attention.getInputsMutable()) {
      LayKeysInnermost(input, tensors, batch + queries);
    }
    return MakeDense(
        attention, {tensors.query, tensors.key, tensors.value},
        {.operands = {order(tensors.query, queries + summed), order(tensors.key, keys + summed),
                      order(tensors.value, keys + features)},
         .result = batch + queries + features});
  }

  absl::Status Accepts(Operation* op) {
    return AcceptedProblem(op, rewriter_.stages(), environment_).status();
  }

  // The gemm with no epilogue, a result of type `element`, and the addends that it is to keep.
  static GemmOp Stripped(GraphBuilder& builder, GemmOp gemm, mlir::Type element, bool keep_c,
                         bool keep_bias) {
    auto stripped = builder.cloneWithoutRegions(gemm);
    stripped.getInputsMutable().clear();
    stripped.getResult().setType(mlir::RankedTensorType::get(ShapeOf(gemm), element));
    if (!keep_bias) stripped.getBiasMutable().clear();
    if (!keep_c) {
      stripped.getCMutable().clear();
      stripped.setBeta(llvm::APFloat(0.0));
    }
    return stripped;
  }

  static Value Finish(GraphBuilder& builder, GemmOp gemm, GemmOp stripped) {
    return FinishGemm(builder, gemm, stripped, /*add_c=*/!stripped.getC(),
                      /*add_bias=*/!stripped.getBias());
  }

  bool MakeAcceptable(GemmOp gemm) {
    const absl::Status refusal = Accepts(gemm);
    if (refusal.ok()) return false;
    GraphBuilder builder = rewriter_.Before(gemm);
    const mlir::Type accumulator = AccumulatorType(gemm);
    // An epilogue's sum can go through memory in the factors' type only if it ends in that type.
    const mlir::Type element =
        gemm.getEpilogue().empty() || ElementOf(gemm) == ElementOf(gemm.getLhs()) ? ElementOf(gemm)
                                                                                  : accumulator;
    for (const auto [keep_c, keep_bias] : {std::pair(true, true), std::pair(false, true),
                                           std::pair(true, false), std::pair(false, false)}) {
      GemmOp stripped = Stripped(builder, gemm, element, keep_c, keep_bias);
      if (Accepts(stripped).ok()) {
        environment_.Explain(
            "insert-contiguous", gemm.getLoc(),
            "part of this gemm joins the next kernel: " + std::string(refusal.message()));
        return rewriter_.Replace(gemm, Finish(builder, gemm, stripped));
      }
      rewriter_.EraseIfUnused(stripped);
    }
    const Value lhs = builder.Convert(gemm.getLhs(), accumulator);
    const Value rhs = builder.Convert(gemm.getRhs(), accumulator);
    GemmOp plain = Stripped(builder, gemm, accumulator, /*keep_c=*/false, /*keep_bias=*/false);
    plain.getLhsMutable().assign(lhs);
    plain.getRhsMutable().assign(rhs);
    if (const absl::Status status = Accepts(plain); !status.ok()) {
      gemm.emitError("this device cannot run the product: ") << std::string(status.message());
      failed_ = true;
      rewriter_.EraseIfUnused(plain);
      return false;
    }
    return rewriter_.Replace(gemm, Finish(builder, gemm, plain));
  }

  bool MakeAcceptable(AttentionOp attention) {
    const absl::Status refusal = Accepts(attention);
    if (refusal.ok()) return false;
    environment_.Explain("insert-contiguous", attention.getLoc(),
                         "this attention runs as two gemms: " + std::string(refusal.message()));
    return DecomposeAttention(attention, rewriter_);
  }

  const PassEnvironment& environment_;
  Rewriter rewriter_;
  bool failed_ = false;
};

}  // namespace

mlir::LogicalResult InsertContiguous(mlir::func::FuncOp function,
                                     const PassEnvironment& environment) {
  if (failed(Inserter(function, environment).Run())) return mlir::failure();
  ShareCopies(function);
  return mlir::success();
}

}  // namespace gemmsmith
