// The order in which to try the host's methods for eigh.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_EIGH_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_EIGH_H_

#include <string>
#include <vector>

#include "proto/problem.pb.h"

namespace gemmsmith {

// Those of EighMethods, with the likeliest winner first.
std::vector<std::string> RankEighMethods(const proto::EighProblem& problem);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_EIGH_H_
