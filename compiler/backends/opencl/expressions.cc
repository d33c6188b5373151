#include "compiler/backends/opencl/expressions.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace gemmsmith::opencl {
namespace {

using llvm::Instruction;
using Operands = std::vector<std::string>;
using Expression = std::optional<std::string>;

std::string SignedType(const llvm::Type* type) { return ScalarType(type).substr(1); }

// C would promote a narrow integer to a signed one, which may not overflow.
std::string Promoted(const llvm::Type* type, const std::string& value) {
  return type->getScalarSizeInBits() < 32 ? "(uint)" + value : value;
}

std::string Wrapped(const llvm::Type* type, const std::string& value) {
  return absl::StrCat("(", ScalarType(type), ")(", value, ")",
                      type->getScalarSizeInBits() == 1 ? " & 1" : "");
}

Expression Binary(const Instruction& op, const Operands& x) {
  static const auto* const kSymbols = new std::map<unsigned, const char*>{
      {Instruction::Add, "+"},   {Instruction::FAdd, "+"},  {Instruction::Sub, "-"},
      {Instruction::FSub, "-"},  {Instruction::Mul, "*"},   {Instruction::FMul, "*"},
      {Instruction::UDiv, "/"},  {Instruction::SDiv, "/"},  {Instruction::FDiv, "/"},
      {Instruction::URem, "%"},  {Instruction::SRem, "%"},  {Instruction::Shl, "<<"},
      {Instruction::LShr, ">>"}, {Instruction::AShr, ">>"}, {Instruction::And, "&"},
      {Instruction::Or, "|"},    {Instruction::Xor, "^"}};
  const unsigned code = op.getOpcode();
  if (code == Instruction::FRem) return absl::StrCat("fmod(", x[0], ", ", x[1], ")");
  const llvm::Type* type = op.getType();
  if (type->isFPOrFPVectorTy()) return absl::StrCat(x[0], " ", kSymbols->at(code), " ", x[1]);
  const bool is_signed = code == Instruction::SDiv || code == Instruction::SRem ||
                         code == Instruction::AShr ||
                         (code == Instruction::Add && op.hasNoSignedWrap());
  const auto read = is_signed ? Signed : Promoted;
  return Wrapped(type,
                 absl::StrCat(read(type, x[0]), " ", kSymbols->at(code), " ", read(type, x[1])));
}

Expression Comparison(const llvm::CmpInst& op, const Operands& x) {
  using P = llvm::CmpInst;
  static const auto* const kSymbols = new std::map<P::Predicate, const char*>{
      {P::ICMP_EQ, "=="}, {P::ICMP_NE, "!="},  {P::ICMP_ULT, "<"},  {P::ICMP_ULE, "<="},
      {P::ICMP_UGT, ">"}, {P::ICMP_UGE, ">="}, {P::ICMP_SLT, "<"},  {P::ICMP_SLE, "<="},
      {P::ICMP_SGT, ">"}, {P::ICMP_SGE, ">="}, {P::FCMP_OEQ, "=="}, {P::FCMP_UNE, "!="},
      {P::FCMP_OLT, "<"}, {P::FCMP_OLE, "<="}, {P::FCMP_OGT, ">"},  {P::FCMP_OGE, ">="}};
  const auto symbol = kSymbols->find(op.getPredicate());
  if (symbol == kSymbols->end()) return std::nullopt;
  const auto read = [&](int i) {
    return op.isSigned() ? Signed(op.getOperand(i)->getType(), x[i]) : x[i];
  };
  return absl::StrCat(read(0), " ", symbol->second, " ", read(1));
}

Expression Conversion(const Instruction& op, const std::string& x) {
  const llvm::Type* from = op.getOperand(0)->getType()->getScalarType();
  const llvm::Type* to = op.getType()->getScalarType();
  switch (op.getOpcode()) {
    case Instruction::Trunc:
    case Instruction::ZExt:
    case Instruction::FPToUI:
      return Wrapped(to, x);
    case Instruction::SExt:
      return Wrapped(to, Signed(from, x));
    case Instruction::FPToSI:
      return Wrapped(to, absl::StrCat("(", SignedType(to), ")", x));
    case Instruction::SIToFP:
    case Instruction::UIToFP:
      return absl::StrCat("convert_", ScalarType(to), "(",
                          op.getOpcode() == Instruction::SIToFP ? Signed(from, x) : x, ")");
    case Instruction::FPExt:
    case Instruction::FPTrunc:
      return absl::StrCat(from->isHalfTy() ? "from_half"
                          : to->isHalfTy() ? "to_half"
                                           : "convert_" + ScalarType(to),
                          "(", x, ")");
    case Instruction::BitCast:
      if (from->getScalarSizeInBits() != to->getScalarSizeInBits()) return std::nullopt;
      return absl::StrCat("as_", ScalarType(to), "(", x, ")");
    default:
      return std::nullopt;
  }
}

Expression Call(const llvm::IntrinsicInst& op, const Operands& x) {
  namespace id = llvm::Intrinsic;
  static const auto* const kFunctions = new std::map<id::ID, const char*>{
      {id::ceil, "ceil"},   {id::copysign, "copysign"}, {id::cos, "cos"}, {id::ctpop, "popcount"},
      {id::fabs, "fabs"},   {id::floor, "floor"},       {id::fma, "fma"}, {id::pow, "pow"},
      {id::round, "round"}, {id::roundeven, "rint"},    {id::sin, "sin"}, {id::sqrt, "sqrt"},
      {id::tan, "tan"},     {id::trunc, "trunc"}};
  const llvm::Type* type = op.getType();
  switch (op.getIntrinsicID()) {
    case id::nvvm_read_ptx_sreg_tid_x:
      return "(uint)get_local_id(0)";
    case id::nvvm_read_ptx_sreg_ctaid_x:
      return "(uint)get_group_id(0)";
    case id::ctlz:
      return absl::StrCat("clz(", x[0], ")");
    case id::fmuladd:
      return absl::StrCat("multiply_add_", ScalarType(type), "(", absl::StrJoin(x, ", "), ")");
    case id::fptosi_sat:
      return Wrapped(type, absl::StrCat("convert_", SignedType(type), "_sat(", x[0], ")"));
    case id::fptoui_sat:
      return absl::StrCat("convert_", ScalarType(type), "_sat(", x[0], ")");
    // fmax and fmin would drop a NaN, and need not tell the zeros apart.
    case id::maximum:
      return absl::Substitute("$0 != $0 || $0 > $1 || ($0 == $1 && signbit($1)) ? $0 : $1", x[0],
                              x[1]);
    case id::minimum:
      return absl::Substitute("$0 != $0 || $0 < $1 || ($0 == $1 && signbit($0)) ? $0 : $1", x[0],
                              x[1]);
    default:
      if (!kFunctions->contains(op.getIntrinsicID())) return std::nullopt;
      return absl::StrCat(kFunctions->at(op.getIntrinsicID()), "(", absl::StrJoin(x, ", "), ")");
  }
}

}  // namespace

std::string AddressSpace(const llvm::Type* pointer) {
  const unsigned space = pointer->getPointerAddressSpace();
  return space == 0 ? "__private" : space == 1 ? "__global" : "__local";
}

std::string ScalarType(const llvm::Type* type) {
  type = type->getScalarType();
  if (type->isPointerTy()) return AddressSpace(type) + " uchar*";
  if (type->isFloatTy()) return "float";
  if (type->isDoubleTy()) return "double";
  const unsigned bits = type->getScalarSizeInBits();
  return bits <= 8 ? "uchar" : bits == 16 ? "ushort" : bits == 32 ? "uint" : "ulong";
}

std::string Literal(const llvm::Constant& constant) {
  const llvm::Type* type = constant.getType();
  uint64_t bits = 0;  // For poison too.
  if (const auto* integer = llvm::dyn_cast<llvm::ConstantInt>(&constant))
    bits = integer->getZExtValue();
  if (const auto* real = llvm::dyn_cast<llvm::ConstantFP>(&constant)) {
    if (real->getValue().isFinite() && !type->isHalfTy())
      return absl::StrFormat("(%a%s)", real->getValue().convertToDouble(),
                             type->isFloatTy() ? "f" : "");
    bits = real->getValue().bitcastToAPInt().getZExtValue();
  }
  const std::string number = absl::StrCat(bits, type->getScalarSizeInBits() == 64 ? "UL" : "U");
  if (type->isFloatTy() || type->isDoubleTy())
    return absl::StrCat("as_", ScalarType(type), "(", number, ")");
  return type->getScalarSizeInBits() >= 32 ? number
                                           : absl::StrCat("((", ScalarType(type), ")", bits, ")");
}

std::string Signed(const llvm::Type* type, const std::string& value) {
  if (type->getScalarSizeInBits() == 1) return absl::StrCat("(-(int)", value, ")");
  return absl::StrCat("as_", SignedType(type), "(", value, ")");
}

std::optional<std::string> LaneExpression(const Instruction& op, const Operands& x) {
  if (op.isBinaryOp()) return Binary(op, x);
  if (op.isCast()) return Conversion(op, x[0]);
  if (const auto* comparison = llvm::dyn_cast<llvm::CmpInst>(&op))
    return Comparison(*comparison, x);
  if (const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&op)) return Call(*call, x);
  if (op.getOpcode() == Instruction::FNeg) return "-" + x[0];
  if (op.getOpcode() == Instruction::Select) return absl::StrCat(x[0], " ? ", x[1], " : ", x[2]);
  return std::nullopt;
}

std::string Preamble(bool uses_f64) {
  std::string text = uses_f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "";
  text += R"(float from_half(ushort x) { return vload_half(0, (const half*)&x); }
ushort to_half(float x) { ushort y; vstore_half_rte(x, 0, (half*)&y); return y; }

// Only these may be fused. Every other sum and product is rounded by itself.
#pragma OPENCL FP_CONTRACT ON
)";
  for (const char* element : {"float", "double"}) {
    for (const char* lanes : {"", "2", "4", "8", "16"})
      absl::SubstituteAndAppend(
          &text, "$0$1 multiply_add_$0$1($0$1 a, $0$1 b, $0$1 c) { return a * b + c; }\n", element,
          lanes);
    if (!uses_f64) break;
  }
  return text + "#pragma OPENCL FP_CONTRACT OFF\n";
}

}  // namespace gemmsmith::opencl
