#include "runtime/cpu/routines/cpu_routine.h"

#include <atomic>

#include "runtime/cpu/cpu_stream.h"

namespace gemmsmith {
namespace {

// Claiming a task costs an atomic operation, so very many small ones are claimed in groups.
constexpr int64_t kMaxClaimsPerThread = 256;

}  // namespace

int64_t BatchSize(const proto::BatchPlan& batch) {
  int64_t size = 1;
  for (int64_t extent : batch.sizes()) size *= extent;
  return size;
}

Pointers Locate(const proto::BatchPlan& batch, int64_t item, DeviceAddresses buffers) {
  Pointers pointers;
  for (const DeviceAddress& buffer : buffers) pointers.push_back(buffer.pointer());
  const int64_t* step = batch.steps().data();
  for (int64_t size : batch.sizes()) {
    const int64_t index = item < size ? item : item % size;
    item = item < size ? 0 : item / size;
    for (char*& pointer : pointers) pointer += index * *step++;
  }
  return pointers;
}

ElementwiseFunction::ElementwiseFunction(const proto::ElementwisePlan& plan, Symbols& symbols)
    : kernel_(symbols.Get<ElementwiseKernel>(plan.kernel())),
      inputs_(plan.inputs().begin(), plan.inputs().end()) {
  for (const Matrix& input : inputs_) row_strides_.push_back(input.row_stride);
}

void ElementwiseFunction::Apply(const char* in, int64_t in_row_stride, char* out,
                                int64_t out_row_stride, const Rectangle& part,
                                char* const* inputs) const {
  absl::InlinedVector<const void*, 8> corners;
  for (const Matrix& input : inputs_) {
    corners.push_back(*inputs++ + input.Offset(part.row, part.column));
  }
  kernel_(in, in_row_stride, out, out_row_stride, part.rows, part.columns, corners.data(),
          row_strides_.data());
}

void RunTasks(Stream& stream, int threads, int64_t count, const proto::TaskSplit& split,
              absl::FunctionRef<void(int64_t task, int first, int end, int slot)> run) {
  ThreadPool& pool = CpuStream::PoolOf(stream);
  if (threads >= pool.size() && count <= threads * kMaxClaimsPerThread) {
    return pool.ParallelFor(count, split.parts(), run);
  }
  RunTasks(stream, threads, count,
           [&](int64_t task, int slot) { run(task, 0, split.parts(), slot); });
}

void RunTasks(Stream& stream, int threads, int64_t count,
              absl::FunctionRef<void(int64_t task, int slot)> run) {
  ThreadPool& pool = CpuStream::PoolOf(stream);
  if (threads == 1 || count == 1) {
    for (int64_t task = 0; task < count; ++task) run(task, 0);
    return;
  }
  const int64_t group = CeilDiv(count, threads * kMaxClaimsPerThread);
  const int64_t claims = CeilDiv(count, group);
  const auto run_claim = [&](int64_t claim, int slot) {
    const int64_t end = std::min(count, (claim + 1) * group);
    for (int64_t task = claim * group; task < end; ++task) run(task, slot);
  };
  if (threads >= pool.size()) return pool.ParallelFor(claims, run_claim);
  // Any of the pool's workers may come, so a slot cannot be a worker's number.
  std::atomic<int64_t> next = 0;
  pool.ParallelFor(threads, [&](int64_t slot, int /*worker*/) {
    for (int64_t claim = next++; claim < claims; claim = next++) {
      run_claim(claim, static_cast<int>(slot));
    }
  });
}

}  // namespace gemmsmith
