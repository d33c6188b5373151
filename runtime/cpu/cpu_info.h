// The facts about a processor that decide which code it runs, and its tiles and blocks.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_INFO_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_INFO_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gemmsmith {

inline constexpr int64_t kCacheLineBytes = 64;

struct CpuInfo {
  bool Has(std::string_view feature) const { return std::ranges::count(features, feature) > 0; }

  std::string model;
  std::string architecture;  // "x86-64-avx512", "x86-64-avx2", "x86-64" or "arm64-neon".
  // The instruction set levels and the extensions that it has, such as "x86-64-v3" and "avxvnni".
  // Executable files record these names. The first is the highest level, which code is compiled
  // for.
  std::vector<std::string> features;
  int vector_bytes = 16;
  int vector_registers = 16;

  // The sizes below stand where the system reports none.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  int64_t last_cache_bytes = 8 << 20;
};

// A processor of which nothing else is known. The first feature is its level.
CpuInfo CpuWithFeatures(std::vector<std::string> features);

const CpuInfo& HostCpu();

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_INFO_H_
