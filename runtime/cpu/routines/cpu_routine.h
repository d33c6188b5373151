// The parts that the CPU's routines are built from.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/cpu_kernel.pb.h"
#include "proto/problem.pb.h"
#include "runtime/cpu/routines/kernel_source.h"
#include "runtime/cpu/routines/matrix.h"
#include "runtime/device.h"

namespace gemmsmith {

// The generated functions of one routine. They are listed first, and all resolved at once.
class KernelTable {
 public:
  explicit KernelTable(int vector_bytes) : vector_bytes_(vector_bytes) {}

  int64_t Lanes(ElementType type) const { return vector_bytes_ / ByteWidth(type); }

  // Each returns an index for Get.
  int Add(const proto::TileKernelSpec& tile);
  int Add(const proto::SoftmaxKernelSpec& softmax);
  int Add(const proto::PanelKernelSpec& panel);
  int Add(const proto::ScalarFunction& elementwise);

  const std::vector<proto::CpuKernelSpec>& specs() const { return specs_; }
  absl::Status Resolve(KernelSource& source);

  template <typename Function>
  Function Get(int index) const {
    return reinterpret_cast<Function>(addresses_[index]);
  }

 private:
  int Add(proto::CpuKernelSpec spec);

  int vector_bytes_;
  std::vector<proto::CpuKernelSpec> specs_;
  std::vector<void*> addresses_;
};

// Making one is cheap and generates no code. It can run once its kernels are resolved.
class CpuRoutine : public Routine {
 public:
  CpuRoutine(const CpuRoutine&) = delete;
  CpuRoutine& operator=(const CpuRoutine&) = delete;

  KernelTable& kernels() { return kernels_; }
  const MemoryPlan& memory() const { return memory_; }

 protected:
  explicit CpuRoutine(const CpuInfo& cpu) : kernels_(cpu.vector_bytes) {}

  KernelTable kernels_;
  MemoryPlan memory_;
};

// Lays out one thread's scratch memory.
class ScratchLayout {
 public:
  // Returns the offset of the new part, which starts on a cache line.
  int64_t Reserve(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += RoundUp(bytes, kCacheLineBytes);
    return offset;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// The first element of each of a problem's matrices.
using Pointers = absl::InlinedVector<char*, 12>;

// Finds the matrices of one item of a batch.
class BatchIndex {
 public:
  BatchIndex() = default;
  BatchIndex(std::span<const int64_t> sizes, std::span<const proto::MatrixLayout* const> layouts);

  int64_t size() const { return size_; }
  Pointers Locate(int64_t item, std::span<void* const> buffers) const;

 private:
  int64_t size_ = 1;
  std::vector<int64_t> sizes_;  // Innermost first.
  std::vector<int64_t> steps_;  // Bytes, for each dimension and within it each matrix.
};

// The layouts of the operands and then the result, in the order of the buffers.
std::vector<const proto::MatrixLayout*> LayoutsOf(const proto::GemmProblem& problem);
std::vector<const proto::MatrixLayout*> LayoutsOf(const proto::AttentionProblem& problem);

template <typename Problem>
BatchIndex BatchIndexOf(const Problem& problem) {
  return {{problem.batch().data(), static_cast<size_t>(problem.batch_size())}, LayoutsOf(problem)};
}

template <typename Problem>
int64_t BatchSize(const Problem& problem) {
  int64_t size = 1;
  for (int64_t extent : problem.batch()) size *= extent;
  return size;
}

ElementType AccumulatorType(const proto::GemmProblem& problem);
ElementType AccumulatorType(const proto::AttentionProblem& problem);

// The same problem as D^T = B^T.A^T. Its first two operands have changed places.
proto::GemmProblem Transposed(proto::GemmProblem problem);

struct Rectangle {
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// A GEMM's epilogue, applied to parts of the matrix that it computes.
class Epilogue {
 public:
  Epilogue(const proto::ScalarFunction& function, KernelTable& kernels);

  // `in` and `out` point at the part's first element, and `inputs` at the whole matrices'.
  void Apply(const char* in, int64_t in_row_stride, char* out, int64_t out_row_stride,
             const Rectangle& part, char* const* inputs) const;

 private:
  const KernelTable* kernels_;
  int kernel_;
  std::vector<Matrix> inputs_;
  std::vector<int64_t> row_strides_;
};

// Fails unless `threads` is a number that an algorithm may name.
absl::Status CheckThreads(int threads);

// Runs `count` tasks on at most `threads` of the stream's threads, neighbours mostly on the same
// one. Tasks that run at the same time have different slots, which are below `threads`.
void RunTasks(Stream& stream, int threads, int64_t count,
              absl::FunctionRef<void(int64_t task, int slot)> run);

// How a task may be cut, so that the threads can share the last ones out evenly.
class Cuts {
 public:
  Cuts() = default;

  // For tasks that cover up to `extent` rows or columns, each of which takes `products`
  // multiply-adds. Cuts fall on multiples of `unit`.
  Cuts(int64_t extent, int64_t unit, int64_t products);

  int parts() const { return parts_; }

  // Where a part starts, in a task that covers `extent`.
  int64_t Start(int part, int64_t extent) const {
    return std::min(extent, CeilDiv(units_ * part, parts_) * unit_);
  }

 private:
  int parts_ = 1;
  int64_t units_ = 1;
  int64_t unit_ = std::numeric_limits<int64_t>::max();
};

// The same, for tasks that may be run in parts: from `first` to `end` - 1.
void RunTasks(Stream& stream, int threads, int64_t count, const Cuts& cuts,
              absl::FunctionRef<void(int64_t task, int first, int end, int slot)> run);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_
