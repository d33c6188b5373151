// Opens the device that a model is compiled for.

#ifndef GEMMSMITH_COMPILER_DEVICES_H_
#define GEMMSMITH_COMPILER_DEVICES_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/device.h"
#include "runtime/device_options.h"
#include "runtime/target.h"

namespace gemmsmith {

// A device that can compile its own routines, for tuning and for running in this process.
absl::StatusOr<std::shared_ptr<Device>> OpenDevice(const DeviceOptions& options);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_DEVICES_H_
