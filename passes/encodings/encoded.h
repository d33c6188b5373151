// Weights as narrow codes: how to find those behind a wide tensor, and how to get the tensor back.

#ifndef GEMMSMITH_PASSES_ENCODINGS_ENCODED_H_
#define GEMMSMITH_PASSES_ENCODINGS_ENCODED_H_

#include <array>
#include <cstdint>
#include <optional>

#include "passes/rewriting/builder.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Stands for (codes - zero_points) * scales + offsets, as `Encoding` in proto/problem.proto says.
struct Encoded {
  enum Parameter : uint8_t { kScales, kZeroPoints, kOffsets };

  bool has_parameters() const { return parameters[0] || parameters[1] || parameters[2]; }

  mlir::Value codes;
  int bits = 16;  // The codes are f16 or bf16 and have no parameters, or else i8 or ui8.
  std::array<mlir::Value, 3> parameters = {};  // Any may be null.
  mlir::Type rounds_to = {};

  // In a matrix, the parameters have a column for each group of so many columns of codes. If it is
  // 0, they have the codes' shape.
  int64_t group_size = 0;
};

// Looks through conversions, arithmetic with parameters, views and concatenations. It may leave
// unused ops.
std::optional<Encoded> FindEncoding(GraphBuilder& builder, mlir::Value value);

// Finds a matrix's groups, and keeps one of each group's parameters.
Encoded InGroups(GraphBuilder& builder, Encoded matrix);

// A dense tensor of its own, where a view would keep all of its base.
mlir::Value Materialize(GraphBuilder& builder, mlir::Value value, mlir::Type element);

// For a matrix that no routine packs: 4-bit codes are stored two to a byte.
Encoded PackNibbles(GraphBuilder& builder, Encoded matrix);

// The f32 numbers of some rows of such a matrix, computed no earlier than in `stage`. `take` picks
// those rows from each of its tensors.
mlir::Value DecodeRows(GraphBuilder& builder, const Encoded& packed, int64_t columns, Stage stage,
                       llvm::function_ref<mlir::Value(mlir::Value)> take);

// Appends zeros, up to a multiple of `unit`.
mlir::Value PadToMultiple(GraphBuilder& builder, mlir::Value value, int64_t dimension,
                          int64_t unit);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_ENCODED_H_
