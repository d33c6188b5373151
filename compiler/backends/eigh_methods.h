// Which of the host's methods for eigh to try, and in which order.

#ifndef GEMMSMITH_COMPILER_BACKENDS_EIGH_METHODS_H_
#define GEMMSMITH_COMPILER_BACKENDS_EIGH_METHODS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// By the names that EighSolver takes, with the likeliest winner first.
std::vector<std::string> RankEighMethods(const proto::EighProblem& problem);

// Fails, naming the others, unless `method` is among those.
absl::Status CheckEighMethod(const proto::EighProblem& problem, const std::string& method);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_EIGH_METHODS_H_
