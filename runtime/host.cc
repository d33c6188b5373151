#include "runtime/host.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "runtime/alignment.h"

namespace gemmsmith {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// The numbers that a file starts with. A missing one, or "max", is 0.
std::array<int64_t, 2> ReadNumbers(const std::filesystem::path& path) {
  std::array<int64_t, 2> numbers = {};
  std::ifstream(path) >> numbers[0] >> numbers[1];
  return numbers;
}

void ApplyGroup(const std::filesystem::path& group, CgroupLimits& limits) {
  const std::array<int64_t, 2> version_1 = {ReadNumbers(group / "cpu.cfs_quota_us")[0],
                                            ReadNumbers(group / "cpu.cfs_period_us")[0]};
  for (auto [quota, period] : {ReadNumbers(group / "cpu.max"), version_1}) {
    if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, (quota - 1) / period + 1);
  }
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    const int64_t bytes = ReadNumbers(group / file)[0];
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

std::shared_ptr<void> MapHugePages(int64_t bytes) {
  const size_t mapped_bytes = bytes + kHugePageBytes;
  void* mapped =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  void* data = mapped;
  size_t room = mapped_bytes;
  std::align(kHugePageBytes, bytes, data, room);
  // The tail stays on small pages, so the block takes no more memory than was asked for.
  madvise(data, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  return {data, [mapped, mapped_bytes](void* /*data*/) { munmap(mapped, mapped_bytes); }};
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& membership_file, const std::string& mount) {
  CgroupLimits limits;
  std::ifstream membership(membership_file);
  for (std::string line; std::getline(membership, line);) {
    // "number:controllers:/path", with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    // Every ancestor's limit holds too. In a container, the mount itself is the group.
    std::filesystem::path group = std::filesystem::path(mount) / fields[1];
    ApplyGroup(group, limits);
    for (const auto& name : std::filesystem::path(fields[2]).relative_path()) {
      ApplyGroup(group /= name, limits);
    }
  }
  return limits;
}

int AvailableCores() {
  cpu_set_t mask;
  const bool masked = sched_getaffinity(0, sizeof(mask), &mask) == 0;
  int64_t cores = masked ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  // A processor whose core has been seen adds nothing.
  std::set<std::string> seen;
  for (int cpu = 0; masked && cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    std::string siblings;
    std::ifstream(
        absl::StrFormat("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)) >>
        siblings;
    if (!siblings.empty() && !seen.insert(siblings).second) --cores;
  }
  return static_cast<int>(std::clamp<int64_t>(cores, 1, ReadCgroupLimits().cores));
}

int64_t HostMemoryBytes() {
  static const int64_t kBytes = [] {
    const int64_t limit = ReadCgroupLimits().memory_bytes;
    struct sysinfo info = {};
    if (sysinfo(&info) != 0) return limit;
    return std::min(limit, static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit));
  }();
  return kBytes;
}

absl::StatusOr<std::shared_ptr<void>> AllocateHostMemory(int64_t bytes) {
  std::shared_ptr<void> data;
  if (bytes < kHugePageBytes) {
    data = {std::aligned_alloc(kBufferAlignment, AlignBuffer(bytes + 1)), std::free};
  } else if (bytes <= HostMemoryBytes()) {
    // The system would grant more than that, and kill the process when it was touched.
    data = MapHugePages(bytes);
  }
  if (data != nullptr) return data;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "out of host memory for %s, with %s in all; free some memory or use smaller shapes",
      FormatBytes(bytes), FormatBytes(HostMemoryBytes())));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d bytes", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; amount /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", amount, *prefix);
}

void DiscardPages(void* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % page);
  if (bytes >= lead + page)
    madvise(static_cast<char*>(data) + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}

}  // namespace gemmsmith
