// What the inner loops of all tile kernels are written with.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_CODE_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_CODE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/codegen/code.h"
#include "proto/cpu_kernel.pb.h"

namespace gemmsmith {

// Reads `count` elements into a vector of `lanes`, whose others are 0. A stride of 0 gives a
// scalar. Without `has_masks`, a part of a vector is quicker to move in smaller pieces.
Val ReadLanes(Val address, proto::ElementType type, int64_t stride, int count, int lanes,
              bool has_masks);

// In the numbers of LLVM's prefetch intrinsic.
enum class Cache : uint8_t { kNonTemporal = 0, kSecond = 2, kFirst = 3 };

// One value for each row, and within it each vector of columns.
using Tile = std::vector<Val>;

class TileCode {
 public:
  TileCode(Code& code, const proto::TileKernelSpec& spec, int vector_bytes);

 protected:
  void StartTile(Val tile);

  mlir::Type TypeOf(const proto::MatrixLayout& layout) const;

  // The fields of TileArguments, by their offsets. A cursor gives the current tile's address.
  Val Integer(size_t at) { return Field(code_.Int(64), at); }
  Val Real(size_t at) { return Widen(Cast(Field(code_.F64(), at), type_), lanes_); }
  Val Pointer(size_t at) { return Field(Code::PointerType(type_.getContext()), at); }
  Val Cursor(size_t at);

  Val Bytes(Val pointer, Val offset) { return code_.Address(pointer, code_.Int(8), offset); }
  Val At(Val pointer, const proto::MatrixLayout& layout, Val row, Val column);

  Val FirstLanes(int count) { return code_.LaneNumbers(code_.Int(32), lanes_) < count; }
  int ColumnsIn(int vector) const { return std::min(lanes_, spec_.columns() - vector * lanes_); }

  // As ReadLanes, in the sums' type.
  Val Read(Val address, const proto::MatrixLayout& layout, int64_t stride, int count);

  void Prefetch(Val address, Cache cache);
  void PrefetchAhead(Val b);  // `b` is about to be read.
  void StartRound();          // Does a round's share of the prefetching for a later call.

  std::vector<Cell> NewSums();

  // Adds the product of each pair. One side is held in registers while the other streams past.
  void Accumulate(const std::vector<Cell>& sums, bool holds_a, llvm::function_ref<Val(int)> read_a,
                  llvm::function_ref<Val(int)> read_b,
                  llvm::function_ref<Val(Val a, Val b, Val sum)> add = MultiplyAdd);

  // No instruction, but it keeps LLVM from hoisting the next step's loads and spilling sums.
  void EndStep();

  Code& code_;
  const proto::TileKernelSpec& spec_;
  mlir::Type type_;  // Of the sums.
  bool has_masks_;
  int lanes_;
  int vectors_;  // In a row of the finished tile.
  int width_;    // The sums that each row has in the inner loop.
  Val tile_, a_, b_;

 private:
  Val Field(mlir::Type type, size_t at) { return code_.Load(type, Bytes(code_.argument(0), at)); }

  std::optional<Cell> background_;
  Val background_step_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_TILE_CODE_H_
