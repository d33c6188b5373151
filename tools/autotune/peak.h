// Measures the most that a device can do.

#ifndef GEMMSMITH_TOOLS_AUTOTUNE_PEAK_H_
#define GEMMSMITH_TOOLS_AUTOTUNE_PEAK_H_

#include <span>

#include "absl/status/statusor.h"
#include "compiler/backends/codegen_backend.h"
#include "proto/autotuning.pb.h"
#include "runtime/element_type.h"
#include "runtime/profile.h"

namespace gemmsmith {

inline constexpr int kPeakVersion = 1;

// Compute is that of the backend's probe: a large GEMM on CUDA, and a loop of multiply-adds
// elsewhere. Bandwidth is that of reading on the CPU, and of a copy on other devices. Each takes a
// few tenths of a second.
absl::StatusOr<proto::DevicePeak> MeasurePeak(const CodegenBackend& backend,
                                              std::span<const ElementType> types);

// The compute is 0 if `peak` has none for the type.
Roofline RooflineOf(const proto::DevicePeak& peak, ElementType type);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_AUTOTUNE_PEAK_H_
