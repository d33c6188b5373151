// The transforms of Winograd's F(4x4, 3x3), each done along the columns and then along the rows.

#include <array>
#include <cstddef>
#include <vector>

#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/tile_code.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using Line = std::vector<Val>;

// The polynomials are evaluated at 0, at plus and minus each of these, and at infinity. Their
// errors are a third of those with 1 and 2, and their powers are exact in f32.
constexpr std::array<double, 2> kPoints = {0.625, 1.5};
constexpr std::array<double, 2> kSquares = {kPoints[0] * kPoints[0], kPoints[1] * kPoints[1]};

Val AddTimes(Val sum, double factor, Val x) { return MultiplyAdd(x.Like(factor), x, sum); }

Line TransformImage(const Line& d) {
  const auto at_end = [&](int i) {
    return AddTimes(AddTimes(d[i + 4], -kSquares[0] - kSquares[1], d[i + 2]),
                    kSquares[0] * kSquares[1], d[i]);
  };
  Line out = {at_end(0)};
  for (int i = 0; i < 2; ++i) {
    const Val even = AddTimes(d[4], -kSquares[1 - i], d[2]);
    const Val odd = AddTimes(d[3], -kSquares[1 - i], d[1]);
    out.insert(out.end(), {AddTimes(even, kPoints[i], odd), AddTimes(even, -kPoints[i], odd)});
  }
  out.push_back(at_end(1));
  return out;
}

Line TransformFilter(const Line& g) {
  Line out = {g[0]};
  for (int i = 0; i < 2; ++i) {
    const Val even = AddTimes(g[0], kSquares[i], g[2]);
    out.insert(out.end(), {AddTimes(even, kPoints[i], g[1]), AddTimes(even, -kPoints[i], g[1])});
  }
  out.push_back(g[2]);
  return out;
}

// This one also divides by the denominators of Lagrange's interpolation.
Line TransformResults(const Line& m) {
  Line out = {m[0] * (1 / (kSquares[0] * kSquares[1])), Val(), Val(), m[5]};
  for (int i = 0; i < 2; ++i) {
    const std::array<Val, 2> parts = {m[2 * i + 1] + m[2 * i + 2], m[2 * i + 1] - m[2 * i + 2]};
    double factor = 1 / (2 * kSquares[i] * (kSquares[i] - kSquares[1 - i]));
    for (int power = 0; power < kPatchSide; ++power, factor *= kPoints[i]) {
      const Val part = parts[power % 2];
      out[power] = out[power].is_literal() ? part * factor : AddTimes(out[power], factor, part);
    }
  }
  return out;
}

}  // namespace

void EmitWinogradKernel(mlir::ModuleOp module, llvm::StringRef name,
                        const proto::WinogradKernelSpec& spec, int vector_bytes) {
  using Spec = proto::WinogradKernelSpec;
  const mlir::Type pointer = Code::PointerType(module.getContext());
  Code code(module, name, {pointer});
  const auto bytes = [&](Val address, Val offset) {
    return code.Address(address, code.Int(8), offset);
  };
  const auto field = [&](mlir::Type type, size_t offset, int index = 0) {
    return code.Load(type, bytes(code.argument(0), offset + index * sizeof(int64_t)));
  };
  const bool checks = spec.transform() == Spec::RESULTS;
  const auto transform = checks                            ? TransformResults
                         : spec.transform() == Spec::IMAGE ? TransformImage
                                                           : TransformFilter;
  const int side = spec.transform() == Spec::FILTER ? kFilterSide : kTransformSide;
  const int lanes = vector_bytes / static_cast<int>(sizeof(float));
  Vals rows;
  Vals columns;
  for (int i = 0; i < side; ++i) {
    rows.push_back(field(pointer, offsetof(WinogradArguments, rows), i));
    columns.push_back(field(code.Int(64), offsetof(WinogradArguments, columns), i));
  }
  const Val out = field(pointer, offsetof(WinogradArguments, out));
  const Cell total(Widen(code.Constant(code.F32(), 0), lanes));
  code.For(0, field(code.Int(64), offsetof(WinogradArguments, vectors)), 1, [&](Val vector) {
    std::vector<Line> half;
    for (const Val& column : columns) {
      const Val offset = column + vector * (lanes * ByteWidth(spec.type()));
      Line line;
      for (const Val& row : rows)
        line.push_back(
            ReadLanes(bytes(row, offset), spec.type(), 1, lanes, lanes, /*has_masks=*/false));
      half.push_back(transform(line));
    }
    const Val corner = bytes(out, vector * vector_bytes);
    for (int64_t i = 0; i < std::ssize(half[0]); ++i) {
      Line line;
      for (const Line& column : half) line.push_back(column[i]);
      line = transform(line);
      for (int64_t j = 0; j < std::ssize(line); ++j)
        code.Store(line[j], bytes(corner, i * spec.out_row_step() + j * spec.out_column_step()));
      if (checks) total.Set(total.Get() + ((line[0] + line[1]) + (line[2] + line[3])));
    }
  });
  if (!checks) return;
  code.If(AnyLane(total.Get() - total.Get() != 0.0), [&] {
    code.Store(code.I64(1), bytes(code.argument(0), offsetof(WinogradArguments, not_finite)));
  });
}

}  // namespace gemmsmith
