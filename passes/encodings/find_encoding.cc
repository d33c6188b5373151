#include <numeric>

#include "ir/views.h"
#include "passes/encodings/encoded.h"
#include "passes/encodings/integer_range.h"
#include "passes/encodings/runs.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using Found = std::optional<Encoded>;
using enum Elementwise;

// Merging the K and V of 100 layers takes under this many. The bound keeps the pass linear.
constexpr int kMostOps = 4096;

class Finder {
 public:
  explicit Finder(GraphBuilder& builder) : builder_(builder) {}

  Found Find(Value value) {
    if (ElementOf(value).isF64() || --budget_ < 0) return std::nullopt;
    Operation* op = value.getDefiningOp();
    const Found found = op != nullptr ? Through(op) : std::nullopt;
    return found ? found : AsCodes(value);
  }

 private:
  Found AsCodes(Value value) {
    const Value bytes = AsBytes(builder_, value);
    if (!bytes)
      return ElementOf(value).isF16() || ElementOf(value).isBF16() ? Found({value}) : Found();
    const IntegerRange range = RangeOf(value).value_or(kSignedByte);
    return {{bytes, range.Within({-8, 7}) || range.Within({0, 15}) ? 4 : 8}};
  }

  Found Through(Operation* op) {
    if (IsViewOp(op) || mlir::isa<stablehlo::ConcatenateOp>(op)) return ThroughMove(op);
    const std::optional<Elementwise> kind = ElementwiseKind(op);
    if (kind == kConvert) return ThroughConvert(op->getOperand(0), ElementOf(op->getResult(0)));
    if (kind != kAdd && kind != kSubtract && kind != kMultiply && kind != kDivide) return {};
    const bool commutes = kind == kAdd || kind == kMultiply;
    const int side = commutes && Repeats(op->getOperand(0)) > Repeats(op->getOperand(1)) ? 1 : 0;
    return ThroughArithmetic(op, *kind, op->getOperand(side), op->getOperand(1 - side));
  }

  // How many times each element comes in a row, over all the dimensions.
  static int64_t Repeats(Value value) {
    int64_t repeats = 1;
    for (auto [run, size] : llvm::zip(RunLengthsOf(value), ShapeOf(value)))
      repeats *= run == 0 ? size : run;
    return repeats;
  }

  Found ThroughConvert(Value source, mlir::Type to) {
    const std::optional<IntegerRange> range = RangeOf(source);
    const bool exact = Widens(ElementOf(source), to) || (range && range->Within(RangeOfType(to))) ||
                       (ElementOf(source).isInteger() && to.isF32());
    Found found = exact || to.isFloat() ? Find(source) : std::nullopt;
    if (!found || exact || found->rounds_to == to) return found;
    if (found->bits == 16 || found->rounds_to) return std::nullopt;
    found->rounds_to = to;
    return found;
  }

  // A signed difference in 32 bits would wrap only with a zero point of about 2^31.
  static bool MayWrap(Value value) {
    const IntegerRange all = RangeOfType(ElementOf(value));
    return (ElementOf(value).isUnsignedInteger() ||
            ElementOf(value).getIntOrFloatBitWidth() < 32) &&
           all.Within(RangeOf(value).value_or(all));
  }

  Found ThroughArithmetic(Operation* op, Elementwise kind, Value source, Value parameter) {
    const Value result = op->getResult(0);
    const bool scales = kind == kMultiply || kind == kDivide;
    if (Repeats(parameter) == 1 || (ElementOf(result).isInteger() && (scales || MayWrap(result))))
      return std::nullopt;
    Found found = Find(source);
    if (!found || found->bits == 16 || found->rounds_to) return std::nullopt;
    // A constant that only recentres the codes needs no zero points.
    if (const Found own =
            SplatElement(parameter) && !found->has_parameters() ? AsCodes(result) : Found();
        own && own->bits <= found->bits) {
      return own;
    }
    if (const Found narrow = Find(parameter); narrow && !narrow->has_parameters())
      parameter = narrow->codes;
    auto& [scale, zero_point, offset] = found->parameters;
    if (scales) {
      Combine(scale, kind, parameter);
      if (offset) Combine(offset, kind, parameter);
    } else if (scale) {
      Combine(offset, kind, parameter);
    } else {
      Combine(zero_point, kind == kAdd ? kSubtract : kAdd, parameter);
    }
    return found;
  }

  void Combine(Value& total, Elementwise kind, Value term) {
    if (!total && (kind == kAdd || kind == kMultiply) && BytesOf(term) <= 4 * CountOf(term)) {
      total = term;
      return;
    }
    term = builder_.Convert(term, builder_.getF32Type());
    total = total ? builder_.Convert(total, builder_.getF32Type())
                  : builder_.Splat(TypeOf(term), kind == kMultiply || kind == kDivide ? 1.0 : 0.0);
    total = builder_.Apply(kind, {total, term});
  }

  // The same move on other operands.
  Value Repeat(Operation* op, llvm::ArrayRef<Value> operands) {
    const Value result = op->getResult(0);
    if (llvm::equal(operands, op->getOperands())) return result;
    if (mlir::isa<stablehlo::ReshapeOp>(op)) return builder_.Reshape(operands[0], ShapeOf(result));
    Value copy = builder_.CloneWith(op, operands, ShapeOf(result))->getResult(0);
    copy.setType(TypeOf(result).clone(ElementOf(operands[0])));
    return copy;
  }

  // Of the parts of a concatenation, some may lack the parameter or have it in another type.
  Value RepeatOnParameter(Operation* op, llvm::ArrayRef<Encoded> parts, int index) {
    mlir::Type type;
    for (const Encoded& part : parts) {
      const Value own = part.parameters[index];
      if (own) type = !type || type == ElementOf(own) ? ElementOf(own) : builder_.getF32Type();
    }
    if (!type) return {};
    return Repeat(op, llvm::map_to_vector(parts, [&](const Encoded& part) {
                    const Value own = part.parameters[index];
                    return own ? builder_.Convert(own, type)
                               : builder_.Splat(TypeOf(part.codes).clone(type),
                                                index == Encoded::kScales ? 1.0 : 0.0);
                  }));
  }

  Found ThroughMove(Operation* op) {
    llvm::SmallVector<Encoded> parts;
    Encoded moved = {.bits = 0};
    for (const Value operand : op->getOperands()) {
      const Found part = Find(operand);
      if (!part) return std::nullopt;
      parts.push_back(*part);
      if (ElementOf(part->codes) != ElementOf(parts[0].codes) ||
          part->rounds_to != parts[0].rounds_to)
        return std::nullopt;
      moved.bits = std::max(moved.bits, part->bits);
    }
    moved.codes = Repeat(op, llvm::map_to_vector(parts, [](const Encoded& x) { return x.codes; }));
    moved.rounds_to = parts[0].rounds_to;
    for (int i = 0; Value& parameter : moved.parameters)
      parameter = RepeatOnParameter(op, parts, i++);
    return moved;
  }

  GraphBuilder& builder_;
  int budget_ = kMostOps;
};

}  // namespace

Found FindEncoding(GraphBuilder& builder, Value value) { return Finder(builder).Find(value); }

Encoded InGroups(GraphBuilder& builder, Encoded matrix) {
  const int64_t rows = ShapeOf(matrix.codes)[0];
  const int64_t columns = ShapeOf(matrix.codes)[1];
  for (const Value parameter : matrix.parameters) {
    if (parameter) matrix.group_size = std::gcd(matrix.group_size, RunLengthsOf(parameter)[1]);
  }
  if (matrix.group_size == 0) matrix.group_size = columns;
  for (Value& parameter : matrix.parameters) {
    if (!parameter) continue;
    const bool same_rows = RunLengthsOf(parameter)[0] == 0;
    const Value kept =
        FirstOfEachRun(builder, parameter, {same_rows ? rows : 1, matrix.group_size});
    const int64_t groups = ShapeOf(kept)[1];
    parameter =
        Materialize(builder, same_rows ? builder.Reshape(kept, groups) : kept, ElementOf(kept));
    if (same_rows) parameter = builder.Broadcast(parameter, {rows, groups}, 1);
  }
  if (IsViewOp(matrix.codes.getDefiningOp()))
    matrix.codes = Materialize(builder, matrix.codes, ElementOf(matrix.codes));
  return matrix;
}

}  // namespace gemmsmith
