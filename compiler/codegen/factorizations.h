// Writes Cholesky, LU and triangular solves for small matrices, for any device. Each lane of a
// vector has a matrix of its own, or in a solve a column of its own.

#ifndef GEMMSMITH_COMPILER_CODEGEN_FACTORIZATIONS_H_
#define GEMMSMITH_COMPILER_CODEGEN_FACTORIZATIONS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/codegen/code.h"
#include "proto/algorithm.pb.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

struct LaneMethod {
  static constexpr const char* kFamily = "lanes";

  enum Layout : uint8_t {
    kInPlace,  // A task works on one matrix, in the result.
    kBatch,    // It works on a private copy of one matrix for each lane.
    kColumns,  // It solves for a private copy of one column for each lane.
  };

  // Fails unless the algorithm suits the problem, and its copies fit `most_private_bytes`.
  static absl::StatusOr<LaneMethod> Read(const proto::LinalgProblem& problem,
                                         const proto::Algorithm& algorithm, int most_lanes,
                                         int64_t most_private_bytes);
  proto::Algorithm ToAlgorithm() const;
  static std::string Summarize(const proto::Algorithm& algorithm);

  int64_t Tasks(const proto::LinalgProblem& problem) const;

  Layout layout = kInPlace;
  int lanes = 1;
};

// `buffers` point to the problem's operands and results, and `task` is an i64.
void EmitFactorization(const proto::LinalgProblem& problem, const LaneMethod& method,
                       llvm::ArrayRef<Val> buffers, Val task);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_FACTORIZATIONS_H_
