#include "runtime/device_options.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace gemmsmith {

constexpr char kDevices[] = "auto, cpu, cuda, cuda:N, opencl or opencl:N";

absl::StatusOr<DeviceName> DeviceName::Parse(absl::string_view text) {
  if (text == "auto" || text == "cpu") return DeviceName{std::string(text)};
  for (const char* kind : {"cuda", "opencl"}) {
    absl::string_view rest = text;
    int ordinal = 0;
    if (absl::ConsumePrefix(&rest, kind) &&
        (rest.empty() ||
         (absl::ConsumePrefix(&rest, ":") && absl::SimpleAtoi(rest, &ordinal) && ordinal >= 0))) {
      return DeviceName{kind, ordinal};
    }
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("'%s' is not a device; use %s", text, kDevices));
}

void AddDeviceFlags(FlagSet& flags, DeviceOptions& to, absl::string_view help) {
  constexpr int kMostThreads = 1024;  // As many as a thread pool takes.
  flags.Add("--device=auto|cpu|cuda[:N]|opencl[:N]", help, [&to](absl::string_view value) {
    to.name = std::string(value);
    return DeviceName::Parse(value).ok() ? absl::OkStatus() : absl::InvalidArgumentError(kDevices);
  });
  flags.Add("--local-memory=SIZE",
            "Lower the local memory that an OpenCL work-group may use, as in 4K.",
            ReadBytes(to.local_memory_bytes));
  flags.Add("--threads=N",
            "CPU threads. 0, the default, is one for each physical core that the process may use.",
            ReadInteger(to.threads, 0, kMostThreads));
}

}  // namespace gemmsmith
