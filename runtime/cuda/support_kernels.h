// The few kernels that go with library calls. They are written in PTX, since the runtime has no
// compiler. Each takes the number of its threads first; sizes and strides are 64-bit.
//
// pause(u32 nanoseconds)
//
// epilogue_{f16,bf16,f32,f64}(count, m, n, sums, ld, batch_stride, c, ld, batch_stride,
//                             d, ld, batch_stride, bias, f64 alpha, f64 beta, u32 activation)
//   d = activation(alpha * sums + beta * c + bias) for column-major m x n matrices. `sums` has the
//   accumulator's type and may be `d`. `c` and `bias` may be null.
//
// The other three surround an eigensolver, for f32 and f64. `peaks` has a u32 for each matrix.
// eigh_measure_T(count, n, lower, matrices, peaks)
//   Raises each peak, from 0, to the top word of the largest magnitude in the triangle.
// eigh_scale_T(count, n, lower, matrices, peaks, scaled)
//   Writes symmetric matrices scaled by a power of 2 to a peak near 1, or 0 if one is not finite.
// eigh_finish_T(count, n, scaled, peaks, failures, vectors, values)
//   Transposes the solver's vectors, and undoes the scale on `values` in place. A matrix that is
//   not finite, or whose u32 in `failures` is not 0, gets NaN.

#ifndef GEMMSMITH_RUNTIME_CUDA_SUPPORT_KERNELS_H_
#define GEMMSMITH_RUNTIME_CUDA_SUPPORT_KERNELS_H_

#include <string>

namespace gemmsmith::cuda {

std::string SupportKernelsPtx();

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_SUPPORT_KERNELS_H_
