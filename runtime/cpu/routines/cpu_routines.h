// The CPU's algorithms for GEMM, attention and eigh: which there are, and how to make one ready.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINES_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINES_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/algorithm.pb.h"
#include "proto/cpu_kernel.pb.h"
#include "proto/problem.pb.h"
#include "runtime/cpu/routines/cpu_info.h"
#include "runtime/cpu/routines/kernel_source.h"
#include "runtime/device.h"
#include "runtime/target.h"

namespace gemmsmith {

// All methods are thread-safe.
class CpuRoutines final : public Target {
 public:
  // `threads` is the most that a new algorithm uses. One made for more threads stays valid.
  explicit CpuRoutines(int threads, CpuInfo cpu = HostCpu());

  // The first call opens the optional libraries, to learn their versions.
  const proto::TargetDescription& description() const override;

  absl::Status Accepts(const proto::Problem& problem) const override;
  proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const override;
  absl::StatusOr<MemoryPlan> Plan(const proto::Problem& problem,
                                  const proto::Algorithm& algorithm) const override;
  std::string Summarize(const proto::Algorithm& algorithm) const override;

  const CpuInfo& cpu() const { return cpu_; }

  // As Device::Candidates.
  absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                           bool exhaustive) const;

  // The specs that Prepare will ask its source for.
  absl::StatusOr<std::vector<proto::CpuKernelSpec>> RequiredKernels(
      const proto::Problem& problem, const proto::Algorithm& algorithm) const;

  // The routine runs on a CpuStream, and must not outlive `kernels`.
  absl::StatusOr<std::unique_ptr<Routine>> Prepare(const proto::Problem& problem,
                                                   const proto::Algorithm& algorithm,
                                                   KernelSource& kernels) const;

 private:
  int threads_;
  CpuInfo cpu_;
  mutable std::once_flag described_;
  mutable proto::TargetDescription description_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_CPU_ROUTINES_H_
