// The ELF relocations that position-independent code for x86-64 and arm64 holds.

#ifndef GEMMSMITH_RUNTIME_CPU_RELOCATION_H_
#define GEMMSMITH_RUNTIME_CPU_RELOCATION_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace gemmsmith {

// Each symbol has a link near the code: its address, and then a jump to that address. They stand
// for the global offset table and the procedure linkage table.
inline constexpr size_t kLinkBytes = 16;
void WriteLink(uint16_t machine, uint64_t address, std::byte* link);

struct Relocation {
  uint32_t type = 0;
  uint64_t place = 0;  // The address of the bytes to patch.
  uint64_t symbol = 0;
  int64_t addend = 0;
  uint64_t link = 0;
  bool imported = false;  // The symbol may be too far away to call directly.
};

// `machine` is EM_X86_64 or EM_AARCH64. `bytes` starts at the place and runs to its section's end.
absl::Status Relocate(uint16_t machine, const Relocation& relocation, std::span<std::byte> bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_RELOCATION_H_
