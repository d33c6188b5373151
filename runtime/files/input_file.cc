#include "runtime/files/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/checkpoint.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

// A tenth of a second from a slow disk, after which the read can be interrupted.
constexpr int64_t kBytesAtOnce = 16 << 20;

}  // namespace

struct InputFile::Descriptor {
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  // Renaming another file over this one, or deleting it, changes neither its size nor this time.
  bool IsUnchanged() const {
    struct stat now = {};
    return fstat(number, &now) == 0 && now.st_size == opened.st_size &&
           now.st_mtim.tv_sec == opened.st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == opened.st_mtim.tv_nsec;
  }

  std::string path;
  int number = -1;
  struct stat opened = {};
};

absl::StatusOr<InputFile> InputFile::Open(const std::string& path, FileAccess access) {
  auto descriptor = std::make_shared<Descriptor>();
  struct stat& status = descriptor->opened;
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
    GS_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
    return FromBytes(std::move(bytes));
  }
  descriptor->path = path;
  descriptor->number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor->number < 0 || fstat(descriptor->number, &status) != 0) {
    return FileError("read", path, errno);
  }
  InputFile file;
  const size_t size = file.size_ = status.st_size;
  if (access == FileAccess::kCopy) {
    file.descriptor_ = std::move(descriptor);
    return file;
  }
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                    descriptor->number, 0);
  if (data == MAP_FAILED) return FileError("map", path, errno);
  file.memory_ = {static_cast<char*>(data), [size](char* first) { munmap(first, size); }};
  file.mapped_ = true;
  return file;
}

InputFile InputFile::FromBytes(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  InputFile file;
  file.memory_ = {owner, owner->data()};
  file.size_ = std::ssize(*owner);
  return file;
}

absl::Status InputFile::CopyOut(int64_t offset, int64_t bytes, char* to) const {
  if (descriptor_ == nullptr) {
    std::copy_n(memory_.get() + offset, bytes, to);
    return absl::OkStatus();
  }
  int64_t done = 0;
  while (done < bytes) {
    GS_RETURN_IF_ERROR(Checkpoint());
    const ssize_t count =
        pread(descriptor_->number, to + done, std::min(bytes - done, kBytesAtOnce), offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return FileError("read", descriptor_->path, errno);
    done += std::max<ssize_t>(count, 0);
  }
  if (done == bytes && descriptor_->IsUnchanged()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      "'", descriptor_->path,
      "' was written while it was being loaded; load it again, and replace it by renaming"));
}

absl::StatusOr<std::shared_ptr<void>> InputFile::Read(int64_t offset, int64_t bytes,
                                                      int64_t alignment) const {
  if (memory_ != nullptr && reinterpret_cast<uintptr_t>(memory_.get() + offset) % alignment == 0) {
    return std::shared_ptr<char>(memory_.get() + offset, [whole = *this, bytes](char* part) {
      if (whole.mapped_) DiscardPages(part, bytes);
    });
  }
  GS_ASSIGN_OR_RETURN(std::shared_ptr<void> copy, AllocateHostMemory(bytes));
  GS_RETURN_IF_ERROR(CopyOut(offset, bytes, static_cast<char*>(copy.get())));
  return copy;
}

absl::StatusOr<std::string> InputFile::ReadString(int64_t offset, int64_t most_bytes) const {
  std::string text(std::min(most_bytes, size_ - offset), '\0');
  GS_RETURN_IF_ERROR(CopyOut(offset, std::ssize(text), text.data()));
  return text;
}

}  // namespace gemmsmith
