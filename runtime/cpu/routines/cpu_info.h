// The facts about a processor that decide tiles and blocks.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_INFO_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_INFO_H_

#include <cstdint>
#include <string>

namespace gemmsmith {

inline constexpr int64_t kCacheLineBytes = 64;

struct CpuInfo {
  std::string model;
  std::string architecture;  // "x86-64-avx512", "x86-64-avx2", "x86-64" or "arm64-neon".
  int vector_bytes = 16;
  int vector_registers = 16;

  // The sizes below stand where the system reports none.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  int64_t last_cache_bytes = 8 << 20;
};

const CpuInfo& HostCpu();

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_INFO_H_
