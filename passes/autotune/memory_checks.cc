#include "passes/autotune/memory_checks.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/str_format.h"
#include "passes/autotune/guarded_buffer.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

template <typename Word>
int64_t CountPoisonedWords(const char* data, int64_t count, int64_t stride) {
  int64_t poisoned = 0;
  for (int64_t i = 0; i < count; ++i) {
    Word word = 0;
    std::memcpy(&word, data + i * stride * sizeof(Word), sizeof(Word));
    poisoned += word == static_cast<Word>(~Word{0}) ? 1 : 0;
  }
  return poisoned;
}

int64_t CountPoisoned(const Matrices& result, absl::string_view memory, int64_t first,
                      int64_t count, int64_t stride) {
  static_assert(kPoison == 0xFF);
  const int64_t width = ByteWidth(result.type());
  const char* data = memory.data() + first * width;
  if (width == 2) return CountPoisonedWords<uint16_t>(data, count, stride);
  if (width == 4) return CountPoisonedWords<uint32_t>(data, count, stride);
  return CountPoisonedWords<uint64_t>(data, count, stride);
}

}  // namespace

std::optional<std::string> FindDamage(const OperandData& operand, absl::string_view memory) {
  const absl::string_view pattern = operand.pattern();
  for (size_t start = 0; start < memory.size(); start += pattern.size()) {
    const absl::string_view part = memory.substr(start, pattern.size());
    if (part == pattern.substr(0, part.size())) continue;
    const int64_t byte = std::ranges::mismatch(part, pattern).in1 - memory.begin();
    return absl::StrFormat("changed its input %s, first at element %d", operand.matrices().name,
                           byte / ByteWidth(operand.matrices().type()));
  }
  return std::nullopt;
}

std::optional<std::string> FindUnwritten(const Matrices& result, absl::string_view memory) {
  if (!IsFloat(result.type()) || CountPoisoned(result, memory, 0, result.Span(), 1) == 0) {
    return std::nullopt;
  }
  int64_t unwritten = 0;
  std::string first;
  for (int64_t matrix = 0; matrix < result.count(); ++matrix) {
    for (int64_t row = 0; row < result.rows; ++row) {
      unwritten += CountPoisoned(result, memory, result.Offset(matrix, row, 0), result.columns,
                                 result.layout.column_stride());
      if (unwritten == 0 || !first.empty()) continue;
      int64_t column = 0;
      while (CountPoisoned(result, memory, result.Offset(matrix, row, column), 1, 1) == 0) ++column;
      first = absl::StrFormat("[%d, %d] of matrix %d", row, column, matrix);
    }
  }
  if (unwritten == 0) return std::nullopt;
  return absl::StrFormat(
      "%d of %d elements of %s were not written, or come from uninitialised memory; the first is "
      "%s",
      unwritten, result.count() * result.rows * result.columns, result.name, first);
}

std::optional<std::string> FindWrittenGap(const Matrices& result, absl::string_view memory) {
  if (result.Bytes() == result.SpanBytes()) return std::nullopt;
  std::vector<bool> is_element(result.Span());
  for (int64_t matrix = 0; matrix < result.count(); ++matrix) {
    for (int64_t row = 0; row < result.rows; ++row) {
      const int64_t start = result.Offset(matrix, row, 0);
      for (int64_t column = 0; column < result.columns; ++column) {
        is_element[start + column * result.layout.column_stride()] = true;
      }
    }
  }
  const int64_t width = ByteWidth(result.type());
  for (int64_t i = 0; i < std::ssize(is_element); ++i) {
    if (is_element[i]) continue;
    const absl::string_view gap = memory.substr(i * width, width);
    if (gap.find_first_not_of(static_cast<char>(kPoison)) != absl::string_view::npos) {
      return absl::StrFormat("wrote between the elements of %s, first at offset %d", result.name,
                             i);
    }
  }
  return std::nullopt;
}

}  // namespace gemmsmith
