// Softmax for attention. Maxima start at the lowest finite value, so that a score of -inf always
// has a term of 0, and a fully masked row has a sum of 0. A NaN may upset the maximum,
// but reaches the sum through its own term.

#include <cfloat>
#include <cmath>

#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/exponential.h"
#include "ir/types.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

// `count` vectors of scores, which lie `stride` elements apart.
class VectorRun {
 public:
  VectorRun(Val first, Val count, int stride, mlir::Type type, int lanes)
      : code_(first.code()),
        first_(first),
        count_(count),
        stride_(stride),
        type_(type),
        lanes_(lanes) {}

  Val Maximum(Val initial) const {
    const Cell maximum(initial);
    ForEachGroup([&](Val first, int vectors) {
      maximum.Set(Max(Fold(Load(first, vectors), lanes_, Max), maximum.Get()));
    });
    return maximum.Get();
  }

  // Replaces each score by its term, and returns their sum.
  Val Exponentiate(Val maximum) const {
    const Cell sum(Widen(code_.Constant(type_, 0), lanes_));
    ForEachGroup([&](Val first, int vectors) {
      const Val maxima = Join(vectors, [&](int /*vector*/) { return maximum; });
      const Val terms = NonPositiveExp(Load(first, vectors) - maxima);
      Store(terms, first);
      sum.Set(sum.Get() + Fold(terms, lanes_, operator+));
    });
    return sum.Get();
  }

  void Scale(Val factor) const {
    ForEachGroup([&](Val first, int vectors) { Store(Load(first, vectors) * factor, first); });
  }

 private:
  void ForEachGroup(llvm::function_ref<void(Val first, int vectors)> body) const {
    const Val whole = count_ & -kChains;
    code_.For(0, whole, kChains, [&](Val i) { body(At(first_, i), kChains); });
    code_.For(whole, count_, 1, [&](Val i) { body(At(first_, i), 1); });
  }

  Val At(Val first, Val vector) const { return code_.Address(first, type_, vector * stride_); }

  Val Load(Val first, int vectors) const {
    return Join(vectors, [&](int i) { return code_.Load(type_, At(first, i), lanes_); });
  }

  void Store(Val values, Val first) const {
    for (int i = 0; i < values.lanes() / lanes_; ++i) {
      code_.Store(Lanes(values, i * lanes_, lanes_), At(first, i));
    }
  }

  Code& code_;
  Val first_, count_;
  int stride_;
  mlir::Type type_;
  int lanes_;
};

void EmitPanel(Code& code, mlir::Type type, int lanes, int columns) {
  code.For(0, columns, lanes, [&](Val column) {
    const auto state = [&](int row) {
      return code.Address(code.argument(2), type, column + row * columns);
    };
    const VectorRun scores(code.Address(code.argument(0), type, column), code.argument(1), columns,
                           type, lanes);
    const Val earlier = code.Load(type, state(0), lanes);
    const Val maximum = scores.Maximum(earlier);
    const Val factor = NonPositiveExp(earlier - maximum);
    code.Store(maximum, state(0));
    code.Store(factor, state(2));
    const Val sum = scores.Exponentiate(maximum);
    code.Store(code.Load(type, state(1), lanes) * factor + sum, state(1));
  });
}

void EmitRows(Code& code, mlir::Type type, int lanes, const proto::SoftmaxKernelSpec& spec) {
  const Val columns = code.argument(3);
  const Val vectors = (columns + (lanes - 1)) / lanes;
  const Val last = (vectors - 1) * lanes;
  const Val inside = code.LaneNumbers(code.Int(32), lanes) < Cast(columns - last, code.Int(32));
  const Val lowest = Widen(code.Constant(type, type.isF32() ? -FLT_MAX : -DBL_MAX), lanes);
  code.For(0, code.argument(2), 1, [&](Val row) {
    const Val first = code.Address(code.argument(0), type, row * code.argument(1));
    const Val end = code.Address(first, type, last);
    code.Store(Select(inside, code.Load(type, end, lanes), -HUGE_VAL), end);
    const VectorRun scores(first, vectors, lanes, type, lanes);
    const Val maximum = Fold(scores.Maximum(lowest), 1, Max);
    const Val sum = Fold(scores.Exponentiate(Widen(maximum, lanes)), 1, operator+);
    if (spec.keeps_totals()) {
      code.Store(maximum, code.Address(code.argument(4), type, row * 2));
      code.Store(sum, code.Address(code.argument(4), type, row * 2 + 1));
    } else {
      scores.Scale(spec.zero_masked_rows() ? Select(sum == 0.0, 0.0, 1.0 / sum) : 1.0 / sum);
    }
  });
}

}  // namespace

void EmitSoftmaxKernel(mlir::ModuleOp module, llvm::StringRef name,
                       const proto::SoftmaxKernelSpec& spec, int vector_bytes) {
  mlir::MLIRContext* context = module.getContext();
  const mlir::Type pointer = Code::PointerType(context);
  const mlir::Type integer = mlir::IntegerType::get(context, 64);
  const mlir::Type type = FromElementType(context, spec.type());
  const int lanes = vector_bytes / static_cast<int>(ByteWidth(spec.type()));
  if (spec.panel_columns() > 0) {
    Code code(module, name, {pointer, integer, pointer});
    EmitPanel(code, type, lanes, spec.panel_columns());
  } else {
    Code code(module, name, {pointer, integer, integer, integer, pointer});
    EmitRows(code, type, lanes, spec);
  }
}

}  // namespace gemmsmith
