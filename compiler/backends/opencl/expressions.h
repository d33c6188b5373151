// LLVM's types and scalar operations, spelt in OpenCL C.
//
// Integers are unsigned, so that they wrap. A truth value is a uchar of 0 or 1, an f16 is the
// ushort of its bits, and a pointer points to bytes.

#ifndef GEMMSMITH_COMPILER_BACKENDS_OPENCL_EXPRESSIONS_H_
#define GEMMSMITH_COMPILER_BACKENDS_OPENCL_EXPRESSIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "llvm/IR/Constants.h"
#include "llvm/IR/Instruction.h"

namespace gemmsmith::opencl {

// Of a scalar, or of a vector's element.
std::string ScalarType(const llvm::Type* type);
std::string AddressSpace(const llvm::Type* pointer);

// `constant` is a scalar number.
std::string Literal(const llvm::Constant& constant);

std::string Signed(const llvm::Type* type, const std::string& value);

// One lane of an instruction that works lane by lane, given that lane of each operand. A call's
// operands are its arguments.
std::optional<std::string> LaneExpression(const llvm::Instruction& op,
                                          const std::vector<std::string>& x);

// The functions that those expressions call.
std::string Preamble(bool uses_f64);

}  // namespace gemmsmith::opencl

#endif  // GEMMSMITH_COMPILER_BACKENDS_OPENCL_EXPRESSIONS_H_
