#include "runtime/device_options.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace gemmsmith {

absl::StatusOr<DeviceName> DeviceName::Parse(absl::string_view text) {
  if (text == "auto" || text == "cpu" || text == "cuda") return DeviceName{std::string(text)};
  absl::string_view number = text;
  int ordinal = 0;
  if (absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &ordinal) && ordinal >= 0) {
    return DeviceName{"cuda", ordinal};
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("'%s' is not a device; use auto, cpu, cuda or cuda:N", text));
}

void AddDeviceFlags(FlagSet& flags, DeviceOptions& to, absl::string_view help) {
  constexpr int kMostThreads = 1024;  // As many as a thread pool takes.
  flags.Add("--device=auto|cpu|cuda[:N]", help, [&to](absl::string_view value) {
    to.name = std::string(value);
    return DeviceName::Parse(value).ok() ? absl::OkStatus()
                                         : absl::InvalidArgumentError("auto, cpu, cuda or cuda:N");
  });
  flags.Add("--threads=N",
            "CPU threads. 0, the default, is one for each physical core that the process may use.",
            ReadInteger(to.threads, 0, kMostThreads));
}

}  // namespace gemmsmith
