#include "runtime/files/file_uses.h"

#include <filesystem>
#include <span>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/file.h"

namespace gemmsmith {
namespace {

namespace fs = std::filesystem;

// The file need not exist. Errors are left for whoever opens it to report.
std::string TargetOf(const std::string& path, const char* standard_stream) {
  if (path == "-") return standard_stream;
  if (!IsReplacedOnWrite(path)) return path;
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(FollowLinks(path), error), error);
  return error ? path : target.string();
}

// A terminal or a pipe may be both read and written.
bool AreOneExistingFile(const std::string& a, const std::string& b) {
  std::error_code error;
  return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
}

}  // namespace

void FileUses::Reads(std::string kind, const std::string& path) {
  if (!path.empty()) inputs_.push_back({std::move(kind), path, TargetOf(path, "/dev/stdin")});
}

void FileUses::Writes(std::string kind, const std::string& path) {
  if (!path.empty()) outputs_.push_back({std::move(kind), path, TargetOf(path, "/dev/stdout")});
}

absl::Status FileUses::Check() const {
  for (const Use& output : outputs_) {
    for (const Use& input : inputs_) {
      if (input.kind == output.kind || !AreOneExistingFile(input.target, output.target)) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "writing the %s to '%s' would destroy the %s in '%s'; choose another path", output.kind,
          output.path, input.kind, input.path));
    }
    for (const Use& earlier : std::span(outputs_.data(), &output)) {
      if ((IsReplacedOnWrite(output.target) || IsReplacedOnWrite(earlier.target)) &&
          (earlier.target == output.target || AreOneExistingFile(earlier.target, output.target))) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "two outputs would be written to %s: the %s and the %s; give each its own path",
            output.path, earlier.kind, output.kind));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
