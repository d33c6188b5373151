// The instructions that compute one register from others, with the meaning that the PTX ISA gives.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_OPERATIONS_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_OPERATIONS_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

struct Type {
  char kind = 0;  // As PTX spells it: b, u, s or f. Also p for a predicate, and h for bf16.
  int bits = 0;

  bool is_float() const { return kind == 'f' || kind == 'h'; }
  bool operator==(const Type&) const = default;
};

struct Operation {
  Compute compute;
  Type result;
  std::vector<Type> operands;
};

// By full name, such as "mad.lo.s32". Names that start with '$' are not PTX: they are the steps
// into which the decoder breaks conversions and other compound instructions.
using OperationTable = std::map<std::string, Operation, std::less<>>;

void AddIntegerOperations(OperationTable& table);
void AddFloatOperations(OperationTable& table);

template <typename T>
constexpr Type TypeOf() {
  if (std::is_same_v<T, bool>) return {'p', 1};
  return {std::is_floating_point_v<T> ? 'f' : (std::is_signed_v<T> ? 's' : 'u'), 8 * sizeof(T)};
}

template <typename T>
using LaneOf = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
[[gnu::always_inline]] inline T ReadLane(const std::byte* lanes, int lane) {
  LaneOf<T> bits;
  std::memcpy(&bits, lanes + lane * sizeof(bits), sizeof(bits));
  if constexpr (std::is_floating_point_v<T>) return std::bit_cast<T>(bits);
  return static_cast<T>(bits);
}

// Turns a function of scalars into a Compute.
template <typename Function, typename Call = decltype(&Function::operator())>
struct Lanewise;

template <typename Function, typename Result, typename... Operands>
struct Lanewise<Function, Result (Function::*)(Operands...) const> {
  template <size_t... kIndices>
  [[gnu::always_inline]] static void Loop(std::byte* result, const std::byte* registers,
                                          const Register* operands,
                                          std::index_sequence<kIndices...>) {
    std::array<std::conditional_t<std::is_floating_point_v<Result>, Result, LaneOf<Result>>,
               kWarpSize>
        lanes;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      lanes[lane] = Function()(ReadLane<Operands>(registers + operands[kIndices].offset, lane)...);
    }
    std::memcpy(result, &lanes, sizeof(lanes));
  }

  static void Run(std::byte* result, const std::byte* registers, const Register* operands) {
    Loop(result, registers, operands, std::index_sequence_for<Operands...>());
  }

  static Operation Describe() { return {&Run, TypeOf<Result>(), {TypeOf<Operands>()...}}; }
};

// Defines each of `names` with each of `types` after it. Both are lists separated by spaces.
void Define(OperationTable& table, const char* names, const std::string& types,
            const Operation& operation);

template <typename Function>
void Define(OperationTable& table, const char* names, const std::string& types, Function) {
  Define(table, names, types, Lanewise<Function>::Describe());
}

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_OPERATIONS_H_
