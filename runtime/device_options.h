// How a caller names the device that it wants.

#ifndef GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_
#define GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/flags.h"

namespace gemmsmith {

struct DeviceOptions {
  std::string name = "auto";  // --device: auto, cpu or cuda[:N].
  int threads = 0;            // --threads. 0 is every physical core that the process may use.
  // Optional. Told, in one line, which device "auto" took and why it passed over a GPU.
  std::function<void(const std::string&)> note = nullptr;
};

// Adds --device, with `help`, and --threads.
void AddDeviceFlags(FlagSet& flags, DeviceOptions& to, absl::string_view help);

struct DeviceName {
  static absl::StatusOr<DeviceName> Parse(absl::string_view text);

  std::string kind;  // "auto", "cpu" or "cuda".
  int ordinal = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_
