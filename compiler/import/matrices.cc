#include "compiler/import/matrices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "compiler/import/spelling.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "passes/rewriting/builder.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::failure;
using mlir::LogicalResult;
using mlir::Value;
using Values = llvm::SmallVector<Value>;
using Dimensions = llvm::SmallVector<int64_t>;
using Direction = hlo::ComparisonDirection;
using enum Elementwise;

mlir::ArrayAttr ListIn(mlir::Operation* composite, StringRef name) {
  auto settings = composite->getAttrOfType<mlir::DictionaryAttr>("composite_attributes");
  return settings ? settings.getAs<mlir::ArrayAttr>(name) : nullptr;
}

// A composite's lists, under the names that CHLO's own attribute gives them.
std::string RaggedNumbersOf(mlir::Operation* composite) {
  constexpr std::array kNames = {"lhs_batching",    "rhs_batching", "lhs_contracting",
                                 "rhs_contracting", "lhs_ragged",   "rhs_group"};
  std::string text;
  const mlir::ArrayAttr lists = ListIn(composite, "ragged_dot_dimension_numbers");
  for (size_t i = 0; lists && lists.size() == kNames.size() && i < kNames.size(); ++i) {
    auto list = mlir::dyn_cast<mlir::DenseIntElementsAttr>(lists[i]);
    if (list && list.size() == 1)
      text += (llvm::Twine(kNames[i]) + "_dimensions=[" +
               llvm::Twine((*list.begin()).getLimitedValue()) + "]")
                  .str();
  }
  return text;
}

bool AsksForHighest(mlir::Operation* composite) {
  const mlir::ArrayAttr precisions = ListIn(composite, "precision_config");
  return precisions &&
         llvm::is_contained(precisions, mlir::StringAttr::get(composite->getContext(), "HIGHEST"));
}

class MatrixRespeller : private Spelling {
 public:
  using Rule = LogicalResult (MatrixRespeller::*)();
  using Spelling::Spelling;

  static Rule RuleFor(StringRef name) {
    return llvm::StringSwitch<Rule>(name)
        .Cases({"lapack_ssyevd_ffi", "lapack_dsyevd_ffi"}, &MatrixRespeller::LibraryEigh)
        .Cases({"cusolver_syevd_ffi", "hipsolver_syevd_ffi"}, &MatrixRespeller::LibraryEigh)
        .Case("Eigh", &MatrixRespeller::PlainEigh)
        .Cases({"lapack_spotrf_ffi", "lapack_dpotrf_ffi"}, &MatrixRespeller::LibraryCholesky)
        .Cases({"cusolver_potrf_ffi", "hipsolver_potrf_ffi"}, &MatrixRespeller::LibraryCholesky)
        .Case("stablehlo.cholesky", &MatrixRespeller::PlainCholesky)
        .Cases({"lapack_sgetrf_ffi", "lapack_dgetrf_ffi"}, &MatrixRespeller::LibraryLu)
        .Cases({"cusolver_getrf_ffi", "hipsolver_getrf_ffi"}, &MatrixRespeller::LibraryLu)
        .Case("LuDecomposition", &MatrixRespeller::PlainLu)
        .Cases({"cu_lu_pivots_to_permutation", "hip_lu_pivots_to_permutation"},
               &MatrixRespeller::Permutation)
        .Cases({"lapack_strsm_ffi", "lapack_dtrsm_ffi"}, &MatrixRespeller::LibrarySolve)
        .Case("stablehlo.triangular_solve", &MatrixRespeller::PlainSolve)
        .Cases({"chlo.ragged_dot", "stablehlo.composite"}, &MatrixRespeller::RaggedDot)
        .Default(nullptr);
  }

  LogicalResult Run() {
    auto target = op_->getAttrOfType<mlir::StringAttr>("call_target_name");
    return (this->*RuleFor(Name() == "stablehlo.custom_call" ? target.getValue() : Name()))();
  }

 private:
  bool HasMatrices(unsigned operands, unsigned results, bool square = true) const {
    if (!Has(operands, results)) return false;
    const auto is_fit = [&](Value x) {
      return RankOf(x) >= 2 && ElementOf(x).isFloat() && RankOf(x) == RankOf(Operand(0));
    };
    const llvm::ArrayRef<int64_t> shape = ShapeOf(Operand(0));
    if (llvm::all_of(op_->getOperands(), is_fit) && (!square || shape.back() == shape.end()[-2]))
      return true;
    op_->emitOpError() << "needs " << (square ? "square " : "") << "floating-point matrices";
    return false;
  }

  // LAPACK and cuSOLVER read columns, so the call means what it seems to only with such layouts.
  bool IsColumnMajor() const {
    const int64_t rank = RankOf(Operand(0));
    const auto holds = [&](StringRef name, size_t count) {
      auto layouts = op_->getAttrOfType<mlir::ArrayAttr>(name);
      return layouts && layouts.size() >= count &&
             llvm::all_of(layouts.getValue().take_front(count), [&](mlir::Attribute each) {
               auto layout = mlir::dyn_cast<mlir::DenseIntElementsAttr>(each);
               return layout && layout.getNumElements() == rank && *layout.begin() == rank - 2 &&
                      *std::next(layout.begin()) == rank - 1;
             });
    };
    if (holds("operand_layouts", op_->getNumOperands()) && holds("result_layouts", 1)) return true;
    op_->emitOpError("needs column-major layouts, as JAX writes them");
    return false;
  }

  // LAPACK's settings are letters.
  bool Says(StringRef key, char letter) const { return Setting(key).getValue() == letter; }

  bool HasSettings(llvm::ArrayRef<StringRef> keys) const {
    if (llvm::all_of(keys, [&](StringRef key) { return Setting(key); })) return true;
    op_->emitOpError() << "needs the settings " << keys;
    return false;
  }

  std::optional<bool> LibraryReadsLower() const {
    if (const mlir::IntegerAttr lower = Setting("lower")) return !lower.getValue().isZero();
    return HasSettings({"uplo"}) ? std::optional(Says("uplo", 'L')) : std::nullopt;
  }

  bool Flag(StringRef name) const {
    auto flag = op_->getAttrOfType<mlir::BoolAttr>(name);
    return flag && flag.getValue();
  }

  // The text of an attribute that has no class.
  StringRef Text(StringRef name) const {
    auto opaque = op_->getAttrOfType<mlir::OpaqueAttr>(name);
    return opaque ? opaque.getAttrData() : "";
  }

  Value Widened(Value x) {
    return ElementOf(x).isF64() ? x : graph_.Convert(x, graph_.getF32Type());
  }

  Value TransposedIf(bool transposes, Value x) {
    if (!transposes) return x;
    Dimensions order = llvm::to_vector(llvm::seq(RankOf(x)));
    std::swap(order.back(), order.end()[-2]);
    Dimensions shape(ShapeOf(x));
    std::swap(shape.back(), shape.end()[-2]);
    return graph_.Broadcast(x, shape, order);
  }

  Value Compare(Value a, Direction direction, Value b) {
    return graph_.Create<hlo::CompareOp>(a, b, direction);
  }

  Value Iota(llvm::ArrayRef<int64_t> shape, int64_t dimension) {
    return graph_.Create<hlo::IotaOp>(mlir::RankedTensorType::get(shape, graph_.getI32Type()),
                                      dimension);
  }

  Value Plus(Value x, int64_t number) {
    return graph_.Apply(kAdd, {x, graph_.Splat(TypeOf(x), static_cast<double>(number))});
  }

  // Repeats `x` along the dimensions that `shape` has after its own.
  Value Extend(Value x, llvm::ArrayRef<int64_t> shape) {
    return graph_.Broadcast(x, shape, llvm::to_vector(llvm::seq(RankOf(x))));
  }

  Value Diagonal(Value x) {
    Dimensions shape(ShapeOf(x));
    const int64_t columns = shape.pop_back_val();
    const int64_t steps = std::min(shape.back(), columns);
    shape.back() *= columns;
    return graph_.Slice(graph_.Reshape(x, shape), std::ssize(shape) - 1, 0,
                        steps == 0 ? 0 : (steps - 1) * (columns + 1) + 1, columns + 1);
  }

  // LAPACK's `info`: the first step that failed, counted from 1, or else 0.
  Value FirstFailure(Value failed) {
    const int64_t last = RankOf(failed) - 1;
    const Value steps = Plus(Iota(ShapeOf(failed), last), 1);
    const auto splat = [&](mlir::RankedTensorType type) { return graph_.Splat(type, INT32_MAX); };
    const Value first =
        graph_.Reduce(kMinimum, graph_.Apply(kSelect, {failed, steps, splat(TypeOf(steps))}),
                      splat(TypeOf(steps).clone(Dimensions())), last);
    return graph_.Apply(kRemainder, {first, splat(TypeOf(first))});
  }

  Values Eigh(bool lower) {
    return EighOp::create(builder_, op_->getResults().take_front(2).getTypes(), Operand(0),
                          builder_.getBoolAttr(lower), /*backend_config=*/nullptr)
        ->getResults();
  }

  // Its settings are "lower,sort,sweeps,tolerance". Sorted eigenvalues are right for either order.
  LogicalResult PlainEigh() {
    auto config = op_->getAttrOfType<mlir::StringAttr>("backend_config");
    return Has(1, 2) ? Replace(Eigh(!config || !config.getValue().starts_with("0"))) : failure();
  }

  // The third result is a status. Ours is always 0, since a failure shows as NaN.
  LogicalResult LibraryEigh() {
    if (!HasMatrices(1, 3) || !IsColumnMajor()) return failure();
    const std::optional<bool> lower = LibraryReadsLower();
    if (!lower) return failure();
    Values results = Eigh(*lower);
    results.push_back(Splat(TypeOf(op_->getResult(2)), 0));
    return Replace(results);
  }

  // The factor, and the step at which it failed.
  Values Cholesky(bool lower) {
    const Value a = TransposedIf(!lower, Widened(Operand(0)));
    const Value l = graph_.Create<CholeskyOp>(a.getType(), a, /*backend_config=*/nullptr);
    const Value diagonal = Diagonal(l);
    return {graph_.Convert(TransposedIf(!lower, l), ElementOf(Operand(0))),
            FirstFailure(Compare(diagonal, Direction::NE, diagonal))};
  }

  // As in XLA, a matrix that is not positive definite gives nothing but NaN.
  LogicalResult PlainCholesky() {
    if (!HasMatrices(1, 1)) return failure();
    const Values parts = Cholesky(Flag("lower"));
    const Value failed = Compare(parts[1], Direction::NE, graph_.Splat(TypeOf(parts[1]), 0.0));
    return Replace(graph_.Apply(kSelect, {Extend(failed, ShapeOf(parts[0])),
                                          graph_.Splat(TypeOf(parts[0]), NAN), parts[0]}));
  }

  // The libraries leave the other triangle as it was.
  LogicalResult LibraryCholesky() {
    if (!HasMatrices(1, 2) || !IsColumnMajor()) return failure();
    const std::optional<bool> lower = LibraryReadsLower();
    if (!lower) return failure();
    const Values parts = Cholesky(*lower);
    const llvm::ArrayRef<int64_t> shape = ShapeOf(parts[0]);
    const int64_t rank = std::ssize(shape);
    const Value is_written = Compare(Iota(shape, rank - 2), *lower ? Direction::GE : Direction::LE,
                                     Iota(shape, rank - 1));
    return Replace({graph_.Apply(kSelect, {is_written, parts[0], Operand(0)}), parts[1]});
  }

  Values Lu() {
    const Value a = Widened(Operand(0));
    const auto rows = TypeOf(a).clone(ShapeOf(a).drop_back(), graph_.getI32Type());
    Values results = graph_
                         .Create<LuOp>(a.getType(), rows.clone(ShapeOf(Diagonal(a))), rows, a,
                                       /*backend_config=*/nullptr)
                         ->getResults();
    results[0] = graph_.Convert(results[0], ElementOf(Operand(0)));
    return results;
  }

  LogicalResult PlainLu() {
    return HasMatrices(1, 3, /*square=*/false) ? Replace(Lu()) : failure();
  }

  LogicalResult LibraryLu() {
    if (!HasMatrices(1, 3, /*square=*/false) || !IsColumnMajor()) return failure();
    const Values parts = Lu();
    const Value diagonal = Diagonal(parts[0]);
    const Value is_zero = Compare(diagonal, Direction::EQ, graph_.Splat(TypeOf(diagonal), 0.0));
    return Replace({parts[0], Plus(parts[1], 1), FirstFailure(is_zero)});
  }

  // Follows each row back through the swaps, from the last to the first.
  LogicalResult Permutation() {
    if (!Has(1)) return failure();
    const Value pivots = Operand(0);
    const llvm::ArrayRef<int64_t> shape = ResultType().getShape();
    if (shape.empty() || !ElementOf(pivots).isSignlessInteger(32) ||
        RankOf(pivots) != std::ssize(shape) || ShapeOf(pivots).drop_back() != shape.drop_back()) {
      return op_->emitOpError("needs i32 pivots, with the batch of its result");
    }
    const int64_t last = std::ssize(shape) - 1;
    if (CountOf(pivots) == 0) return Replace(Iota(shape, last));
    const Value zero = graph_.Scalar(ElementOf(pivots), 0);
    const Values start = {Plus(zero, ShapeOf(pivots).back() - 1), Iota(shape, last)};
    const mlir::TypeRange types{mlir::ValueRange(start)};
    auto loop = graph_.Create<hlo::WhileOp>(types, start);
    const llvm::SmallVector<mlir::Location> locations(2, op_->getLoc());
    mlir::Block* test = graph_.createBlock(&loop.getCond(), {}, types, locations);
    graph_.Create<hlo::ReturnOp>(Compare(test->getArgument(0), Direction::GE, zero));

    mlir::Block* body = graph_.createBlock(&loop.getBody(), {}, types, locations);
    const Value step = body->getArgument(0);
    const Value rows = body->getArgument(1);
    Values corner(last, zero);
    corner.push_back(step);
    Dimensions one(shape);
    one.back() = 1;
    const Value own = Extend(step, shape);
    const Value other = Extend(graph_.Reshape(graph_.Create<hlo::DynamicSliceOp>(
                                                  TypeOf(pivots).clone(one), pivots, corner, one),
                                              shape.drop_back()),
                               shape);
    const Value unless_own =
        graph_.Apply(kSelect, {Compare(rows, Direction::EQ, other), own, rows});
    graph_.Create<hlo::ReturnOp>(
        Values{Plus(step, -1),
               graph_.Apply(kSelect, {Compare(rows, Direction::EQ, own), other, unless_own})});
    return Replace(loop.getResult(1));
  }

  // X.A = B is A^T.X^T = B^T.
  LogicalResult Solve(bool left, bool lower, bool transposed, bool unit_diagonal) {
    const Value b = TransposedIf(!left, Widened(Operand(1)));
    const Value x = graph_.Create<TriangularSolveOp>(b.getType(), Widened(Operand(0)), b, lower,
                                                     transposed == left, unit_diagonal,
                                                     /*backend_config=*/nullptr);
    return Replace(graph_.Convert(TransposedIf(!left, x), ElementOf(Operand(1))));
  }

  LogicalResult PlainSolve() {
    if (!HasMatrices(2, 1)) return failure();
    const StringRef how = Text("transpose_a").rsplit(' ').second;
    if (!llvm::is_contained({"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}, how))
      return op_->emitOpError("needs a valid attribute 'transpose_a'");
    return Solve(Flag("left_side"), Flag("lower"), how != "NO_TRANSPOSE", Flag("unit_diagonal"));
  }

  LogicalResult LibrarySolve() {
    if (!HasMatrices(2, 1) || !IsColumnMajor() || !HasSettings({"side", "uplo", "trans_x", "diag"}))
      return failure();
    return Solve(Says("side", 'L'), Says("uplo", 'L'), !Says("trans_x", 'N'), Says("diag", 'U'));
  }

  // Rows after the last group are 0.
  LogicalResult RaggedDot() {
    if (!Has(3)) return failure();
    std::string numbers = Name() == "stablehlo.composite"
                              ? RaggedNumbersOf(op_)
                              : Text("ragged_dot_dimension_numbers").str();
    llvm::erase_if(numbers, llvm::isSpace);
    const auto is = [&](const llvm::Twine& entry) {
      return StringRef(numbers).contains(entry.str());
    };
    const bool transposes = is("rhs_contracting_dimensions=[2]");
    const Value sizes = Operand(2);
    if (RankOf(Operand(0)) != 2 || RankOf(Operand(1)) != 3 || RankOf(sizes) != 1 ||
        CountOf(sizes) == 0 || !ElementOf(sizes).isInteger() || ResultType().getRank() != 2 ||
        !ElementOf(Operand(0)).isFloat() || !is("lhs_contracting_dimensions=[1]") ||
        !is("lhs_ragged_dimensions=[0]") || !is("rhs_group_dimensions=[0]") ||
        !(transposes || is("rhs_contracting_dimensions=[1]"))) {
      return op_->emitOpError(
          "is read only for groups of a floating-point matrix's rows. Export the model for the "
          "CPU, where JAX spells the other forms out");
    }
    const Value counts = graph_.Convert(sizes, graph_.getI32Type());
    auto sums = graph_.Create<ScanOp>(counts.getType(), counts, uint64_t{0});
    const mlir::Type scalar = TypeOf(counts).clone(Dimensions());
    mlir::Block* body =
        graph_.createBlock(&sums.getBody(), {}, {scalar, scalar}, {op_->getLoc(), op_->getLoc()});
    graph_.Create<YieldOp>(graph_.Apply(kAdd, body->getArguments()));
    graph_.setInsertionPoint(op_);
    const Value ends = sums.getResult(0);

    Values factors = {Operand(0), TransposedIf(transposes, Operand(1))};
    if (ElementOf(factors[0]) != ElementOf(factors[1])) {
      for (Value& factor : factors) factor = graph_.Convert(factor, ResultType().getElementType());
    }
    auto precisions = op_->getAttrOfType<mlir::ArrayAttr>("precision_config");
    const bool exact = Name() == "stablehlo.composite"
                           ? AsksForHighest(op_)
                           : precisions && llvm::any_of(precisions, [](mlir::Attribute each) {
                               auto precision = mlir::dyn_cast<hlo::PrecisionAttr>(each);
                               return precision && precision.getValue() == hlo::Precision::HIGHEST;
                             });
    const Value product =
        graph_.Create<RaggedDotOp>(ResultType(), factors[0], factors[1], ends, exact);
    const llvm::ArrayRef<int64_t> rows = ResultType().getShape().take_front();
    const Value total = graph_.Reshape(graph_.Slice(ends, 0, CountOf(ends) - 1, CountOf(ends)), {});
    return Replace(graph_.Mask(
        {product, "mn"}, {Compare(Iota(rows, 0), Direction::LT, Extend(total, rows)), "m"}, 0));
  }

  GraphBuilder graph_{op_};
};

}  // namespace

bool IsMatrixCall(StringRef target) {
  return !target.contains('.') && MatrixRespeller::RuleFor(target) != nullptr;
}

LogicalResult RespellMatrices(mlir::Operation* op) { return MatrixRespeller(op).Run(); }

bool IsPlainRaggedDot(mlir::Operation* composite) {
  auto name = composite->getAttrOfType<mlir::StringAttr>("name");
  auto rows = composite->getNumOperands() == 3
                  ? mlir::dyn_cast<mlir::RankedTensorType>(composite->getOperand(0).getType())
                  : nullptr;
  return name && name == "chlo.ragged_dot" && rows && rows.getRank() == 2 &&
         rows.getElementType().isFloat() &&
         llvm::StringRef(RaggedNumbersOf(composite))
             .ends_with("lhs_ragged_dimensions=[0]rhs_group_dimensions=[0]");
}

}  // namespace gemmsmith
