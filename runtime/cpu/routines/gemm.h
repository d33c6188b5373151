// The CPU's GEMM routines. Each fails, saying why, if the algorithm cannot solve the problem.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/cpu_algorithm.pb.h"
#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateGeneratedGemm(
    const proto::GemmProblem& problem, const proto::GeneratedGemm& algorithm, const CpuInfo& cpu);

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateOneDnnGemm(const proto::GemmProblem& problem,
                                                             const proto::OneDnnGemm& algorithm,
                                                             const CpuInfo& cpu);

// Such as "oneDNN 2.6.3". Empty if the library is not installed.
std::string OneDnnDescription();

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_GEMM_H_
