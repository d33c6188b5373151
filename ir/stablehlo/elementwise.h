// Recognises and creates the elementwise ops of StableHLO and CHLO.

#ifndef GEMMSMITH_IR_STABLEHLO_ELEMENTWISE_H_
#define GEMMSMITH_IR_STABLEHLO_ELEMENTWISE_H_

#include <cstdint>
#include <optional>

#include "mlir/IR/Builders.h"

namespace gemmsmith {

// Each is its op's name. Select takes (pred, on_true, on_false), and clamp (min, operand, max).
enum class Elementwise : uint8_t {
  kAbs,
  kAcos,
  kAcosh,
  kAdd,
  kAnd,
  kAsin,
  kAsinh,
  kAtan,
  kAtan2,
  kAtanh,
  kBitcastConvert,
  kCbrt,
  kCeil,
  kClamp,
  kConvert,
  kCosh,
  kCosine,
  kCountLeadingZeros,
  kDivide,
  kErf,
  kErfInv,
  kErfc,
  kExponential,
  kExponentialMinusOne,
  kFloor,
  kIsFinite,
  kLog,
  kLogPlusOne,
  kLogistic,
  kMaximum,
  kMinimum,
  kMultiply,
  kNegate,
  kNot,
  kOr,
  kPopcnt,
  kPower,
  kRemainder,
  kRoundNearestAfz,
  kRoundNearestEven,
  kRsqrt,
  kSelect,
  kShiftLeft,
  kShiftRightArithmetic,
  kShiftRightLogical,
  kSign,
  kSine,
  kSinh,
  kSqrt,
  kSquare,
  kSubtract,
  kTan,
  kTanh,
  kXor,
  // These two have attributes, and classes in ops.h.
  kCompare,
  kReducePrecision,
};

// Nothing for any other op, and for null.
std::optional<Elementwise> ElementwiseKind(mlir::Operation* op);

// Any kind but kCompare and kReducePrecision. `result` is a tensor type or an element type, and
// only kConvert and kBitcastConvert need it.
mlir::Value CreateElementwise(mlir::OpBuilder& builder, mlir::Location location, Elementwise kind,
                              mlir::ValueRange operands, mlir::Type result = {});

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_STABLEHLO_ELEMENTWISE_H_
