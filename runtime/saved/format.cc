#include "runtime/saved/format.h"

#include <zlib.h>

#include <bit>
#include <climits>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

constexpr absl::string_view kMagic = "GEMMSMTH";

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t checksum;
  uint64_t program_bytes;
  uint64_t constant_bytes;
};
static_assert(sizeof(Header) == 32 && std::endian::native == std::endian::little);

uint32_t Checksum(absl::string_view file) {
  file.remove_prefix(offsetof(Header, program_bytes));
  return crc32_z(0, reinterpret_cast<const Bytef*>(file.data()), file.size());
}

absl::Status Damaged(absl::string_view how) {
  return absl::DataLossError(absl::StrCat("is damaged: ", how, "; copy or emit it again"));
}

}  // namespace

std::string SerializeExecutable(proto::Executable program) {
  // The constants stand apart, since a message cannot exceed 2 GiB.
  const std::string constants = std::exchange(*program.mutable_constants(), {});
  const std::string message = program.SerializeAsString();
  Header header = {{}, kExecutableVersion, 0, message.size(), constants.size()};
  kMagic.copy(header.magic, sizeof(header.magic));
  std::string file = absl::StrCat(
      absl::string_view(reinterpret_cast<char*>(&header), sizeof(header)), message, constants);
  header.checksum = Checksum(file);
  std::memcpy(file.data(), &header, sizeof(header));
  return file;
}

bool IsOlderExecutable(absl::string_view bytes) {
  Header header = {};
  bytes.copy(reinterpret_cast<char*>(&header), sizeof(header));
  return absl::StartsWith(bytes, kMagic) && header.version < kExecutableVersion;
}

absl::StatusOr<ExecutableParts> SplitExecutable(absl::string_view bytes) {
  if (!absl::StartsWith(bytes, kMagic)) {
    return absl::InvalidArgumentError(
        "is not a Gemmsmith executable; make one with opt-tool --emit-executable");
  }
  if (bytes.size() < sizeof(Header)) return Damaged("it is cut short");
  Header header = {};
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.version < 1 || header.version > kExecutableVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "has format version %d, but this runtime reads up to version %d; emit it again with this "
        "release's opt-tool",
        header.version, kExecutableVersion));
  }
  const absl::string_view parts = bytes.substr(sizeof(header));
  if (header.program_bytes > parts.size() ||
      header.constant_bytes > parts.size() - header.program_bytes) {
    return Damaged("it is cut short");
  }
  if (header.checksum != Checksum(bytes)) return Damaged("its checksum does not match");
  return ExecutableParts{header.version, parts.substr(0, header.program_bytes),
                         parts.substr(header.program_bytes, header.constant_bytes)};
}

absl::StatusOr<proto::Executable> ParseExecutable(const ExecutableParts& parts) {
  proto::Executable program;
  if (parts.message.size() > INT_MAX ||
      !program.ParseFromArray(parts.message.data(), static_cast<int>(parts.message.size()))) {
    return Damaged("its program does not parse");
  }
  program.set_constants(parts.constants.data(), parts.constants.size());
  return program;
}

absl::StatusOr<proto::Executable> ParseExecutable(absl::string_view bytes) {
  GS_ASSIGN_OR_RETURN(const ExecutableParts parts, SplitExecutable(bytes));
  if (parts.version == kExecutableVersion) return ParseExecutable(parts);
  return absl::FailedPreconditionError(
      absl::StrFormat("has format version %d, but this runtime reads version %d; convert it with "
                      "'opt-tool --upgrade FILE -o NEW'",
                      parts.version, kExecutableVersion));
}

}  // namespace gemmsmith
