#include "compiler/codegen/elementwise.h"

#include "compiler/codegen/math/functions.h"
#include "compiler/codegen/storage.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

using enum Elementwise;

struct Function {
  Elementwise kind;
  Val (*emit)(Val);
  int cost;
};

constexpr Function kFunctions[] = {{kAcos, Acos, 50},         {kAcosh, Acosh, 60},
                                   {kAsin, Asin, 50},         {kAsinh, Asinh, 60},
                                   {kAtan, Atan, 40},         {kAtanh, Atanh, 50},
                                   {kCbrt, Cbrt, 70},         {kCosh, Cosh, 35},
                                   {kCosine, Cos, 60},        {kErf, Erf, 22},
                                   {kErfInv, ErfInv, 70},     {kErfc, Erfc, 60},
                                   {kExponential, Exp, 22},   {kExponentialMinusOne, Expm1, 25},
                                   {kLog, Log, 35},           {kLogPlusOne, Log1p, 45},
                                   {kLogistic, Logistic, 35}, {kSine, Sin, 60},
                                   {kSinh, Sinh, 45},         {kTan, Tan, 60},
                                   {kTanh, Tanh, 28}};

const Function* FindFunction(Elementwise kind) {
  for (const Function& function : kFunctions) {
    if (function.kind == kind) return &function;
  }
  return nullptr;
}

// The exponent of a power, if it is a constant for which a few multiplications stay within 4 ULP.
std::optional<double> SimpleExponent(const Node& node) {
  const auto constant = mlir::dyn_cast_or_null<mlir::FloatAttr>(node.operands[1]->constant);
  if (!constant) return std::nullopt;
  const double exponent = constant.getValueAsDouble();
  if (!llvm::is_contained({-1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0}, exponent)) return std::nullopt;
  return exponent;
}

Val SimplePower(Val x, double exponent) {
  if (exponent < 0) return 1.0 / SimplePower(x, -exponent);
  if (exponent == 0.5) return Select(x == -kInfinity, kInfinity, Abs(Sqrt(x)));
  return exponent == 1 ? x : SimplePower(x, exponent - 1) * x;
}

Val IntegerPower(Val base, Val exponent, bool is_signed) {
  const Cell power(Widen(base.Like(1), base.lanes()));
  const Cell square(base);
  const Cell rest(exponent);
  base.code().While(
      [&] { return AnyLane(rest.Get() != 0); },
      [&] {
        power.Set(Select((rest.Get() & 1) != 0, power.Get() * square.Get(), power.Get()));
        square.Set(square.Get() * square.Get());
        rest.Set(rest.Get() >> 1);
      });
  if (!is_signed) return power.Get();
  return Select((exponent < 0) & (base != 1) & (base != -1), 0, power.Get());
}

// As in XLA: x / 0 is all ones, x % 0 is x, and the lowest number divided by -1 is itself.
Val IntegerDivision(Val a, Val b, bool is_signed, bool remainder) {
  const Val by_zero = b == 0;
  if (!is_signed) {
    const Val safe = Select(by_zero, 1, b);
    return remainder ? Select(by_zero, a, RemainderUnsigned(a, safe))
                     : Select(by_zero, -1, DivideUnsigned(a, safe));
  }
  const Val overflows = (b == -1) & (a == uint64_t{1} << (a.bits() - 1));
  const Val safe = Select(by_zero | overflows, 1, b);
  return remainder ? Select(by_zero, a, a % safe) : Select(by_zero, -1, a / safe);
}

Val Extreme(Val a, Val b, mlir::Type type, bool greatest) {
  if (a.is_float()) return Intrinsic(greatest ? "llvm.maximum" : "llvm.minimum", {a, b});
  const Val less = IsSigned(type) ? a < b : LessUnsigned(a, b);
  return greatest ? Select(less, b, a) : Select(less, a, b);
}

Val Compare(stablehlo::CompareOp op, Val a, Val b, mlir::Type type) {
  const bool total = op.getCompareType() == stablehlo::ComparisonType::TOTALORDER;
  for (Val* x : {&a, &b}) *x = x->is_float() && !total ? *x : TotalOrderKey(*x, type);
  switch (op.getComparisonDirection()) {
    case stablehlo::ComparisonDirection::EQ:
      return a == b;
    case stablehlo::ComparisonDirection::NE:
      return a != b;
    case stablehlo::ComparisonDirection::GE:
      return a >= b;
    case stablehlo::ComparisonDirection::GT:
      return a > b;
    case stablehlo::ComparisonDirection::LE:
      return a <= b;
    case stablehlo::ComparisonDirection::LT:
      break;
  }
  return a < b;
}

// The bits of an element, in an integer of its own width.
Val PatternOf(Val x, mlir::Type type) {
  if (type.isInteger()) return x;
  return Bitcast(ToStorage(x, type), x.code().Int(static_cast<int>(type.getIntOrFloatBitWidth())));
}

Val FromPattern(Val pattern, mlir::Type type) {
  return type.isInteger() ? pattern : FromStorage(Bitcast(pattern, StorageType(type)), type);
}

// Rounds to the nearest even mantissa, and then takes what is out of range to infinity or zero.
Val ReducePrecision(stablehlo::ReducePrecisionOp op, Val x, mlir::Type type) {
  const int64_t width = type.getIntOrFloatBitWidth();
  const int64_t mantissa = mlir::cast<mlir::FloatType>(type).getFPMantissaWidth() - 1;
  const int64_t exponent = width - 1 - mantissa;
  Val bits = PatternOf(x, type);
  if (const int64_t dropped = mantissa - op.getMantissaBits(); dropped > 0) {
    const int64_t unit = int64_t{1} << dropped;
    bits = (bits + ((bits >> dropped) & 1) + (unit / 2 - 1)) & -unit;
  }
  if (op.getExponentBits() < exponent) {
    const int64_t all_ones = (int64_t{1} << exponent) - 1;
    const int64_t reach = (int64_t{1} << (op.getExponentBits() - 1)) - 1;
    const Val unbiased = ((bits >> mantissa) & all_ones) - all_ones / 2;
    const Val zero = bits & (uint64_t{1} << (width - 1));
    bits = Select(unbiased > reach, zero | all_ones << mantissa,
                  Select(unbiased <= -reach, zero, bits));
  }
  return Select(x != x, x, FromPattern(bits, type));
}

Val EmitFloat(const Node& node, Elementwise kind, const Vals& v) {
  const Val x = v[0];
  if (const Function* function = FindFunction(kind)) return function->emit(x);
  switch (kind) {
    case kAbs:
      return Abs(x);
    case kAtan2:
      return Atan2(x, v[1]);
    case kCeil:
      return Intrinsic("llvm.ceil", {x});
    case kFloor:
      return Intrinsic("llvm.floor", {x});
    case kIsFinite:
      return Abs(x) < kInfinity;
    case kPower: {
      const std::optional<double> exponent = SimpleExponent(node);
      return exponent ? SimplePower(x, *exponent) : Pow(x, v[1]);
    }
    case kRemainder:
      return Fmod(x, v[1]);
    case kRoundNearestAfz:
      return Intrinsic("llvm.round", {x});
    case kRoundNearestEven:
      return RoundToEven(x);
    case kRsqrt:
      return 1.0 / Sqrt(x);
    case kSign:
      return Select(x > 0.0, 1.0, Select(x < 0.0, -1.0, x));
    case kSqrt:
      return Sqrt(x);
    default:
      return x / v[1];
  }
}

Val EmitInteger(Elementwise kind, const Vals& v, bool is_signed) {
  const Val x = v[0];
  const auto shift_fits = [&] { return LessUnsigned(v[1], x.bits()); };
  switch (kind) {
    case kAbs:
      return is_signed ? Select(x < 0, -x, x) : x;
    case kAnd:
      return x & v[1];
    case kCountLeadingZeros:
      return CountLeadingZeros(x);
    case kNot:
      return ~x;
    case kOr:
      return x | v[1];
    case kPopcnt:
      return Intrinsic("llvm.ctpop", {x});
    case kPower:
      return IntegerPower(x, v[1], is_signed);
    case kShiftLeft:
      return Select(shift_fits(), x << v[1], 0);
    case kShiftRightArithmetic:
      return ShiftRightSigned(x, Select(shift_fits(), v[1], x.bits() - 1));
    case kShiftRightLogical:
      return Select(shift_fits(), x >> v[1], 0);
    case kSign:
      return Select(x == 0, x, is_signed ? Select(x < 0, x.Like(-1), 1) : x.Like(1));
    case kXor:
      return x ^ v[1];
    default:
      return IntegerDivision(x, v[1], is_signed, /*remainder=*/kind == kRemainder);
  }
}

// Whether an operand's excess precision could move the result by more than a rounding error.
bool IsDiscontinuous(Elementwise kind) {
  return llvm::is_contained({kCeil, kCompare, kFloor, kIsFinite, kReducePrecision, kRemainder,
                             kRoundNearestAfz, kRoundNearestEven, kSign},
                            kind);
}

}  // namespace

Val EmitConstant(Code& code, mlir::TypedAttr constant) {
  const mlir::Type type = constant.getType();
  if (auto integer = mlir::dyn_cast<mlir::IntegerAttr>(constant)) {
    return code.Constant(ComputeType(type), integer.getValue().getZExtValue());
  }
  const auto real = mlir::cast<mlir::FloatAttr>(constant);
  if (!real.getValue().isNaN()) return code.Constant(ComputeType(type), real.getValueAsDouble());
  const llvm::APInt bits = real.getValue().bitcastToAPInt();
  return FromPattern(
      code.Constant(code.Int(static_cast<int>(bits.getBitWidth())), bits.getZExtValue()), type);
}

Val EmitElementwise(const Node& node, Vals operands) {
  const Elementwise kind = *ElementwiseKind(node.op);
  const mlir::Type type = node.operands[0]->type;
  Vals& v = operands;
  int lanes = 1;
  for (const Val& operand : v) lanes = std::max(lanes, operand.lanes());
  for (Val& operand : v)
    operand = Widen(IsDiscontinuous(kind) ? RoundTo(operand, type) : operand, lanes);
  switch (kind) {
    case kAdd:
      return type.isInteger(1) ? v[0] | v[1] : v[0] + v[1];
    case kBitcastConvert:
      return FromPattern(PatternOf(v[0], type), node.type);
    case kClamp:
      return Extreme(Extreme(v[1], v[0], type, /*greatest=*/true), v[2], type, /*greatest=*/false);
    case kCompare:
      return Compare(mlir::cast<stablehlo::CompareOp>(node.op), v[0], v[1], type);
    case kConvert:
      return Convert(v[0], type, node.type);
    case kMaximum:
    case kMinimum:
      return Extreme(v[0], v[1], type, /*greatest=*/kind == kMaximum);
    case kMultiply:
      return v[0] * v[1];
    case kNegate:
      return -v[0];
    case kReducePrecision:
      return ReducePrecision(mlir::cast<stablehlo::ReducePrecisionOp>(node.op), v[0], type);
    case kSelect:
      return Select(v[0], v[1], v[2]);
    case kSquare:
      return v[0] * v[0];
    case kSubtract:
      return v[0] - v[1];
    default:
      return v[0].is_float() ? EmitFloat(node, kind, v) : EmitInteger(kind, v, IsSigned(type));
  }
}

int ElementwiseCost(const Node& node) {
  const Elementwise kind = *ElementwiseKind(node.op);
  if (const Function* function = FindFunction(kind)) return function->cost;
  if (kind == kPower && SimpleExponent(node)) return 3;
  if (kind == kPower || kind == kRemainder || kind == kAtan2) return 80;
  return kind == kDivide || kind == kSqrt || kind == kRsqrt ? 8 : 1;
}

}  // namespace gemmsmith
