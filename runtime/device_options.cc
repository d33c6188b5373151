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

}  // namespace gemmsmith
