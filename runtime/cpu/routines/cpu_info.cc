#include "runtime/cpu/routines/cpu_info.h"

#include <fstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace gemmsmith {
namespace {

// The value of the first line of /proc/cpuinfo with this key, or nothing.
std::string ProcessorField(absl::string_view key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(':');
    if (colon != std::string::npos && absl::StartsWith(line, key)) {
      return std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    }
  }
  return "";
}

std::string ModelName() {
  if (std::string name = ProcessorField("model name"); !name.empty()) return name;
  const std::string part = ProcessorField("CPU part");
  if (part.empty()) return "unknown";
  return absl::StrCat("implementer ", ProcessorField("CPU implementer"), " part ", part);
}

void ReadCacheSizes(CpuInfo& cpu) {
  for (int index = 0;; ++index) {
    const std::string folder = absl::StrCat("/sys/devices/system/cpu/cpu0/cache/index", index);
    int level = 0;
    int64_t kibibytes = 0;
    std::string type;
    std::ifstream(folder + "/level") >> level;
    std::ifstream(folder + "/size") >> kibibytes;
    std::ifstream(folder + "/type") >> type;
    if (level == 0) return;
    if (type == "Instruction" || kibibytes <= 0) continue;
    if (level == 1) cpu.l1_bytes = kibibytes << 10;
    if (level == 2) cpu.l2_bytes = kibibytes << 10;
    if (level >= 2) cpu.last_cache_bytes = kibibytes << 10;
  }
}

CpuInfo Detect() {
  CpuInfo cpu;
  cpu.model = ModelName();
#if defined(__x86_64__)
  cpu.architecture = "x86-64";
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")) {
    cpu.architecture = "x86-64-avx512";
    cpu.vector_bytes = 64;
    cpu.vector_registers = 32;
  } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    cpu.architecture = "x86-64-avx2";
    cpu.vector_bytes = 32;
  }
#else
  cpu.architecture = "arm64-neon";
  cpu.vector_registers = 32;
#endif
  ReadCacheSizes(cpu);
  return cpu;
}

}  // namespace

const CpuInfo& HostCpu() {
  static const CpuInfo& cpu = *new CpuInfo(Detect());
  return cpu;
}

}  // namespace gemmsmith
