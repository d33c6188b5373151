#include "passes/fuse_baddbmm.h"

#include <cmath>

#include "llvm/Support/FormatVariadic.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

constexpr llvm::StringLiteral kName = "fuse-baddbmm";

// A scale beyond these is there to keep a product in range, so it stays where it was written.
bool IsModerate(double scale) { return std::abs(scale) >= 0x1p-20 && std::abs(scale) <= 0x1p20; }

struct Scaled {
  Value value;
  double scale = 1;
};

// What `op` scales by a constant, and by how much.
std::optional<Scaled> AsScaled(Operation* op) {
  const std::optional<Elementwise> kind = ElementwiseKind(op);
  if (!kind || !ElementOf(op->getResult(0)).isFloat()) return std::nullopt;
  if (kind == kNegate) return Scaled{op->getOperand(0), -1};
  if (kind != kMultiply && kind != kDivide) return std::nullopt;
  if (const std::optional<double> number = SplatNumber(op->getOperand(1))) {
    return Scaled{op->getOperand(0), kind == kDivide ? 1 / *number : *number};
  }
  const std::optional<double> number = SplatNumber(op->getOperand(0));
  if (!number || kind == kDivide) return std::nullopt;
  return Scaled{op->getOperand(1), *number};
}

// Strips the scales off `value`, through broadcasts and widening, and multiplies `scale` by them.
Value Unscale(Value value, double& scale, GraphBuilder& builder) {
  const Labeled tensor{value, LabelsOf(value)};
  const Labeled source = Peel(tensor);
  Value core = source.value;
  bool found = false;
  for (Value next = core;;) {
    Operation* op = next.getDefiningOp();
    if (ElementwiseKind(op) == kConvert && Widens(ElementOf(op->getOperand(0)), ElementOf(next))) {
      next = op->getOperand(0);
      continue;
    }
    const std::optional<Scaled> scaled = AsScaled(op);
    if (!scaled || !IsModerate(scaled->scale) || !IsModerate(scale * scaled->scale)) break;
    scale *= scaled->scale;
    core = next = scaled->value;
    found = true;
  }
  if (!found) return value;
  return builder.Arrange({builder.Convert(core, ElementOf(value)), source.labels}, tensor.labels,
                         SizesOf(tensor));
}

double Alpha(GemmOp gemm) { return gemm.getAlpha().convertToDouble(); }
double Beta(GemmOp gemm) { return gemm.getBeta().convertToDouble(); }

class Fuser {
 public:
  Fuser(mlir::func::FuncOp function, const PassEnvironment& environment)
      : environment_(environment), rewriter_(function) {}

  // Operands go first: the scale of Q then joins the scores, and leaves Q's projection equal to
  // those of K and V.
  void Run() {
    rewriter_.Sweep([&](Operation* op) {
      auto gemm = mlir::dyn_cast<GemmOp>(op);
      return gemm && FoldOperandScales(gemm);
    });
    rewriter_.Sweep([&](Operation* op) {
      const std::optional<Elementwise> kind = ElementwiseKind(op);
      if (kind == kAdd || kind == kSubtract) {
        return FoldAddend(op, 0) || FoldAddend(op, 1);
      }
      return kind == kConvert ? FoldConvert(op) : FoldResultScale(op);
    });
  }

 private:
  bool FoldOperandScales(GemmOp gemm) {
    GraphBuilder builder = rewriter_.Before(gemm);
    double alpha = Alpha(gemm);
    const Value lhs = Unscale(gemm.getLhs(), alpha, builder);
    const Value rhs = Unscale(gemm.getRhs(), alpha, builder);
    if (lhs == gemm.getLhs() && rhs == gemm.getRhs()) return false;
    auto fused = mlir::cast<GemmOp>(builder.clone(*gemm));
    fused.getLhsMutable().assign(lhs);
    fused.getRhsMutable().assign(rhs);
    fused.setAlpha(llvm::APFloat(alpha));
    environment_.Explain(kName, gemm.getLoc(),
                         llvm::formatv("an operand's scale became alpha = {0:f6}", alpha));
    return rewriter_.Replace(gemm, fused.getResult());
  }

  // The gemm that computes `value`, if `user` can become part of it.
  GemmOp OpenGemm(Value value, Operation* user) {
    auto gemm = value.getDefiningOp<GemmOp>();
    if (!gemm || !gemm.getEpilogue().empty()) return {};
    if (!gemm->hasOneUse()) return {};
    if (rewriter_.RunTogether(gemm, user)) return gemm;
    HoldBack(gemm, "the product is computed less often than the op that uses it");
    return {};
  }

  bool HoldBack(GemmOp gemm, const char* reason) {
    environment_.Explain(kName, gemm.getLoc(), llvm::Twine("held back: ") + reason);
    return false;
  }

  GemmOp CopyBefore(GemmOp gemm, Operation* user) {
    return mlir::cast<GemmOp>(rewriter_.Before(user).clone(*gemm));
  }

  static bool CanScale(GemmOp gemm) { return !gemm.getBias() || !gemm.getC(); }

  static void Scale(GemmOp gemm, double scale) {
    if (const Value bias = gemm.getBias()) {
      gemm.getBiasMutable().clear();
      gemm.getCMutable().assign(bias);
      gemm.setBeta(llvm::APFloat(1.0));
    }
    gemm.setAlpha(llvm::APFloat(Alpha(gemm) * scale));
    if (gemm.getC()) gemm.setBeta(llvm::APFloat(Beta(gemm) * scale));
  }

  bool FoldResultScale(Operation* op) {
    const std::optional<Scaled> scaled = AsScaled(op);
    GemmOp gemm = scaled ? OpenGemm(scaled->value, op) : nullptr;
    if (!gemm) return false;
    if (!IsModerate(scaled->scale) || !IsModerate(Alpha(gemm) * scaled->scale)) {
      return HoldBack(gemm, "the scale is 0, not finite, or too far from 1 to move safely");
    }
    if (!CanScale(gemm)) return HoldBack(gemm, "the scale would apply to both C and the bias");
    if (RoundsAfterAdding(gemm)) return false;
    GemmOp fused = CopyBefore(gemm, op);
    Scale(fused, scaled->scale);
    environment_.Explain(kName, gemm.getLoc(),
                         llvm::formatv("the result's scale became alpha = {0:f6}", Alpha(fused)));
    return rewriter_.Replace(op, fused.getResult());
  }

  // Rounding to f16 after a mask is added decides what a fully masked row gives, so it has to stay.
  static bool RoundsAfterAdding(GemmOp gemm) { return gemm.getC() && ElementOf(gemm).isF16(); }

  // A narrowing waits for fuse-epilogues: what joined the gemm after it would skip its rounding.
  bool FoldConvert(Operation* op) {
    GemmOp gemm = ElementOf(op->getResult(0)).isF32() ? OpenGemm(op->getOperand(0), op) : nullptr;
    if (!gemm || ElementOf(gemm).isF64() || !IsPlainProduct(gemm)) return false;
    GemmOp fused = CopyBefore(gemm, op);
    fused.getResult().setType(TypeOf(op->getResult(0)));
    return rewriter_.Replace(op, fused.getResult());
  }

  static bool IsBias(GemmOp gemm, Value addend) {
    const GemmTensors tensors(gemm);
    const Labels& all = tensors.result.labels;
    const Labels varying = Intersect(all, Peel({addend, all}).labels);
    return tensors.batch().empty() && !varying.empty() &&
           (varying == Without(all, tensors.lhs.labels) ||
            varying == Without(all, tensors.rhs.labels));
  }

  bool FoldAddend(Operation* op, unsigned side) {
    GemmOp gemm = OpenGemm(op->getOperand(side), op);
    if (!gemm) return false;
    const Value addend = op->getOperand(1 - side);
    const bool subtracts = ElementwiseKind(op) == kSubtract;
    const bool as_bias = !subtracts && !gemm.getBias() && IsBias(gemm, addend);
    const bool negates = subtracts && side == 1;
    if (!as_bias && (gemm.getC() || (negates && gemm.getBias()))) {
      return HoldBack(gemm, "the gemm has a C already");
    }
    GraphBuilder builder = rewriter_.Before(op);
    double beta = subtracts && side == 0 ? -1 : 1;
    const Value c = as_bias ? addend : Unscale(addend, beta, builder);
    GemmOp fused = CopyBefore(gemm, op);
    if (negates) Scale(fused, -1);
    if (as_bias) {
      fused.getBiasMutable().assign(addend);
    } else {
      fused.getCMutable().assign(c);
      fused.setBeta(llvm::APFloat(beta));
    }
    environment_.Explain(kName, gemm.getLoc(),
                         as_bias ? "the addend became the bias" : "the addend became C");
    return rewriter_.Replace(op, fused.getResult());
  }

  const PassEnvironment& environment_;
  Rewriter rewriter_;
};

}  // namespace

void FuseBaddbmm(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Fuser(function, environment).Run();
}

}  // namespace gemmsmith
