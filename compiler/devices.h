// Opens the device, or describes the absent one, that a model is compiled for.

#ifndef GEMMSMITH_COMPILER_DEVICES_H_
#define GEMMSMITH_COMPILER_DEVICES_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/device.h"
#include "runtime/target.h"

namespace gemmsmith {

struct DeviceOptions {
  std::string name = "auto";  // --device: auto, cpu or cuda[:N].
  int threads = 0;            // --threads. 0 is every core that the process may use.
  // Optional. Told, in one line, which device "auto" took and why it passed over a GPU.
  std::function<void(const std::string&)> note;
};

// A device that can compile its own routines, for tuning and for running in this process.
absl::StatusOr<std::shared_ptr<Device>> OpenDevice(const DeviceOptions& options);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_DEVICES_H_
