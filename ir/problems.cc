#include "ir/problems.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/status_macros.h"
#include "ir/activation.h"
#include "ir/equation.h"
#include "ir/ops.h"
#include "ir/padding.h"
#include "ir/printing.h"
#include "ir/problem_info.h"
#include "ir/types.h"
#include "mlir/IR/IRMapping.h"
#include "runtime/axes.h"
#include "runtime/device.h"

namespace gemmsmith {
namespace {

// Each limit is on the indices of its own letter.
using LetterLimits = llvm::SmallVector<std::pair<char, Limit>>;

LetterLimits ByLetter(const ValueLimits& limits, mlir::Value value, const Labels& labels) {
  LetterLimits found;
  for (const Limit& limit : limits) {
    if (const auto within = WithinDimension(limit, ShapeOf(value)))
      found.emplace_back(labels[within->first], within->second);
  }
  return found;
}

// The tensors of one op, addressed by letter. A run is letters that act as one dimension.
class Tensors {
 public:
  Tensors(mlir::Operation* op, StageAnalysis& stages) : op_(op), stages_(stages) {}

  // Operands must be added in the problem's order, and then the result.
  absl::Status Add(mlir::Value value, const Labels& labels) {
    std::optional<View> view = ResolveView(value);
    if (!view) return absl::FailedPreconditionError("an operand is not a strided view");
    sizes_.Add(labels, view->shape);
    views_.push_back(*std::move(view));
    labels_.push_back(labels);
    return absl::OkStatus();
  }

  int64_t Size(const Labels& run) const { return sizes_.Product(run); }

  // From now on the first tensor's strides need not continue along a run.
  void ReadFirstAsWindows() { first_ = 1; }

  // Splits `labels`, outermost first, wherever some tensor's strides do not continue.
  std::vector<Labels> Runs(const Labels& labels) const {
    return Runs(labels, first_, views_.size());
  }

  // The longest run of `labels`, or the last if that gives the result a unit stride.
  Labels BestRun(const Labels& labels) const {
    Labels best;
    for (const Labels& run : Runs(labels)) {
      if (Size(run) >= Size(best) || Stride(views_.size() - 1, run.back()) == 1) best = run;
    }
    return best;
  }

  // All of `labels` as one run, in the order in which they lie in the tensors from `ordered_by` on.
  absl::StatusOr<Labels> OneRun(Labels labels, size_t ordered_by = 0) const {
    const auto strides = [&](char label) {
      return llvm::map_to_vector(llvm::seq(ordered_by, views_.size()),
                                 [&](size_t i) { return Stride(i, label); });
    };
    llvm::stable_sort(labels, [&](char a, char b) { return strides(b) < strides(a); });
    const std::vector<Labels> runs = Runs(labels);
    if (runs.size() > 1) {
      return absl::FailedPreconditionError("the summed dimensions do not share one stride");
    }
    return runs.empty() ? Labels() : runs.front();
  }

  template <typename Message>
  void SetBatch(const Labels& labels, Message& problem) {
    batch_ = Runs(labels, 0, views_.size());
    for (const Labels& run : batch_) problem.add_batch(Size(run));
    // The items of a batch are handed out in runs of one length.
    DescribeLimits(labels, *problem.mutable_batch_limits(), /*takes_length=*/false);
  }

  // Those of the result that lie in `run`, on the numbers that its letters give together.
  void DescribeLimits(const Labels& run, Limits& to, bool takes_length = true) const {
    ValueLimits limits;
    for (const auto& [letter, limit] : limits_) {
      if (Has(run, letter) && (takes_length || limit.formula != Limit::kLength))
        limits.push_back(
            OnElements(limit, static_cast<int64_t>(run.find(letter)), sizes_.Shape(run)));
    }
    AppendNested(limits, to);
  }

  void SetLimits(LetterLimits limits) { limits_ = std::move(limits); }

  // Describes the next tensor. A dimension of size 1 gets the stride that a dense matrix has.
  void DescribeNext(const Labels& rows, const Labels& columns, proto::MatrixLayout* layout) {
    const size_t i = next_++;
    const View& view = views_[i];
    layout->set_type(ToElementType(ElementOf(view.base)));
    for (const Labels& run : batch_) layout->add_batch_strides(Stride(i, run.back()));
    layout->set_column_stride(columns.empty() ? 1 : Stride(i, columns.back()));
    layout->set_row_stride(rows.empty() ? Size(columns) * layout->column_stride()
                                        : Stride(i, rows.back()));
    if (i < first_) {
      DescribeAxes(rows, layout->row_stride(), *layout->mutable_row_axes());
      DescribeAxes(columns, layout->column_stride(), *layout->mutable_column_axes());
    }
    const int64_t bytes = (view.offset * ByteWidth(layout->type())) | kBufferAlignment;
    layout->set_alignment(bytes & -bytes);
    layout->set_constant(stages_.Of(view.base) < stages_.Enclosing(op_));
  }

  void DescribeFunction(const Labels& rows, const Labels& columns,
                        proto::ScalarFunction* function) {
    mlir::Block& body = op_->getRegion(0).front();
    function->set_mlir(Print(body));
    for (unsigned i = function->gated() ? 2 : 1; i < body.getNumArguments(); ++i) {
      DescribeNext(rows, columns, function->add_inputs());
    }
  }

  std::vector<View> Operands() const { return {views_.begin(), views_.end() - 1}; }

 private:
  // For the tensors from `first` to `end` - 1.
  std::vector<Labels> Runs(const Labels& labels, size_t first, size_t end) const {
    std::vector<Labels> runs;
    for (char label : labels) {
      if (sizes_.Of(label) == 1) continue;
      const bool continues = !runs.empty() && llvm::all_of(llvm::seq(first, end), [&](size_t i) {
        return Stride(i, runs.back().back()) == Stride(i, label) * sizes_.Of(label);
      });
      if (!continues) runs.emplace_back();
      runs.back() += label;
    }
    return runs;
  }

  void DescribeAxes(const Labels& labels, int64_t stride, StridedAxes& axes) const {
    std::vector<Labels> runs = Runs(labels, 0, 1);
    if (runs.empty()) runs.emplace_back();
    for (const Labels& run : runs) {
      proto::Axis& axis = *axes.Add();
      axis.set_size(Size(run));
      axis.set_stride(run.empty() ? stride : Stride(0, run.back()));
    }
  }

  int64_t Stride(size_t tensor, char label) const {
    const size_t position = labels_[tensor].find(label);
    return position == Labels::npos ? 0 : views_[tensor].strides[position];
  }

  static std::string Print(mlir::Block& body) {
    mlir::OpBuilder builder(body.back().getContext());
    const mlir::Location location = builder.getUnknownLoc();
    mlir::OwningOpRef function = mlir::func::FuncOp::create(
        location, "main",
        builder.getFunctionType(body.getArgumentTypes(), body.back().getOperandTypes()));
    builder.setInsertionPointToEnd(function->addEntryBlock());
    mlir::IRMapping mapping;
    mapping.map(body.getArguments(), function->getArguments());
    for (mlir::Operation& op : body.without_terminator()) builder.clone(op, mapping);
    mlir::func::ReturnOp::create(builder, location, mapping.lookup(body.back().getOperand(0)));
    return StableText(function->getOperation());
  }

  mlir::Operation* op_;
  StageAnalysis& stages_;
  LetterLimits limits_;
  LabelSizes sizes_;
  std::vector<View> views_;
  std::vector<Labels> labels_;
  std::vector<Labels> batch_;
  size_t first_ = 0;  // The first tensor that is a plain matrix.
  size_t next_ = 0;
};

// Whether the result's innermost dimension comes from the left operand alone.
bool WritesTransposed(GemmOp op, const Equation& equation) {
  if (op.getGated()) return false;
  for (auto [label, size] : llvm::reverse(llvm::zip(equation.result, ShapeOf(op)))) {
    if (size != 1) return !Has(equation.operands[1], label);
  }
  return false;
}

void DescribeEncoding(GemmOp op, proto::Encoding& encoding,
                      llvm::function_ref<void(proto::MatrixLayout*)> describe_next) {
  encoding.set_bits(static_cast<int>(op.getCodeBits().value_or(0)));
  encoding.set_group_size(static_cast<int64_t>(op.getGroupSize().value_or(0)));
  if (const auto type = op.getRoundsTo()) encoding.set_rounds_to(ToElementType(*type));
  encoding.set_quantizes_a(op.getQuantizesLhs());
  if (op.getScales()) describe_next(encoding.mutable_scales());
  if (op.getZeroPoints()) describe_next(encoding.mutable_zero_points());
  if (op.getOffsets()) describe_next(encoding.mutable_offsets());
}

// If it `gathers`, A has axes.
absl::StatusOr<DescribedProblem> Describe(GemmOp op, Tensors tensors, bool gathers) {
  const Equation equation = Equation::Parse(op.getEquation());
  const bool has_codes = ElementOf(op.getRhs()).isInteger();
  const Labels group = op.getGroupLabel();
  // Codes and groups must stay in B, and windows in A.
  const bool may_swap = !has_codes && group.empty() && !IsViewOfWindows(op.getLhs());
  const int first = may_swap && WritesTransposed(op, equation) ? 1 : 0;
  const Labels& a = equation.operands[first];
  const Labels& b = equation.operands[1 - first];
  const Labels& d = equation.result;
  GS_RETURN_IF_ERROR(tensors.Add(op->getOperand(first), a));
  GS_RETURN_IF_ERROR(tensors.Add(op->getOperand(1 - first), b));
  const Labels groups = "#";
  for (mlir::Value value : op.getParameters())
    GS_RETURN_IF_ERROR(tensors.Add(value, Intersect(b, group + d) + groups));
  if (op.getGroupEnds()) GS_RETURN_IF_ERROR(tensors.Add(op.getGroupEnds(), group));
  for (mlir::Value value : op.getAddends()) GS_RETURN_IF_ERROR(tensors.Add(value, d));
  GS_RETURN_IF_ERROR(tensors.Add(op.getResult(), d));

  const Labels summed = Without(b, group + d);
  if (gathers) tensors.ReadFirstAsWindows();
  const Labels m = tensors.BestRun(Without(d, b));
  const Labels n = op.getGated() ? Labels(1, d.back()) : tensors.BestRun(Without(d, a));
  GS_ASSIGN_OR_RETURN(const Labels k,
                      tensors.OneRun(Without(a, d), /*ordered_by=*/gathers && has_codes ? 1 : 0));
  DescribedProblem described{.operands = tensors.Operands()};
  proto::GemmProblem& problem = *described.problem.mutable_gemm();
  tensors.SetLimits(ByLetter(ReadLimits(op), op, d));
  tensors.SetBatch(group + Without(d, m + n), problem);
  problem.set_m(tensors.Size(m));
  problem.set_n(tensors.Size(n));
  problem.set_k(tensors.Size(k));
  problem.set_alpha(op.getAlpha().convertToDouble());
  problem.set_allow_tf32(op.getFastMath());
  problem.set_exact(gathers && op.getExact());
  tensors.DescribeLimits(m, *problem.mutable_row_limits());
  tensors.DescribeLimits(n, *problem.mutable_column_limits());
  tensors.DescribeNext(m, k, problem.mutable_a());
  tensors.DescribeNext(k, n, problem.mutable_b());
  if (op.getCodeBits()) {
    if (tensors.Runs(summed).size() > 1)
      return absl::FailedPreconditionError("the groups do not lie in order along K");
    DescribeEncoding(op, *problem.mutable_encoding(),
                     [&](proto::MatrixLayout* layout) { tensors.DescribeNext(groups, n, layout); });
  }
  if (op.getGroupEnds()) {
    tensors.DescribeNext("", "", problem.mutable_group_ends());
    if (problem.batch_size() != 1 || problem.group_ends().batch_strides(0) != 1)
      return absl::FailedPreconditionError("there is one group, or the groups' ends are not dense");
  }
  if (op.getC()) {
    problem.set_beta(op.getBeta().convertToDouble());
    tensors.DescribeNext(m, n, problem.mutable_c());
  }
  if (op.getBias()) {
    tensors.DescribeNext(m, n, problem.mutable_bias());
    if (m.empty()) problem.mutable_bias()->set_row_stride(0);
  }
  if (!op.getEpilogue().empty()) {
    problem.mutable_epilogue()->set_gated(op.getGated());
    tensors.DescribeFunction(m, n, problem.mutable_epilogue());
    if (!op.getGated()) problem.set_activation(RecogniseActivation(op.getEpilogue().front()));
  }
  tensors.DescribeNext(m, n, problem.mutable_d());
  return described;
}

// Windows are a plain matrix where their strides allow, unless that leaves it few rows.
absl::StatusOr<DescribedProblem> Describe(GemmOp op, const Tensors& tensors) {
  absl::StatusOr<DescribedProblem> plain = Describe(op, tensors, /*gathers=*/false);
  if (!IsViewOfWindows(op.getLhs()) || op.getGroupEnds()) return plain;
  absl::StatusOr<DescribedProblem> gathered = Describe(op, tensors, /*gathers=*/true);
  if (!plain.ok() || !gathered.ok()) return plain.ok() ? plain : gathered;
  const int64_t rows = plain->problem.gemm().m();
  return rows < std::min(gathered->problem.gemm().m(), kEfficientExtent) ? gathered : plain;
}

// Adds the sequence that ragged keys belong to, if any, to `on_result`.
absl::Status DescribeTrueKeys(AttentionOp op, const Labels& keys, LetterLimits& on_result,
                              proto::AttentionProblem& problem) {
  ValueLimits own;
  for (const auto& found :
       ByLetter(LimitsOfMask(op.getKeyMask()), op.getKeyMask(), op.getScores().str())) {
    if (keys == Labels(1, found.first)) own.push_back(found.second);
    if (found.second.formula != Limit::kSequence || llvm::is_contained(on_result, found)) continue;
    llvm::erase_if(on_result, [](const auto& other) { return other.second.is_ragged(); });
    on_result.push_back(found);
  }
  if (own.empty() || own[0].least < 1)
    return absl::FailedPreconditionError("key_mask is not the mask of one size that is never 0");
  Limits one;
  AppendNested(own, one);
  *problem.mutable_true_keys() = one[0];
  return absl::OkStatus();
}

absl::StatusOr<DescribedProblem> Describe(AttentionOp op, Tensors tensors) {
  const Equation equation = Equation::Parse(op.getEquation());
  const std::vector<Labels>& qkv = equation.operands;
  const Labels& o = equation.result;
  const Labels scores = op.getScores().str();
  for (int i = 0; i < 3; ++i) GS_RETURN_IF_ERROR(tensors.Add(op->getOperand(i), qkv[i]));
  for (mlir::Value limit : {mlir::Value(op.getKeyLimit()), mlir::Value(op.getKeyStart())}) {
    if (limit) GS_RETURN_IF_ERROR(tensors.Add(limit, Intersect(scores, o)));
  }
  const bool reads_mask = op.getKeyMask() && op->hasAttr(kReadsKeyMaskAttribute);
  if (reads_mask) GS_RETURN_IF_ERROR(tensors.Add(op.getKeyMask(), scores));
  for (mlir::Value input : op.getInputs()) GS_RETURN_IF_ERROR(tensors.Add(input, scores));
  GS_RETURN_IF_ERROR(tensors.Add(op.getResult(), o));

  const Labels queries = tensors.BestRun(Without(o, qkv[1] + qkv[2]));
  const Labels features = tensors.BestRun(Without(o, scores));
  GS_ASSIGN_OR_RETURN(const Labels keys, tensors.OneRun(Without(scores, o)));
  GS_ASSIGN_OR_RETURN(const Labels summed, tensors.OneRun(Without(qkv[0], scores)));
  DescribedProblem described{.operands = tensors.Operands()};
  proto::AttentionProblem& problem = *described.problem.mutable_attention();
  LetterLimits limits = ByLetter(ReadLimits(op), op, o);
  if (op.getKeyMask() && !reads_mask)
    GS_RETURN_IF_ERROR(DescribeTrueKeys(op, keys, limits, problem));
  tensors.SetLimits(std::move(limits));
  tensors.SetBatch(Without(o, queries + features), problem);
  problem.set_queries(tensors.Size(queries));
  problem.set_keys(tensors.Size(keys));
  problem.set_key_size(tensors.Size(summed));
  problem.set_value_size(tensors.Size(features));
  problem.set_scale(op.getScale().convertToDouble());
  problem.set_zero_masked_rows(op.getZeroMaskedRows());
  problem.set_allow_tf32(op.getFastMath() && ElementOf(op.getQuery()).isF32());
  tensors.DescribeLimits(queries, *problem.mutable_query_limits());
  tensors.DescribeNext(queries, summed, problem.mutable_q());
  tensors.DescribeNext(keys, summed, problem.mutable_k());
  tensors.DescribeNext(keys, features, problem.mutable_v());
  if (op.getKeyLimit()) tensors.DescribeNext(queries, "", problem.mutable_key_limit());
  if (op.getKeyStart()) tensors.DescribeNext(queries, "", problem.mutable_key_start());
  if (reads_mask) tensors.DescribeNext("", keys, problem.mutable_key_mask());
  if (!op.getScore().empty()) tensors.DescribeFunction(queries, keys, problem.mutable_score());
  tensors.DescribeNext(queries, features, problem.mutable_o());
  return described;
}

proto::Problem ProblemOfMatrices(mlir::Operation* op) {
  proto::Problem problem;
  auto eigh = mlir::dyn_cast<EighOp>(op);
  if (!eigh) {
    *problem.mutable_linalg() = LinalgProblemOf(op);
    return problem;
  }
  const llvm::ArrayRef<int64_t> shape = ShapeOf(eigh.getMatrices());
  problem.mutable_eigh()->set_type(ToElementType(ElementOf(eigh.getMatrices())));
  problem.mutable_eigh()->set_batch(mlir::ShapedType::getNumElements(shape.drop_back(2)));
  problem.mutable_eigh()->set_n(shape.back());
  problem.mutable_eigh()->set_lower(eigh.getLower());
  return problem;
}

absl::StatusOr<DescribedProblem> DescribeMatrices(mlir::Operation* op) {
  DescribedProblem described{.problem = ProblemOfMatrices(op)};
  for (const mlir::Value operand : op->getOperands()) {
    const std::optional<View> view = ResolveView(operand);
    if (!view || !view->IsWholeBase())
      return absl::FailedPreconditionError("the matrices are not dense");
    described.operands.push_back(*view);
  }
  return described;
}

}  // namespace

bool IsTunable(mlir::Operation* op) {
  return op != nullptr && (mlir::isa<GemmOp, AttentionOp>(op) || IsLinearAlgebra(op));
}

double FlopsOf(mlir::Operation* op) {
  if (IsLinearAlgebra(op)) return FlopsOf(ProblemOfMatrices(op));
  const Equation equation = EquationOf(op);
  LabelSizes sizes;
  for (auto [labels, factor] : llvm::zip(equation.operands, op->getOperands())) {
    sizes.Add(labels, ShapeOf(factor));
  }
  const auto flops = [&](const Labels& a, const Labels& b) {
    double count = 2;
    for (const char label : Union(a, b)) count *= static_cast<double>(sizes.Of(label));
    return count;
  };
  auto attention = mlir::dyn_cast<AttentionOp>(op);
  const Labels group = attention ? "" : mlir::cast<GemmOp>(op).getGroupLabel();
  return flops(equation.operands[0], Without(equation.operands[1], group)) +
         (attention ? flops(attention.getScores().str(), equation.operands[2]) : 0);
}

absl::StatusOr<DescribedProblem> DescribeProblem(mlir::Operation* op, StageAnalysis& stages) {
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) return Describe(gemm, Tensors(op, stages));
  if (auto attention = mlir::dyn_cast<AttentionOp>(op)) {
    return Describe(attention, Tensors(op, stages));
  }
  if (IsLinearAlgebra(op)) return DescribeMatrices(op);
  return absl::InvalidArgumentError("the op has no algorithms to choose from");
}

}  // namespace gemmsmith
