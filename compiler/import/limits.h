// How large a model may be. docs/input.md lists these.

#ifndef GEMMSMITH_COMPILER_IMPORT_LIMITS_H_
#define GEMMSMITH_COMPILER_IMPORT_LIMITS_H_

#include <cstdint>

namespace gemmsmith {

inline constexpr int64_t kMaxModelBytes = int64_t{4} << 30;

// Of brackets in the text, and of regions and calls together. Both are walked by recursion.
inline constexpr int kMaxNesting = 200;

// What all uses of aliases may add to the text. An alias may use another twice, so without this a
// short file could describe a type that no memory can print.
inline constexpr int64_t kMaxAliasBytes = int64_t{64} << 20;

// Bytecode is read by way of text, of which it may make `kMaxAliasBytes` and this much for each of
// its own bytes. A constant takes 2 at each of a few steps, and an op of 10 bytes about 200.
inline constexpr int64_t kMaxTextPerByte = 64;

// In the text, and once every call has been inlined.
inline constexpr int64_t kMaxOps = 1'000'000;

inline constexpr int kMaxRank = 16;

// Refinement folds tensors up to this size. The largest that holds sizes is a padding: two for each
// dimension.
inline constexpr int64_t kMaxShapeElements = int64_t{2} * kMaxRank;

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_LIMITS_H_
