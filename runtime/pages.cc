#include "runtime/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

#include "absl/cleanup/cleanup.h"

namespace gemmsmith {
namespace {

// In an entry of /proc/self/pagemap.
constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kOfFile = uint64_t{1} << 61;

bool IsFilePage(uint64_t entry) { return (entry & kPresent) != 0 && (entry & kOfFile) != 0; }

}  // namespace

void DropFilePages(const void* data, int64_t bytes) {
  const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return;
  const absl::Cleanup closer = [map] { close(map); };
  const uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const uintptr_t end_page = (begin + bytes) / page_bytes;
  std::array<uint64_t, 4096> entries;
  for (uintptr_t page = (begin + page_bytes - 1) / page_bytes; page < end_page;) {
    const size_t wanted = std::min<size_t>(entries.size(), end_page - page) * sizeof(uint64_t);
    const ssize_t got =
        pread(map, entries.data(), wanted, static_cast<off_t>(page * sizeof(uint64_t)));
    if (got <= 0) return;
    const std::span read(entries.data(), got / sizeof(uint64_t));
    for (auto run = read.begin(); run != read.end();) {
      const auto first = std::find_if(run, read.end(), IsFilePage);
      run = std::find_if_not(first, read.end(), IsFilePage);
      madvise(reinterpret_cast<void*>((page + (first - read.begin())) * page_bytes),
              (run - first) * page_bytes, MADV_DONTNEED);
    }
    page += read.size();
  }
}

void DiscardPages(void* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % page);
  if (bytes >= lead + page)
    madvise(static_cast<char*>(data) + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}

}  // namespace gemmsmith
