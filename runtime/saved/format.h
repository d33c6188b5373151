// The executable file. Numbers are little-endian.
//
//   8 bytes   "GEMMSMTH"
//   4         the format's version
//   4         the CRC-32 of all that follows
//   8, 8      the sizes of the next two parts
//   ...       a proto::Executable, less its constants
//   ...       the constants

#ifndef GEMMSMITH_RUNTIME_SAVED_FORMAT_H_
#define GEMMSMITH_RUNTIME_SAVED_FORMAT_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/executable.pb.h"

namespace gemmsmith {

// Raise it for any change to what a file means, the calling convention of its kernels included, and
// teach compiler/upgrade.cc to migrate the last one.
inline constexpr uint32_t kExecutableVersion = 2;

std::string SerializeExecutable(proto::Executable program);

// Reads only the header.
bool IsOlderExecutable(absl::string_view bytes);

// A file of any version up to this release's, whose checksum has been verified.
struct ExecutableParts {
  uint32_t version = 0;
  absl::string_view message;
  absl::string_view constants;
};

// The errors of these go after the file's name, as in "is cut short".
absl::StatusOr<ExecutableParts> SplitExecutable(absl::string_view bytes);
absl::StatusOr<proto::Executable> ParseExecutable(const ExecutableParts& parts);

// Refuses an older version.
absl::StatusOr<proto::Executable> ParseExecutable(absl::string_view bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SAVED_FORMAT_H_
