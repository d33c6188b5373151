// How a caller names the device that it wants.

#ifndef GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_
#define GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/flags.h"

namespace gemmsmith {

struct DeviceOptions {
  std::string name = "auto";  // --device: auto, cpu, cuda[:N] or opencl[:N].
  int threads = 0;            // --threads. 0 is every physical core that the process may use.
  int64_t local_memory_bytes = INT64_MAX;  // --local-memory: lowers an OpenCL device's limit.
  // Keeps OpenCL's built programs. By default, $GEMMSMITH_CACHE_DIR does.
  std::string cache_dir = {};
  // Optional. They are told, in one line, which device "auto" took, and why it passed over a GPU.
  std::function<void(const std::string&)> note = nullptr;
  std::function<void(const std::string&)> warn = nullptr;
};

// Adds --device, with `help`, --threads and --local-memory.
void AddDeviceFlags(FlagSet& flags, DeviceOptions& to, absl::string_view help);

struct DeviceName {
  static absl::StatusOr<DeviceName> Parse(absl::string_view text);

  std::string kind;  // "auto", "cpu", "cuda" or "opencl".
  int ordinal = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_DEVICE_OPTIONS_H_
