// Batched eigendecomposition of symmetric matrices on the host.

#ifndef GEMMSMITH_RUNTIME_CPU_EIGH_EIGH_H_
#define GEMMSMITH_RUNTIME_CPU_EIGH_EIGH_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/problem.pb.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/eigh/slice.h"

namespace gemmsmith {

// The LAPACK that "lapack" calls, such as "LAPACK 3.11.0". Empty if none is installed.
std::string LapackDescription();

// One method made ready for one problem. The work comes as independent tasks, which the caller
// spreads over its threads. A matrix's results do not depend on how it does so.
class EighSolver {
 public:
  struct Buffers {
    const void* matrices;
    void* vectors;
    void* values;
  };

  // `method` is "closed_form", "jacobi", "batched_ql", "ql" or "lapack". Fails if that cannot solve
  // the problem on this machine. It uses vectors of `vector_bytes`, or the host's if those are
  // narrower.
  static absl::StatusOr<EighSolver> Create(const proto::EighProblem& problem,
                                           absl::string_view method,
                                           int vector_bytes = HostCpu().vector_bytes);

  int vector_bytes() const { return vector_bytes_; }
  int64_t tasks() const { return tasks_; }
  int64_t matrices_per_task() const { return matrices_per_task_; }

  // The scratch memory that each concurrent call of Run needs. A multiple of 64.
  int64_t scratch_bytes() const { return scratch_bytes_; }

  // Does the tasks in [begin, end) on this thread. `scratch` is aligned to 64 bytes. A matrix with
  // a NaN or an infinity in the triangle that is read gets NaN for all of its results.
  void Run(const Buffers& buffers, int64_t begin, int64_t end, void* scratch) const;

  // For `threads` to share the tasks, in so many pieces. RunPiece runs one of them.
  int64_t Pieces(int threads) const;
  void RunPiece(const Buffers& buffers, int64_t piece, int64_t pieces, void* scratch) const {
    Run(buffers, tasks_ * piece / pieces, tasks_ * (piece + 1) / pieces, scratch);
  }

 private:
  using Function = void (*)(const EighSlice&);

  EighSolver() = default;

  proto::EighProblem problem_;
  Function function_ = nullptr;
  int64_t matrices_per_task_ = 1;
  int vector_bytes_ = 0;
  int64_t tasks_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_EIGH_EIGH_H_
