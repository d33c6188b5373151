// Halves a factorisation or a solve until its blocks are small, which leaves nearly all the
// arithmetic to GEMMs.

#include <algorithm>
#include <array>
#include <utility>

#include "passes/legalize/steps.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Value;

// A kernel holds one such matrix in each lane of a vector, which is about the first cache.
constexpr int64_t kLargestBlock = 32;
// A taller panel of an LU is worked through one element at a time, so it is kept narrower.
constexpr int64_t kWidestPanel = 16;

int64_t Rows(Value matrices) { return ShapeOf(matrices)[1]; }
int64_t Columns(Value matrices) { return ShapeOf(matrices)[2]; }

struct Triangle {
  bool lower = true;
  bool transposed = false;
  bool unit_diagonal = false;
};

// Every value has one batch dimension.
class Blocks {
 public:
  explicit Blocks(GraphBuilder& builder) : builder_(builder) {}

  Value Solve(Value a, Value b, const Triangle& triangle) {
    const int64_t n = Rows(a);
    if (n <= kLargestBlock) {
      return builder_.Create<TriangularSolveOp>(b.getType(), a, b, triangle.lower,
                                                triangle.transposed, triangle.unit_diagonal,
                                                /*backend_config=*/nullptr);
    }
    const std::array<Range, 2> halves = Halves(n, Half(n));
    const int first = triangle.lower != triangle.transposed ? 0 : 1;
    const Range known = halves[first];
    const Range rest = halves[1 - first];
    const Range all = {0, Columns(b)};
    std::array<Value, 2> x;
    x[first] = Solve(Cut(a, known, known), Cut(b, known, all), triangle);
    const Labeled between = triangle.transposed ? Labeled{Cut(a, known, rest), "bki"}
                                                : Labeled{Cut(a, rest, known), "bik"};
    x[1 - first] =
        Solve(Cut(a, rest, rest), LessProduct(Cut(b, rest, all), between, x[first]), triangle);
    return builder_.Concatenate(x, 1);
  }

  Value Cholesky(Value a) {
    if (Rows(a) <= kLargestBlock)
      return builder_.Create<CholeskyOp>(a.getType(), a, /*backend_config=*/nullptr);
    const auto [top, bottom] = Halves(Rows(a), Half(Rows(a)));
    const Value first = Cholesky(Cut(a, top, top));
    const Value across = Solve(first, Transposed(Cut(a, bottom, top)), {});
    const Value last = Cholesky(LessProduct(Cut(a, bottom, bottom), {across, "bki"}, across));
    return Join(first, builder_.Splat(TypeOf(across), 0.0), Transposed(across), last);
  }

  // The factors, the pivots and the permutation.
  Values Lu(Value a) {
    const int64_t m = Rows(a);
    const int64_t n = Columns(a);
    if (n <= (m <= kLargestBlock ? kLargestBlock : kWidestPanel)) {
      return builder_
          .Create<LuOp>(a.getType(), Indices(a, std::min(m, n)), Indices(a, m), a,
                        /*backend_config=*/nullptr)
          ->getResults();
    }
    const int64_t split = n > m ? m : Half(n);
    const auto [left, right] = Halves(n, split);
    const auto [top, bottom] = Halves(m, split);
    Values first = Lu(Cut(a, {0, m}, left));
    const Value rest = Permuted(Cut(a, {0, m}, right), first[2]);
    const Range width = {0, n - split};
    const Value corner = Cut(first[0], top, left);
    const Value u = Solve(corner, Cut(rest, top, width), {.unit_diagonal = true});
    if (split == m) return {builder_.Concatenate({corner, u}, 2), first[1], first[2]};

    const Value l = Cut(first[0], bottom, left);
    const Values last = Lu(LessProduct(Cut(rest, bottom, width), {l, "bik"}, u));
    const Value pivots = builder_.Apply(
        Elementwise::kAdd, {last[1], builder_.Splat(TypeOf(last[1]), static_cast<double>(split))});
    const Value order = Permuted(builder_.Slice(first[2], 1, split, m), last[2]);
    return {Join(corner, u, Permuted(l, last[2]), last[0]),
            builder_.Concatenate({first[1], pivots}, 1),
            builder_.Concatenate({builder_.Slice(first[2], 1, 0, split), order}, 1)};
  }

 private:
  using Range = std::pair<int64_t, int64_t>;

  // A power of 2, so that most blocks have one of a few sizes.
  static int64_t Half(int64_t size) { return static_cast<int64_t>(llvm::PowerOf2Ceil(size)) / 2; }

  static std::array<Range, 2> Halves(int64_t size, int64_t split) {
    return {Range{0, split}, Range{split, size}};
  }

  mlir::Type Indices(Value matrices, int64_t count) {
    return mlir::RankedTensorType::get({ShapeOf(matrices)[0], count}, builder_.getI32Type());
  }

  Value Cut(Value matrices, Range rows, Range columns) {
    return builder_.Slice(builder_.Slice(matrices, 1, rows.first, rows.second), 2, columns.first,
                          columns.second);
  }

  Value Join(Value top_left, Value top_right, Value bottom_left, Value bottom_right) {
    return builder_.Concatenate({builder_.Concatenate({top_left, top_right}, 2),
                                 builder_.Concatenate({bottom_left, bottom_right}, 2)},
                                1);
  }

  Value Transposed(Value matrices) {
    const Labeled tensor = {matrices, "bij"};
    return builder_.Arrange(tensor, "bji", SizesOf(tensor));
  }

  Value LessProduct(Value c, const Labeled& a, Value b) {
    GemmOp product = builder_.Gemm(a, {b, "bkj"}, "bij", ElementOf(c), /*fast_math=*/false);
    return builder_.Apply(Elementwise::kSubtract, {c, product});
  }

  // Row i of each result is row `order[i]` of its own matrix or vector.
  Value Permuted(Value rows, Value order) {
    llvm::SmallVector<int64_t> sizes(ShapeOf(rows));
    sizes[0] = sizes[1] = 1;
    const auto numbers = hlo::GatherDimensionNumbersAttr::get(
        builder_.getContext(), Dimensions(RankOf(rows) - 2, 2), /*collapsed_slice_dims=*/{1},
        /*operand_batching_dims=*/{0}, /*start_indices_batching_dims=*/{0},
        /*start_index_map=*/{1}, /*index_vector_dim=*/2);
    return builder_.Create<hlo::GatherOp>(rows.getType(), rows, order, numbers, sizes);
  }

  GraphBuilder& builder_;
};

}  // namespace

Values ExpandLargeMatrices(mlir::Operation* op) {
  if (!mlir::isa<CholeskyOp, LuOp, TriangularSolveOp>(op)) return {};
  GraphBuilder builder(op);
  if (CountOf(op->getResult(0)) == 0) {
    // Only a permutation can have elements.
    return llvm::map_to_vector(op->getResults(), [&](Value result) -> Value {
      return builder.Create<hlo::IotaOp>(TypeOf(result), RankOf(result) - 1);
    });
  }
  if (std::ranges::max(ShapeOf(op->getOperand(0)).take_back(2)) <= kLargestBlock) return {};
  const int64_t batch = LinalgProblemOf(op).batch();
  const Values operands = llvm::map_to_vector(op->getOperands(), [&](Value matrices) {
    const llvm::ArrayRef<int64_t> sizes = ShapeOf(matrices).take_back(2);
    return builder.Reshape(matrices, {batch, sizes[0], sizes[1]});
  });
  Blocks blocks(builder);
  Values results;
  if (auto solve = mlir::dyn_cast<TriangularSolveOp>(op)) {
    results = {blocks.Solve(operands[0], operands[1],
                            {solve.getLower(), solve.getTransposed(), solve.getUnitDiagonal()})};
  } else {
    results = mlir::isa<LuOp>(op) ? blocks.Lu(operands[0]) : Values{blocks.Cholesky(operands[0])};
  }
  for (auto [value, old] : llvm::zip(results, op->getResults()))
    value = builder.Reshape(value, ShapeOf(old));
  return results;
}

}  // namespace gemmsmith::legalize
