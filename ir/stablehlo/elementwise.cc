#include "ir/stablehlo/elementwise.h"

#include "ir/stablehlo/ops.h"
#include "ir/stablehlo/syntax.h"
#include "ir/stablehlo/verify.h"
#include "ir/types.h"

namespace gemmsmith::stablehlo {
namespace {

using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;

enum ElementClass : uint8_t {
  kBooleans = 1,
  kIntegers = 2,
  kFloats = 4,
  kBits = kBooleans | kIntegers,
  kNumbers = kIntegers | kFloats,
  kAnyElement = kBooleans | kNumbers,
};

LogicalResult CheckElements(Operation* op, ElementClass allowed) {
  const mlir::Type element = ElementOf(op->getOperands().back());
  const ElementClass found = element.isInteger(1)  ? kBooleans
                             : element.isInteger() ? kIntegers
                                                   : kFloats;
  if ((found & allowed) != 0) return mlir::success();
  return op->emitOpError() << "is not defined for elements of " << element;
}

// `value` has the type of `like`, or is one element that stands for all of them.
LogicalResult CheckLikeOrScalar(Operation* op, llvm::StringRef what, mlir::Value value,
                                mlir::Value like, mlir::Type element) {
  return CheckType(op, what, value, RankOf(value) == 0 ? ShapeOf(value) : ShapeOf(like), element);
}

LogicalResult CheckLike(Operation* op, llvm::StringRef what, mlir::Value value, mlir::Value like) {
  return CheckType(op, what, value, ShapeOf(like), ElementOf(like));
}

LogicalResult VerifySameTypes(Operation* op, ElementClass allowed) {
  const mlir::Value first = op->getOperand(0);
  return failure(failed(CheckLike(op, "an operand", op->getOperands().back(), first)) ||
                 failed(CheckLike(op, "a result", op->getResult(0), first)) ||
                 failed(CheckElements(op, allowed)));
}

LogicalResult VerifySameShapes(Operation* op, ElementClass) {
  const mlir::Value result = op->getResult(0);
  return CheckType(op, "a result", result, ShapeOf(op->getOperand(0)), ElementOf(result));
}

LogicalResult VerifyPredicate(Operation* op, ElementClass allowed) {
  return failure(failed(CheckElements(op, allowed)) ||
                 failed(CheckType(op, "a result", op->getResult(0), ShapeOf(op->getOperand(0)),
                                  mlir::IntegerType::get(op->getContext(), 1))));
}

// The tensor of narrower elements has one more dimension, which holds a wide element's parts.
LogicalResult VerifyBitcast(Operation* op, ElementClass) {
  const auto bits = [](mlir::Value value) { return ElementOf(value).getIntOrFloatBitWidth(); };
  mlir::Value wide = op->getOperand(0);
  mlir::Value narrow = op->getResult(0);
  if (bits(wide) < bits(narrow)) std::swap(wide, narrow);
  Shape shape(ShapeOf(wide));
  if (bits(wide) != bits(narrow)) shape.push_back(bits(wide) / bits(narrow));
  return CheckType(op, "a tensor", narrow, shape, ElementOf(narrow));
}

LogicalResult VerifyClamp(Operation* op, ElementClass) {
  const mlir::Value operand = op->getOperand(1);
  const mlir::Type element = ElementOf(operand);
  return failure(failed(CheckLikeOrScalar(op, "a minimum", op->getOperand(0), operand, element)) ||
                 failed(CheckLikeOrScalar(op, "a maximum", op->getOperand(2), operand, element)) ||
                 failed(CheckLike(op, "a result", op->getResult(0), operand)));
}

LogicalResult VerifySelect(Operation* op, ElementClass) {
  const mlir::Value on_true = op->getOperand(1);
  return failure(failed(CheckLikeOrScalar(op, "a predicate", op->getOperand(0), on_true,
                                          mlir::IntegerType::get(op->getContext(), 1))) ||
                 failed(CheckLike(op, "an operand", op->getOperand(2), on_true)) ||
                 failed(CheckLike(op, "a result", op->getResult(0), on_true)));
}

}  // namespace
}  // namespace gemmsmith::stablehlo

// Generated.
#define GET_OP_CLASSES
#include "ir/stablehlo/elementwise_ops.h.inc"
#define GET_OP_CLASSES
#include "ir/stablehlo/elementwise_ops.cc.inc"

namespace gemmsmith::stablehlo {
namespace {

struct OpTable {
  llvm::DenseMap<mlir::TypeID, Elementwise> kinds;
  llvm::DenseMap<Elementwise, llvm::StringRef> names;
};

template <typename... Ops>
struct OpList {
  static OpTable Table() {
    return {
        {{mlir::TypeID::get<CompareOp>(), Elementwise::kCompare},
         {mlir::TypeID::get<ReducePrecisionOp>(), Elementwise::kReducePrecision},
         {mlir::TypeID::get<Ops>(), Ops::kKind}...},
        // The first name for a kind is kept, and CHLO has a tan too.
        {{Elementwise::kTan, TanOp::getOperationName()}, {Ops::kKind, Ops::getOperationName()}...}};
  }

  static void AddTo(mlir::Dialect& dialect) {
    const auto is_own = [&](llvm::StringRef op) { return op.starts_with(dialect.getNamespace()); };
    ((is_own(Ops::getOperationName()) ? mlir::RegisteredOperationName::insert<Ops>(dialect)
                                      : void()),
     ...);
  }
};

using ElementwiseOps = OpList<
#define GET_OP_LIST
#include "ir/stablehlo/elementwise_ops.cc.inc"
    >;

const OpTable& Table() {
  static const auto& table = *new OpTable(ElementwiseOps::Table());
  return table;
}

}  // namespace

void StablehloDialect::registerElementwiseOps() { ElementwiseOps::AddTo(*this); }
void ChloDialect::registerElementwiseOps() { ElementwiseOps::AddTo(*this); }

}  // namespace gemmsmith::stablehlo

namespace gemmsmith {

std::optional<Elementwise> ElementwiseKind(mlir::Operation* op) {
  const auto& kinds = stablehlo::Table().kinds;
  if (op == nullptr) return std::nullopt;
  const auto found = kinds.find(op->getName().getTypeID());
  if (found == kinds.end()) return std::nullopt;
  return found->second;
}

mlir::Value CreateElementwise(mlir::OpBuilder& builder, mlir::Location location, Elementwise kind,
                              mlir::ValueRange operands, mlir::Type result) {
  mlir::RankedTensorType like = TypeOf(operands[operands.size() == 3 ? 1 : 0]);
  if (kind == Elementwise::kIsFinite) result = builder.getI1Type();
  if (!result) result = like;
  if (!mlir::isa<mlir::RankedTensorType>(result)) result = like.clone(result);
  mlir::OperationState state(location, stablehlo::Table().names.lookup(kind));
  state.addOperands(operands);
  state.addTypes(result);
  return builder.create(state)->getResult(0);
}

}  // namespace gemmsmith
