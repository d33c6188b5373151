// The operands on which candidates are timed and checked.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_
#define GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/problem_info.h"
#include "passes/autotune/scalar_reference.h"

namespace gemmsmith {

// An operand's contents: a pattern that repeats over its whole span. Filling a buffer and checking
// it for damage then run at the speed of memory, and the host needs no copy of a large operand.
class OperandData {
 public:
  // Rounds `values` to the operand's type.
  OperandData(Matrices matrices, std::vector<double> values);

  const Matrices& matrices() const { return matrices_; }
  const std::string& pattern() const { return pattern_; }

  double At(int64_t matrix, int64_t row, int64_t column) const;
  void ReadRow(int64_t matrix, int64_t row, std::vector<double>& values) const;
  void ReadColumn(int64_t matrix, int64_t column, std::vector<double>& values) const;

  // The least magnitude of any element.
  double Smallest() const;

 private:
  void Read(int64_t offset, int64_t stride, std::span<double> values) const;

  Matrices matrices_;
  std::vector<double> values_;
  std::string pattern_;
};

// Zeros, but for a key_limit, which masks nothing.
std::vector<OperandData> ZeroOperands(const proto::Problem& problem);

// Seeded, and the same on every machine. The factors of a product have random signs, and
// magnitudes within a factor of two, so that every term of a sum matters. They are scaled so that
// the sum is about 1, where activations and softmax are neither linear nor saturated.
absl::StatusOr<std::vector<OperandData>> RandomOperands(const proto::Problem& problem,
                                                        const ScalarReference& scalar_reference);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_
