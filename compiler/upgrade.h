// Migrates executable files of earlier releases.

#ifndef GEMMSMITH_COMPILER_UPGRADE_H_
#define GEMMSMITH_COMPILER_UPGRADE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

// The same executable in the current format. It needs no device. `name` stands for it in messages.
absl::StatusOr<std::string> UpgradeExecutable(absl::string_view bytes, const std::string& name);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_UPGRADE_H_
