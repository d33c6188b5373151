// A file that is read in parts, each when it is needed.

#ifndef GEMMSMITH_RUNTIME_FILES_INPUT_FILE_H_
#define GEMMSMITH_RUNTIME_FILES_INPUT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gemmsmith {

enum class FileAccess : uint8_t {
  // A part is a copy, which nothing that happens to the file can touch. To read a part of a file
  // that was written since it was opened is an error, so parts never mix two versions.
  kCopy,
  // A part is mapped, and takes memory only where it is used. It changes if the file is written in
  // place, and kills the process if the file is cut short.
  kMap,
};

// Copies share the open file.
class InputFile {
 public:
  // What has no size, such as a pipe, is read whole.
  static absl::StatusOr<InputFile> Open(const std::string& path, FileAccess access);
  static InputFile FromBytes(std::string bytes);

  int64_t size() const { return size_; }

  // The part must lie within the file. Writing to it never changes the file. Its memory goes back
  // to the system when it is released, even if it is mapped.
  absl::StatusOr<std::shared_ptr<void>> Read(int64_t offset, int64_t bytes,
                                             int64_t alignment) const;

  // Stops at the end of the file.
  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t most_bytes) const;

 private:
  struct Descriptor;

  absl::Status CopyOut(int64_t offset, int64_t bytes, char* to) const;

  std::shared_ptr<const Descriptor> descriptor_;  // Either this or `memory_` is set.
  std::shared_ptr<char> memory_;
  bool mapped_ = false;
  int64_t size_ = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_INPUT_FILE_H_
