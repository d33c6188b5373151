#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

// The names of uncommitted files, where a signal handler can read them. A tool has a few at a time.
constinit std::array<std::atomic<const char*>, 32> temporaries = {};

void ReplaceTemporary(const char* from, const char* to) {
  for (std::atomic<const char*>& slot : temporaries) {
    if (const char* expected = from; slot.compare_exchange_strong(expected, to)) return;
  }
}

absl::StatusOr<std::string> ReadToEnd(int descriptor, const std::string& path, int64_t max_bytes) {
  const auto too_large = [&] {
    return absl::ResourceExhaustedError(
        absl::StrCat("'", path, "' is larger than the limit of ", max_bytes, " bytes"));
  };
  std::string bytes;
  struct stat status = {};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    if (status.st_size > max_bytes) return too_large();
    bytes.reserve(status.st_size);
  }
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = read(descriptor, chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path);
    if (count > max_bytes - static_cast<int64_t>(bytes.size())) return too_large();
    bytes.append(chunk.data(), count);
  }
}

// Such a path must be appended to even when it leads to a regular file, as after `>> log`.
bool NamesOpenDescriptor(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || absl::StartsWith(path, "/dev/fd/") ||
         absl::StartsWith(path, "/proc/self/fd/");
}

}  // namespace

absl::Status FileError(absl::string_view action, const std::string& path, int error) {
  const absl::StatusCode code = absl::ErrnoToStatusCode(error);
  return {
      // kOutOfRange is kept for a model's own failed checks.
      code == absl::StatusCode::kOutOfRange ? absl::StatusCode::kInvalidArgument : code,
      absl::StrCat("cannot ", action, " '", path, "': ", std::generic_category().message(error))};
}

absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes) {
  const OutsideScope may_wait_for_a_pipe;
  // Standard input cannot be opened again when it is a socket, as Node.js makes it.
  if (path == "/dev/stdin") return ReadToEnd(STDIN_FILENO, path, max_bytes);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return ReadToEnd(descriptor, path, max_bytes);
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::Create(const std::string& path,
                                                                 bool executable) {
  std::unique_ptr<PendingFile> file(new PendingFile);
  file->path_ = path;
  if (!IsReplacedOnWrite(path)) {
    const OutsideScope may_wait_for_a_pipe;
    file->descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file->descriptor_ < 0) return FileError("write", path);
    return file;
  }
  // It replaces the file that a link points to, and not the link.
  const std::filesystem::path resolved = FollowLinks(path);
  // Random, because processes on several hosts may share the folder.
  std::random_device random;
  file->temporary_ =
      resolved.parent_path() / absl::StrCat(".", absl::Hex(random()), absl::Hex(random()), ".tmp");
  ReplaceTemporary(nullptr, file->temporary_.c_str());
  file->descriptor_ = open(file->temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           executable ? 0777 : 0666);
  if (file->descriptor_ < 0) return FileError("write", path);
  if (struct stat status = {}; !executable && stat(path.c_str(), &status) == 0) {
    fchmod(file->descriptor_, status.st_mode & 0777);
  }
  file->resolved_ = resolved;
  return file;
}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (temporary_.empty()) return;
  unlink(temporary_.c_str());
  ReplaceTemporary(temporary_.c_str(), nullptr);
}

void PendingFile::DiscardAll() {
  for (const char* name : temporaries) {
    if (name != nullptr) unlink(name);
  }
}

absl::Status PendingFile::Append(absl::string_view bytes) {
  const OutsideScope may_wait_for_a_pipe;
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("write", path_);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status PendingFile::Commit() {
  if (close(std::exchange(descriptor_, -1)) != 0) return FileError("write", path_);
  if (!temporary_.empty() && std::rename(temporary_.c_str(), resolved_.c_str()) != 0) {
    return FileError("write", path_);
  }
  ReplaceTemporary(temporary_.c_str(), nullptr);
  temporary_.clear();
  return absl::OkStatus();
}

bool IsReplacedOnWrite(const std::string& path) {
  struct stat status = {};
  return !path.empty() && !NamesOpenDescriptor(path) &&
         (stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode));
}

std::string FollowLinks(const std::string& path) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  std::filesystem::path reached = path;
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(reached, not_a_link);
    if (not_a_link) break;
    reached = reached.parent_path() / target;
  }
  return reached;
}

absl::Status WriteFile(const std::string& path, absl::string_view bytes) {
  GS_ASSIGN_OR_RETURN(const auto file, PendingFile::Create(path));
  GS_RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::Status CreateFolder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? FileError("create the folder", path, error.value()) : absl::OkStatus();
}

}  // namespace gemmsmith
