// Which algorithms are worth trying for a GEMM. A rough count of cycles ranks the tiles and
// packings, and the caches' sizes give each its blocks.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_SEARCH_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_SEARCH_H_

#include <cstdint>
#include <vector>

#include "compiler/backends/algorithm_family.h"
#include "runtime/cpu/cpu_info.h"

namespace gemmsmith {

// The cycles that outer-product tiles of this size take to cover a matrix, for `depth` steps.
double OuterProductCycles(int64_t rows, int64_t columns, int64_t depth, int64_t tile_rows,
                          int64_t tile_vectors, int64_t lanes);

struct EstimatedGemm {
  proto::GeneratedGemm algorithm;
  double cycles = 0;  // On one thread.
};

// One algorithm for each way to tile and pack the problem, the quickest first. Never empty.
std::vector<EstimatedGemm> RankGemms(const proto::GemmProblem& problem, const CpuInfo& cpu,
                                     int threads);

// Starts with the first of RankGemms.
Configurations GemmCandidates(const proto::GemmProblem& problem, const CpuInfo& cpu, int threads,
                              bool exhaustive);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_SEARCH_H_
