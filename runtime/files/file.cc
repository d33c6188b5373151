#include "runtime/files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

absl::Status FileError(absl::string_view action, const std::string& path, int error = errno) {
  return {
      absl::ErrnoToStatusCode(error),
      absl::StrCat("cannot ", action, " '", path, "': ", std::generic_category().message(error))};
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

void ReleaseWholePages(char* first, size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t lead = -reinterpret_cast<uintptr_t>(first) % page;
  if (size >= lead + page) madvise(first + lead, (size - lead) / page * page, MADV_DONTNEED);
}

// Such a path must be appended to even when it leads to a regular file, as after `>> log`.
bool NamesOpenDescriptor(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || absl::StartsWith(path, "/dev/fd/") ||
         absl::StartsWith(path, "/proc/self/fd/");
}

// Replaces the file that a link points to, and not the link. The target need not exist yet.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return ReadToEnd(descriptor, path, max_bytes);
}

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return FileError("read", path);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    GS_ASSIGN_OR_RETURN(std::string bytes,
                        ReadToEnd(descriptor, path, std::numeric_limits<int64_t>::max()));
    return FromBytes(std::move(bytes));
  }
  const size_t size = status.st_size;
  void* data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  if (data == MAP_FAILED) return FileError("map", path);
  MappedFile file;
  file.data_ = {static_cast<char*>(data), [size](char* first) { munmap(first, size); }};
  file.size_ = size;
  file.mapped_ = true;
  return file;
}

MappedFile MappedFile::FromBytes(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  MappedFile file;
  file.data_ = {owner, owner->data()};
  file.size_ = owner->size();
  return file;
}

std::shared_ptr<void> MappedFile::Share(absl::string_view part) const {
  char* first = data_.get() + (part.data() - data_.get());
  if (!mapped_) return {data_, first};
  return std::shared_ptr<char>(
      first, [mapping = data_, size = part.size()](char* data) { ReleaseWholePages(data, size); });
}

absl::StatusOr<std::unique_ptr<PendingFile>> PendingFile::Create(const std::string& path,
                                                                 bool executable) {
  std::unique_ptr<PendingFile> file(new PendingFile);
  file->path_ = path;
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (path.empty() || NamesOpenDescriptor(path) || (exists && !S_ISREG(status.st_mode))) {
    file->descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file->descriptor_ < 0) return FileError("write", path);
    return file;
  }
  const std::filesystem::path resolved = FollowLinks(path);
  // Random, because processes on several hosts may share the folder.
  std::random_device random;
  const std::string temporary =
      resolved.parent_path() / absl::StrCat(".", absl::Hex(random()), absl::Hex(random()), ".tmp");
  file->descriptor_ =
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, executable ? 0777 : 0666);
  if (file->descriptor_ < 0) return FileError("write", path);
  if (exists && !executable) fchmod(file->descriptor_, status.st_mode & 0777);
  file->resolved_ = resolved;
  file->temporary_ = temporary;
  return file;
}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status PendingFile::Append(absl::string_view bytes) {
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
  temporary_.clear();
  return absl::OkStatus();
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
