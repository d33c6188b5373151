#include "runtime/cpu/routines/cpu_routine.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/cpu/cpu_stream.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

constexpr int kMaxThreads = 4096;

// Claiming a task costs an atomic operation, so very many small ones are claimed in groups.
constexpr int64_t kMaxClaimsPerThread = 256;

// A part lasts a few microseconds at least, and the last task is halved at most three times.
constexpr double kLeastProductsInPart = 1 << 17;
constexpr int64_t kMostParts = 8;

void Transpose(proto::MatrixLayout* layout) {
  const int64_t row_stride = layout->row_stride();
  layout->set_row_stride(layout->column_stride());
  layout->set_column_stride(row_stride);
}

ElementType AccumulatorFor(std::initializer_list<ElementType> types) {
  return std::ranges::count(types, proto::F64) > 0 ? proto::F64 : proto::F32;
}

}  // namespace

int KernelTable::Add(const proto::TileKernelSpec& tile) {
  proto::CpuKernelSpec spec;
  *spec.mutable_tile() = tile;
  return Add(std::move(spec));
}

int KernelTable::Add(const proto::SoftmaxKernelSpec& softmax) {
  proto::CpuKernelSpec spec;
  *spec.mutable_softmax() = softmax;
  return Add(std::move(spec));
}

int KernelTable::Add(const proto::PanelKernelSpec& panel) {
  proto::CpuKernelSpec spec;
  *spec.mutable_panel() = panel;
  return Add(std::move(spec));
}

int KernelTable::Add(const proto::ScalarFunction& elementwise) {
  proto::CpuKernelSpec spec;
  spec.mutable_elementwise()->set_mlir(elementwise.mlir());
  for (const proto::MatrixLayout& input : elementwise.inputs()) {
    *spec.mutable_elementwise()->add_inputs() =
        Matrix(input.type(), /*row_stride=*/0, input.column_stride()).ToProto();
  }
  return Add(std::move(spec));
}

int KernelTable::Add(proto::CpuKernelSpec spec) {
  spec.set_vector_bytes(vector_bytes_);
  specs_.push_back(std::move(spec));
  return static_cast<int>(specs_.size()) - 1;
}

absl::Status KernelTable::Resolve(KernelSource& source) {
  if (specs_.empty()) return absl::OkStatus();
  GS_ASSIGN_OR_RETURN(addresses_, source.Get(specs_));
  return absl::OkStatus();
}

BatchIndex::BatchIndex(std::span<const int64_t> sizes,
                       std::span<const proto::MatrixLayout* const> layouts) {
  for (int i = static_cast<int>(sizes.size()) - 1; i >= 0; --i) {
    size_ *= sizes[i];
    sizes_.push_back(sizes[i]);
    for (const proto::MatrixLayout* layout : layouts) {
      steps_.push_back(layout->batch_strides(i) * ByteWidth(layout->type()));
    }
  }
}

Pointers BatchIndex::Locate(int64_t item, std::span<void* const> buffers) const {
  Pointers pointers;
  for (void* buffer : buffers) pointers.push_back(static_cast<char*>(buffer));
  const int64_t* step = steps_.data();
  for (int64_t size : sizes_) {
    const int64_t index = item < size ? item : item % size;
    item = item < size ? 0 : item / size;
    for (char*& pointer : pointers) pointer += index * *step++;
  }
  return pointers;
}

std::vector<const proto::MatrixLayout*> LayoutsOf(const proto::GemmProblem& problem) {
  std::vector<const proto::MatrixLayout*> layouts = {&problem.a(), &problem.b()};
  if (problem.has_c()) layouts.push_back(&problem.c());
  if (problem.has_bias()) layouts.push_back(&problem.bias());
  for (const proto::MatrixLayout& input : problem.epilogue().inputs()) layouts.push_back(&input);
  layouts.push_back(&problem.d());
  return layouts;
}

std::vector<const proto::MatrixLayout*> LayoutsOf(const proto::AttentionProblem& problem) {
  std::vector<const proto::MatrixLayout*> layouts = {&problem.q(), &problem.k(), &problem.v()};
  if (problem.has_key_limit()) layouts.push_back(&problem.key_limit());
  for (const proto::MatrixLayout& input : problem.score().inputs()) layouts.push_back(&input);
  layouts.push_back(&problem.o());
  return layouts;
}

ElementType AccumulatorType(const proto::GemmProblem& problem) {
  return AccumulatorFor({problem.a().type(), problem.b().type(), problem.d().type()});
}

ElementType AccumulatorType(const proto::AttentionProblem& problem) {
  return AccumulatorFor(
      {problem.q().type(), problem.k().type(), problem.v().type(), problem.o().type()});
}

proto::GemmProblem Transposed(proto::GemmProblem problem) {
  const int64_t m = problem.m();
  problem.set_m(problem.n());
  problem.set_n(m);
  problem.mutable_a()->Swap(problem.mutable_b());
  for (auto* layout : {problem.mutable_a(), problem.mutable_b(), problem.mutable_d()}) {
    Transpose(layout);
  }
  if (problem.has_c()) Transpose(problem.mutable_c());
  if (problem.has_bias()) Transpose(problem.mutable_bias());
  if (problem.has_epilogue()) {
    for (auto& input : *problem.mutable_epilogue()->mutable_inputs()) Transpose(&input);
  }
  return problem;
}

Epilogue::Epilogue(const proto::ScalarFunction& function, KernelTable& kernels)
    : kernels_(&kernels), kernel_(kernels.Add(function)) {
  for (const proto::MatrixLayout& input : function.inputs()) {
    inputs_.emplace_back(input);
    row_strides_.push_back(input.row_stride());
  }
}

void Epilogue::Apply(const char* in, int64_t in_row_stride, char* out, int64_t out_row_stride,
                     const Rectangle& part, char* const* inputs) const {
  absl::InlinedVector<const void*, 8> corners;
  for (const Matrix& input : inputs_) {
    corners.push_back(*inputs++ + input.Offset(part.row, part.column));
  }
  kernels_->Get<ElementwiseKernel>(kernel_)(in, in_row_stride, out, out_row_stride, part.rows,
                                            part.columns, corners.data(), row_strides_.data());
}

absl::Status CheckThreads(int threads) {
  if (threads >= 1 && threads <= kMaxThreads) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the algorithm asks for %d threads, but may use 1 to %d", threads, kMaxThreads));
}

Cuts::Cuts(int64_t extent, int64_t unit, int64_t products)
    : units_(CeilDiv(extent, unit)), unit_(unit) {
  const double worthwhile =
      static_cast<double>(extent) * static_cast<double>(products) / kLeastProductsInPart;
  const auto most = static_cast<double>(std::min(units_, kMostParts));
  parts_ = static_cast<int>(std::clamp(worthwhile, 1.0, most));
}

void RunTasks(Stream& stream, int threads, int64_t count, const Cuts& cuts,
              absl::FunctionRef<void(int64_t task, int first, int end, int slot)> run) {
  ThreadPool& pool = CpuStream::PoolOf(stream);
  if (threads >= pool.size() && count <= threads * kMaxClaimsPerThread) {
    return pool.ParallelFor(count, cuts.parts(), run);
  }
  RunTasks(stream, threads, count,
           [&](int64_t task, int slot) { run(task, 0, cuts.parts(), slot); });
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
