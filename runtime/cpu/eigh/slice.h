// The part of a batch that one call of a kernel solves.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_SLICE_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_SLICE_H_

#include <cstdint>

namespace gemmsmith {

struct EighSlice {
  const void* matrices;
  void* vectors;
  void* values;
  int64_t count;
  int64_t n;
  bool lower;
  void* scratch;
};

// One method, compiled for one element type, size and instruction set.
struct EighKernel {
  void (*solve)(const EighSlice&);
  int64_t lanes;  // The matrices that it solves at once.
  int64_t scratch_bytes;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_SLICE_H_
