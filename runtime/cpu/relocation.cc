#include "runtime/cpu/relocation.h"

#include <elf.h>

#include <array>
#include <cstring>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

constexpr uint32_t kX86Code4GotPcRelX = 43;  // With APX; newer than some copies of elf.h.

absl::Status CheckFits(int64_t value, int bits) {
  if (value >> (bits - 1) == 0 || value >> (bits - 1) == -1) return absl::OkStatus();
  return absl::InvalidArgumentError("a relocation is out of range");
}

// Replaces `bits` bits of a little-endian word, from bit `first` on.
template <typename Word>
absl::Status Patch(std::span<std::byte> bytes, uint64_t value, int first = 0,
                   int bits = 8 * sizeof(Word)) {
  if (bytes.size() < sizeof(Word))
    return absl::InvalidArgumentError("a relocation is out of bounds");
  Word word = 0;
  std::memcpy(&word, bytes.data(), sizeof(word));
  const uint64_t mask = UINT64_MAX >> (64 - bits) << first;
  word = static_cast<Word>((word & ~mask) | (value << first & mask));
  std::memcpy(bytes.data(), &word, sizeof(word));
  return absl::OkStatus();
}

absl::Status PatchSigned(std::span<std::byte> bytes, int64_t value, int first, int bits) {
  GS_RETURN_IF_ERROR(CheckFits(value, bits));
  return Patch<uint32_t>(bytes, value, first, bits);
}

int64_t DistanceTo(uint64_t address, const Relocation& r) {
  return static_cast<int64_t>(address + r.addend - r.place);
}

int64_t CallDistance(const Relocation& r) {
  return DistanceTo(r.imported ? r.link + sizeof(uint64_t) : r.symbol, r);
}

absl::Status Unknown(const Relocation& r) {
  return absl::UnimplementedError(absl::StrFormat("relocation type %d is unknown", r.type));
}

absl::Status RelocateX86(const Relocation& r, std::span<std::byte> bytes) {
  switch (r.type) {
    case R_X86_64_64:
      return Patch<uint64_t>(bytes, r.symbol + r.addend);
    case R_X86_64_PC64:
      return Patch<uint64_t>(bytes, DistanceTo(r.symbol, r));
    case R_X86_64_PC32:
      return PatchSigned(bytes, DistanceTo(r.symbol, r), 0, 32);
    case R_X86_64_PLT32:
      return PatchSigned(bytes, CallDistance(r), 0, 32);
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:
    case kX86Code4GotPcRelX:
      return PatchSigned(bytes, DistanceTo(r.link, r), 0, 32);
    default:
      return Unknown(r);
  }
}

// ADR and ADRP split their 21 bits into two fields.
absl::Status PatchAdr(std::span<std::byte> bytes, int64_t value) {
  GS_RETURN_IF_ERROR(PatchSigned(bytes, value >> 2, 5, 19));
  return Patch<uint32_t>(bytes, value, 29, 2);
}

absl::Status RelocateArm(const Relocation& r, std::span<std::byte> bytes) {
  auto page = [&](uint64_t address) {
    return PatchAdr(bytes, static_cast<int64_t>((address >> 12) - (r.place >> 12)));
  };
  auto within_page = [&](uint64_t address, int log_size) {
    return Patch<uint32_t>(bytes, (address & 0xfff) >> log_size, 10, 12);
  };
  const uint64_t target = r.symbol + r.addend;
  switch (r.type) {
    case R_AARCH64_ABS64:
      return Patch<uint64_t>(bytes, target);
    case R_AARCH64_PREL64:
      return Patch<uint64_t>(bytes, DistanceTo(r.symbol, r));
    case R_AARCH64_PREL32:
      return PatchSigned(bytes, DistanceTo(r.symbol, r), 0, 32);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
      return PatchSigned(bytes, CallDistance(r) >> 2, 0, 26);
    case R_AARCH64_ADR_PREL_LO21:
      return PatchAdr(bytes, DistanceTo(r.symbol, r));
    case R_AARCH64_ADR_PREL_PG_HI21:
      return page(target);
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
      return within_page(target, 0);
    case R_AARCH64_LDST16_ABS_LO12_NC:
      return within_page(target, 1);
    case R_AARCH64_LDST32_ABS_LO12_NC:
      return within_page(target, 2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
      return within_page(target, 3);
    case R_AARCH64_LDST128_ABS_LO12_NC:
      return within_page(target, 4);
    case R_AARCH64_ADR_GOT_PAGE:
      return page(r.link);
    case R_AARCH64_LD64_GOT_LO12_NC:
      return within_page(r.link, 3);
    default:
      return Unknown(r);
  }
}

}  // namespace

void WriteLink(uint16_t machine, uint64_t address, std::byte* link) {
  constexpr uint64_t kX86Jump = 0xcccc'fffffff2'25ff;  // jmp [rip - 14]
  constexpr uint64_t kArmJump = 0xd61f0200'58ffffd0;   // ldr x16, . - 8;  br x16
  const std::array<uint64_t, 2> words = {address, machine == EM_X86_64 ? kX86Jump : kArmJump};
  std::memcpy(link, words.data(), kLinkBytes);
}

absl::Status Relocate(uint16_t machine, const Relocation& relocation, std::span<std::byte> bytes) {
  return machine == EM_X86_64 ? RelocateX86(relocation, bytes) : RelocateArm(relocation, bytes);
}

}  // namespace gemmsmith
