// Where buffers start.

#ifndef GEMMSMITH_RUNTIME_ALIGNMENT_H_
#define GEMMSMITH_RUNTIME_ALIGNMENT_H_

#include <cstdint>

namespace gemmsmith {

// Allocations and buffers in the arena are aligned to this, and so are arguments and results on a
// device with its own memory. On the CPU those are the caller's arrays, aligned to their elements.
inline constexpr int64_t kBufferAlignment = 256;

constexpr int64_t AlignBuffer(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_ALIGNMENT_H_
