// PTX decoded for the interpreter.
//
// A warp keeps its registers in one block of memory, with the 32 lanes of each side by side: as
// uint64_t for a 64-bit register, and as uint32_t for any other. Literals and special registers
// live there too, so that an operand is always just an offset.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PROGRAM_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PROGRAM_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/abi.h"

namespace gemmsmith::stand_in::ptx {

inline constexpr int kWarpSize = 32;
inline constexpr uint64_t kMaxSharedBytes = 48 << 10;

using Dimensions = std::array<uint32_t, 3>;
inline uint64_t Volume(const Dimensions& d) { return uint64_t{d[0]} * d[1] * d[2]; }

struct Register {
  uint32_t offset = 0;
  uint8_t bits = 0;  // 1 for a predicate, and 0 for no register.

  bool wide() const { return bits == 64; }
  uint32_t bytes() const { return kWarpSize * (wide() ? 8 : 4); }
};

// Computes all 32 lanes. It must be harmless on any bits, since idle lanes hold anything.
using Compute = void (*)(std::byte* result, const std::byte* registers, const Register* operands);

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

// The generic address of a shared, local or parameter address is that plus its space's window.
inline constexpr int kWindowShift = 56;
inline uint64_t WindowOf(Space space) {
  return space <= Space::kGlobal ? 0 : static_cast<uint64_t>(space) << kWindowShift;
}

enum class Opcode : uint8_t {
  kCompute,   // result = compute(operands)
  kLoad,      // operands = [address + offset]
  kStore,     // [address + offset] = operands
  kAtomic,    // result = operands[0] = [address + offset]; [address + offset] = compute(operands)
  kShuffle,   // result, and optionally `address` as its predicate, from the four operands
  kLoadTile,  // operands = this lane's part of each 8x8 tile, whose rows eight lanes point to
  kMultiplyTiles,  // `offset` indexes the kernel's `products`
  kWarpBarrier,    // operands[0] holds the members
  kBarrier,        // `offset` is its number
  kBranch,         // to `offset`
  kExit,
  kTrap,
};

enum class Shuffle : uint8_t { kUp, kDown, kButterfly, kIndex };

struct Instruction {
  Opcode opcode = Opcode::kCompute;
  Space space = Space::kGeneric;
  Shuffle shuffle = Shuffle::kIndex;
  uint8_t element_bytes = 0;
  uint8_t elements = 1;
  bool sign_extends = false;
  bool non_coherent = false;
  bool is_volatile = false;
  bool guard_negated = false;
  bool transposes = false;
  int line = 0;
  Register guard;
  Register result;
  Register address;
  std::array<Register, 4> operands;
  int64_t offset = 0;
  Compute compute = nullptr;
};

// Variable i of a space has the address ((i + 1) << kVariableShift) + alignment. So an overrun
// never reaches a neighbour, and no variable is better aligned than it asked to be.
inline constexpr int kVariableShift = 20;

struct Variable {
  std::string name;
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  bool dynamic = false;  // The launch gives its size.
  uint64_t offset = 0;   // In the space's storage.
};

struct Layout {
  std::vector<Variable> variables;
  uint64_t bytes = 0;
};

// Each but the last has an x, a y and a z.
enum class Special : uint8_t { kThread, kBlockSize, kBlock, kGridSize, kLane };

struct SpecialRegister {
  Register where;
  Special which;
  int axis;
};

// mma.sync.aligned.m16n8k16.row.col with sums in f32: d = a * b + c.
struct TileProduct {
  bool is_bf16 = false;
  std::vector<Register> d, a, b, c;
};

struct Kernel {
  std::string name;
  Layout parameters;
  Layout shared;
  Layout local;
  uint64_t max_threads = 1024;
  std::optional<Dimensions> required_block;
  uint32_t register_bytes = 0;
  std::vector<std::pair<Register, uint64_t>> literals;
  std::vector<SpecialRegister> specials;
  std::vector<Instruction> code;
  std::vector<TileProduct> products;
};

struct Module {
  int version = 0;  // 10 * major + minor.
  int target = 0;
  std::map<std::string, std::shared_ptr<const Kernel>> kernels;
  std::vector<DevicePointer> variables;  // Those in global and constant memory.
};

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PROGRAM_H_
