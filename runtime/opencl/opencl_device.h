// A device of any OpenCL 1.2 driver.

#ifndef GEMMSMITH_RUNTIME_OPENCL_OPENCL_DEVICE_H_
#define GEMMSMITH_RUNTIME_OPENCL_OPENCL_DEVICE_H_

#include <memory>

#include "runtime/device.h"
#include "runtime/device_options.h"
#include "runtime/opencl/api.h"

namespace gemmsmith {

absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(int ordinal, const DeviceOptions& options);

// `device` comes from OpenOpenClDevice. Its local memory is what the options leave.
const opencl::DeviceInfo& InfoOf(const Device& device);

// The largest work-group of the simplest kernel. Some drivers allow far less than the device
// claims.
absl::StatusOr<int64_t> MostWorkItems(Device& device);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_OPENCL_OPENCL_DEVICE_H_
