#include "tools/output_files.h"

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "tools/console.h"

namespace gemmsmith {

absl::StatusOr<PendingFile*> OutputFiles::Create(const std::string& path) {
  uses_standard_output_ |= IsStandardOutput(path);
  GS_ASSIGN_OR_RETURN(auto file, PendingFile::Create(path == "-" ? "/dev/stdout" : path));
  return files_.emplace_back(std::move(file)).get();
}

absl::Status OutputFiles::Add(const std::string& path, absl::string_view contents) {
  GS_ASSIGN_OR_RETURN(PendingFile * file, Create(path));
  return file->Append(contents);
}

absl::Status OutputFiles::Add(const std::string& path, const NamedTensors& tensors) {
  GS_ASSIGN_OR_RETURN(PendingFile * file, Create(path));
  return AppendSafetensors(*file, tensors);
}

absl::Status OutputFiles::Commit(absl::string_view report) {
  if (uses_standard_output_) {
    absl::FPrintF(stderr, "%s", report);
  } else {
    GS_RETURN_IF_ERROR(Print(report));
  }
  for (const auto& file : files_) GS_RETURN_IF_ERROR(file->Commit());
  return absl::OkStatus();
}

absl::Status CheckWritable(std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    // Opening and closing a pipe would tell its reader that the output has ended.
    std::error_code absent;
    if (path.empty() || IsStandardOutput(path) || std::filesystem::is_fifo(path, absent)) continue;
    GS_RETURN_IF_ERROR(PendingFile::Create(path).status());
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
