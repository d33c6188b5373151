// The system's LAPACK, opened at run time, as one of the methods.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_LAPACK_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_LAPACK_H_

#include <cstdint>
#include <string>

#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith::eigh {

// The workspace has a little over 2 * n^2 elements, and LAPACK counts them in 32 bits.
inline constexpr int64_t kMaxLapackSize = 32000;

// Such as "3.11.0". Empty if no LAPACK is installed.
const std::string& LapackVersion();

// Divide and conquer, by syevd. Needs a LAPACK.
EighKernel LapackKernel(bool f64, int64_t n);

}  // namespace gemmsmith::eigh

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_LAPACK_H_
