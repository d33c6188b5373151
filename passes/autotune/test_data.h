// The operands on which candidates are timed and checked.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_
#define GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/problem_info.h"
#include "passes/autotune/scalar_reference.h"

namespace gemmsmith {

// An operand's contents: a pattern that repeats over its whole span. Filling a buffer and checking
// it for damage then run at the speed of memory, and the host needs no copy of a large operand.
class OperandData {
 public:
  // Rounds `values` to the operand's type.
  OperandData(Matrices matrices, std::vector<double> values);

  const Matrices& matrices() const { return matrices_; }
  int64_t period() const { return std::ssize(values_); }   // In elements.
  const std::string& pattern() const { return pattern_; }  // A whole number of periods.

  // An element's place in the period.
  int64_t Phase(int64_t matrix, int64_t row, int64_t column) const;
  double At(int64_t matrix, int64_t row, int64_t column) const;

  // Both fill `values` with the first elements.
  void ReadRow(int64_t matrix, int64_t row, std::span<double> values) const;
  void ReadColumn(int64_t matrix, int64_t column, std::span<double> values) const;

  // The least magnitude of any element.
  double Smallest() const;

 private:
  void Read(int64_t phase, int64_t stride, std::span<double> values) const;

  Matrices matrices_;
  std::vector<double> values_;
  std::string pattern_;
};

// The one that OperandsOf gives this name, or null.
const OperandData* FindOperand(std::span<const OperandData> operands, absl::string_view name);

// The keys that the test data's key_mask keeps, or all of them.
int64_t TestedKeys(const proto::AttentionProblem& problem);

// Zeros, but for a key_limit, which masks nothing, a key_mask and the ends of groups.
std::vector<OperandData> ZeroOperands(const proto::Problem& problem);

// With short periods, of about 30, a result repeats so often that the reference can know all of it.
// But a read that is off by a multiple of the period goes unseen, which long ones, of about 8,000,
// all but rule out. An eigh's period is always long, since a short one would make it singular.
enum class Periods : uint8_t { kShort, kLong };

// Seeded, and the same on every machine. The factors of a product have random signs, and
// magnitudes within a factor of two, so that every term of a sum matters. They are scaled so that
// the sum is about 1, where activations and softmax are neither linear nor saturated.
absl::StatusOr<std::vector<OperandData>> RandomOperands(const proto::Problem& problem,
                                                        Periods periods,
                                                        const ScalarReference& scalar_reference);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_TEST_DATA_H_
