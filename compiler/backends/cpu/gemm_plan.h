// Plans one thread's loops around the tile kernels: their blocks, copies, prefetches and kernels.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"

namespace gemmsmith {

// The most rows that fit in the registers beside `vectors` vectors of columns, or for a
// dot-product tile beside that many columns.
int64_t MaxOuterProductRows(int64_t vectors, const CpuInfo& cpu);
int64_t MaxDotProductRows(int64_t columns, const CpuInfo& cpu);

// Panels of codes have this many vectors, for any number of rows. The tile needs no more: integer
// sums have no latency to hide, and 6x2 vectors are as good as 4x3 for widened codes.
inline constexpr int64_t kVectorsOfCodes = 2;

// The most panels of `vectors` vectors that a tile with so few rows can read side by side.
int64_t MaxPanelsInTile(int64_t rows, int64_t vectors, const CpuInfo& cpu);

absl::Status CheckOuterProductTile(int64_t rows, int64_t columns, ElementType accumulator,
                                   const CpuInfo& cpu);

// Both leave `transposed` and `threads` to the caller. To be planned, an algorithm must pass the
// check.
absl::Status CheckGemmLoops(const proto::GemmProblem& problem,
                            const proto::GeneratedGemm& algorithm, const CpuInfo& cpu);
proto::GemmLoopsPlan PlanGemmLoops(const proto::GemmProblem& problem,
                                   const proto::GeneratedGemm& algorithm, const CpuInfo& cpu,
                                   Microkernels& kernels);

// For summaries, such as "dot 4x3" and " packed A".
std::string DescribeTile(const proto::GeneratedGemm& gemm);
std::string DescribePacking(const proto::GeneratedGemm& gemm);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_PLAN_H_
