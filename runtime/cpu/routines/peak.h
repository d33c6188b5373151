// Measures the two limits of the host's roofline.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_PEAK_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_PEAK_H_

#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cpu/routines/kernel_source.h"
#include "runtime/device.h"
#include "runtime/element_type.h"

namespace gemmsmith {

// Both use every thread of `stream`, which must be the CPU's, take a few tenths of a second, and
// return the best of several rounds.

// Floating-point operations per second, counting two for each multiply-add. `type` is F32 or F64.
absl::StatusOr<double> MeasureCpuFlops(Stream& stream, KernelSource& kernels,
                                       ElementType type = proto::F32, int rounds = 100);

// The specs that MeasureCpuFlops asks its source for.
std::vector<proto::CpuKernelSpec> PeakKernels(ElementType type);

// Bytes per second, reading a buffer several times the size of the last cache.
absl::StatusOr<double> MeasureCpuBandwidth(Stream& stream);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_PEAK_H_
