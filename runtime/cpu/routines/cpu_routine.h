// The parts that the CPU's routines are built from.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/cpu/routines/matrix.h"
#include "runtime/device.h"

namespace gemmsmith {

// Looks up the generated functions that a plan names, and remembers if one was missing.
class Symbols {
 public:
  explicit Symbols(const absl::flat_hash_map<std::string, void*>& addresses)
      : addresses_(addresses) {}

  // Null for an empty name.
  template <typename Function>
  Function Get(const std::string& symbol) {
    if (const auto found = addresses_.find(symbol); found != addresses_.end()) {
      return reinterpret_cast<Function>(found->second);
    }
    if (!symbol.empty()) {
      status_ =
          absl::NotFoundError("the program lacks the kernel " + symbol + "; compile it again");
    }
    return nullptr;
  }

  const absl::Status& status() const { return status_; }

 private:
  const absl::flat_hash_map<std::string, void*>& addresses_;
  absl::Status status_;
};

// The first element of each of a problem's matrices.
using Pointers = absl::InlinedVector<char*, 12>;

int64_t BatchSize(const proto::BatchPlan& batch);

// The matrices of one item of the batch.
Pointers Locate(const proto::BatchPlan& batch, int64_t item, DeviceAddresses buffers);

struct Rectangle {
  int64_t row = 0;
  int64_t column = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

// A scalar function, such as a GEMM's epilogue, applied to parts of a matrix.
class ElementwiseFunction {
 public:
  ElementwiseFunction(const proto::ElementwisePlan& plan, Symbols& symbols);

  // Whether the plan had a function.
  explicit operator bool() const { return kernel_ != nullptr; }

  const std::vector<Matrix>& inputs() const { return inputs_; }

  // `in` and `out` point at the part's first element, and `inputs` at the whole matrices'.
  void Apply(const char* in, int64_t in_row_stride, char* out, int64_t out_row_stride,
             const Rectangle& part, char* const* inputs) const;

 private:
  ElementwiseKernel kernel_;
  std::vector<Matrix> inputs_;
  std::vector<int64_t> row_strides_;
};

// Runs `count` tasks on at most `threads` of the stream's threads, neighbours mostly on the same
// one. Tasks that run at the same time have different slots, which are below `threads`.
void RunTasks(Stream& stream, int threads, int64_t count,
              absl::FunctionRef<void(int64_t task, int slot)> run);

// The same, for tasks that may be run in parts: from `first` to `end` - 1.
void RunTasks(Stream& stream, int threads, int64_t count, const proto::TaskSplit& split,
              absl::FunctionRef<void(int64_t task, int first, int end, int slot)> run);

// Where a part starts, in a task that covers `extent` rows or columns.
inline int64_t PartStart(const proto::TaskSplit& split, int part, int64_t extent) {
  return std::min(extent, CeilDiv(split.units() * part, split.parts()) * split.unit());
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINE_H_
