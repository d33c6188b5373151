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

// Raise it for any change to what a file means, the calling convention of its kernels included.
inline constexpr uint32_t kExecutableVersion = 1;

std::string SerializeExecutable(proto::Executable program);

// An error's message goes after the file's name, as in "is cut short".
absl::StatusOr<proto::Executable> ParseExecutable(absl::string_view bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_SAVED_FORMAT_H_
