#include "compiler/import/dynamic_ops.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/import/result_types.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringSwitch.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using llvm::StringRef;
using mlir::Operation;
using mlir::Value;
using Integers = llvm::SmallVector<int64_t>;
using Outcome = mlir::FailureOr<Operation*>;

class StaticForm {
 public:
  using Rule = Outcome (StaticForm::*)();

  static Rule RuleFor(Operation* op) {
    if (op->isRegistered()) return nullptr;
    return llvm::StringSwitch<Rule>(SpellingOf(op))
        .Case("shape_assertion", &StaticForm::Assertion)
        .Case("stablehlo.dynamic_conv", &StaticForm::Convolution)
        .Case("stablehlo.dynamic_gather", &StaticForm::Gather)
        .Case("stablehlo.dynamic_pad", &StaticForm::Pad)
        .Case("stablehlo.dynamic_reduce_window", &StaticForm::ReduceWindow)
        .Case("stablehlo.dynamic_top_k", &StaticForm::TopK)
        .Case("stablehlo.real_dynamic_slice", &StaticForm::Slice)
        .Default(nullptr);
  }

  explicit StaticForm(Operation* op) : op_(op), builder_(op->getLoc(), op) {}

 private:
  mlir::InFlightDiagnostic Refuse() const {
    return op_->emitError() << "'" << SpellingOf(op_) << "' ";
  }

  // The contents of the operands from `first` on, of which there must be `count`.
  std::optional<std::vector<Integers>> Sizes(unsigned first, unsigned count) const {
    if (op_->getNumOperands() != first + count) {
      Refuse() << "needs " << first + count << " operands";
      return std::nullopt;
    }
    std::vector<Integers> lists;
    for (Value operand : op_->getOperands().drop_front(first)) {
      std::optional<Integers> known = KnownIntegers(operand);
      if (!known) {
        Refuse()
            << "has sizes that do not follow from those of the arguments. Give it fixed sizes, "
               "and mask what is unused";
        return std::nullopt;
      }
      lists.push_back(*std::move(known));
    }
    return lists;
  }

  void SetLists(llvm::ArrayRef<StringRef> names, llvm::ArrayRef<Integers> lists) {
    for (auto [name, list] : llvm::zip(names, lists)) {
      attributes_.set(name, builder_.getDenseI64ArrayAttr(list));
    }
  }

  void SetPadding(Integers pairs) {
    pairs.resize(pairs.size() / 2 * 2);
    const auto type =
        mlir::RankedTensorType::get({std::ssize(pairs) / 2, 2}, builder_.getI64Type());
    attributes_.set("padding", mlir::DenseIntElementsAttr::get(type, pairs));
  }

  void Keep(llvm::ArrayRef<StringRef> names) {
    for (const StringRef name : names) {
      if (const mlir::Attribute value = op_->getAttr(name)) attributes_.set(name, value);
    }
  }

  Operation* Create(StringRef name, mlir::ValueRange operands, bool has_region = false) {
    mlir::OperationState state(op_->getLoc(), name, operands, op_->getResultTypes(), attributes_);
    if (has_region) state.addRegion();
    return builder_.create(state);
  }

  mlir::ValueRange First(unsigned count) const { return op_->getOperands().take_front(count); }

  Outcome Assertion() {
    const auto values = Sizes(0, std::max(op_->getNumOperands(), 1U));
    if (!values) return mlir::failure();
    if (op_->getNumResults() != 0 ||
        llvm::any_of(*values, [](const Integers& list) { return list.size() != 1; })) {
      return Refuse() << "needs operands of one element, and no results";
    }
    if (values->front()[0] != 0) return static_cast<Operation*>(nullptr);
    const auto field = [&](size_t i) { return absl::StrCat((*values)[i + 1][0]); };
    auto message = op_->getAttrOfType<mlir::StringAttr>("error_message");
    return op_->emitError() << "the model does not take these sizes"
                            << (message
                                    ? ": " + FillFields(message.str(), values->size() - 1, field)
                                    : "");
  }

  Outcome Convolution() {
    const auto padding = Sizes(2, 1);
    if (!padding) return mlir::failure();
    SetPadding(padding->front());
    Keep({"window_strides", "lhs_dilation", "rhs_dilation", "window_reversal", "dimension_numbers",
          "feature_group_count", "batch_group_count", "precision_config"});
    return Create("stablehlo.convolution", First(2));
  }

  Outcome Gather() {
    const auto sizes = Sizes(2, 1);
    if (!sizes) return mlir::failure();
    SetLists({"slice_sizes"}, *sizes);
    Keep({"dimension_numbers", "indices_are_sorted"});
    return Create("stablehlo.gather", First(2));
  }

  Outcome Pad() {
    const auto amounts = Sizes(2, 3);
    if (!amounts) return mlir::failure();
    SetLists({"edge_padding_low", "edge_padding_high", "interior_padding"}, *amounts);
    return Create("stablehlo.pad", First(2));
  }

  Outcome ReduceWindow() {
    const unsigned tensors = 2 * op_->getNumResults();
    const auto window = Sizes(tensors, 5);
    if (!window) return mlir::failure();
    SetLists({"window_dimensions", "window_strides", "base_dilations", "window_dilations"},
             *window);
    SetPadding(window->back());
    return Create("stablehlo.reduce_window", First(tensors), /*has_region=*/true);
  }

  Outcome TopK() {
    const auto k = Sizes(1, 1);
    if (!k) return mlir::failure();
    if (k->front().size() != 1) return Refuse() << "needs a single k";
    attributes_.set("k", builder_.getI64IntegerAttr(k->front()[0]));
    return Create("chlo.top_k", First(1));
  }

  Outcome Slice() {
    const Value moving = SizesOfMovingSlice(op_);
    if (const auto sizes = moving ? KnownIntegers(moving) : std::nullopt)
      return MovingSlice(*sizes);
    const auto ranges = Sizes(1, 3);
    if (!ranges) return mlir::failure();
    SetLists({"start_indices", "limit_indices", "strides"}, *ranges);
    return Create("stablehlo.slice", First(1));
  }

  Operation* MovingSlice(const Integers& sizes) {
    const Value starts = op_->getOperand(1);
    const auto scalar = mlir::RankedTensorType::get({}, ElementOf(starts));
    llvm::SmallVector<Value> operands = {op_->getOperand(0)};
    for (int64_t d = 0; d < std::ssize(sizes); ++d) {
      const Value start =
          hlo::SliceOp::create(builder_, starts, Integers{d}, Integers{d + 1}, Integers{1});
      operands.push_back(hlo::ReshapeOp::create(builder_, scalar, start));
    }
    SetLists({"slice_sizes"}, sizes);
    return Create("stablehlo.dynamic_slice", operands);
  }

  Operation* op_;
  mlir::ImplicitLocOpBuilder builder_;
  mlir::NamedAttrList attributes_;
};

}  // namespace

StringRef SpellingOf(Operation* op) {
  const StringRef name = op->getName().getStringRef();
  if (name != "stablehlo.custom_call") return name;
  auto target = op->getAttrOfType<mlir::StringAttr>("call_target_name");
  return target ? target.getValue() : name;
}

unsigned CountSizeOperands(Operation* op) {
  if (op->isRegistered()) return 0;
  return llvm::StringSwitch<unsigned>(SpellingOf(op))
      .Case("shape_assertion", op->getNumOperands())
      .Cases({"stablehlo.dynamic_conv", "stablehlo.dynamic_gather", "stablehlo.dynamic_top_k"}, 1)
      .Cases({"stablehlo.dynamic_pad", "stablehlo.real_dynamic_slice"}, 3)
      .Case("stablehlo.dynamic_reduce_window", 5)
      .Default(0);
}

Value SizesOfMovingSlice(Operation* op) {
  if (op->getNumOperands() != 4) return nullptr;
  const Value starts = op->getOperand(1);
  Operation* sum = op->getOperand(2).getDefiningOp();
  const std::optional<Integers> strides = KnownIntegers(op->getOperand(3));
  if (ElementwiseKind(sum) != Elementwise::kAdd ||
      !llvm::is_contained(sum->getOperands(), starts) || RankOf(starts) != 1 || !strides ||
      llvm::count(*strides, 1) != std::ssize(*strides)) {
    return nullptr;
  }
  return sum->getOperand(sum->getOperand(0) == starts ? 1 : 0);
}

bool IsDynamicOp(Operation* op) { return StaticForm::RuleFor(op) != nullptr; }

Outcome CreateStaticOp(Operation* op) {
  StaticForm form(op);
  return (form.*StaticForm::RuleFor(op))();
}

}  // namespace gemmsmith
