// Spreads the tasks of runtime/cpu/eigh over threads.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_EIGH_ROUTINE_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_EIGH_ROUTINE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cpu_algorithm.pb.h"
#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

absl::StatusOr<std::unique_ptr<CpuRoutine>> CreateEigh(const proto::EighProblem& problem,
                                                       const proto::CpuEigh& algorithm,
                                                       const CpuInfo& cpu);

// The likeliest winner first.
std::vector<proto::CpuAlgorithm> EighCandidates(const proto::EighProblem& problem, int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_EIGH_ROUTINE_H_
