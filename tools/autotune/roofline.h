// Measures the most that a device can do. It needs no compiler.

#ifndef GEMMSMITH_TOOLS_AUTOTUNE_ROOFLINE_H_
#define GEMMSMITH_TOOLS_AUTOTUNE_ROOFLINE_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "proto/autotuning.pb.h"
#include "runtime/device.h"
#include "runtime/element_type.h"
#include "runtime/profile.h"

namespace gemmsmith {

inline constexpr int kPeakVersion = 1;

struct GemmShape {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

// A GEMM of dense operands, whose B is a weight.
proto::Problem PlainGemm(ElementType type, const GemmShape& shape);

// The CPU's compute is that of a loop of multiply-adds, and its bandwidth that of reading. A GPU's
// are those of its best large GEMM and of a copy. Each takes a few tenths of a second.
absl::StatusOr<proto::DevicePeak> MeasurePeak(Device& device, std::span<const ElementType> types);

// The compute is 0 if `peak` has none for the type.
Roofline RooflineOf(const proto::DevicePeak& peak, ElementType type);

// For f32.
absl::StatusOr<Roofline> MeasureRoofline(Device& device);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_AUTOTUNE_ROOFLINE_H_
