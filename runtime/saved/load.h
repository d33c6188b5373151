// Loads executable files, with no compiler.

#ifndef GEMMSMITH_RUNTIME_SAVED_LOAD_H_
#define GEMMSMITH_RUNTIME_SAVED_LOAD_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/device_options.h"
#include "runtime/executable.h"

namespace gemmsmith {

// The device "auto" is the kind that the file was compiled for. A damaged file is refused, and so
// is one for another CPU or GPU. `name` stands for the bytes in messages. `entry` may be empty if
// the file has only one.
absl::StatusOr<Executable> LoadExecutable(absl::string_view bytes, const std::string& name,
                                          const DeviceOptions& options,
                                          absl::string_view entry = "");

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SAVED_LOAD_H_
