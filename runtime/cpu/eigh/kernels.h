// Our own methods, compiled for each instruction set.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_KERNELS_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_KERNELS_H_

#include <cstdint>

#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith::eigh {

enum class Method : uint8_t { kJacobi, kBatchedQl, kQl };

// `register_bytes` is a power of two from 16 to the host's vector_bytes.
EighKernel FindKernel(Method method, bool f64, int64_t n, int register_bytes);

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_KERNELS_H_
