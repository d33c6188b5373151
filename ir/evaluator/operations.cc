#include "ir/evaluator/operations.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "ir/equation.h"
#include "ir/evaluator/arrays.h"
#include "ir/evaluator/evaluator.h"
#include "ir/evaluator/factorizations.h"
#include "ir/ops.h"
#include "ir/stablehlo/input_ops.h"
#include "ir/types.h"
#include "llvm/ADT/TypeSwitch.h"
#include "runtime/groups.h"

namespace gemmsmith::evaluator {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

ElementType ElementTypeOf(Value value) { return ToElementType(ElementOf(value)); }

Labelled WithLetters(const Tensor& tensor, llvm::StringRef letters) {
  return {tensor, Ints(letters.begin(), letters.end())};
}

// One op with its operands. Each Run fills `out_`, which starts allocated, or replaces its tensors.
class Computation {
 public:
  Computation(llvm::ArrayRef<Tensor> operands, const ScalarFunction& region)
      : in_(operands.vec()), region_(region) {}

  Results Of(Operation* op) && {
    for (Value result : op->getResults()) {
      GS_ASSIGN_OR_RETURN(out_.emplace_back(), Tensor::Allocate(ToTensorSpec(TypeOf(result))));
    }
    if (const std::optional<Elementwise> kind = ElementwiseKind(op)) {
      const ScalarOp scalar = ToScalarOp(op, *kind);
      if (kind == Elementwise::kBitcastConvert) {
        Repack(in_[0], out_[0]);
      } else {
        Map(FunctionOf(scalar, static_cast<int>(in_.size())), in_, out_[0]);
      }
      return std::move(out_);
    }
    llvm::TypeSwitch<Operation*>(op)
        .Case<hlo::BroadcastInDimOp, hlo::ConcatenateOp, hlo::ConstantOp, hlo::ConvolutionOp,
              hlo::DotGeneralOp, hlo::DynamicSliceOp, hlo::DynamicUpdateSliceOp, hlo::GatherOp,
              hlo::IotaOp, hlo::PadOp, hlo::ReduceOp, hlo::ReduceWindowOp, hlo::ReshapeOp,
              hlo::ReverseOp, hlo::ScatterOp, hlo::SliceOp, hlo::SortOp, hlo::TopKOp,
              hlo::TransposeOp, AttentionOp, ContiguousOp, EighOp, GemmOp, RaggedDotOp, ScanOp,
              WindowsOp>([&](auto typed) { this->Run(typed); })
        .Case<CholeskyOp, LuOp, TriangularSolveOp>([&](auto) { Run(LinalgProblemOf(op)); })
        .Default([&](Operation*) { status_ = CannotEvaluate(op); });
    GS_RETURN_IF_ERROR(status_);
    return std::move(out_);
  }

 private:
  // These three are false, and set `status_`, when memory runs out.

  bool Take(absl::StatusOr<Tensor> made, Tensor& tensor) {
    status_.Update(made.status());
    if (!made.ok()) return false;
    tensor = *std::move(made);
    return true;
  }
  bool Make(ElementType type, llvm::ArrayRef<int64_t> shape, Tensor& tensor) {
    return Take(Tensor::Allocate({type, shape.vec()}), tensor);
  }
  bool Cast(ElementType type, Tensor& tensor) { return Take(ConvertTo(type, tensor), tensor); }

  // The result is these elements of the first operand.
  void View(const Layout& read) { Copy(in_[0], read, out_[0], Layout::Of(out_[0])); }

  // The result's shape, with every stride 0.
  Layout Repeated() const { return {out_[0].spec().shape, Ints(out_[0].spec().shape.size())}; }

  // The part of the first operand that has `shape`, and that starts where the last operands say.
  Layout DynamicPart(const Ints& shape) const {
    Layout part = Layout::Of(in_[0]);
    for (auto [d, start] : llvm::enumerate(llvm::ArrayRef(in_).take_back(shape.size()))) {
      const int64_t index = ToIndex(start.spec().type, Load(start, 0));
      part.offset += std::clamp<int64_t>(index, 0, part.shape[d] - shape[d]) * part.strides[d];
    }
    part.shape = shape;
    return part;
  }

  void Run(hlo::ConstantOp op) { Take(ToTensor(op.getValue()), out_[0]); }
  void Run(hlo::IotaOp op) { Iota(op.getIotaDimension(), out_[0]); }
  void Run(ContiguousOp) { out_[0] = in_[0]; }
  void Run(hlo::ReshapeOp) { out_[0] = Tensor(out_[0].spec(), in_[0].shared_data()); }
  void Run(hlo::TransposeOp op) { View(Layout::Of(in_[0]).Pick(op.getPermutation())); }
  void Run(hlo::DynamicSliceOp) { View(DynamicPart(out_[0].spec().shape)); }
  void Run(hlo::TopKOp) { TopK(in_[0], out_[0], out_[1]); }
  void Run(EighOp op) { Eigh(in_[0], op.getLower(), out_[0], out_[1]); }

  void Run(const proto::LinalgProblem& problem) {
    for (int64_t item = 0; item < problem.batch(); ++item) {
      std::vector<std::vector<double>> operands;
      for (const Tensor& operand : in_) {
        const int64_t count = operand.spec().elements() / problem.batch();
        std::vector<double>& numbers = operands.emplace_back();
        for (int64_t i = 0; i < count; ++i) numbers.push_back(operand.Get(item * count + i));
      }
      for (auto [result, numbers] : llvm::zip(out_, Factorize(problem, operands))) {
        for (int64_t i = 0; i < std::ssize(numbers); ++i)
          result.Set(item * std::ssize(numbers) + i, numbers[i]);
      }
    }
  }

  // `equation` has no letter for the groups, which are B's first dimension.
  void ContractGroups(const Equation& equation, const Tensor& ends, const Tensor& sums) {
    const Labels& a = equation.operands[0];
    const Labels rows = Intersect(a, equation.result);
    const Layout from = Layout::Of(in_[0]).Pick(Positions(rows + Without(a, rows), a));
    const Layout to =
        Layout::Of(sums).Pick(Positions(rows + Without(equation.result, rows), equation.result));
    const Layout matrix = Layout::Of(in_[1]).Omit({0});
    const auto cut = [](Layout layout, int64_t first, int64_t end) {
      layout.offset = first * layout.strides[0];
      layout.shape[0] = end - first;
      return layout;
    };
    const auto take = [&](const Tensor& tensor, const Layout& layout, Tensor& part) {
      if (!Make(tensor.spec().type, layout.shape, part)) return false;
      Copy(tensor, layout, part, Layout::Of(part));
      return true;
    };
    const std::span all(static_cast<const int32_t*>(ends.data()), ends.spec().elements());
    ForEachGroup(all, from.shape[0], [&](int64_t group, int64_t first, int64_t end) {
      Layout own = matrix;
      own.offset = group * matrix.Count();
      Tensor x, w, y;
      if (!take(in_[0], cut(from, first, end), x) || !take(in_[1], own, w) ||
          !Make(sums.spec().type, cut(to, first, end).shape, y)) {
        return;
      }
      Contract(WithLetters(x, rows + Without(a, rows)), WithLetters(w, equation.operands[1]),
               WithLetters(y, rows + Without(equation.result, rows)));
      Copy(y, Layout::Of(y), sums, cut(to, first, end));
    });
  }

  void Run(RaggedDotOp) { ContractGroups(Equation::Parse("mk,kn->mn"), in_[2], out_[0]); }

  void Run(hlo::BroadcastInDimOp op) {
    const Layout from = Layout::Of(in_[0]);
    Layout read = Repeated();
    for (auto [d, target] : llvm::enumerate(op.getBroadcastDimensions())) {
      if (from.shape[d] != 1) read.strides[target] = from.strides[d];
    }
    View(read);
  }

  // The step is 0 where it is never taken, since it may be too large to multiply.
  static int64_t Step(int64_t size, int64_t step, int64_t stride) {
    return size > 1 ? step * stride : 0;
  }

  void Run(hlo::SliceOp op) {
    Layout read = Repeated();
    const Layout from = Layout::Of(in_[0]);
    for (auto [d, stride] : llvm::enumerate(from.strides)) {
      read.offset += op.getStartIndices()[d] * stride;
      read.strides[d] = Step(read.shape[d], op.getStrides()[d], stride);
    }
    View(read);
  }

  void Run(WindowsOp op) {
    Layout read = Repeated();
    if (read.Count() == 0) return;
    const Layout from = Layout::Of(in_[0]);
    for (auto [d, stride] : llvm::enumerate(from.strides)) {
      const size_t tap = from.shape.size() + d;
      read.strides[d] = Step(read.shape[d], op.getStrides()[d], stride);
      read.strides[tap] = Step(read.shape[tap], op.getDilations()[d], stride);
    }
    View(read);
  }

  void Run(hlo::ReverseOp op) {
    Layout read = Layout::Of(in_[0]);
    for (int64_t d : op.getDimensions()) {
      read.offset += (read.shape[d] - 1) * read.strides[d];
      read.strides[d] = -read.strides[d];
    }
    View(read);
  }

  void Run(hlo::PadOp op) {
    Pad(in_[0], Load(in_[1], 0), op.getEdgePaddingLow(), op.getInteriorPadding(), out_[0]);
  }

  void Run(hlo::ConcatenateOp op) {
    Layout write = Layout::Of(out_[0]);
    for (const Tensor& input : in_) {
      write.shape = input.spec().shape;
      Copy(input, Layout::Of(input), out_[0], write);
      write.offset += write.shape[op.getDimension()] * write.strides[op.getDimension()];
    }
  }

  void Run(hlo::DynamicUpdateSliceOp) {
    View(Layout::Of(in_[0]));
    Copy(in_[1], Layout::Of(in_[1]), out_[0], DynamicPart(in_[1].spec().shape));
  }

  void Run(hlo::GatherOp op) {
    Gather(in_[0], in_[1], Indexing::Of(op), op.getSliceSizes(), out_[0]);
  }

  // A combiner works in its results' types. The first and the last operands pair with those.
  bool Promote() {
    for (auto [i, result] : llvm::enumerate(out_)) {
      const ElementType type = result.spec().type;
      if (!Cast(type, in_[i]) || !Cast(type, in_[in_.size() - out_.size() + i])) return false;
    }
    return true;
  }
  Tensors First() const { return Tensors(in_).first(out_.size()); }
  Tensors Last() const { return Tensors(in_).last(out_.size()); }

  void Run(hlo::ScatterOp op) {
    if (!Promote()) return;
    for (auto [i, result] : llvm::enumerate(out_)) {
      Copy(in_[i], Layout::Of(result), result, Layout::Of(result));
    }
    Scatter(region_, in_[out_.size()], Last(), Indexing::Of(op), out_);
  }

  // Calls `reduce` with the combiner. A plain sum or product of floats is taken in f64.
  void Reduction(mlir::Block& body, llvm::function_ref<void(const ScalarFunction&)> reduce) {
    if (!Promote()) return;
    const ElementType type = out_[0].spec().type;
    Operation* last = body.getTerminator()->getOperand(0).getDefiningOp();
    const std::optional<Elementwise> kind = ElementwiseKind(last);
    if (out_.size() != 1 || !IsFloat(type) ||
        (kind != Elementwise::kAdd && kind != Elementwise::kMultiply) ||
        !llvm::is_contained(last->getOperands(), body.getArgument(0)) ||
        !llvm::is_contained(last->getOperands(), body.getArgument(1))) {
      return reduce(region_);
    }
    if (Cast(proto::F64, in_[0]) && Cast(proto::F64, in_[1]) &&
        Make(proto::F64, out_[0].spec().shape, out_[0])) {
      reduce(FunctionOf({.kind = *kind, .type = proto::F64, .result = proto::F64}, 2));
      Cast(type, out_[0]);
    }
  }

  void Run(hlo::ReduceOp op) {
    Reduction(op.getBody().front(), [&](const ScalarFunction& combine) {
      Reduce(combine, First(), Last(), op.getDimensions(), out_);
    });
  }

  void Run(hlo::ReduceWindowOp op) {
    Reduction(op.getBody().front(), [&](const ScalarFunction& combine) {
      ReduceWindow(combine, First(), Last(), op.getWindow(), out_);
    });
  }

  void Run(ScanOp op) { Scan(region_, in_, static_cast<int64_t>(op.getDimension()), out_); }

  void Run(hlo::SortOp op) {
    const int64_t rank = RankOf(op.getResult(0));
    Sort(region_, in_, (op.getDimension() + rank) % rank, out_);
  }

  // Unless both are floats, a factor takes its product's type first.
  bool PrepareFactors() {
    const ElementType type = out_[0].spec().type;
    return llvm::all_of(in_, [&](Tensor& factor) {
      return (IsFloat(type) && IsFloat(factor.spec().type)) || Cast(type, factor);
    });
  }

  void Run(hlo::DotGeneralOp op) {
    if (!PrepareFactors()) return;
    if (const hlo::DotAlgorithmAttr algorithm = op.getAlgorithmAttr();
        algorithm && algorithm.getNumPrimitiveOperations() == 1 && IsFloat(out_[0].spec().type)) {
      const ElementType left = ToElementType(algorithm.getLhsPrecisionType());
      const ElementType right = ToElementType(algorithm.getRhsPrecisionType());
      if (IsFloat(left) && IsFloat(right) && !(Cast(left, in_[0]) && Cast(right, in_[1]))) return;
    }
    // The left dimensions are labelled 0, 1, ..., and the right ones that pair with none go on.
    const hlo::DotDimensionNumbersAttr n = op.getDotDimensionNumbers();
    const int64_t rank = RankOf(op.getLhs());
    Labelled lhs = {in_[0], Ints(rank)};
    Labelled rhs = {in_[1], Ints(RankOf(op.getRhs()))};
    std::iota(lhs.labels.begin(), lhs.labels.end(), 0);
    std::iota(rhs.labels.begin(), rhs.labels.end(), rank);
    for (auto [l, r] : llvm::zip(n.getLhsBatchingDimensions(), n.getRhsBatchingDimensions())) {
      rhs.labels[r] = l;
    }
    for (auto [l, r] :
         llvm::zip(n.getLhsContractingDimensions(), n.getRhsContractingDimensions())) {
      rhs.labels[r] = l;
    }
    Labelled result = {out_[0], n.getLhsBatchingDimensions().vec()};
    llvm::copy_if(lhs.labels, std::back_inserter(result.labels),
                  [&](int64_t label) { return !llvm::is_contained(rhs.labels, label); });
    llvm::copy_if(rhs.labels, std::back_inserter(result.labels),
                  [&](int64_t label) { return label >= rank; });
    Contract(lhs, rhs, result);
  }

  void Run(hlo::ConvolutionOp op) {
    if (PrepareFactors()) Convolve(op, in_[0], in_[1], out_[0]);
  }

  // Gives the op's region each of `sums`, in the accumulator's type, and the last `count` operands.
  bool ApplyRegion(Operation* op, size_t count, ElementType result, Tensor& sums) {
    if (!region_) return true;
    std::vector<Tensor> arguments = {sums};
    llvm::append_range(arguments, llvm::ArrayRef(in_).take_back(count));
    if (!Cast(ToElementType(AccumulatorType(op)), arguments[0]) ||
        !Make(result, sums.spec().shape, sums)) {
      return false;
    }
    Map(region_, arguments, sums);
    return true;
  }

  // Replaces both factors by the numbers that are multiplied, and drops the parameters.
  bool Decode(GemmOp op, const Equation& equation) {
    const Labels summed = Without(equation.operands[0], equation.result);
    const Layout whole = Layout::Of(in_[0]);
    const Layout row = whole.Pick(Positions(summed, equation.operands[0]));
    const int64_t depth = row.Count();
    const auto group = static_cast<int64_t>(op.getGroupSize().value_or(1));
    const int64_t groups = (depth - 1) / group + 1;
    const Tensor codes = in_[1];
    if (!Make(proto::F32, codes.spec().shape, in_[1])) return false;
    for (int64_t i = 0, count = codes.spec().elements(); i < count; ++i) {
      size_t next = op.getParametersStart();
      const auto take = [&](mlir::Value parameter, double absent) {
        return parameter ? in_[next++].Get(i / depth * groups + i % depth / group) : absent;
      };
      const double scale = take(op.getScales(), 1);
      const double zero_point = take(op.getZeroPoints(), 0);
      in_[1].Set(i, (codes.Get(i) - zero_point) * scale + take(op.getOffsets(), 0));
    }
    in_.resize(op.getParametersStart());
    if (const auto type = op.getRoundsTo(); type && !Cast(ToElementType(*type), in_[1]))
      return false;
    if (!op.getQuantizesLhs()) return true;
    const Tensor exact = in_[0];
    if (!Make(proto::F64, exact.spec().shape, in_[0])) return false;
    QuantizeRows(exact, whole.Omit(Positions(summed, equation.operands[0])), row,
                 static_cast<int>(op.getCodeBits().value_or(0)), in_[0]);
    return true;
  }

  void Run(GemmOp op) {
    const Equation equation = Equation::Parse(op.getEquation());
    const ElementType type = out_[0].spec().type;
    Tensor& sums = out_[0];
    const ElementType accumulator = ToElementType(AccumulatorType(op));
    if (!IsFloat(accumulator)) {
      if (!Cast(accumulator, in_[0]) || !Cast(accumulator, in_[1]) ||
          !Make(accumulator, ShapeOf(op.getResult()), sums)) {
        return;
      }
      Contract(WithLetters(in_[0], equation.operands[0]), WithLetters(in_[1], equation.operands[1]),
               WithLetters(sums, equation.result));
      ApplyRegion(op, op.getInputs().size(), type, sums);
      return;
    }
    const Tensor ends = in_.back();
    if (op.getGroupEnds()) in_.pop_back();
    if (op.getCodeBits() && !Decode(op, equation)) return;
    llvm::SmallVector<int64_t> shape(ShapeOf(op.getResult()));
    if (op.getGated()) shape.back() *= 2;
    if (!Make(proto::F64, shape, sums)) return;
    if (op.getGroupEnds()) {
      ContractGroups({{equation.operands[0], equation.operands[1].substr(1)}, equation.result},
                     ends, sums);
    } else {
      Contract(WithLetters(in_[0], equation.operands[0]), WithLetters(in_[1], equation.operands[1]),
               WithLetters(sums, equation.result));
    }
    const double beta = op.getBeta().convertToDouble();
    ScaleAndAdd(op.getAlpha().convertToDouble(), sums, beta,
                op.getC() && beta != 0 ? &in_[2] : nullptr);
    if (op.getBias()) ScaleAndAdd(1, sums, 1, &in_[op.getC() ? 3 : 2]);
    if (op.getGated() && !SplitHalves(op, sums)) return;
    if (ApplyRegion(op, op.getGated() ? 1 : op.getInputs().size(), type, sums)) Cast(type, sums);
  }

  // Leaves the first half of each row in `sums`, and makes the second the last operand.
  bool SplitHalves(GemmOp op, Tensor& sums) {
    const Tensor whole = sums;
    Tensor& second = in_.emplace_back();
    if (!Make(proto::F64, ShapeOf(op.getResult()), sums) ||
        !Make(ToElementType(AccumulatorType(op)), ShapeOf(op.getResult()), second)) {
      return false;
    }
    const int64_t half = sums.spec().shape.back();
    for (int64_t i = 0, count = sums.spec().elements(); i < count; ++i) {
      sums.Set(i, whole.Get(i + i / half * half));
      second.Set(i, whole.Get(i + i / half * half + half));
    }
    return true;
  }

  void Run(AttentionOp op) {
    if (op.getKeyMask()) {
      status_ = absl::UnimplementedError("a padded graph has no reference; evaluate the original");
      return;
    }
    const Equation equation = Equation::Parse(op.getEquation());
    const llvm::StringRef letters = op.getScores();
    LabelSizes sizes;
    for (int i = 0; i < 2; ++i) sizes.Add(equation.operands[i], in_[i].spec().shape);
    Tensor scores;
    if (!Make(proto::F64, sizes.Shape(letters), scores)) return;
    Contract(WithLetters(in_[0], equation.operands[0]), WithLetters(in_[1], equation.operands[1]),
             WithLetters(scores, letters));
    ScaleAndAdd(op.getScale().convertToDouble(), scores, 0, nullptr);
    if (!ApplyRegion(op, op.getInputs().size(), ToElementType(AccumulatorType(op)), scores) ||
        !Cast(proto::F64, scores)) {
      return;
    }
    const llvm::SmallVector<int64_t> keys = Positions(Without(letters, equation.result), letters);
    Softmax(keys, op.getZeroMaskedRows(), scores);
    Contract(WithLetters(scores, letters), WithLetters(in_[2], equation.operands[2]),
             WithLetters(out_[0], equation.result));
  }

  std::vector<Tensor> in_;
  std::vector<Tensor> out_;
  const ScalarFunction& region_;
  absl::Status status_;
};

}  // namespace

ScalarOp ToScalarOp(Operation* op, Elementwise kind) {
  ScalarOp scalar = {.kind = kind,
                     .type = ElementTypeOf(op->getOperands().back()),
                     .result = ElementTypeOf(op->getResult(0))};
  if (auto compare = mlir::dyn_cast<hlo::CompareOp>(op)) {
    using enum hlo::ComparisonDirection;
    const hlo::ComparisonDirection direction = compare.getComparisonDirection();
    scalar.if_less = llvm::is_contained({LT, LE, NE}, direction);
    scalar.if_equal = llvm::is_contained({LE, EQ, GE}, direction);
    scalar.if_greater = llvm::is_contained({GT, GE, NE}, direction);
    scalar.if_unordered = direction == NE;
    scalar.total_order = compare.getCompareType() == hlo::ComparisonType::TOTALORDER;
  } else if (auto reduce = mlir::dyn_cast<hlo::ReducePrecisionOp>(op)) {
    scalar.exponent_bits = static_cast<int>(reduce.getExponentBits());
    scalar.mantissa_bits = static_cast<int>(reduce.getMantissaBits());
  }
  return scalar;
}

Results Compute(Operation* op, llvm::ArrayRef<Tensor> operands, const ScalarFunction& region) {
  return Computation(operands, region).Of(op);
}

std::optional<ScalarProgram> ToProgram(mlir::Block& block) {
  ScalarProgram program = {.arguments = static_cast<int>(block.getNumArguments())};
  llvm::DenseMap<Value, int> slots;
  const auto define = [&](Value value, Bits bits) {
    program.slots.push_back(bits);
    return slots[value] = static_cast<int>(program.slots.size()) - 1;
  };
  for (Value argument : block.getArguments()) define(argument, 0);
  for (Operation& op : block.without_terminator()) {
    auto constant = mlir::dyn_cast<hlo::ConstantOp>(op);
    const std::optional<Elementwise> kind = ElementwiseKind(&op);
    if ((!constant && !kind) || RankOf(op.getResult(0)) != 0) return std::nullopt;
    const int slot = define(op.getResult(0), constant ? FirstElement(constant.getValue()) : 0);
    if (!kind) continue;
    ScalarProgram::Step step = {.op = ToScalarOp(&op, *kind), .result = slot};
    for (auto [i, operand] : llvm::enumerate(op.getOperands())) {
      step.operands[i] = slots.lookup(operand);
    }
    program.steps.push_back(step);
  }
  for (Value result : block.getTerminator()->getOperands()) {
    program.results.push_back(slots.lookup(result));
  }
  return program;
}

Bits FirstElement(mlir::DenseElementsAttr attribute) {
  return (attribute.getElementType().isInteger()
              ? *attribute.value_begin<llvm::APInt>()
              : (*attribute.value_begin<llvm::APFloat>()).bitcastToAPInt())
      .getZExtValue();
}

absl::Status CannotEvaluate(Operation* op) {
  return absl::UnimplementedError(
      absl::StrCat("cannot evaluate ", op->getName().getStringRef().str(), " on its own"));
}

}  // namespace gemmsmith::evaluator
