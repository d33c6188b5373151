// Strided matrices in the host's memory, and the copies that pack them.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_MATRIX_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_MATRIX_H_

#include <cstdint>

#include "proto/problem.pb.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/element_type.h"

namespace gemmsmith {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t unit) { return CeilDiv(a, unit) * unit; }

// The size, a multiple of `unit`, that cuts `extent` into the fewest and most even blocks of at
// most `limit`. It is never less than `unit`.
constexpr int64_t EvenBlock(int64_t extent, int64_t limit, int64_t unit) {
  const int64_t units = CeilDiv(extent, unit);
  if (limit >= extent) return units * unit;
  return CeilDiv(units, CeilDiv(units, limit < unit ? 1 : limit / unit)) * unit;
}

// How a matrix lies in memory. Strides count elements.
struct Matrix {
  Matrix() = default;
  Matrix(ElementType type, int64_t row_stride, int64_t column_stride)
      : type(type), width(ByteWidth(type)), row_stride(row_stride), column_stride(column_stride) {}
  explicit Matrix(const proto::MatrixLayout& layout)
      : Matrix(layout.type(), layout.row_stride(), layout.column_stride()) {}

  // Rows an odd number of cache lines apart, so that they spread over all of a cache's sets.
  static Matrix Padded(ElementType type, int64_t columns) {
    const int64_t per_line = kCacheLineBytes / ByteWidth(type);
    return {type, (CeilDiv(columns, per_line) | 1) * per_line, 1};
  }

  // In bytes.
  int64_t Offset(int64_t row, int64_t column) const {
    return (row * row_stride + column * column_stride) * width;
  }

  Matrix Transposed() const { return {type, column_stride, row_stride}; }
  proto::MatrixLayout ToProto() const;

  ElementType type = proto::ELEMENT_TYPE_UNSPECIFIED;
  int64_t width = 0;  // Of an element, in bytes.
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// The types are equal, or both floating-point. Narrowing rounds to the nearest even value.
void CopyMatrix(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
                int64_t columns);

// Cuts a matrix into panels of `panel.row_stride` columns, which are dense and `panel_bytes`
// apart. The last one is filled up with zeros.
void PackPanels(const char* from, const Matrix& source, char* to, const Matrix& panel,
                int64_t panel_bytes, int64_t rows, int64_t columns);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_MATRIX_H_
