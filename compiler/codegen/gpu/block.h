// What the code of one thread block can use: its number, its threads, and ways to share values.

#ifndef GEMMSMITH_COMPILER_CODEGEN_GPU_BLOCK_H_
#define GEMMSMITH_COMPILER_CODEGEN_GPU_BLOCK_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "compiler/codegen/code.h"
#include "compiler/codegen/emitter.h"

namespace gemmsmith::gpu {

inline constexpr int kWarpSize = 32;

// What a block may use. The defaults are NVIDIA's.
struct Resources {
  // Four warps, one for each of a multiprocessor's schedulers.
  int usual_threads() const { return std::min(most_threads, 128); }

  // A power of 2, and at least kWarpSize. 512 leaves each thread 128 of 65536 registers.
  int most_threads = 512;
  int64_t shared_bytes = 48 << 10;  // At least 8 for each thread, and 1 KiB.
  bool has_shuffles = true;
};

// The widest load or store.
inline constexpr int kVectorBytes = 16;

// Elements in memory of any kind.
class Array {
 public:
  Array(Val base, mlir::Type element) : base_(base), element_(element) {}
  Val Address(Val index) const;
  // A vector must start at a multiple of its lanes.
  Val Get(Val index, int lanes = 1) const;
  void Set(Val index, Val value) const;
  void RaiseAtomically(Val index, Val value) const;  // To the greater, as unsigned integers.

  // In shared memory and scratch memory, which hold values in their ComputeType.
  static int64_t ElementBytes(mlir::Type element);

 private:
  Val base_;
  mlir::Type element_;
};

class Block {
 public:
  // `shared` and `scratch` point to the kernel's shared memory and to the fusion's scratch memory.
  Block(Emitter& emitter, Val number, int threads, Val shared, Val scratch);

  Emitter& emitter() { return emitter_; }
  Code& code() { return emitter_.code(); }

  // All are i64. A phase's blocks are numbered from 0.
  Val number() const { return number_; }
  Val thread() const { return thread_; }
  Val thread_in_grid() const { return number_ * threads_ + thread_; }

  // Every thread of the block must reach these two. The second needs shuffles.
  void Barrier();
  // The scalar that the thread numbered `thread() ^ mask` has. `mask` is below kWarpSize.
  Val Exchange(Val value, int mask);

  // Ends a branch that whole blocks take, with one more barrier if it has any. Otherwise PoCL would
  // send all threads the way of the first at the branches after the last barrier.
  void Rejoin() {
    if (has_barrier_) Barrier();
  }

  // Tells ptxas not to spill registers for the sake of fitting more blocks on a multiprocessor.
  void KeepRegisters();

  Array SharedArray(mlir::Type element, int64_t count);
  Array ScratchArray(mlir::Type element, int64_t byte_offset);
  int64_t shared_bytes() const { return shared_bytes_; }

 private:
  Emitter& emitter_;
  Val number_;
  Val thread_;
  int threads_;
  Val shared_;
  Val scratch_;
  int64_t shared_bytes_ = 0;
  bool has_barrier_ = false;
};

// Work for a grid of blocks. `emit` refers to its nest, and must not outlive it.
struct Phase {
  int64_t blocks = 1;
  int threads = 0;  // A power of 2.
  std::function<void(Block&)> emit;
};

// How a nest runs. Each phase starts when the one before has finished.
using Schedule = std::vector<Phase>;

// Hands out a fusion's scratch memory.
class ScratchSpace {
 public:
  int64_t Take(int64_t bytes);  // Returns the offset.
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// Calls "llvm.nvvm.NAME". Literals become i32, and `result` is null if there is none. OpenCL's
// printer knows only the barrier and the indices of the thread and the block.
Val CallNvvm(Code& code, llvm::StringRef name, mlir::Type result, llvm::ArrayRef<Val> operands);

// The block's index in the whole grid, as an i64.
Val BlockIndex(Code& code);

// Takes the digits of a number that is below `limit`, least significant first. Division is several
// times as fast on 32 bits, which it uses when it can.
class Digits {
 public:
  Digits(Val number, int64_t limit) : rest_(number), limit_(limit) {}
  Val Take(int64_t base);
  Val rest() const { return rest_; }

  // Binds the variables from the last to the first. The last gets `lanes` points for each digit.
  void Bind(Emitter& emitter, llvm::ArrayRef<const Node*> variables, int lanes = 1);

 private:
  Val rest_;
  int64_t limit_;
};

// Runs `body` in each of the first `count` threads of a grid.
Phase EachThread(const Resources& resources, int64_t count,
                 std::function<void(Emitter&, Digits)> body);

// The lanes along `variable` that make the widest contiguous access behind `roots` or in `stores`
// kVectorBytes long. It is 1 if none is contiguous, or if vectors would take too many registers.
int UsefulLanes(llvm::ArrayRef<const Node*> roots, llvm::ArrayRef<Store> stores,
                const Node* variable);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_CODEGEN_GPU_BLOCK_H_
