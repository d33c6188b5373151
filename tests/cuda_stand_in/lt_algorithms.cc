#include "tests/cuda_stand_in/lt_algorithms.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "tests/cuda_stand_in/abi.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

constexpr int32_t kPlain = 0;
constexpr int32_t kTiled = 1;
constexpr int32_t kVectorised = 6;
constexpr int32_t kInPlace = 13;
// NVIDIA's release notes say that it can be wrong while other kernels run, which no check can see.
constexpr int32_t kUnsafeOnBlackwell = 66;

constexpr uint32_t kBiasAlignment = 16;

std::array<const Matrix*, 4> MatricesOf(const Gemm& gemm) {
  return {&gemm.a, &gemm.b, &gemm.c, &gemm.d};
}

// An empty list allows only UNDEFINED.
bool Allows(const std::vector<uint32_t>& list, uint32_t value) {
  return list.empty() ? value == 0 : std::ranges::count(list, value) != 0;
}

bool IsConfigured(const Algorithm& a, const Capabilities& can) {
  const bool splits = a.split_k > 1;
  return Allows(can.tiles, a.tile) && Allows(can.stages, a.stages) && a.split_k >= 0 &&
         (splits ? can.splits_k && std::has_single_bit(a.reduction_scheme) &&
                       a.reduction_scheme <= CUBLASLT_REDUCTION_SCHEME_MASK
                 : a.reduction_scheme == CUBLASLT_REDUCTION_SCHEME_NONE) &&
         a.swizzle <= (can.splits_k ? 1 : 0) &&
         a.custom_option <= static_cast<uint32_t>(can.max_custom_option) && a.inner_shape == 0 &&
         (a.cluster_shape == 0 || Capability() >= 90);
}

}  // namespace

std::span<const Capabilities> AllCapabilities() {
  static const auto* const all = new std::vector<Capabilities>{
      {kUnsafeOnBlackwell, 16, {}, {}, false, true, 0},
      {kVectorised,
       16,
       {CUBLASLT_MATMUL_TILE_128x128, CUBLASLT_MATMUL_TILE_64x64},
       {CUBLASLT_MATMUL_STAGES_32x3, CUBLASLT_MATMUL_STAGES_64x3},
       true,
       true,
       1},
      {kTiled, 0, {CUBLASLT_MATMUL_TILE_128x64, CUBLASLT_MATMUL_TILE_64x64}, {}, true, true, 0},
      {kPlain, 0, {}, {}, false, true, 0},
      {kInPlace, 0, {}, {}, false, false, 0}};
  return std::span(*all).subspan(Capability() >= 100 && Capability() < 120 ? 0 : 1);
}

const Capabilities* CapabilitiesOf(const Algorithm& algorithm) {
  const auto all = AllCapabilities();
  const auto found = std::ranges::find(all, algorithm.id, &Capabilities::id);
  return algorithm.version == CublasVersion() && found != all.end() ? &*found : nullptr;
}

Algorithm DefaultAlgorithm(int32_t id, const GemmTypes& types) {
  return {.version = static_cast<int32_t>(CublasVersion()), .types = types, .id = id, .split_k = 1};
}

uint32_t AlignmentFor(const Capabilities& capabilities, int type) {
  return std::max<uint32_t>(capabilities.alignment, BytesOf(type));
}

Outcome CheckAlgorithm(const Algorithm& algorithm, const Gemm& gemm) {
  const Capabilities* can = CapabilitiesOf(algorithm);
  STAND_IN_REQUIRE(can, CUBLAS_STATUS_INVALID_VALUE,
                   "the algorithm was not made by this version of the library");
  STAND_IN_REQUIRE(algorithm.types == gemm.types(), CUBLAS_STATUS_INVALID_VALUE,
                   "the algorithm was made for other types");
  if (!IsConfigured(algorithm, *can) || algorithm.split_k > gemm.k()) {
    return Decline(kUnsupported, "the algorithm does not have that configuration");
  }
  const bool has_epilogue = gemm.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  if (has_epilogue && (!can->general || Injects("no_epilogue"))) {
    return Decline(kUnsupported, "the algorithm does not have the epilogue");
  }
  if (!can->general && (gemm.batch > 1 || gemm.c.ld != gemm.d.ld)) {
    return Decline(kUnsupported, "the algorithm takes one matrix, in place");
  }
  for (const Matrix* x : MatricesOf(gemm)) {
    const int64_t strides = x->ld | (gemm.batch > 1 ? x->stride : 0);
    if (strides % (AlignmentFor(*can, x->type) / BytesOf(x->type)) != 0) {
      return Decline(kUnsupported, "an ld or a stride is misaligned for the algorithm");
    }
  }
  return {};
}

uint64_t WorkspaceBytes(const Algorithm& algorithm, const Gemm& gemm) {
  if (algorithm.split_k <= 1) return 0;
  if (algorithm.reduction_scheme == CUBLASLT_REDUCTION_SCHEME_INPLACE) return 256 * gemm.batch;
  const bool wide = algorithm.reduction_scheme == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  return BytesOf(wide ? gemm.scale_type : gemm.d.type) * algorithm.split_k * gemm.batch *
         gemm.d.rows * gemm.d.columns;
}

std::vector<Algorithm> Heuristic(const Gemm& gemm, const Preferences& preferences) {
  std::vector<Algorithm> found;
  if (Injects("no_heuristic")) return found;
  const std::array<const Matrix*, 4> matrices = MatricesOf(gemm);
  for (const Capabilities& can : AllCapabilities()) {
    bool aligned = can.general;
    for (size_t i = 0; i < matrices.size(); ++i) {
      aligned &= preferences.alignments[i] >= AlignmentFor(can, matrices[i]->type);
    }
    if (!aligned) continue;
    Algorithm algorithm = DefaultAlgorithm(can.id, gemm.types());
    if (!can.tiles.empty()) algorithm.tile = can.tiles.front();
    if (!can.stages.empty()) algorithm.stages = can.stages.front();
    for (const uint32_t scheme :
         {CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
          CUBLASLT_REDUCTION_SCHEME_NONE}) {
      if (scheme != 0 && ((preferences.reduction_mask & scheme) == 0 || gemm.k() < 32)) continue;
      algorithm.reduction_scheme = scheme;
      algorithm.split_k = scheme == 0 ? 1 : 2;
      if (CheckAlgorithm(algorithm, gemm).ok() &&
          WorkspaceBytes(algorithm, gemm) <= preferences.workspace_bytes) {
        found.push_back(algorithm);
      }
    }
  }
  return found;
}

Outcome ApplyAlgorithm(const Algorithm& algorithm, uint64_t workspace_bytes, Gemm& gemm) {
  const Outcome fits = CheckAlgorithm(algorithm, gemm);
  STAND_IN_REQUIRE(fits.ok(), fits.code, "%s", fits.reason);
  const Capabilities& can = *CapabilitiesOf(algorithm);
  STAND_IN_REQUIRE(can.general || gemm.c.address == gemm.d.address, kUnsupported,
                   "algorithm %d cannot run out of place", algorithm.id);
  char name = 'A';
  for (const Matrix* x : MatricesOf(gemm)) {
    STAND_IN_REQUIRE(x->address % AlignmentFor(can, x->type) == 0, kUnsupported,
                     "%c is misaligned: algorithm %d needs %d bytes", name, algorithm.id,
                     AlignmentFor(can, x->type));
    ++name;
  }
  const uint64_t bias_stride = gemm.batch > 1 ? gemm.bias.stride * BytesOf(gemm.bias.type) : 0;
  STAND_IN_REQUIRE(!gemm.has_bias() || (gemm.bias.address % kBiasAlignment == 0 &&
                                        bias_stride % AlignmentFor(can, gemm.bias.type) == 0),
                   kUnsupported, "the bias is misaligned: it needs %d bytes", kBiasAlignment);
  STAND_IN_REQUIRE(algorithm.id != kUnsafeOnBlackwell || CublasVersion() >= 130300,
                   CUBLAS_STATUS_EXECUTION_FAILED, "algorithm 66 is unsafe in this version");
  gemm.faults = algorithm.id == kPlain && Injects("illegal_address");
  gemm.rounds_before_bias = algorithm.id == kPlain;
  gemm.split_k = std::max(algorithm.split_k, 1);
  gemm.rounds_partial_sums =
      gemm.split_k > 1 && algorithm.reduction_scheme != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  gemm.workspace_bytes = WorkspaceBytes(algorithm, gemm);
  STAND_IN_REQUIRE(gemm.workspace_bytes <= workspace_bytes, CUBLAS_STATUS_INVALID_VALUE,
                   "the workspace has %d bytes, but the algorithm needs %d", workspace_bytes,
                   gemm.workspace_bytes);
  return {};
}

}  // namespace gemmsmith::stand_in
