// A terse way to write functions in MLIR's LLVM dialect.
//
//   Code code(module, "twice", {Code::PointerType(context)});
//   code.For(0, 64, 8, [&](Val i) {
//     Val at = code.Address(code.argument(0), f32, i);
//     code.Store(code.Load(f32, at, /*lanes=*/8) * 2.0, at);
//   });
//
// A scalar stands for the same value in every lane, and is widened when it meets a vector.

#ifndef GEMMSMITH_COMPILER_CODEGEN_CODE_H_
#define GEMMSMITH_COMPILER_CODEGEN_CODE_H_

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "llvm/ADT/STLFunctionalExtras.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

class Code;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A scalar or vector in a function; or a literal, which takes the type of the value that it meets.
class Val {
 public:
  Val() = default;
  Val(Code* code, mlir::Value value) : code_(code), value_(value) {}
  // As an integer it is truncated, or 0 if no i64 holds it.
  Val(double literal)  // NOLINT(google-explicit-constructor)
      : real_(literal), integer_(std::abs(literal) < 0x1p63 ? static_cast<int64_t>(literal) : 0) {}
  template <std::integral T>
  Val(T literal)  // NOLINT(google-explicit-constructor)
      : real_(static_cast<double>(literal)), integer_(static_cast<int64_t>(literal)) {}

  bool is_literal() const { return code_ == nullptr; }
  Code& code() const { return *code_; }
  mlir::Value value() const { return value_; }
  mlir::Type element() const;
  int lanes() const;
  int bits() const { return static_cast<int>(element().getIntOrFloatBitWidth()); }
  bool is_float() const { return mlir::isa<mlir::FloatType>(element()); }

  // `other`, which may be a literal, as a value with this one's element type.
  Val Like(Val other) const;

 private:
  friend class Code;
  friend Val operator+(Val a, Val b);
  friend Val operator*(Val a, Val b);
  friend Val operator-(Val a);

  static Val Literal(double real, __int128 integer);  // The integer wraps.

  Code* code_ = nullptr;
  mlir::Value value_;
  double real_ = 0;
  int64_t integer_ = 0;
};

using Vals = llvm::SmallVector<Val, 2>;

// Integers wrap. They count as signed, except in `>>`. Nothing is reassociated or contracted.
// Only `+`, `-` and `*` take two literals.
Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator*(Val a, Val b);
Val operator/(Val a, Val b);
Val operator%(Val a, Val b);  // Integers only.
Val operator&(Val a, Val b);
Val operator|(Val a, Val b);
Val operator^(Val a, Val b);
Val operator<<(Val a, Val b);
Val operator>>(Val a, Val b);
Val operator-(Val a);
Val operator~(Val a);
Val ShiftRightSigned(Val a, Val b);
Val DivideUnsigned(Val a, Val b);
Val RemainderUnsigned(Val a, Val b);

// Comparisons give i1. With a NaN, only `!=` holds.
Val operator==(Val a, Val b);
Val operator!=(Val a, Val b);
Val operator<(Val a, Val b);
Val operator<=(Val a, Val b);
Val operator>(Val a, Val b);
Val operator>=(Val a, Val b);
Val LessUnsigned(Val a, Val b);

Val Select(Val condition, Val a, Val b);  // At most one of `a` and `b` is a literal.
Val Min(Val a, Val b);                    // `b` if either is NaN.
Val Max(Val a, Val b);                    // `b` if either is NaN.
Val Fma(Val a, Val b, Val c);
// a * b + c, fused wherever the device does that at full speed, and never a library call.
Val MultiplyAdd(Val a, Val b, Val c);

// Calls an LLVM intrinsic, such as "llvm.sqrt", whose operands and result have one type.
Val Intrinsic(llvm::StringRef name, llvm::ArrayRef<Val> operands);

inline Val Abs(Val x) { return Intrinsic("llvm.fabs", {x}); }
inline Val Sqrt(Val x) { return Intrinsic("llvm.sqrt", {x}); }
inline Val RoundToEven(Val x) { return Intrinsic("llvm.roundeven", {x}); }

Val CountLeadingZeros(Val a);

Val Bitcast(Val a, mlir::Type element);
// The same bits as a whole type, which may have another number of lanes.
Val Reinterpret(Val a, mlir::Type type);
// Between any integer and floating-point types, as LLVM's plain casts do it.
Val Cast(Val a, mlir::Type element, bool is_signed = true);
// From a float to an integer, giving the nearest end of its range beyond that, and 0 for NaN.
Val CastSaturating(Val a, mlir::Type element, bool is_signed);

Val Widen(Val a, int lanes);  // Leaves a vector as it is.
Val Lane(Val a, Val lane);
Val WithLane(Val vector, Val lane, Val scalar);
// Lanes of `a` followed by those of `b`. One position gives a scalar.
Val Shuffle(Val a, Val b, llvm::ArrayRef<int> positions);
Val Lanes(Val a, int first, int count);
Val Join(Val low, Val high);  // The lanes of both.
// One vector from `count` of them, which is a power of two.
Val Join(int count, llvm::function_ref<Val(int)> part);
Val AnyLane(Val condition);

// A variable, which LLVM keeps in a register.
class Cell {
 public:
  explicit Cell(Val initial);
  Val Get() const;
  void Set(Val value) const;

 private:
  Val address_;
  mlir::Type element_;
  int lanes_;
};

class Code {
 public:
  // Appends a function that returns nothing to `module`. It is complete when the Code is destroyed.
  Code(mlir::ModuleOp module, llvm::StringRef name, llvm::ArrayRef<mlir::Type> arguments);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();

  // In such a module, the functions of f32 that would work in f64 use the device's own instead.
  static void AvoidF64(mlir::ModuleOp module);
  bool avoids_f64() const;

  static mlir::Type PointerType(mlir::MLIRContext* context, unsigned address_space = 0);

  mlir::Operation* function() const { return function_; }
  mlir::OpBuilder& builder() { return builder_; }
  mlir::Location location() { return builder_.getUnknownLoc(); }
  Val argument(int index);
  Val Wrap(mlir::Value value) { return {this, value}; }

  mlir::Type Int(int bits) { return builder_.getIntegerType(bits); }
  mlir::Type F32() { return builder_.getF32Type(); }
  mlir::Type F64() { return builder_.getF64Type(); }

  // A literal as a scalar of the type. Any other value is returned as it is.
  Val Constant(mlir::Type element, Val literal);
  Val I64(Val literal) { return Constant(Int(64), literal); }
  Val LaneNumbers(mlir::Type element, int lanes);  // 0, 1, 2, ...

  // `offset` counts elements. A vector of offsets gives a vector of addresses, for Load and Store.
  Val Address(Val pointer, mlir::Type element, Val offset);
  // An `alignment` of 0 is the element's own.
  Val Load(mlir::Type element, Val address, int lanes = 1, int alignment = 0);
  void Store(Val value, Val address, int alignment = 0);
  // These touch only the lanes for which `mask` holds. The others load as 0.
  Val MaskedLoad(mlir::Type element, Val address, Val mask);
  void MaskedStore(Val value, Val address, Val mask);
  Val StackArray(mlir::Type element, int64_t count);

  // Conditions are scalars. Bounds are i64, and compared as signed.
  void If(Val condition, llvm::function_ref<void()> then,
          llvm::function_ref<void()> otherwise = nullptr);
  void While(llvm::function_ref<Val()> condition, llvm::function_ref<void()> body);
  void For(Val begin, Val end, Val step, llvm::function_ref<void(Val)> body);

 private:
  mlir::Block* NewBlock();

  mlir::OpBuilder builder_;
  mlir::Operation* function_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_CODE_H_
