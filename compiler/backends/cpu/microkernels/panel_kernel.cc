// Moves the queries of blocked attention into a panel, and their results out of one. Both are
// transpositions, which are done four columns at a time and within each 16 bytes of a vector,
// since shuffles that cross those are slow.

#include <algorithm>
#include <array>

#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/exponential.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

constexpr int kSide = kPanelKernelLeastColumns;
using Square = std::array<Val, kSide>;

// In each group of four lanes, takes lanes 0 to 3 from `a` and 4 to 7 from `b`.
Val ShuffleGroups(Val a, Val b, std::array<int, kSide> pattern) {
  llvm::SmallVector<int> positions;
  for (int group = 0; group < a.lanes(); group += kSide) {
    for (int lane : pattern) positions.push_back(lane / kSide * a.lanes() + group + lane % kSide);
  }
  return Shuffle(a, b, positions);
}

Square Transpose(const Square& in) {
  Square out;
  for (int half : {0, 2}) {
    const Val upper = ShuffleGroups(in[0], in[1], {half, half + 4, half + 1, half + 5});
    const Val lower = ShuffleGroups(in[2], in[3], {half, half + 4, half + 1, half + 5});
    out[half] = ShuffleGroups(upper, lower, {0, 1, 4, 5});
    out[half + 1] = ShuffleGroups(upper, lower, {2, 3, 6, 7});
  }
  return out;
}

}  // namespace

void EmitPanelKernel(mlir::ModuleOp module, llvm::StringRef name,
                     const proto::PanelKernelSpec& spec, int vector_bytes) {
  const mlir::Type pointer = Code::PointerType(module.getContext());
  Code code(module, name, {pointer, pointer, pointer, pointer});
  const mlir::Type type = code.F32();
  const int lanes = vector_bytes / static_cast<int>(sizeof(float));
  code.For(0, spec.rows(), lanes, [&](Val row) {
    const Val factors = code.Load(type, code.Address(code.argument(2), type, row), lanes);
    const Cell squares(Widen(code.Constant(type, 0), lanes));
    code.For(0, spec.columns(), kSide, [&](Val next) {
      const Val column = Min(next, spec.columns() - kSide);  // The last may overlap.
      const Val corner = code.Address(code.argument(0), type, row * spec.row_stride() + column);
      const auto in_matrix = [&](int group, int i) {
        return code.Address(corner, type, (group * kSide + i) * spec.row_stride());
      };
      const auto in_panel = [&](int i) {
        return code.Address(code.argument(1), type, (column + i) * spec.rows() + row);
      };
      Square square;
      for (int i = 0; i < kSide; ++i) {
        square[i] =
            spec.fills()
                ? Join(lanes / kSide,
                       [&](int group) { return code.Load(type, in_matrix(group, i), kSide); })
                : code.Load(type, in_panel(i), lanes) * factors;
      }
      square = Transpose(square);
      for (int i = 0; i < kSide; ++i) {
        if (spec.fills()) {
          square[i] = square[i] * factors;
          code.Store(square[i], in_panel(i));
          continue;
        }
        for (int group = 0; group < lanes / kSide; ++group) {
          code.Store(Lanes(square[i], group * kSide, kSide), in_matrix(group, i));
        }
      }
      if (!spec.fills()) return;
      const Val all = Join(kSide, [&](int i) { return square[i]; });
      squares.Set(squares.Get() + Fold(all * all, lanes, operator+));
    });
    if (spec.fills()) code.Store(squares.Get(), code.Address(code.argument(3), type, row));
  });
}

}  // namespace gemmsmith
