// GEMMs as generated register tiles under loops that block, pack and thread.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_GENERATED_GEMM_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_GENERATED_GEMM_H_

#include "compiler/backends/cpu/planning.h"

namespace gemmsmith {

// As AlgorithmFamily::Plan.
absl::StatusOr<proto::RoutinePlan> PlanGeneratedGemm(const proto::GemmProblem& problem,
                                                     const proto::GeneratedGemm& choice,
                                                     const CpuInfo& cpu, KernelSources& sources);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_GENERATED_GEMM_H_
