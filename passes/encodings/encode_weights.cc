#include "passes/encodings/encode_weights.h"

#include <set>

#include "absl/strings/str_join.h"
#include "ir/problem_info.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "passes/encodings/quantize.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Under these, padding and scales take back what quantising saves. Such small layers, as a
// classifier or a table of token types is, are also sensitive.
constexpr int64_t kFewestQuantizedSide = 16;
constexpr int64_t kFewestQuantizedInTable = 1 << 14;

// A last product with this many outputs is a vocabulary's, whose errors no later layer averages
// out.
constexpr int64_t kVocabulary = 1 << 14;

// With smaller groups, the parameters are as large as the decoded weight.
constexpr int64_t kSmallestGroup = 4;

// A block that is decoded on each call stays in the last cache until its product has read it.
constexpr int64_t kDecodedElements = 1 << 22;

struct EncodedMatrix : Encoded {
  std::string quantized_from = {};  // The arguments' names, if it was not given in codes.
  bool is_packed = false;           // Whether a gemm packs it, so that lookups can share that.
};

// The gemm's weight, with its letters by their parts.
struct Factor {
  Labeled weight;
  Labeled other;
  Labels batch, columns, summed;
};

class Encoder {
 public:
  Encoder(mlir::func::FuncOp function, const PassEnvironment& environment)
      : function_(function), environment_(environment) {}

  void Run() {
    const std::vector<Operation*> ops = GraphOps(function_);
    const auto last = llvm::find_if(llvm::reverse(ops), llvm::IsaPred<GemmOp>);
    for (Operation* op : ops) {
      if (auto gemm = mlir::dyn_cast<GemmOp>(op)) EncodeGemm(gemm, /*is_last=*/op == *last);
    }
    for (Operation* op : ops) {
      if (mlir::isa<stablehlo::GatherOp, stablehlo::DynamicSliceOp>(op)) EncodeLookup(op);
    }
    EraseUnusedOps(function_);
    if (changed_) MergeEqualOps(function_);
  }

 private:
  bool IsWeightOf(Operation* op, Value value) {
    return ElementOf(value).isFloat() && !ElementOf(value).isF64() &&
           stages_.Of(value) == proto::WEIGHT_STAGE && stages_.Enclosing(op) != proto::WEIGHT_STAGE;
  }

  // What is built there comes before every user of the value.
  GraphBuilder After(Value value, Operation* user) {
    Operation* source = value.getDefiningOp();
    GraphBuilder builder(source != nullptr ? source->getNextNode() : &function_.front().front());
    builder.set_location(user->getLoc());
    return builder;
  }

  // The matrices among the arguments that the value is made from. Empty if any is exempt.
  std::string SourcesOf(Value value) {
    std::set<unsigned> arguments;
    llvm::SetVector<Value> reached;
    reached.insert(value);
    for (size_t i = 0; i < reached.size(); ++i) {
      if (Operation* op = reached[i].getDefiningOp()) {
        reached.insert_range(InputsOf(op));
      } else if (RankOf(reached[i]) >= 2) {
        arguments.insert(mlir::cast<mlir::BlockArgument>(reached[i]).getArgNumber());
      }
    }
    std::vector<std::string> names;
    for (const unsigned i : arguments) {
      const auto name = function_.getArgAttrOfType<mlir::StringAttr>(i, "gemmsmith.name");
      names.push_back(name ? name.str() : "arg" + std::to_string(i));
      const auto exempts = [&](const std::string& x) { return Exempts(x, names.back(), i); };
      if (llvm::any_of(environment_.quantize.exempt, exempts)) return "";
    }
    return absl::StrJoin(names, ",");
  }

  // The weight in the codes that it was given in, or else in `bits` unless that is 0. It is
  // quantised once, however many ops read it in this order.
  EncodedMatrix* AsMatrix(Operation* user, const Labeled& weight, const Labels& rows,
                          const Labels& summed, int bits) {
    const LabelSizes sizes = SizesOf(weight);
    GraphBuilder builder = After(weight.value, user);
    Value source = builder.Arrange(weight, rows + summed, sizes);
    if (const std::optional<View> view = ResolveView(source); view && view->IsWholeBase())
      source = view->base;
    const auto key = std::pair(source.getAsOpaquePointer(), sizes.Product(rows));
    if (matrices_.contains(key)) return &matrices_[key];
    builder = After(source, user);
    const Value matrix = builder.Reshape(source, {sizes.Product(rows), sizes.Product(summed)});
    const std::optional<Encoded> given = FindEncoding(builder, matrix);
    if (given && given->bits < 16) {
      const Encoded grouped = InGroups(builder, *given);
      const auto is_late = [&](Value x) { return x && stages_.Of(x) != proto::WEIGHT_STAGE; };
      return llvm::any_of(grouped.parameters, is_late) ? nullptr : &(matrices_[key] = {grouped});
    }
    if (bits == 0 || *llvm::min_element(ShapeOf(matrix)) < kFewestQuantizedSide) return nullptr;
    const std::string names = SourcesOf(source);
    if (names.empty()) return nullptr;
    return &(matrices_[key] = {Quantize(builder, given ? given->codes : matrix, bits), names});
  }

  // The 16-bit tensor that an f32 weight is the widening of.
  Value AsHalves(Operation* user, Value weight) {
    GraphBuilder builder = After(weight, user);
    const std::optional<Encoded> found = FindEncoding(builder, weight);
    proto::Problem mixed = PlainGemm(proto::F32, {});
    mixed.mutable_gemm()->mutable_b()->set_type(proto::BF16);
    const bool narrows = found && found->bits == 16 && ElementOf(weight).isF32();
    return narrows && environment_.target->Accepts(mixed).ok() ? found->codes : Value();
  }

  bool Accepts(const EncodedMatrix& matrix, bool quantizes_a) const {
    proto::Problem problem = PlainGemm(proto::F32, {.k = ShapeOf(matrix.codes)[1]});
    problem.mutable_gemm()->mutable_b()->set_type(ToElementType(ElementOf(matrix.codes)));
    proto::Encoding& encoding = *problem.mutable_gemm()->mutable_encoding();
    encoding.set_bits(matrix.bits);
    encoding.set_group_size(matrix.group_size);
    encoding.set_quantizes_a(quantizes_a);
    (*encoding.mutable_scales() = problem.gemm().b()).set_type(proto::F32);
    return environment_.target->Accepts(problem).ok();
  }

  void EncodeGemm(GemmOp gemm, bool is_last) {
    const GemmTensors tensors(gemm);
    const int side = IsWeightOf(gemm, gemm.getRhs()) ? 1 : 0;
    const Labels group = gemm.getGroupLabel();
    if (side == 0 && !group.empty()) return;
    Factor factor = {tensors.operand(side), tensors.operand(1 - side), group + tensors.batch()};
    const Labels& letters = factor.weight.labels;
    if (!IsWeightOf(gemm, factor.weight.value) || !AccumulatorType(gemm).isF32()) return;
    factor.columns = Without(letters, group + factor.other.labels);
    factor.summed = Without(letters, group + tensors.result.labels);
    int bits = environment_.quantize.bits;
    if (bits == 4 && is_last && tensors.sizes().Product(factor.columns) >= kVocabulary) bits = 8;
    EncodedMatrix* matrix =
        factor.columns.empty()
            ? nullptr
            : AsMatrix(gemm, factor.weight, factor.batch + factor.columns, factor.summed, bits);
    if (matrix != nullptr && EncodeGemm(gemm, factor, *matrix)) return;
    if (const Value halves = AsHalves(gemm, factor.weight.value)) {
      environment_.Explain(kEncodeWeights, gemm.getLoc(), "the weight stays in 16 bits");
      gemm->setOperand(side, halves);
      changed_ = true;
    }
  }

  bool EncodeGemm(GemmOp gemm, Factor factor, EncodedMatrix& shared) {
    GraphBuilder builder(gemm);
    EncodedMatrix matrix = shared;
    if (matrix.group_size < kSmallestGroup && !ScaleOtherFactor(builder, factor, matrix)) {
      environment_.Explain(kEncodeWeights, gemm.getLoc(),
                           "held back: the weight's parameters change all along the sum");
      return false;
    }
    const bool accepted = Accepts(matrix, /*quantizes_a=*/false);
    shared.is_packed |= accepted;
    environment_.Explain(kEncodeWeights, gemm.getLoc(),
                         llvm::Twine("the weight ") +
                             (matrix.quantized_from.empty() ? "stays in " : "is quantised to ") +
                             llvm::Twine(matrix.bits) + " bits" +
                             (accepted ? "" : ", and is decoded on each call"));
    Replace(gemm, matrix,
            accepted ? OnCodes(builder, gemm, factor, matrix)
                     : OnBlocks(builder, gemm, factor, matrix));
    return true;
  }

  // Scales that vary only along the sum can go to the other factor.
  static bool ScaleOtherFactor(GraphBuilder& builder, Factor& factor, Encoded& matrix) {
    auto& [scales, zero_points, offsets] = matrix.parameters;
    const Labeled line = scales ? Peel({scales, "rk"}) : Labeled();
    if (matrix.group_size != 1 || line.labels != "k" || zero_points || offsets || matrix.rounds_to)
      return false;
    const LabelSizes sizes = SizesOf(factor.other);
    const Value shaped = builder.Reshape(line.value, sizes.Shape(factor.summed));
    const Value spread = builder.Arrange({shaped, factor.summed}, factor.other.labels, sizes);
    factor.other.value = builder.Apply(Elementwise::kMultiply,
                                       {builder.Convert(factor.other.value, builder.getF32Type()),
                                        builder.Convert(spread, builder.getF32Type())});
    scales = {};
    matrix.group_size = ShapeOf(matrix.codes)[1];
    return true;
  }

  Value OnCodes(GraphBuilder& builder, GemmOp gemm, const Factor& factor,
                const EncodedMatrix& matrix) {
    const LabelSizes sizes = SizesOf(factor.weight);
    const Labels rows = factor.batch + factor.columns;
    GraphBuilder ahead(Outermost(gemm));
    const Labeled codes = {ahead.Reshape(matrix.codes, sizes.Shape(rows + factor.summed)),
                           rows + factor.summed};
    auto encoded = mlir::cast<GemmOp>(
        Rearranged(builder, gemm, {factor.other, codes}, EquationOf(gemm).result));
    ahead.setInsertionPoint(Outermost(encoded));
    for (auto [operand, parameter] :
         llvm::zip(std::array{&GemmOp::getScalesMutable, &GemmOp::getZeroPointsMutable,
                              &GemmOp::getOffsetsMutable},
                   matrix.parameters)) {
      if (!parameter) continue;
      llvm::SmallVector<int64_t> shape = sizes.Shape(rows);
      shape.push_back(ShapeOf(parameter)[1]);
      (encoded.*operand)().assign(ahead.Reshape(parameter, shape));
    }
    encoded.setCodeBits(matrix.bits);
    encoded.setGroupSize(matrix.group_size);
    const bool is_ours = !matrix.quantized_from.empty();
    encoded.setQuantizesLhs(is_ours && Accepts(matrix, /*quantizes_a=*/true));
    if (matrix.rounds_to) encoded.setRoundsTo(matrix.rounds_to);
    // A 16-bit model then keeps its 16-bit products.
    if (const mlir::Type own = ElementOf(factor.other.value);
        is_ours && !own.isF32() && !encoded.getQuantizesLhs())
      encoded.setRoundsTo(own);
    return encoded;
  }

  Value OnBlocks(GraphBuilder& builder, GemmOp gemm, const Factor& factor, const Encoded& matrix) {
    GraphBuilder ahead(Outermost(gemm));
    const Encoded packed = PackNibbles(ahead, matrix);
    const int64_t rows = ShapeOf(matrix.codes)[0];
    const int64_t depth = ShapeOf(matrix.codes)[1];
    const LabelSizes sizes = SizesOf({factor.weight, factor.other});
    const Labels letters = factor.batch + factor.columns + factor.summed;
    // Blocks divide the first of those letters.
    const int64_t unit = rows / sizes.Of(letters[0]);
    const int64_t step =
        factor.batch.empty() ? std::max<int64_t>(kDecodedElements / depth / unit, 1) * unit : rows;
    const auto decode = [&](int64_t first) -> Labeled {
      const int64_t end = std::min(first + step, rows);
      const Value numbers =
          DecodeRows(builder, packed, depth, stages_.Enclosing(gemm),
                     [&](Value all) { return builder.Slice(all, 0, first, end); });
      llvm::SmallVector<int64_t> shape = sizes.Shape(letters);
      shape[0] = (end - first) / unit;
      return {builder.Reshape(builder.Convert(numbers, ElementOf(factor.other.value)), shape),
              letters};
    };
    const Labels result = EquationOf(gemm).result;
    if (step >= rows)
      return Rearranged(builder, gemm, {factor.other, decode(0)}, result)->getResult(0);
    llvm::SmallVector<Value> parts;
    for (int64_t first = 0; first < rows; first += step) {
      GemmOp part = builder.Gemm(factor.other, decode(first), result, builder.getF32Type(),
                                 gemm.getFastMath());
      part.setAlpha(gemm.getAlpha());
      parts.push_back(part);
    }
    return FinishGemm(builder, gemm,
                      builder.Concatenate(parts, static_cast<int64_t>(result.find(letters[0]))));
  }

  static bool LooksUpRows(stablehlo::GatherOp gather) {
    if (!gather || RankOf(gather.getOperand()) != 2) return false;
    const stablehlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
    return llvm::equal(gather.getSliceSizes(),
                       std::array<int64_t, 2>{1, ShapeOf(gather.getOperand())[1]}) &&
           llvm::equal(numbers.getStartIndexMap(), std::array{0}) &&
           !llvm::is_contained(numbers.getCollapsedSliceDims(), 1) &&
           numbers.getOperandBatchingDims().empty() &&
           llvm::is_contained(numbers.getOffsetDims(), RankOf(gather) - 1);
  }

  // The same lookup in another table.
  static Value LookUp(GraphBuilder& builder, Operation* op, Value table) {
    llvm::SmallVector<Value> operands = op->getOperands();
    llvm::SmallVector<int64_t> shape(ShapeOf(op->getResult(0)));
    const bool resized = ShapeOf(table) != ShapeOf(std::exchange(operands[0], table));
    if (resized) shape.back() = ShapeOf(table)[1];
    Operation* copy = builder.CloneWith(op, operands, shape);
    if (resized) mlir::cast<stablehlo::GatherOp>(copy).setSliceSizes({1, shape.back()});
    copy->getResult(0).setType(mlir::RankedTensorType::get(shape, ElementOf(table)));
    return copy->getResult(0);
  }

  // Tables get 8 bits. Each of a row's errors goes straight into a token's state.
  void EncodeLookup(Operation* op) {
    const Value table = op->getOperand(0);
    const Value result = op->getResult(0);
    if (!IsWeightOf(op, table)) return;
    GraphBuilder builder(op);
    const bool quantizes =
        environment_.quantize.bits > 0 && CountOf(table) >= kFewestQuantizedInTable;
    const EncodedMatrix* matrix = LooksUpRows(mlir::dyn_cast<stablehlo::GatherOp>(op))
                                      ? AsMatrix(op, {table, "rc"}, "r", "c", quantizes ? 8 : 0)
                                      : nullptr;
    if (matrix == nullptr) {
      if (const Value halves = AsHalves(op, table))
        Replace(op, {}, builder.Convert(LookUp(builder, op, halves), ElementOf(result)));
      return;
    }
    GraphBuilder ahead(Outermost(op));
    Encoded packed = *matrix;
    if (matrix->is_packed) packed.bits = 8;
    const int64_t columns = ShapeOf(table)[1];
    const Value numbers = DecodeRows(
        builder, PackNibbles(ahead, packed), columns, stages_.Enclosing(op), [&](Value all) {
          return builder.Reshape(LookUp(builder, op, all),
                                 {CountOf(result) / columns, ShapeOf(all)[1]});
        });
    Replace(op, *matrix,
            builder.Convert(builder.Reshape(numbers, ShapeOf(result)), ElementOf(result)));
  }

  void Replace(Operation* op, const EncodedMatrix& matrix, Value value) {
    changed_ = true;
    std::vector<std::string>* layers = environment_.quantize.switched_layers;
    if (layers == nullptr || matrix.quantized_from.empty())
      return op->getResult(0).replaceAllUsesWith(value);
    GraphBuilder builder(op);
    Value& chosen = switches_[matrix.quantized_from];
    if (!chosen) {
      layers->push_back(matrix.quantized_from);
      chosen = function_.front().addArgument(mlir::RankedTensorType::get({}, builder.getI1Type()),
                                             op->getLoc());
      function_.setType(builder.getFunctionType(function_.front().getArgumentTypes(),
                                                function_.getResultTypes()));
      llvm::SmallVector<mlir::DictionaryAttr> attributes;
      function_.getAllArgAttrs(attributes);
      attributes.resize(function_.getNumArguments());
      function_.setAllArgAttrs(attributes);
    }
    const Value exact = builder.clone(*op)->getResult(0);
    op->getResult(0).replaceAllUsesWith(builder.Apply(
        Elementwise::kSelect, {builder.Broadcast(chosen, ShapeOf(value), {}), value, exact}));
  }

  mlir::func::FuncOp function_;
  const PassEnvironment& environment_;
  StageAnalysis stages_;
  std::map<std::pair<void*, int64_t>, EncodedMatrix> matrices_;  // By their source and their rows.
  std::map<std::string, Value> switches_;
  bool changed_ = false;
};

}  // namespace

void EncodeWeights(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Encoder(function, environment).Run();
}

}  // namespace gemmsmith
