// Checks a GPU's GEMM candidates against the CPU device.

#ifndef GEMMSMITH_TOOLS_GPU_CHECK_GEMMS_H_
#define GEMMSMITH_TOOLS_GPU_CHECK_GEMMS_H_

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/backend.h"
#include "runtime/element_type.h"

namespace gemmsmith::gpu_check {

// The standard's distributions differ between libraries, and its generators do not.
template <typename T>
T Pick(std::mt19937& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// Row-major operands with nothing between their rows or matrices.
proto::Problem DenseGemm(ElementType type, int64_t batch, int64_t m, int64_t n, int64_t k);
void AddBias(proto::GemmProblem& gemm);
void AddActivation(proto::GemmProblem& gemm, proto::GemmProblem::Activation activation);

// A problem that `target` accepts, with any types, transposes, strides, batch dimensions,
// alignments and epilogue. `scale` multiplies its sizes.
proto::Problem RandomGemm(const Target& target, std::mt19937& random, int scale);

// The bytes of a problem's operands, or of its results, from the first element to the last.
using Contents = std::vector<std::string>;

// Small multiples of 1/2, whose sums are exact in any order. With `nan`, A and C each hold one.
Contents ExactOperands(const proto::Problem& problem, std::mt19937& random, bool nan);

// Runs one algorithm, on buffers that have their layouts' alignment and no more. With `replay`, the
// results are those of a recording of the run.
absl::StatusOr<Contents> RunAlgorithm(const Backend& backend, const proto::Problem& problem,
                                      const proto::Algorithm& algorithm, const Contents& operands,
                                      bool replay = false);

// Fails unless D, and whatever lies between its elements, is as expected.
absl::Status CompareGemm(const proto::GemmProblem& gemm, const Contents& actual,
                         const Contents& expected);

// Checks the default algorithm, which it also replays, and up to `most` candidates: the first few
// and a random choice of the rest. Returns how many algorithms ran.
absl::StatusOr<int> CheckGemm(const Backend& gpu, const Backend& cpu, const proto::Problem& problem,
                              std::mt19937& random, int most);

}  // namespace gemmsmith::gpu_check

#endif  // GEMMSMITH_TOOLS_GPU_CHECK_GEMMS_H_
