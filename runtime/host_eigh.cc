#include "runtime/host_eigh.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/status_macros.h"
#include "runtime/cpu/eigh/eigh.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/element_type.h"
#include "runtime/host.h"

namespace gemmsmith {
namespace {

class HostRoutine final : public Routine {
 public:
  HostRoutine(const proto::EighProblem& problem, EighSolver solver)
      : matrix_bytes_(problem.batch() * problem.n() * problem.n() * ByteWidth(problem.type())),
        value_bytes_(matrix_bytes_ / problem.n()),
        solver_(std::move(solver)),
        pool_(ThreadPool::Shared(AvailableCores())) {}

  bool recordable() const override { return false; }

  absl::Status Run(Stream& stream, DeviceAddresses buffers,
                   DeviceAddress /*workspace*/) const override {
    GS_ASSIGN_OR_RETURN(const auto matrices, AllocateHostMemory(matrix_bytes_));
    GS_ASSIGN_OR_RETURN(const auto vectors, AllocateHostMemory(matrix_bytes_));
    GS_ASSIGN_OR_RETURN(const auto values, AllocateHostMemory(value_bytes_));
    const int64_t share = solver_.scratch_bytes();
    GS_ASSIGN_OR_RETURN(const auto scratch, AllocateHostMemory(share * pool_->size()));
    GS_RETURN_IF_ERROR(stream.Download(matrices.get(), buffers[0], matrix_bytes_));
    const int64_t pieces = solver_.Pieces(pool_->size());
    pool_->ParallelFor(pieces, [&](int64_t piece, int worker) {
      solver_.RunPiece({matrices.get(), vectors.get(), values.get()}, piece, pieces,
                       static_cast<std::byte*>(scratch.get()) + worker * share);
    });
    GS_RETURN_IF_ERROR(stream.Upload(buffers[1], vectors.get(), matrix_bytes_));
    return stream.Upload(buffers[2], values.get(), value_bytes_);
  }

 private:
  int64_t matrix_bytes_;
  int64_t value_bytes_;
  EighSolver solver_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> LoadHostEigh(const proto::EighProblem& problem,
                                                      const std::string& method) {
  GS_ASSIGN_OR_RETURN(EighSolver solver, EighSolver::Create(problem, method));
  return std::make_unique<HostRoutine>(problem, std::move(solver));
}

}  // namespace gemmsmith
