// Finds how few bits an integer needs, however it was unpacked or widened.

#ifndef GEMMSMITH_PASSES_ENCODINGS_INTEGER_RANGE_H_
#define GEMMSMITH_PASSES_ENCODINGS_INTEGER_RANGE_H_

#include <optional>

#include "passes/rewriting/builder.h"

namespace gemmsmith {

struct IntegerRange {
  bool Within(const IntegerRange& other) const { return low >= other.low && high <= other.high; }

  double low = 0;
  double high = 0;
};

inline constexpr IntegerRange kSignedByte = {-128, 127};

// The integers that the type holds exactly, with no gaps.
IntegerRange RangeOfType(mlir::Type element);

// Nothing for a float that is not known to be whole.
std::optional<IntegerRange> RangeOf(mlir::Value value);

// The same numbers in a type that holds them, with no detour through a wider one.
mlir::Value ConvertIntegers(GraphBuilder& builder, mlir::Value value, mlir::Type element);

// The same as i8 or ui8, or null if they fit neither.
mlir::Value AsBytes(GraphBuilder& builder, mlir::Value value);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_INTEGER_RANGE_H_
