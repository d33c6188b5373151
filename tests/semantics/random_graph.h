// Seeded random graphs that mix single ops with the patterns that the rewrites look for.

#ifndef GEMMSMITH_TESTS_SEMANTICS_RANDOM_GRAPH_H_
#define GEMMSMITH_TESTS_SEMANTICS_RANDOM_GRAPH_H_

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/signature.h"
#include "runtime/tensor.h"

namespace gemmsmith::graphs {

struct RandomGraph {
  std::string text;
  std::vector<Tensor> arguments;
  std::vector<Stage> roles;

  // For each result, the epsilon of the coarsest rounding behind it, or 0 if it is exact.
  std::vector<double> errors;
};

// Values stay near 1 in size, and only exact ones are compared, so that errors stay small.
RandomGraph MakeRandomGraph(uint64_t seed);

}  // namespace gemmsmith::graphs

#endif  // GEMMSMITH_TESTS_SEMANTICS_RANDOM_GRAPH_H_
