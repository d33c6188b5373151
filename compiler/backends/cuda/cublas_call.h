// Puts a GEMM problem in cuBLAS's terms.
//
// A row-major matrix is the column-major form of its transpose. So a row-major D = A.B is computed
// as D' = B'.A', and the library's first operand is then our B.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_CUBLAS_CALL_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_CUBLAS_CALL_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/cuda/gemm_call.h"

namespace gemmsmith::cuda {

// Lines of a multiple of this many elements get the library's aligned kernels.
inline constexpr int64_t kLineMultiple = 8;

// Batch dimensions that do not merge into one stride are looped over. Beyond this many calls, a
// copy of the operand costs less than their launches.
inline constexpr int kMostTrips = 8;

// The error says which part of the problem is in the way.
absl::StatusOr<GemmCall> DescribeCall(const proto::Problem& problem);

// cuBLAS does not read what it would multiply by 0, and so loses its NaNs. And its GELU has a tanh
// that is good to only 1e-5.
bool NeedsOwnEpilogue(const GemmCall& call);

// The plain product that comes before a separate epilogue.
GemmCall ProductOf(GemmCall call);

// What the libraries are offered: NVIDIA's recommendation, or less if the call cannot use that.
int64_t LibraryWorkspaceFor(const GemmCall& call, int capability);

// Classic cuBLAS can fail to allocate with less.
inline constexpr int64_t kLeastWorkspace = 16 << 10;

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_CUBLAS_CALL_H_
