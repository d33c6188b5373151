// Whole files: read, mapped, or written so that readers never see half of one.

#ifndef GEMMSMITH_RUNTIME_FILES_FILE_H_
#define GEMMSMITH_RUNTIME_FILES_FILE_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

// Errors here name the path and the cause. A missing file is absl::StatusCode::kNotFound.

// Reads pipes too, such as /dev/stdin. More than `max_bytes` is kResourceExhausted.
absl::StatusOr<std::string> ReadFile(const std::string& path,
                                     int64_t max_bytes = std::numeric_limits<int64_t>::max());

// A file's bytes. Copies share them. Writing to them never changes the file.
class MappedFile {
 public:
  // What cannot be mapped, such as a pipe, is read instead.
  static absl::StatusOr<MappedFile> Open(const std::string& path);
  static MappedFile FromBytes(std::string bytes);

  absl::string_view bytes() const { return {data_.get(), size_}; }

  // Keeps `part` of bytes() alive. Its pages go back to the system when the result is released,
  // so a weight that has been packed no longer counts towards the process's memory.
  std::shared_ptr<void> Share(absl::string_view part) const;

 private:
  std::shared_ptr<char> data_;
  size_t size_ = 0;
  bool mapped_ = false;
};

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

 private:
  PendingFile() = default;

  std::string path_;       // As the caller gave it.
  std::string resolved_;   // With symbolic links followed.
  std::string temporary_;  // Hidden, beside `resolved_`. Empty for a device, and after Commit.
  int descriptor_ = -1;
};

// Creates, fills and commits a PendingFile.
absl::Status WriteFile(const std::string& path, absl::string_view bytes);

// Creates the folder and any missing parents.
absl::Status CreateFolder(const std::string& path);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_FILE_H_
