// The algorithms of the stand-in's cuBLASLt. They have different needs, so that a caller
// which ignores a capability, an alignment or a workspace is refused.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_LT_ALGORITHMS_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_LT_ALGORITHMS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/cuda_stand_in/gemm.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {

struct Capabilities {
  int32_t id;
  uint32_t alignment;  // Of every pointer, ld and stride, in bytes. 0 is the element's own.
  std::vector<uint32_t> tiles;
  std::vector<uint32_t> stages;
  bool splits_k;  // And can swizzle.
  bool general;   // It takes batches, epilogues, and a D that is not C.
  int32_t max_custom_option;
};

std::span<const Capabilities> AllCapabilities();

// cublasLtMatmulAlgo_t. The caller owns these bytes, and may copy and save them.
struct Algorithm {
  int32_t version;  // Of the library that made it.
  GemmTypes types;
  int32_t id;
  uint32_t tile;
  int32_t split_k;
  uint32_t reduction_scheme;
  uint32_t swizzle;
  uint32_t custom_option;
  uint32_t stages;
  uint16_t inner_shape;
  uint16_t cluster_shape;
  uint32_t unused;
};
static_assert(sizeof(Algorithm) == 64);

// cublasLtMatmulHeuristicResult_t.
struct HeuristicResult {
  Algorithm algorithm;
  size_t workspace_bytes;
  int state;
  float waves;
  std::array<int, 4> reserved;
};
static_assert(sizeof(HeuristicResult) == 96);

// Null unless this version of the library made `algorithm`.
const Capabilities* CapabilitiesOf(const Algorithm& algorithm);

Algorithm DefaultAlgorithm(int32_t id, const GemmTypes& types);

// What the algorithm needs of A, B, C or D, whose elements are of `type`.
uint32_t AlignmentFor(const Capabilities& capabilities, int type);

// Declines an algorithm that cannot run the problem, whatever its pointers.
Outcome CheckAlgorithm(const Algorithm& algorithm, const Gemm& gemm);

uint64_t WorkspaceBytes(const Algorithm& algorithm, const Gemm& gemm);

struct Preferences {
  uint64_t workspace_bytes;
  uint32_t reduction_mask;
  std::array<uint32_t, 4> alignments;  // Of A, B, C and D.
};

// Best first. It takes the caller's word on alignment, and rounds partial sums where it may.
std::vector<Algorithm> Heuristic(const Gemm& gemm, const Preferences& preferences);

// Checks what depends on the pointers, and sets how `gemm` sums and what workspace it uses.
Outcome ApplyAlgorithm(const Algorithm& algorithm, uint64_t workspace_bytes, Gemm& gemm);

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_LT_ALGORITHMS_H_
