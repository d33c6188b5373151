#include "runtime/cpu/routines/matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "runtime/cpu/routines/baseline.h"

namespace gemmsmith {
namespace {

using baseline::kVectorBytes;
using baseline::Read;
using baseline::Vector;
using baseline::Write;

// The rows that are packed together.
constexpr int64_t kBandRows = 8;

// Interleaves half of the lanes of `a` and `b`, from lane `kFirst` on.
template <size_t kFirst, typename V, size_t... kLane>
V Zip(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
}

// Transposes a square with one vector to a side. Each perfect shuffle of its rows moves one bit
// of an element's row number into its column number.
template <typename T>
void TransposeSquare(const char* from, int64_t from_step, char* to, int64_t to_step) {
  constexpr size_t kLanes = kVectorBytes / sizeof(T);
  constexpr auto kAll = std::make_index_sequence<kLanes>();
  Vector<T> rows[kLanes];
#pragma unroll
  for (size_t i = 0; i < kLanes; ++i) rows[i] = Read<Vector<T>>(from + i * from_step);
#pragma unroll
  for (size_t bit = 1; bit < kLanes; bit *= 2) {
    Vector<T> next[kLanes];
#pragma unroll
    for (size_t i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = Zip<0>(rows[i], rows[i + kLanes / 2], kAll);
      next[2 * i + 1] = Zip<kLanes / 2>(rows[i], rows[i + kLanes / 2], kAll);
    }
    std::memcpy(rows, next, sizeof rows);
  }
#pragma unroll
  for (size_t i = 0; i < kLanes; ++i) Write(to + i * to_step, rows[i]);
}

template <typename T>
void MoveEach(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
              int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      Write(to + target.Offset(r, c), Read<T>(from + source.Offset(r, c)));
    }
  }
}

template <typename T>
void MoveStrided(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
                 int64_t columns) {
  if (source.row_stride != 1 || target.column_stride != 1) {
    return MoveEach<T>(from, source, to, target, rows, columns);
  }
  constexpr int64_t kSide = kVectorBytes / sizeof(T);
  // A band's lines of the target stay in the first cache until they are full.
  constexpr int64_t kBand = 64;
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % kSide;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    const int64_t end = std::min(band + kBand, whole_rows);
    for (int64_t c = 0; c < whole_columns; c += kSide) {
      for (int64_t r = band; r < end; r += kSide) {
        TransposeSquare<T>(from + source.Offset(r, c), source.Offset(0, 1),
                           to + target.Offset(r, c), target.Offset(1, 0));
      }
    }
  }
  if (whole_columns < columns) {
    MoveEach<T>(from + source.Offset(0, whole_columns), source,
                to + target.Offset(0, whole_columns), target, whole_rows, columns - whole_columns);
  }
  MoveEach<T>(from + source.Offset(whole_rows, 0), source, to + target.Offset(whole_rows, 0),
              target, rows - whole_rows, columns);
}

void Move(const char* from, Matrix source, char* to, Matrix target, int64_t rows, int64_t columns) {
  if (source.column_stride == 1 && target.column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(to + target.Offset(r, 0), from + source.Offset(r, 0), columns * source.width);
    }
    return;
  }
  switch (source.width) {
    case 1:
      return MoveStrided<uint8_t>(from, source, to, target, rows, columns);
    case 2:
      return MoveStrided<uint16_t>(from, source, to, target, rows, columns);
    case 4:
      return MoveStrided<uint32_t>(from, source, to, target, rows, columns);
    default:
      return MoveStrided<uint64_t>(from, source, to, target, rows, columns);
  }
}

// Copies short rows of whole vectors into dense ones, and asks for those of the next band.
void MoveVectors(const char* from, int64_t from_step, char* to, int64_t bytes, int64_t rows) {
  for (int64_t r = 0; r < rows; ++r, from += from_step, to += bytes) {
    const uintptr_t next = reinterpret_cast<uintptr_t>(from) + kBandRows * from_step;
    int64_t at = 0;
#pragma nounroll
    for (; at + kCacheLineBytes <= bytes; at += kCacheLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(next + at), 0, 2);
      std::memcpy(to + at, from + at, kCacheLineBytes);
    }
    __builtin_prefetch(reinterpret_cast<const void*>(next + bytes - 1), 0, 2);
#pragma nounroll
    for (; at < bytes; at += kVectorBytes) Write(to + at, Read<Vector<char>>(from + at));
  }
}

// These conversions have no branches, so that loops over them vectorise.

float WidenBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t NarrowToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return (value != value ? bits | 0x400000 : rounded) >> 16;
}

float WidenF16(uint16_t bits) {
  constexpr int32_t kRebias = (127 - 15) << 23;
  const int32_t magnitude = bits & 0x7FFF;
  const int32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 2 * kRebias : kRebias);
  const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000u) << 16);
}

uint16_t NarrowToF16(float value) {
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = std::bit_cast<float>(bits & 0x7FFFFFFF);
  const uint32_t normal = ((bits & 0x7FFFFFFF) - kRebias + 0xFFF + (bits >> 13 & 1)) >> 13;
  // The last bit of 0.5 is worth one subnormal step, so this addition does the rounding.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(magnitude + 0.5f) - std::bit_cast<uint32_t>(0.5f);
  const uint32_t finite = magnitude < 0x1p-14f ? subnormal : normal;
  const uint32_t special = value != value ? 0x7E00 : 0x7C00;
  return (magnitude < 0x1p16f ? finite : special) | (bits >> 16 & 0x8000);
}

double WidenF32(float value) { return value; }
float NarrowToF32(double value) { return static_cast<float>(value); }

template <typename From, auto kConvert>
void ConvertRow(const char* __restrict from, char* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = kConvert(Read<From>(from + i * sizeof(From)));
    Write(to + i * sizeof value, value);
  }
}

// Both matrices have a column stride of 1.
void Convert(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
             int64_t columns) {
  void (*convert)(const char*, char*, int64_t) = nullptr;
  if (target.type == proto::F32) {
    if (source.type == proto::BF16) convert = ConvertRow<uint16_t, WidenBf16>;
    if (source.type == proto::F16) convert = ConvertRow<uint16_t, WidenF16>;
    if (source.type == proto::F64) convert = ConvertRow<double, NarrowToF32>;
  } else if (source.type == proto::F32) {
    if (target.type == proto::BF16) convert = ConvertRow<float, NarrowToBf16>;
    if (target.type == proto::F16) convert = ConvertRow<float, NarrowToF16>;
    if (target.type == proto::F64) convert = ConvertRow<float, WidenF32>;
  }
  for (int64_t r = 0; r < rows; ++r) {
    const char* in = from + source.Offset(r, 0);
    char* out = to + target.Offset(r, 0);
    if (convert != nullptr) {
      convert(in, out, columns);
      continue;
    }
    for (int64_t c = 0; c < columns; ++c) {
      StoreElement(target.type, out, c, LoadElement(source.type, in, c));
    }
  }
}

// Moves the elements through dense squares, in which they are converted.
void ConvertStrided(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
                    int64_t columns) {
  constexpr int64_t kSide = 32;
  alignas(kCacheLineBytes) std::array<char, kSide * kSide * sizeof(double)> before;
  alignas(kCacheLineBytes) std::array<char, kSide * kSide * sizeof(double)> after;
  const Matrix dense_source(source.type, kSide, 1);
  const Matrix dense_target(target.type, kSide, 1);
  for (int64_t c = 0; c < columns; c += kSide) {
    for (int64_t r = 0; r < rows; r += kSide) {
      const int64_t height = std::min(kSide, rows - r);
      const int64_t length = std::min(kSide, columns - c);
      char* out = to + target.Offset(r, c);
      Move(from + source.Offset(r, c), source, before.data(), dense_source, height, length);
      if (target.column_stride == 1) {
        Convert(before.data(), dense_source, out, target, height, length);
      } else {
        Convert(before.data(), dense_source, after.data(), dense_target, height, length);
        Move(after.data(), dense_target, out, target, height, length);
      }
    }
  }
}

}  // namespace

proto::MatrixLayout Matrix::ToProto() const {
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.set_row_stride(row_stride);
  layout.set_column_stride(column_stride);
  return layout;
}

void CopyMatrix(const char* from, Matrix source, char* to, Matrix target, int64_t rows,
                int64_t columns) {
  if (target.column_stride != 1 && target.row_stride == 1) {
    std::swap(source.row_stride, source.column_stride);
    std::swap(target.row_stride, target.column_stride);
    std::swap(rows, columns);
  }
  if (source.type == target.type) return Move(from, source, to, target, rows, columns);
  if (source.column_stride == 1 && target.column_stride == 1) {
    return Convert(from, source, to, target, rows, columns);
  }
  ConvertStrided(from, source, to, target, rows, columns);
}

void PackPanels(const char* from, const Matrix& source, char* to, const Matrix& panel,
                int64_t panel_bytes, int64_t rows, int64_t columns) {
  const int64_t side = panel.row_stride;
  if (columns % side != 0) std::memset(to + columns / side * panel_bytes, 0, panel.Offset(rows, 0));
  // Reading a few rows from end to end gives the processor's prefetcher streams to follow.
  const int64_t band = source.column_stride == 1 && columns > side ? kBandRows : rows;
  const bool plain = source.column_stride == 1 && source.type == panel.type &&
                     panel.Offset(1, 0) % kVectorBytes == 0;
  for (int64_t r = 0; r < rows; r += band) {
    const int64_t height = std::min(band, rows - r);
    char* out = to + panel.Offset(r, 0);
    for (int64_t c = 0; c < columns; c += side, out += panel_bytes) {
      const char* in = from + source.Offset(r, c);
      if (plain && c + side <= columns) {
        MoveVectors(in, source.Offset(1, 0), out, panel.Offset(1, 0), height);
      } else {
        CopyMatrix(in, source, out, panel, height, std::min(side, columns - c));
      }
    }
  }
}

}  // namespace gemmsmith
