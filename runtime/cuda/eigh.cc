#include "runtime/cuda/eigh.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/gemm_call.h"
#include "runtime/host_eigh.h"

namespace gemmsmith::cuda {
namespace {

using Method = proto::CudaEigh;

// Batches above about 32,000 have been refused, and sizes in bytes must fit 32 bits.
constexpr int64_t kLargestChunk = 16384;
constexpr int64_t kLargestChunkBytes = std::numeric_limits<int32_t>::max();

int64_t MatrixBytes(const proto::EighProblem& problem) {
  return problem.n() * problem.n() * ByteWidth(problem.type());
}

class SolverRoutine final : public Routine {
 public:
  SolverRoutine(const Context& context, const Solver& solver, const proto::CudaEighPlan& plan)
      : context_(context),
        solver_(solver),
        problem_(plan.problem()),
        method_(plan.algorithm().method()),
        peaks_offset_(plan.peaks_offset()) {}

  absl::Status FindKernels(const proto::CudaEighPlan& plan, const KernelLibrary& kernels) {
    for (const proto::KernelLaunch& launch : plan.before()) {
      GS_ASSIGN_OR_RETURN(before_.emplace_back(), kernels.Find(launch));
    }
    GS_ASSIGN_OR_RETURN(after_, kernels.Find(plan.after()));
    return absl::OkStatus();
  }

  bool recordable() const override { return false; }

  absl::Status Run(Stream& any, DeviceAddresses buffers, DeviceAddress workspace) const override {
    CudaStream& stream = CudaStream::From(any);
    const Context::Scope scope(context_);
    const int64_t n = problem_.n();
    const int64_t batch = problem_.batch();
    const std::array all = {buffers[0], buffers[1], buffers[2], workspace};
    char* scaled = workspace.pointer();
    char* values = buffers[2].pointer();
    int* failures = reinterpret_cast<int*>(scaled + peaks_offset_) + batch;

    GS_RETURN_IF_ERROR(stream.Fill(workspace + peaks_offset_, 0, 2 * batch * int64_t{sizeof(int)}));
    for (const auto& kernel : before_) GS_RETURN_IF_ERROR(kernel->Launch(stream, all));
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
    return after_->Launch(stream, all);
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
    // Some versions read it before they write it.
    GS_RETURN_IF_ERROR(stream.Fill(work, 0, static_cast<int64_t>(device_bytes)));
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
  int64_t peaks_offset_;
  std::vector<std::unique_ptr<Kernel>> before_;
  std::unique_ptr<Kernel> after_;
};

}  // namespace

absl::StatusOr<const Solver*> SolverFor(const Context& context, Method::Method method) {
  GS_ASSIGN_OR_RETURN(const Solver* solver, context.solver());
  if (method != Method::XSYEV_BATCHED || solver->cusolverDnXsyevBatched.exists()) return solver;
  return absl::FailedPreconditionError("cusolverDnXsyevBatched needs CUDA 12.6 Update 2");
}

absl::StatusOr<std::unique_ptr<Routine>> LoadEigh(const Context& context,
                                                  const proto::CudaEighPlan& plan,
                                                  const KernelLibrary& kernels) {
  if (plan.algorithm().method() == Method::HOST)
    return LoadHostEigh(plan.problem(), plan.algorithm().host_method());
  GS_ASSIGN_OR_RETURN(const Solver* solver, SolverFor(context, plan.algorithm().method()));
  auto routine = std::make_unique<SolverRoutine>(context, *solver, plan);
  GS_RETURN_IF_ERROR(routine->FindKernels(plan, kernels));
  return routine;
}

}  // namespace gemmsmith::cuda
