// Which GEMMs the CPU takes, and which tiles and packings can compute them.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_CHECKS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_CHECKS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "proto/algorithm.pb.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/element_type.h"

namespace gemmsmith {

// `name` is the matrix's, for the message.
absl::Status CheckFloat(absl::string_view name, const proto::MatrixLayout& layout);

// For a valid problem.
absl::Status CheckGemm(const proto::GemmProblem& p, const CpuInfo& cpu);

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

// Leaves `transposed` and `threads` to the caller.
absl::Status CheckGemmLoops(const proto::GemmProblem& problem,
                            const proto::GeneratedGemm& algorithm, const CpuInfo& cpu);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_GEMM_CHECKS_H_
