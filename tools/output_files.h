// A tool's output files, which replace existing ones together, and only if it succeeds.

#ifndef GEMMSMITH_TOOLS_OUTPUT_FILES_H_
#define GEMMSMITH_TOOLS_OUTPUT_FILES_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/files/tensor_file.h"

namespace gemmsmith {

// The path "-" is standard output.
class OutputFiles {
 public:
  absl::Status Add(const std::string& path, absl::string_view contents);
  absl::Status Add(const std::string& path, const NamedTensors& tensors);

  // Prints `report`, on standard error if a file takes standard output, and names the files.
  absl::Status Commit(absl::string_view report);

 private:
  absl::StatusOr<PendingFile*> Create(const std::string& path);

  std::vector<std::unique_ptr<PendingFile>> files_;
  bool uses_standard_output_ = false;
};

inline bool IsStandardOutput(const std::string& path) {
  return path == "-" || path == "/dev/stdout";
}

// Fails now, rather than after minutes of work, if a path cannot be written. Skips empty ones.
absl::Status CheckWritable(std::span<const std::string> paths);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_OUTPUT_FILES_H_
