#include "runtime/cpu/cpu_info.h"

#include <sys/auxv.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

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

#if defined(__x86_64__)

std::vector<std::string> ReadFeatures() {
  std::vector<std::string> features;
  __builtin_cpu_init();
#define GS_TRY(name) \
  if (__builtin_cpu_supports(name)) features.emplace_back(name)
  // clang-format off
  GS_TRY("x86-64-v4"); GS_TRY("x86-64-v3"); GS_TRY("x86-64-v2"); GS_TRY("x86-64");
  GS_TRY("sse3"); GS_TRY("ssse3"); GS_TRY("sse4.1"); GS_TRY("sse4.2"); GS_TRY("sse4a");
  GS_TRY("popcnt"); GS_TRY("lzcnt"); GS_TRY("movbe"); GS_TRY("bmi"); GS_TRY("bmi2"); GS_TRY("tbm");
  GS_TRY("avx"); GS_TRY("avx2"); GS_TRY("f16c"); GS_TRY("fma"); GS_TRY("fma4"); GS_TRY("xop");
  GS_TRY("gfni"); GS_TRY("avxvnni"); GS_TRY("avxvnniint8"); GS_TRY("avxvnniint16");
  GS_TRY("avxifma"); GS_TRY("avxneconvert"); GS_TRY("avx512f"); GS_TRY("avx512bw");
  GS_TRY("avx512cd"); GS_TRY("avx512dq"); GS_TRY("avx512vl"); GS_TRY("avx512ifma");
  GS_TRY("avx512vbmi"); GS_TRY("avx512vbmi2"); GS_TRY("avx512vnni"); GS_TRY("avx512bitalg");
  GS_TRY("avx512vpopcntdq"); GS_TRY("avx512fp16"); GS_TRY("avx512bf16"); GS_TRY("avx10.1");
  GS_TRY("apxf");
  // clang-format on
#undef GS_TRY
  return features;
}

#else

std::vector<std::string> ReadFeatures() {
  // By their bits in AT_HWCAP and, from 64 on, in AT_HWCAP2. Executables of format 1 may name
  // any of them.
  constexpr std::pair<const char*, int> kFeatures[] = {
      {"fphp", 9},     {"asimdhp", 10}, {"asimdrdm", 12}, {"fcma", 14}, {"sha3", 17},
      {"asimddp", 20}, {"sve", 22},     {"asimdfhm", 23}, {"sve2", 65}, {"frint", 72},
      {"i8mm", 77},    {"bf16", 78},    {"cssc", 98},     {"mops", 107}};
  std::vector<std::string> features = {"arm64"};
  for (const auto& [name, bit] : kFeatures) {
    if (getauxval(bit < 64 ? AT_HWCAP : AT_HWCAP2) >> bit % 64 & 1) features.emplace_back(name);
  }
  return features;
}

#endif

CpuInfo Detect() {
  CpuInfo cpu = CpuWithFeatures(ReadFeatures());
  cpu.model = ModelName();
  ReadCacheSizes(cpu);
  return cpu;
}

}  // namespace

CpuInfo CpuWithFeatures(std::vector<std::string> features) {
  CpuInfo cpu = {.architecture = "x86-64", .features = std::move(features)};
  if (cpu.Has("arm64")) {
    cpu.architecture = "arm64-neon";
    cpu.vector_registers = 32;
  } else if (cpu.Has("x86-64-v4")) {
    cpu.architecture = "x86-64-avx512";
    cpu.vector_bytes = 64;
    cpu.vector_registers = 32;
  } else if (cpu.Has("x86-64-v3")) {
    cpu.architecture = "x86-64-avx2";
    cpu.vector_bytes = 32;
  }
  return cpu;
}

const CpuInfo& HostCpu() {
  static const CpuInfo& cpu = *new CpuInfo(Detect());
  return cpu;
}

}  // namespace gemmsmith
