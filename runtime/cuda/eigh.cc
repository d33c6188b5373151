#include "runtime/cuda/eigh.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/eigh/eigh.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/gemm_call.h"
#include "runtime/host.h"
#include "runtime/status_macros.h"

namespace gemmsmith::cuda {
namespace {

using Method = proto::CudaEigh;

// Up to here one block solves a matrix by Jacobi rotations; beyond, the routine is far slower.
constexpr int64_t kLargestQuickJacobi = 32;

// Batches above about 32,000 have been refused, and sizes in bytes must fit 32 bits.
constexpr int64_t kLargestChunk = 16384;
constexpr int64_t kLargestChunkBytes = std::numeric_limits<int32_t>::max();

// One call for each of more matrices than this cannot win, and would take long to time.
constexpr int64_t kMostSingleSolves = 256;

int64_t MatrixBytes(const proto::EighProblem& problem) {
  return problem.n() * problem.n() * ByteWidth(problem.type());
}

// The workspace holds the scaled matrices, and then two words for each: its peak and its `info`.
int64_t ScaledBytes(const proto::EighProblem& problem) {
  const int64_t bytes = problem.batch() * MatrixBytes(problem);
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

Method Named(Method::Method method, const std::string& host_method = "") {
  Method algorithm;
  algorithm.set_method(method);
  algorithm.set_host_method(host_method);
  return algorithm;
}

// cuSOLVER overwrites its input, and its behaviour on NaN and near overflow is not documented. So
// it works on a scaled and finite copy, and failures become NaN without a visit to the host.
class SolverRoutine final : public Routine {
 public:
  SolverRoutine(const Context& context, const Solver& solver, proto::EighProblem problem,
                Method::Method method)
      : context_(context), solver_(solver), problem_(std::move(problem)), method_(method) {}

  absl::Status FindKernels() {
    const auto find = [&](const char* step) {
      return context_.SupportKernel(
          absl::StrCat("eigh_", step, "_", ElementTypeName(problem_.type())));
    };
    GS_ASSIGN_OR_RETURN(measure_, find("measure"));
    GS_ASSIGN_OR_RETURN(scale_, find("scale"));
    GS_ASSIGN_OR_RETURN(finish_, find("finish"));
    return absl::OkStatus();
  }

  bool capturable() const override { return false; }

  absl::Status Run(Stream& any, std::span<void* const> buffers, void* workspace) const override {
    CudaStream& stream = CudaStream::From(any);
    const Context::Scope scope(context_);
    const int64_t n = problem_.n();
    const int64_t batch = problem_.batch();
    const int64_t count = batch * n * n;
    const int64_t lower = problem_.lower() ? 1 : 0;
    auto* scaled = static_cast<std::byte*>(workspace);
    auto* values = static_cast<std::byte*>(buffers[2]);
    int* peaks = reinterpret_cast<int*>(scaled + ScaledBytes(problem_));
    int* failures = peaks + batch;

    GS_RETURN_IF_ERROR(stream.Fill(peaks, 0, 2 * batch * int64_t{sizeof(int)}));
    GS_RETURN_IF_ERROR(stream.LaunchThreads(measure_, count, count, n, lower, buffers[0], peaks));
    GS_RETURN_IF_ERROR(
        stream.LaunchThreads(scale_, count, count, n, lower, buffers[0], peaks, scaled));
    int64_t chunk = method_ == Method::SYEVD
                        ? 1
                        : std::clamp<int64_t>(kLargestChunkBytes / MatrixBytes(problem_), 1,
                                              std::min(batch, kLargestChunk));
    for (int64_t first = 0; first < batch;) {
      const Chunk piece = {scaled + first * MatrixBytes(problem_),
                           values + first * n * ByteWidth(problem_.type()), failures + first,
                           static_cast<int>(std::min(chunk, batch - first))};
      const absl::Status status = Solve(stream, piece);
      if (absl::IsInvalidArgument(status) && piece.count > 1) {
        chunk = piece.count / 2;
        continue;
      }
      GS_RETURN_IF_ERROR(status);
      first += piece.count;
    }
    return stream.LaunchThreads(finish_, count, count, n, scaled, peaks, failures, buffers[1],
                                values);
  }

 private:
  struct Chunk {
    void* matrices;
    void* values;
    int* failures;
    int count;
  };

  bool single() const { return problem_.type() == proto::F32; }
  int size() const { return static_cast<int>(problem_.n()); }

  absl::Status Solve(CudaStream& stream, const Chunk& chunk) const {
    GS_ASSIGN_OR_RETURN(Handle handle, stream.SolverHandle());
    if (method_ == Method::SYEVJ_BATCHED) return Jacobi(stream, handle, chunk);
    if (method_ == Method::XSYEV_BATCHED) return Batched(stream, handle, chunk);
    return DivideAndConquer(stream, handle, chunk);
  }

  absl::Status Jacobi(CudaStream& stream, Handle handle, const Chunk& chunk) const {
    const auto& measure = single() ? solver_.cusolverDnSsyevjBatched_bufferSize
                                   : solver_.cusolverDnDsyevjBatched_bufferSize;
    const auto& solve =
        single() ? solver_.cusolverDnSsyevjBatched : solver_.cusolverDnDsyevjBatched;
    GS_ASSIGN_OR_RETURN(const Owned settings, context_.Make(solver_.cusolverDnDestroySyevjInfo,
                                                            solver_.cusolverDnCreateSyevjInfo));
    int elements = 0;
    GS_RETURN_IF_ERROR(measure(handle, kWithEigenvectors, kFillLower, size(), chunk.matrices,
                               size(), chunk.values, &elements, settings.get(), chunk.count));
    if (elements < 0) return absl::InvalidArgumentError("cuSOLVER's workspace size overflows");
    GS_ASSIGN_OR_RETURN(void* work, stream.Scratch(elements * ByteWidth(problem_.type())));
    return solve(handle, kWithEigenvectors, kFillLower, size(), chunk.matrices, size(),
                 chunk.values, work, elements, chunk.failures, settings.get(), chunk.count);
  }

  absl::Status Batched(CudaStream& stream, Handle handle, const Chunk& chunk) const {
    GS_ASSIGN_OR_RETURN(const Owned settings, context_.Make(solver_.cusolverDnDestroyParams,
                                                            solver_.cusolverDnCreateParams));
    const int type = DataTypeOf(problem_.type());
    size_t device_bytes = 0;
    size_t host_bytes = 0;
    GS_RETURN_IF_ERROR(solver_.cusolverDnXsyevBatched_bufferSize(
        handle, settings.get(), kWithEigenvectors, kFillLower, size(), type, chunk.matrices, size(),
        type, chunk.values, type, &device_bytes, &host_bytes, chunk.count));
    GS_ASSIGN_OR_RETURN(void* work, stream.Scratch(static_cast<int64_t>(device_bytes)));
    std::vector<std::byte> host_work(host_bytes);
    absl::Status status = solver_.cusolverDnXsyevBatched(
        handle, settings.get(), kWithEigenvectors, kFillLower, size(), type, chunk.matrices, size(),
        type, chunk.values, type, work, device_bytes, host_work.data(), host_bytes, chunk.failures,
        chunk.count);
    // The host's share of the workspace must outlast the work.
    if (host_bytes > 0) status.Update(stream.Synchronize());
    return status;
  }

  absl::Status DivideAndConquer(CudaStream& stream, Handle handle, const Chunk& chunk) const {
    const auto& measure =
        single() ? solver_.cusolverDnSsyevd_bufferSize : solver_.cusolverDnDsyevd_bufferSize;
    const auto& solve = single() ? solver_.cusolverDnSsyevd : solver_.cusolverDnDsyevd;
    int elements = 0;
    GS_RETURN_IF_ERROR(measure(handle, kWithEigenvectors, kFillLower, size(), chunk.matrices,
                               size(), chunk.values, &elements));
    if (elements < 0) return absl::InvalidArgumentError("cuSOLVER's workspace size overflows");
    GS_ASSIGN_OR_RETURN(void* work, stream.Scratch(elements * ByteWidth(problem_.type())));
    return solve(handle, kWithEigenvectors, kFillLower, size(), chunk.matrices, size(),
                 chunk.values, work, elements, chunk.failures);
  }

  const Context& context_;
  const Solver& solver_;
  proto::EighProblem problem_;
  Method::Method method_;
  Handle measure_ = nullptr;
  Handle scale_ = nullptr;
  Handle finish_ = nullptr;
};

class HostRoutine final : public Routine {
 public:
  HostRoutine(const proto::EighProblem& problem, EighSolver solver)
      : matrix_bytes_(problem.batch() * MatrixBytes(problem)),
        value_bytes_(matrix_bytes_ / problem.n()),
        solver_(std::move(solver)),
        pool_(ThreadPool::Shared(AvailableCores())) {}

  bool capturable() const override { return false; }

  absl::Status Run(Stream& stream, std::span<void* const> buffers,
                   void* /*workspace*/) const override {
    GS_ASSIGN_OR_RETURN(const auto matrices, AllocateHostMemory(matrix_bytes_));
    GS_ASSIGN_OR_RETURN(const auto vectors, AllocateHostMemory(matrix_bytes_));
    GS_ASSIGN_OR_RETURN(const auto values, AllocateHostMemory(value_bytes_));
    const int64_t share = solver_.scratch_bytes();
    GS_ASSIGN_OR_RETURN(const auto scratch, AllocateHostMemory(share * pool_->size()));
    GS_RETURN_IF_ERROR(stream.Download(matrices.get(), buffers[0], matrix_bytes_));
    const int64_t tasks = solver_.tasks();
    const int64_t pieces = std::min<int64_t>(tasks, kPiecesPerThread * pool_->size());
    pool_->ParallelFor(pieces, [&](int64_t piece, int worker) {
      solver_.Run({matrices.get(), vectors.get(), values.get()}, tasks * piece / pieces,
                  tasks * (piece + 1) / pieces,
                  static_cast<std::byte*>(scratch.get()) + worker * share);
    });
    GS_RETURN_IF_ERROR(stream.Upload(buffers[1], vectors.get(), matrix_bytes_));
    return stream.Upload(buffers[2], values.get(), value_bytes_);
  }

 private:
  static constexpr int64_t kPiecesPerThread = 4;

  int64_t matrix_bytes_;
  int64_t value_bytes_;
  EighSolver solver_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

Method DefaultEigh(const proto::EighProblem& problem) {
  return Named(problem.n() <= kLargestQuickJacobi ? Method::SYEVJ_BATCHED : Method::SYEVD);
}

absl::StatusOr<int64_t> PlanEigh(const Context* context, const proto::EighProblem& problem,
                                 const Method& algorithm) {
  if (problem.type() != proto::F32 && problem.type() != proto::F64) {
    return absl::InvalidArgumentError("eigh takes only f32 and f64");
  }
  const Method::Method method = algorithm.method();
  if (method == Method::HOST) {
    GS_RETURN_IF_ERROR(EighSolver::Create(problem, algorithm.host_method()).status());
    return 0;
  }
  if (method != Method::SYEVJ_BATCHED && method != Method::XSYEV_BATCHED &&
      method != Method::SYEVD) {
    return absl::InvalidArgumentError("the algorithm is not one for eigh");
  }
  if (context != nullptr) {
    GS_ASSIGN_OR_RETURN(const Solver* solver, context->solver());
    if (method == Method::XSYEV_BATCHED && !solver->cusolverDnXsyevBatched.exists()) {
      return absl::FailedPreconditionError("cusolverDnXsyevBatched needs CUDA 12.6 Update 2");
    }
  }
  return ScaledBytes(problem) + 2 * problem.batch() * int64_t{sizeof(int)};
}

std::vector<Method> EighCandidates(const Context& context, const proto::EighProblem& problem,
                                   bool exhaustive) {
  std::vector<Method> candidates = {DefaultEigh(problem), Named(Method::XSYEV_BATCHED)};
  std::vector<std::string> host_methods = EighMethods(problem);
  if (!exhaustive && host_methods.size() > 2) host_methods.resize(2);
  for (const std::string& name : host_methods) candidates.push_back(Named(Method::HOST, name));
  if (candidates.front().method() == Method::SYEVD) {
    if (exhaustive || problem.n() <= 8 * kLargestQuickJacobi) {
      candidates.push_back(Named(Method::SYEVJ_BATCHED));
    }
  } else if (problem.batch() <= kMostSingleSolves) {
    candidates.push_back(Named(Method::SYEVD));
  }
  std::erase_if(candidates, [&](const Method& m) { return !PlanEigh(&context, problem, m).ok(); });
  return candidates;
}

absl::StatusOr<std::unique_ptr<Routine>> PrepareEigh(const Context& context,
                                                     const proto::EighProblem& problem,
                                                     const Method& algorithm) {
  if (algorithm.method() == Method::HOST) {
    GS_ASSIGN_OR_RETURN(EighSolver solver, EighSolver::Create(problem, algorithm.host_method()));
    return std::make_unique<HostRoutine>(problem, std::move(solver));
  }
  GS_ASSIGN_OR_RETURN(const Solver* solver, context.solver());
  auto routine = std::make_unique<SolverRoutine>(context, *solver, problem, algorithm.method());
  GS_RETURN_IF_ERROR(routine->FindKernels());
  return routine;
}

std::string SummarizeEigh(const Method& algorithm) {
  switch (algorithm.method()) {
    case Method::SYEVJ_BATCHED:
      return "cuSOLVER syevjBatched";
    case Method::XSYEV_BATCHED:
      return "cuSOLVER XsyevBatched";
    case Method::SYEVD:
      return "cuSOLVER syevd";
    case Method::HOST:
      return absl::StrCat("CPU ", algorithm.host_method(), ", with transfers");
    default:
      return "unknown eigh method";
  }
}

}  // namespace gemmsmith::cuda
