// The buffers, the work and the name of a problem.

#ifndef GEMMSMITH_IR_PROBLEM_INFO_H_
#define GEMMSMITH_IR_PROBLEM_INFO_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// The error of a GPU's tanh instruction, with which a library may compute GELU where the product
// has only 11 bits anyway.
inline constexpr double kHardwareTanhError = 1.1e-5;

// An operand or a result: a batch of matrices. Offsets count elements from the first one.
struct Matrices {
  std::string name;  // Such as "A" or "epilogue input 0".
  proto::MatrixLayout layout;
  std::vector<int64_t> batch;
  int64_t rows = 1;
  int64_t columns = 1;
  bool factor = false;   // An operand of a product, as opposed to a bias or a mask.
  bool nibbles = false;  // Packing leaves half a byte of each element.

  proto::ElementType type() const { return layout.type(); }
  int64_t count() const;  // Of matrices.

  // `matrix` runs through the batch in row-major order.
  int64_t Offset(int64_t matrix, int64_t row, int64_t column) const;

  // From the first element to the last, with any gaps.
  int64_t Span() const;
  int64_t SpanBytes() const;

  // Of the distinct elements, without gaps or broadcasts.
  int64_t Bytes() const;
};

// The functions below take only problems that pass this, as those that describe an op do.
absl::Status ValidateProblem(const proto::Problem& problem);

// In the order of Routine::Run. Whatever else needs that order takes it from these.
std::vector<Matrices> OperandsOf(const proto::Problem& problem);
std::vector<Matrices> ResultsOf(const proto::Problem& problem);
std::vector<Matrices> BuffersOf(const proto::Problem& problem);  // Both.

// The scales, zero points and offsets that a GEMM has, which follow B.
std::vector<Matrices> ParametersOf(const proto::GemmProblem& gemm);

// Of the operand with this name, such as "C", if the problem has it.
std::optional<int> PositionOf(const proto::Problem& problem, absl::string_view name);

// The values of a padded problem's formulas at the low end of their ranges, and where it is timed.
// Empty if it has no padding.
std::vector<int64_t> LeastSizesOf(const proto::Problem& problem);
std::vector<int64_t> TimedSizesOf(const proto::Problem& problem);

// The type in which a problem's products are summed.
proto::ElementType AccumulatorType(const proto::GemmProblem& problem);
proto::ElementType AccumulatorType(const proto::AttentionProblem& problem);

// Of the products alone. For linear algebra it is the textbook count: 9 n^3 for eigh.
double FlopsOf(const proto::Problem& problem);

// The traffic that no algorithm avoids: each operand read once, and each result written once.
int64_t TrafficOf(const proto::Problem& problem);

// A rough time for one run on a few CPU cores, by which problems are compared before any has run.
double NominalSecondsOf(const proto::Problem& problem);

// Of the factors that come from a slower stage.
int64_t ConstantBytesOf(const proto::Problem& problem);

struct GemmShape {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

// A GEMM of dense operands, whose B is a weight.
proto::Problem PlainGemm(proto::ElementType type, const GemmShape& shape);

// Such as "gemm f32 12x[128x128x64] NT +C". A GEMM's sizes are M, N and K.
std::string NameOf(const proto::Problem& problem);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_PROBLEM_INFO_H_
