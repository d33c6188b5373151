// Arithmetic on single elements, held as the bits that a tensor stores.

#ifndef GEMMSMITH_IR_EVALUATOR_SCALAR_H_
#define GEMMSMITH_IR_EVALUATOR_SCALAR_H_

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "ir/stablehlo/elementwise.h"
#include "runtime/element_type.h"

namespace gemmsmith::evaluator {

// The bits above an element's own are 0.
using Bits = uint64_t;

// 1 for i1.
int BitWidth(ElementType type);

// The value of an integer element. One that int64_t cannot hold becomes its maximum.
int64_t ToIndex(ElementType type, Bits bits);

// Orders elements as their type does, and floats by their total order.
int64_t OrderKey(ElementType type, Bits bits);

Bits Convert(ElementType from, ElementType to, Bits bits);

struct ScalarOp {
  Elementwise kind = Elementwise::kAdd;
  ElementType type = proto::F32;  // Of the last operand.
  ElementType result = proto::F32;

  // kCompare gives 1 in these cases.
  bool if_less = false;
  bool if_equal = false;
  bool if_greater = false;
  bool if_unordered = false;
  bool total_order = false;

  // For kReducePrecision.
  int exponent_bits = 0;
  int mantissa_bits = 0;

  Bits Apply(Bits a, Bits b, Bits c) const;
};

// Reads one element for each argument of a region, and writes one for each result. It reads them
// all before it writes, so the two arrays may be one.
using ScalarFunction = std::function<void(const Bits* arguments, Bits* results)>;

// Straight-line code. Arguments come first among the slots.
struct ScalarProgram {
  struct Step {
    ScalarOp op;
    std::array<int, 3> operands = {};
    int result = 0;
  };

  int arguments = 0;
  std::vector<Bits> slots;  // Constants start in theirs.
  std::vector<Step> steps;
  std::vector<int> results;

  void operator()(const Bits* given, Bits* returned);
};

// The program of one op.
ScalarFunction FunctionOf(const ScalarOp& op, int operands);

}  // namespace gemmsmith::evaluator

#endif  // GEMMSMITH_IR_EVALUATOR_SCALAR_H_
