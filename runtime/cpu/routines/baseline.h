// Vectors that need no check of the processor, and access to memory of any alignment.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_BASELINE_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_BASELINE_H_

#include <cstring>

namespace gemmsmith::baseline {

// Every supported processor has vectors of this size.
inline constexpr int kVectorBytes = 16;

template <typename T>
using Vector [[gnu::vector_size(kVectorBytes)]] = T;

template <typename T>
T Read(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
void Write(char* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace gemmsmith::baseline

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_BASELINE_H_
