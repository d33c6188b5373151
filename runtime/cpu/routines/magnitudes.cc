#include "runtime/cpu/routines/magnitudes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "runtime/cpu/routines/baseline.h"

namespace gemmsmith {
namespace {

using baseline::kVectorBytes;
using baseline::Read;
using baseline::Vector;

// Adding one to an exponent of all ones carries into the sign bit.
template <typename T>
bool ExponentsAreFinite(const char* data, Matrix matrix, int64_t rows, int64_t columns,
                        T exponent) {
  const T one = exponent & -exponent;
  T carries = 0;
  for (int64_t r = 0; r < rows; ++r) {
    const char* row = data + matrix.Offset(r, 0);
    if (matrix.column_stride == 1) {
      for (int64_t c = 0; c < columns; ++c) {
        carries |= (Read<T>(row + c * sizeof(T)) & exponent) + one;
      }
    } else {
      for (int64_t c = 0; c < columns; ++c) {
        carries |= (Read<T>(row + matrix.Offset(0, c)) & exponent) + one;
      }
    }
  }
  return carries >> (8 * sizeof(T) - 1) == 0;
}

// Gathers the magnitudes of one row after another.
class RowMeter {
 public:
  void Add(const char* values, int64_t count) {
    constexpr int64_t kLanes = kVectorBytes / sizeof(float);
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) Add(Read<Vector<float>>(values + i * sizeof(float)));
    for (; i < count; ++i) Add(Vector<float>{Read<float>(values + i * sizeof(float))});
  }

  void EndRow() {
    const float sum = (squares_[0] + squares_[2]) + (squares_[1] + squares_[3]);
    longest_ = std::max(longest_, std::isnan(sum) ? INFINITY : sum);
    squares_ = Vector<float>{};
  }

  Magnitudes Result() const {
    return {std::sqrt(longest_), std::min({least_[0], least_[1], least_[2], least_[3]})};
  }

 private:
  void Add(Vector<float> values) {
    squares_ += values * values;
    // A zero becomes a NaN, which is less than nothing.
    const auto magnitudes = std::bit_cast<Vector<float>>(
        (std::bit_cast<Vector<int32_t>>(values) & 0x7FFFFFFF) | (values == 0));
    least_ = magnitudes < least_ ? magnitudes : least_;
  }

  Vector<float> squares_ = {};
  Vector<float> least_ = {INFINITY, INFINITY, INFINITY, INFINITY};
  float longest_ = 0;
};

}  // namespace

bool AllFinite(const char* data, Matrix matrix, int64_t rows, int64_t columns) {
  if (matrix.column_stride != 1 && matrix.row_stride == 1) {
    matrix = matrix.Transposed();
    std::swap(rows, columns);
  }
  switch (matrix.type) {
    case proto::F16:
      return ExponentsAreFinite<uint16_t>(data, matrix, rows, columns, 0x7C00);
    case proto::BF16:
      return ExponentsAreFinite<uint16_t>(data, matrix, rows, columns, 0x7F80);
    case proto::F32:
      return ExponentsAreFinite<uint32_t>(data, matrix, rows, columns, 0x7F800000);
    default:
      return ExponentsAreFinite<uint64_t>(data, matrix, rows, columns, uint64_t{0x7FF} << 52);
  }
}

Magnitudes MagnitudesOf(const char* data, const Matrix& matrix, int64_t rows, int64_t columns) {
  constexpr int64_t kChunk = 256;
  alignas(kCacheLineBytes) std::array<char, kChunk * sizeof(float)> chunk;
  const bool plain = matrix.type == proto::F32 && matrix.column_stride == 1;
  RowMeter meter;
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; c += kChunk) {
      const char* values = data + matrix.Offset(r, c);
      const int64_t count = std::min(kChunk, columns - c);
      if (!plain) CopyMatrix(values, matrix, chunk.data(), {proto::F32, kChunk, 1}, 1, count);
      meter.Add(plain ? values : chunk.data(), count);
    }
    meter.EndRow();
  }
  return meter.Result();
}

}  // namespace gemmsmith
