// Measures the most that a device can do. Each takes a few tenths of a second.

#ifndef GEMMSMITH_RUNTIME_ROOFLINE_H_
#define GEMMSMITH_RUNTIME_ROOFLINE_H_

#include "absl/status/statusor.h"
#include "runtime/device.h"

namespace gemmsmith {

// Floating-point operations per second, counting two for each multiply-add: the best of `rounds`
// runs of the first of the probe's sizes that keeps the whole device busy.
absl::StatusOr<double> MeasureFlops(Device& device, const proto::PeakProbe& probe,
                                    int rounds = 100);

// Bytes per second from memory: on the CPU for reading, and elsewhere for a copy.
absl::StatusOr<double> MeasureBandwidth(Device& device);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_ROOFLINE_H_
