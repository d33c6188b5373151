// Softmax for attention. Maxima start at the lowest finite value, so that a score of -inf always
// has a term of 0, and a fully masked row has a sum of 0. A NaN reaches the sum through its term.

#include <cfloat>
#include <cmath>
#include <vector>

#include "compiler/kernels/math/functions.h"
#include "compiler/microkernels/microkernels.h"
#include "ir/types.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

// An exponential is a chain of some 50 cycles. With this many under way the units stay busy.
constexpr int kChains = 4;

// Calls `body` with each number below `count`, `group` of them to a round of the loop, and with
// its place in the round.
void Unrolled(Val count, int group, llvm::function_ref<void(Val index, int place)> body) {
  Code& code = count.code();
  const Val whole = count - count % group;
  code.For(0, whole, group, [&](Val first) {
    for (int place = 0; place < group; ++place) body(first + place, place);
  });
  if (group > 1) code.For(whole, count, 1, [&](Val index) { body(index, 0); });
}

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
    return Fold(initial, Max, [&](Val at) { return Load(at); });
  }

  // Replaces each score by its term, and returns their sum.
  Val Exponentiate(Val maximum) const {
    const Val zeros = Widen(code_.Constant(type_, 0), lanes_);
    return Fold(zeros, operator+, [&](Val at) {
      const Val term = ExpOfNonPositive(Load(at) - maximum);
      code_.Store(term, at);
      return term;
    });
  }

  void Scale(Val factor) const {
    Unrolled(count_, kChains,
             [&](Val i, int /*place*/) { code_.Store(Load(At(i)) * factor, At(i)); });
  }

 private:
  Val At(Val index) const { return code_.Address(first_, type_, index * stride_); }
  Val Load(Val at) const { return code_.Load(type_, at, lanes_); }

  Val Fold(Val initial, Val (*combine)(Val, Val), llvm::function_ref<Val(Val at)> term) const {
    std::vector<Cell> partial;
    for (int i = 0; i < kChains; ++i) partial.emplace_back(initial);
    Unrolled(count_, kChains, [&](Val i, int place) {
      const Val next = term(At(i));
      partial[place].Set(combine(next, partial[place].Get()));
    });
    Val result = partial[0].Get();
    for (int i = 1; i < kChains; ++i) result = combine(partial[i].Get(), result);
    return result;
  }

  Code& code_;
  Val first_, count_;
  int stride_;
  mlir::Type type_;
  int lanes_;
};

Val FoldLanes(Val vector, Val (*combine)(Val, Val)) {
  for (int half = vector.lanes() / 2; half > 0; half /= 2) {
    vector = combine(Lanes(vector, 0, half), Lanes(vector, half, half));
  }
  return vector;
}

void EmitPanel(Code& code, mlir::Type type, int lanes, int columns) {
  code.For(0, columns, lanes, [&](Val column) {
    const auto state = [&](int row) {
      return code.Address(code.argument(2), type, column + row * columns);
    };
    const VectorRun scores(code.Address(code.argument(0), type, column), code.argument(1), columns,
                           type, lanes);
    const Val earlier = code.Load(type, state(0), lanes);
    const Val maximum = scores.Maximum(earlier);
    const Val factor = ExpOfNonPositive(earlier - maximum);
    code.Store(maximum, state(0));
    code.Store(factor, state(2));
    const Val sum = scores.Exponentiate(maximum);
    code.Store(code.Load(type, state(1), lanes) * factor + sum, state(1));
  });
}

void EmitRows(Code& code, mlir::Type type, int lanes, bool zero_masked_rows) {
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
    const Val maximum = Widen(FoldLanes(scores.Maximum(lowest), Max), lanes);
    const Val sum = FoldLanes(scores.Exponentiate(maximum), operator+);
    scores.Scale(Widen(zero_masked_rows ? Select(sum == 0.0, 0.0, 1.0 / sum) : 1.0 / sum, lanes));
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
    Code code(module, name, {pointer, integer, integer, integer});
    EmitRows(code, type, lanes, spec.zero_masked_rows());
  }
}

}  // namespace gemmsmith
