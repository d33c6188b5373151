// A run's results, as people and files see them.

#ifndef GEMMSMITH_TOOLS_RESULTS_H_
#define GEMMSMITH_TOOLS_RESULTS_H_

#include <span>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace gemmsmith {

// "result0", "result1", ...
std::string ResultKey(size_t index);

// A line for each result: its type, its first elements and its range.
std::string SummarizeResults(std::span<const Tensor> results);

// Gives each tensor memory of its own.
absl::Status Detach(std::vector<Tensor>& tensors);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_RESULTS_H_
