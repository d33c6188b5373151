#include "ir/quantized_activations.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gemmsmith {

double ActivationStep(std::span<const double> group, int weight_bits) {
  double largest = 0;
  std::array<double, 2> squares = {};
  for (size_t i = 0; i < group.size(); ++i) {
    if (!std::isfinite(group[i])) return NAN;
    largest = std::max(largest, std::abs(group[i]));
    if (weight_bits < 8) continue;
    if (i % 2 == 1) largest = std::max(largest, std::abs(group[i - 1] + group[i]));
    squares[i / 2 % 2] += group[i] * group[i];
  }
  return std::max({largest / kLargestActivationCode,
                   std::sqrt(std::max(squares[0], squares[1])) / kActivationNorm, 0x1p-133});
}

}  // namespace gemmsmith
