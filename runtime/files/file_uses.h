// Keeps the files that one job writes from destroying those that it reads.

#ifndef GEMMSMITH_RUNTIME_FILES_FILE_USES_H_
#define GEMMSMITH_RUNTIME_FILES_FILE_USES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gemmsmith {

// Files are told apart by what they are, so links and other spellings of a path are seen through.
// An empty path is no file, and "-" is standard input or output.
class FileUses {
 public:
  // `kind` says what the file holds, to follow "the": "weights", "autotuning results".
  void Reads(std::string kind, const std::string& path);
  void Writes(std::string kind, const std::string& path);

  // Fails if an output is an input of another kind, or if two outputs would replace one file.
  absl::Status Check() const;

 private:
  struct Use {
    std::string kind;
    std::string path;    // As it was given.
    std::string target;  // Absolute, with links followed.
  };

  std::vector<Use> inputs_;
  std::vector<Use> outputs_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_FILES_FILE_USES_H_
