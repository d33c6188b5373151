// Plans one thread's loops around the tile kernels: their blocks, copies, prefetches and kernels.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_

#include <string>

#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"

namespace gemmsmith {

// Leaves `transposed` and `threads` to the caller. The algorithm must pass CheckGemmLoops.
proto::GemmLoopsPlan PlanGemmLoops(const proto::GemmProblem& problem,
                                   const proto::GeneratedGemm& algorithm, const CpuInfo& cpu,
                                   Microkernels& kernels);

// For summaries, such as "dot 4x3" and " packed A".
std::string DescribeTile(const proto::GeneratedGemm& gemm);
std::string DescribePacking(const proto::GeneratedGemm& gemm);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_
