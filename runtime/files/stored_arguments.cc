#include "runtime/files/stored_arguments.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/executable.h"

namespace gemmsmith {

absl::StatusOr<StoredArguments> StoredArguments::Open(const Signature& signature,
                                                      std::span<const std::string> paths,
                                                      FileAccess access) {
  StoredArguments stored;
  for (const std::string& path : paths) {
    GS_ASSIGN_OR_RETURN(StoredTensors tensors, OpenSafetensors(path, access));
    for (auto& [key, tensor] : tensors) {
      const std::optional<int> argument = signature.Find(key);
      if (key.starts_with(kPreparedKey)) {
        stored.prepared.emplace(key, std::move(tensor));
        continue;
      }
      if (!argument) {
        stored.unused.emplace(key, std::move(tensor));
        continue;
      }
      GS_RETURN_IF_ERROR(tensor.refusal);
      if (const absl::Status status = signature.Check(*argument, tensor.spec); !status.ok()) {
        return absl::InvalidArgumentError(absl::StrCat(path, ": ", status.message()));
      }
      if (!stored.found.emplace(*argument, std::move(tensor)).second) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "%s: %s is given twice, by position and by name or in two files; remove one", path,
            signature.Describe(*argument)));
      }
    }
  }
  return stored;
}

}  // namespace gemmsmith
