// Packs rows of A for the tiles that multiply integers.

#include <cfloat>

#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/exponential.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/microkernels/tile_code.h"
#include "ir/quantized_activations.h"

namespace gemmsmith {
namespace {

// Each lane takes the value of the one whose number differs from its own in `bit`.
Val Swap(Val x, int bit) {
  llvm::SmallVector<int> positions;
  for (int lane = 0; lane < x.lanes(); ++lane) positions.push_back(lane ^ bit);
  return Shuffle(x, x, positions);
}

Val Largest(Val x) { return Fold(x, 1, Max); }

// What takes the bias of B's codes out of the sums. Only the lowest 16 bits of `codes` count.
Val Correction(Val codes, const proto::IntegerRowsKernelSpec& spec) {
  Code& code = codes.code();
  const bool unbiased = spec.instructions() == proto::ARM_DOT && spec.code_bits() == 8;
  const int factor = unbiased ? 0 : -(1 << (spec.code_bits() - 1));
  if (spec.instructions() >= proto::AVX512_VNNI)
    return Cast(Cast(Fold(codes, 1, operator+), code.Int(16)), code.Int(32)) * factor;
  const Val sums = Fold(codes, 4, operator+);
  const Val halves = Cast((sums + Swap(sums, 1)) * factor, code.Int(16));
  return Shuffle(halves, halves, {0, 2});
}

// As ir/quantized_activations.h says. The group is first scaled to 1, so that no square is lost.
void QuantizeGroup(Val x, const proto::IntegerRowsKernelSpec& spec, Val to) {
  Code& code = x.code();
  const int code_bits = spec.code_bits();
  // As integers, NaNs are greater than infinities.
  const Val least = Bitcast(code.Constant(code.F32(), FLT_MIN), code.Int(32));
  const Val bits = Largest(Bitcast(Abs(x), code.Int(32)));
  const Val largest = Bitcast(bits, code.F32());
  const Val unit = x * (1.0 / Bitcast(Max(bits, least), code.F32()));
  Val reach = code.Constant(code.F32(), 1);
  if (code_bits == 8) {
    const Val squares = Fold(unit * unit, 4, operator+);
    const Val norms = Sqrt(squares + Swap(squares, 1)) * (kLargestActivationCode / kActivationNorm);
    reach = Max(Largest(Max(Fold(Abs(unit + Swap(unit, 1)), 4, Max), norms)), reach);
  }
  const Val factor = kLargestActivationCode / reach;
  const Val codes = Bitcast(unit * factor + kRounder, code.Int(32));
  code.Store(Cast(codes, code.Int(8)), to);
  code.Store(Correction(codes, spec), code.Address(to, code.Int(8), kActivationGroup));
  code.Store(largest / factor + (largest - largest),
             code.Address(to, code.Int(8), kActivationGroup + 4));
}

// In each four, the even ones come first.
void WidenRound(Val x, bool is_signed, Val to) {
  const Val wide = Cast(x, x.code().Int(16), is_signed);
  x.code().Store(Shuffle(wide, wide, {0, 2, 1, 3, 4, 6, 5, 7}), to);
}

}  // namespace

void EmitIntegerRowsKernel(mlir::ModuleOp module, llvm::StringRef name,
                           const proto::IntegerRowsKernelSpec& spec, int vector_bytes) {
  const mlir::Type pointer = Code::PointerType(module.getContext());
  Code code(module, name, {pointer, pointer, mlir::IntegerType::get(module.getContext(), 64)});
  const proto::MatrixLayout& a = spec.a();
  const bool quantizes = IsFloat(a.type());
  const bool widens =
      !quantizes && (a.type() == proto::I16 || spec.instructions() != proto::AVX512_VNNI);
  const bool is_signed = a.type() != proto::U8;
  const int lanes = quantizes ? kActivationGroup : kCodesPerRound;
  const int part_bytes = quantizes ? kPackedGroupBytes : widens ? 2 * lanes : lanes;
  code.For(0, code.argument(2), 1, [&](Val row) {
    const Val packed = code.Address(code.argument(1), code.Int(8), row * spec.packed_row_bytes());
    const Cell sums(Widen(code.Constant(code.Int(32), 0), lanes));
    const auto pack = [&](Val part, int count) {
      const Val element = row * a.row_stride() + part * (lanes * a.column_stride());
      const Val from = code.Address(code.argument(0), code.Int(8), element * ByteWidth(a.type()));
      const Val to = code.Address(packed, code.Int(8), part * part_bytes);
      Val x = ReadLanes(from, a.type(), a.column_stride(), count, lanes, vector_bytes == 64);
      if (x.lanes() == 1)
        x = Select(code.LaneNumbers(code.Int(32), lanes) < count, Widen(x, lanes), 0);
      if (quantizes) return QuantizeGroup(x, spec, to);
      if (widens) return WidenRound(x, is_signed, to);
      code.Store(x, code.Address(to, code.Int(8), kRowSumBytes));
      sums.Set(sums.Get() + Cast(x, code.Int(32), is_signed));
    };
    code.For(0, spec.depth() / lanes, 1, [&](Val part) { pack(part, lanes); });
    if (spec.depth() % lanes > 0)
      pack(code.I64(spec.depth() / lanes), static_cast<int>(spec.depth() % lanes));
    if (!quantizes && !widens) code.Store(Fold(sums.Get(), 1, operator+), packed);
  });
}

}  // namespace gemmsmith
