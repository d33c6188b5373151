// Whole files: read, or written so that readers never see half of one.

#ifndef GEMMSMITH_BASE_FILE_H_
#define GEMMSMITH_BASE_FILE_H_

#include <cerrno>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

// Errors here name the path and the cause. A missing file is absl::StatusCode::kNotFound.
absl::Status FileError(absl::string_view action, const std::string& path, int error = errno);

// Reads pipes too, such as /dev/stdin. More than `max_bytes` is kResourceExhausted.
absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes = std::numeric_limits<int64_t>::max());

// A file that takes its name only on Commit. Until then, and on any failure, an existing file of
// that name stays as it was. Devices and pipes, such as /dev/stdout, are written directly.
class PendingFile {
 public:
  static absl::StatusOr<std::unique_ptr<PendingFile>> Create(const std::string& path,
                                                             bool executable = false);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  absl::Status Append(absl::string_view bytes);
  absl::Status Commit();

  // Deletes the process's uncommitted files. It is for the handler of a signal that ends the
  // process, on the thread that writes them.
  static void DiscardAll();

 private:
  PendingFile() = default;

  std::string path_;       // As the caller gave it.
  std::string resolved_;   // With symbolic links followed.
  std::string temporary_;  // Hidden, beside `resolved_`. Empty for a device, and after Commit.
  int descriptor_ = -1;
};

// Whether a PendingFile takes the place of what is at `path`, instead of writing into it.
bool IsReplacedOnWrite(const std::string& path);

// The path that a link leads to, which need not exist yet. Any other path leads to itself.
std::string FollowLinks(const std::string& path);

// Creates, fills and commits a PendingFile.
absl::Status WriteFile(const std::string& path, absl::string_view bytes);

// Creates the folder and any missing parents.
absl::Status CreateFolder(const std::string& path);

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_FILE_H_
