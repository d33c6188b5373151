// Cholesky, LU and triangular solves by their textbook definitions, in f64. ir/ops.td defines the
// ops. Matrices are row-major.

#ifndef GEMMSMITH_IR_EVALUATOR_FACTORIZATIONS_H_
#define GEMMSMITH_IR_EVALUATOR_FACTORIZATIONS_H_

#include <span>
#include <vector>

#include "proto/problem.pb.h"

namespace gemmsmith::evaluator {

// The results for one item of the problem's batch, from its operands.
std::vector<std::vector<double>> Factorize(const proto::LinalgProblem& problem,
                                           std::span<const std::vector<double>> operands);

}  // namespace gemmsmith::evaluator

#endif  // GEMMSMITH_IR_EVALUATOR_FACTORIZATIONS_H_
