#include "runtime/cpu/cpu_features.h"

#include <array>
#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace gemmsmith {
namespace {

#if defined(__x86_64__)

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };

// The registers that the system must save for an extension to work, as bits of XCR0.
constexpr uint32_t kYmm = 0x6;
constexpr uint32_t kZmm = 0xe6;
constexpr uint32_t kApx = 1 << 19;

struct Feature {
  const char* name;
  uint32_t leaf;
  uint32_t subleaf;
  Register word;
  int bit;
  uint32_t state = 0;
};

constexpr uint32_t kExtended = 0x80000001;
constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"fma", 1, 0, kEcx, 12, kYmm},
    {"avx", 1, 0, kEcx, 28, kYmm},
    {"f16c", 1, 0, kEcx, 29, kYmm},
    {"lzcnt", kExtended, 0, kEcx, 5},
    {"sse4a", kExtended, 0, kEcx, 6},
    {"xop", kExtended, 0, kEcx, 11, kYmm},
    {"fma4", kExtended, 0, kEcx, 16, kYmm},
    {"tbm", kExtended, 0, kEcx, 21},
    {"bmi", 7, 0, kEbx, 3},
    {"bmi2", 7, 0, kEbx, 8},
    {"gfni", 7, 0, kEcx, 8},
    {"avx2", 7, 0, kEbx, 5, kYmm},
    {"avxvnni", 7, 1, kEax, 4, kYmm},
    {"avxifma", 7, 1, kEax, 23, kYmm},
    {"avxvnniint8", 7, 1, kEdx, 4, kYmm},
    {"avxneconvert", 7, 1, kEdx, 5, kYmm},
    {"avxvnniint16", 7, 1, kEdx, 10, kYmm},
    {"avx512f", 7, 0, kEbx, 16, kZmm},
    {"avx512dq", 7, 0, kEbx, 17, kZmm},
    {"avx512ifma", 7, 0, kEbx, 21, kZmm},
    {"avx512cd", 7, 0, kEbx, 28, kZmm},
    {"avx512bw", 7, 0, kEbx, 30, kZmm},
    {"avx512vl", 7, 0, kEbx, 31, kZmm},
    {"avx512vbmi", 7, 0, kEcx, 1, kZmm},
    {"avx512vbmi2", 7, 0, kEcx, 6, kZmm},
    {"avx512vnni", 7, 0, kEcx, 11, kZmm},
    {"avx512bitalg", 7, 0, kEcx, 12, kZmm},
    {"avx512vpopcntdq", 7, 0, kEcx, 14, kZmm},
    {"avx512fp16", 7, 0, kEdx, 23, kZmm},
    {"avx512bf16", 7, 1, kEax, 5, kZmm},
    {"avx10", 7, 1, kEdx, 19, kZmm},
    {"apx", 7, 1, kEdx, 21, kApx},
};

// Zeros for a leaf that the processor lacks.
std::array<uint32_t, 4> Identify(uint32_t leaf, uint32_t subleaf) {
  std::array<uint32_t, 4> words = {};
  __get_cpuid_count(leaf, subleaf, &words[kEax], &words[kEbx], &words[kEcx], &words[kEdx]);
  return words;
}

uint32_t SavedState() {
  if ((Identify(1, 0)[kEcx] & bit_OSXSAVE) == 0) return 0;
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

constexpr char kInstructionSet[] = "x86-64";

bool Has(const Feature& feature) {
  return (Identify(feature.leaf, feature.subleaf)[feature.word] >> feature.bit & 1) != 0 &&
         (SavedState() & feature.state) == feature.state;
}

#else

struct Feature {
  const char* name;
  uint64_t word;
  int bit;
};

constexpr Feature kFeatures[] = {
    {"fphp", AT_HWCAP, 9},   {"asimdhp", AT_HWCAP, 10},  {"asimdrdm", AT_HWCAP, 12},
    {"fcma", AT_HWCAP, 14},  {"sha3", AT_HWCAP, 17},     {"asimddp", AT_HWCAP, 20},
    {"sve", AT_HWCAP, 22},   {"asimdfhm", AT_HWCAP, 23}, {"sve2", AT_HWCAP2, 1},
    {"frint", AT_HWCAP2, 8}, {"i8mm", AT_HWCAP2, 13},    {"bf16", AT_HWCAP2, 14},
    {"cssc", AT_HWCAP2, 34}, {"mops", AT_HWCAP2, 43},
};

constexpr char kInstructionSet[] = "arm64";

bool Has(const Feature& feature) { return (getauxval(feature.word) >> feature.bit & 1) != 0; }

#endif

}  // namespace

std::vector<std::string> HostCpuFeatures() {
  std::vector<std::string> names = {kInstructionSet};
  for (const Feature& feature : kFeatures) {
    if (Has(feature)) names.emplace_back(feature.name);
  }
  return names;
}

}  // namespace gemmsmith
