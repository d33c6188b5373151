#include "compiler/codegen/code.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "llvm/ADT/Sequence.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith {
namespace {

namespace ll = mlir::LLVM;

constexpr llvm::StringLiteral kAvoidsF64 = "code.avoids_f64";

mlir::Type Shaped(mlir::Type element, int lanes) {
  return lanes == 1 ? element : mlir::VectorType::get({lanes}, element);
}

template <typename Op, typename... Arguments>
Op Make(Code& code, Arguments&&... arguments) {
  return Op::create(code.builder(), code.location(), std::forward<Arguments>(arguments)...);
}

template <typename Op, typename... Arguments>
Val Compute(Code& code, Arguments&&... arguments) {
  return code.Wrap(Make<Op>(code, std::forward<Arguments>(arguments)...)->getResult(0));
}

// Gives all operands one type. At least one is not a literal.
Vals Unify(llvm::ArrayRef<Val> operands) {
  Val model;
  for (const Val& operand : operands) {
    if (!operand.is_literal() && (model.is_literal() || operand.lanes() > 1)) model = operand;
  }
  Vals unified;
  for (const Val& operand : operands) unified.push_back(Widen(model.Like(operand), model.lanes()));
  return unified;
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
Val Binary(Val a, Val b) {
  const Vals v = Unify({a, b});
  return v[0].is_float() ? Compute<FloatOp>(v[0].code(), v[0].value(), v[1].value())
                         : Compute<IntegerOp>(v[0].code(), v[0].value(), v[1].value());
}

Val Compare(ll::ICmpPredicate integer, ll::FCmpPredicate real, Val a, Val b) {
  const Vals v = Unify({a, b});
  return v[0].is_float() ? Compute<ll::FCmpOp>(v[0].code(), real, v[0].value(), v[1].value())
                         : Compute<ll::ICmpOp>(v[0].code(), integer, v[0].value(), v[1].value());
}

uint32_t AlignmentOf(mlir::Type element, int alignment = 0) {
  if (alignment > 0) return alignment;
  return element.isIntOrFloat() ? (element.getIntOrFloatBitWidth() + 7) / 8 : 8;
}

Val AllLanes(Code& code, int lanes) { return Widen(code.Constant(code.Int(1), 1), lanes); }

}  // namespace

mlir::Type Val::element() const {
  auto vector = mlir::dyn_cast<mlir::VectorType>(value_.getType());
  return vector ? vector.getElementType() : value_.getType();
}

int Val::lanes() const {
  if (is_literal()) return 1;
  auto vector = mlir::dyn_cast<mlir::VectorType>(value_.getType());
  return vector ? static_cast<int>(vector.getNumElements()) : 1;
}

Val Val::Like(Val other) const { return code_->Constant(element(), other); }

Val Val::Literal(double real, __int128 integer) {
  Val literal = real;
  literal.integer_ = static_cast<int64_t>(integer);
  return literal;
}

Val operator+(Val a, Val b) {
  if (a.is_literal() && b.is_literal()) {
    return Val::Literal(a.real_ + b.real_, __int128{a.integer_} + b.integer_);
  }
  return Binary<ll::AddOp, ll::FAddOp>(a, b);
}

Val operator-(Val a, Val b) {
  return a.is_literal() && b.is_literal() ? a + -b : Binary<ll::SubOp, ll::FSubOp>(a, b);
}

Val operator*(Val a, Val b) {
  if (a.is_literal() && b.is_literal()) {
    return Val::Literal(a.real_ * b.real_, __int128{a.integer_} * b.integer_);
  }
  return Binary<ll::MulOp, ll::FMulOp>(a, b);
}

Val operator-(Val a) {
  if (a.is_literal()) return Val::Literal(-a.real_, -__int128{a.integer_});
  return a.is_float() ? Compute<ll::FNegOp>(a.code(), a.value()) : 0 - a;
}

Val operator/(Val a, Val b) { return Binary<ll::SDivOp, ll::FDivOp>(a, b); }
Val operator%(Val a, Val b) { return Binary<ll::SRemOp>(a, b); }
Val operator&(Val a, Val b) { return Binary<ll::AndOp>(a, b); }
Val operator|(Val a, Val b) { return Binary<ll::OrOp>(a, b); }
Val operator^(Val a, Val b) { return Binary<ll::XOrOp>(a, b); }
Val operator<<(Val a, Val b) { return Binary<ll::ShlOp>(a, b); }
Val operator>>(Val a, Val b) { return Binary<ll::LShrOp>(a, b); }
Val operator~(Val a) { return a ^ -1; }
Val ShiftRightSigned(Val a, Val b) { return Binary<ll::AShrOp>(a, b); }
Val DivideUnsigned(Val a, Val b) { return Binary<ll::UDivOp>(a, b); }
Val RemainderUnsigned(Val a, Val b) { return Binary<ll::URemOp>(a, b); }

Val operator==(Val a, Val b) {
  return Compare(ll::ICmpPredicate::eq, ll::FCmpPredicate::oeq, a, b);
}
Val operator!=(Val a, Val b) {
  return Compare(ll::ICmpPredicate::ne, ll::FCmpPredicate::une, a, b);
}
Val operator<(Val a, Val b) {
  return Compare(ll::ICmpPredicate::slt, ll::FCmpPredicate::olt, a, b);
}
Val operator<=(Val a, Val b) {
  return Compare(ll::ICmpPredicate::sle, ll::FCmpPredicate::ole, a, b);
}
Val operator>(Val a, Val b) {
  return Compare(ll::ICmpPredicate::sgt, ll::FCmpPredicate::ogt, a, b);
}
Val operator>=(Val a, Val b) {
  return Compare(ll::ICmpPredicate::sge, ll::FCmpPredicate::oge, a, b);
}
Val LessUnsigned(Val a, Val b) {
  return Compare(ll::ICmpPredicate::ult, ll::FCmpPredicate::olt, a, b);
}

Val Select(Val condition, Val a, Val b) {
  const Vals v = Unify({a, b});
  const int lanes = std::max(condition.lanes(), v[0].lanes());
  const Val mask = Widen(condition, lanes);
  const Val yes = Widen(v[0], lanes);
  const Val no = Widen(v[1], lanes);
  return Compute<ll::SelectOp>(condition.code(), mask.value(), yes.value(), no.value());
}

Val Min(Val a, Val b) {
  const Vals v = Unify({a, b});
  return Select(v[0] < v[1], v[0], v[1]);
}

Val Max(Val a, Val b) {
  const Vals v = Unify({a, b});
  return Select(v[0] > v[1], v[0], v[1]);
}

Val Fma(Val a, Val b, Val c) {
  const Vals v = Unify({a, b, c});
  return Compute<ll::FMAOp>(v[0].code(), v[0].value(), v[1].value(), v[2].value());
}

Val MultiplyAdd(Val a, Val b, Val c) {
  if (!c.is_float()) return a * b + c;
  const Vals v = Unify({a, b, c});
  return Compute<ll::FMulAddOp>(v[0].code(), v[0].value(), v[1].value(), v[2].value());
}

Val Intrinsic(llvm::StringRef name, llvm::ArrayRef<Val> operands) {
  const Vals unified = Unify(operands);
  llvm::SmallVector<mlir::Value> values;
  for (const Val& operand : unified) values.push_back(operand.value());
  Code& code = unified[0].code();
  return Compute<ll::CallIntrinsicOp>(code, values[0].getType(), code.builder().getStringAttr(name),
                                      mlir::ValueRange(values));
}

Val CountLeadingZeros(Val a) {
  return Compute<ll::CountLeadingZerosOp>(a.code(), a.value(), /*is_zero_poison=*/false);
}

Val CastSaturating(Val a, mlir::Type element, bool is_signed) {
  const llvm::StringRef name = is_signed ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
  if (a.lanes() == 1) {
    return Compute<ll::CallIntrinsicOp>(a.code(), element, a.code().builder().getStringAttr(name),
                                        mlir::ValueRange(a.value()));
  }
  // On x86 the intrinsic works on one lane at a time.
  const int value_bits = static_cast<int>(element.getIntOrFloatBitWidth()) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, value_bits);
  const Val too_large = a >= limit;
  const Val safe = Select(too_large | (a != a), 0.0, Max(is_signed ? -limit : 0.0, a));
  return Select(too_large, ~uint64_t{0} >> (64 - value_bits), Cast(safe, element, is_signed));
}

Val Bitcast(Val a, mlir::Type element) {
  return a.element() == element ? a : Reinterpret(a, Shaped(element, a.lanes()));
}

Val Reinterpret(Val a, mlir::Type type) {
  return Compute<ll::BitcastOp>(a.code(), type, a.value());
}

Val Cast(Val a, mlir::Type element, bool is_signed) {
  if (a.element() == element) return a;
  Code& code = a.code();
  const mlir::Type type = Shaped(element, a.lanes());
  const bool narrows = static_cast<int>(element.getIntOrFloatBitWidth()) < a.bits();
  const bool to_float = mlir::isa<mlir::FloatType>(element);
  if (a.is_float() && to_float) {
    return narrows ? Compute<ll::FPTruncOp>(code, type, a.value())
                   : Compute<ll::FPExtOp>(code, type, a.value());
  }
  if (a.is_float()) {
    return is_signed ? Compute<ll::FPToSIOp>(code, type, a.value())
                     : Compute<ll::FPToUIOp>(code, type, a.value());
  }
  if (to_float) {
    return is_signed ? Compute<ll::SIToFPOp>(code, type, a.value())
                     : Compute<ll::UIToFPOp>(code, type, a.value());
  }
  if (narrows) return Compute<ll::TruncOp>(code, type, a.value());
  return is_signed ? Compute<ll::SExtOp>(code, type, a.value())
                   : Compute<ll::ZExtOp>(code, type, a.value());
}

Val Widen(Val a, int lanes) {
  if (lanes == 1 || a.is_literal() || a.lanes() > 1) return a;
  const mlir::Type type = Shaped(a.element(), lanes);
  if (auto constant = a.value().getDefiningOp<ll::ConstantOp>()) {
    const mlir::Attribute splat =
        mlir::DenseElementsAttr::get(mlir::cast<mlir::ShapedType>(type), constant.getValue());
    return Compute<ll::ConstantOp>(a.code(), type, splat);
  }
  const Val blank = Compute<ll::PoisonOp>(a.code(), type);
  return Shuffle(WithLane(blank, 0, a), blank, llvm::SmallVector<int>(lanes, 0));
}

Val Lane(Val a, Val lane) {
  if (a.lanes() == 1) return a;
  return Compute<ll::ExtractElementOp>(a.code(), a.value(), a.code().I64(lane).value());
}

Val WithLane(Val vector, Val lane, Val scalar) {
  const Val element = vector.Like(scalar);
  if (vector.lanes() == 1) return element;
  return Compute<ll::InsertElementOp>(vector.code(), vector.value(), element.value(),
                                      vector.code().I64(lane).value());
}

Val Shuffle(Val a, Val b, llvm::ArrayRef<int> positions) {
  const int lanes = a.lanes();
  if (positions.size() == 1) return Lane(positions[0] < lanes ? a : b, positions[0] % lanes);
  if (lanes > 1) return Compute<ll::ShuffleVectorOp>(a.code(), a.value(), b.value(), positions);
  const Val pair = WithLane(Widen(a, 2), 1, b);
  return Shuffle(pair, pair, positions);
}

Val Lanes(Val a, int first, int count) {
  if (count == a.lanes()) return a;
  llvm::SmallVector<int> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return Shuffle(a, a, positions);
}

Val Join(Val low, Val high) {
  return Shuffle(low, high, llvm::to_vector(llvm::seq(2 * low.lanes())));
}

Val Join(int count, llvm::function_ref<Val(int)> part) {
  if (count == 1) return part(0);
  const Val low = Join(count / 2, part);
  return Join(low, Join(count / 2, [&](int i) { return part(count / 2 + i); }));
}

Val AnyLane(Val condition) {
  if (condition.lanes() == 1) return condition;
  return Compute<ll::vector_reduce_or>(condition.code(), condition.element(), condition.value());
}

Cell::Cell(Val initial) : element_(initial.element()), lanes_(initial.lanes()) {
  address_ = initial.code().StackArray(initial.value().getType(), 1);
  Set(initial);
}

Val Cell::Get() const { return address_.code().Load(element_, address_, lanes_); }

void Cell::Set(Val value) const {
  Code& code = address_.code();
  code.Store(Widen(code.Constant(element_, value), lanes_), address_);
}

Code::Code(mlir::ModuleOp module, llvm::StringRef name, llvm::ArrayRef<mlir::Type> arguments)
    : builder_(mlir::OpBuilder::atBlockEnd(module.getBody())) {
  const auto type =
      ll::LLVMFunctionType::get(ll::LLVMVoidType::get(module.getContext()), arguments);
  auto function = Make<ll::LLVMFuncOp>(*this, name, type);
  function_ = function;
  builder_.setInsertionPointToEnd(function.addEntryBlock(builder_));
}

Code::~Code() { Make<ll::ReturnOp>(*this, mlir::ValueRange()); }

void Code::AvoidF64(mlir::ModuleOp module) {
  module->setAttr(kAvoidsF64, mlir::UnitAttr::get(module.getContext()));
}

bool Code::avoids_f64() const { return function_->getParentOp()->hasAttr(kAvoidsF64); }

mlir::Type Code::PointerType(mlir::MLIRContext* context, unsigned address_space) {
  return ll::LLVMPointerType::get(context, address_space);
}

Val Code::argument(int index) { return Wrap(function_->getRegion(0).getArgument(index)); }

Val Code::Constant(mlir::Type element, Val literal) {
  if (!literal.is_literal()) return literal;
  mlir::Attribute value;
  if (mlir::isa<mlir::FloatType>(element)) {
    value = builder_.getFloatAttr(element, literal.real_);
  } else {
    const llvm::APInt wide(64, literal.integer_, /*isSigned=*/true);
    value = builder_.getIntegerAttr(element, wide.sextOrTrunc(element.getIntOrFloatBitWidth()));
  }
  return Compute<ll::ConstantOp>(*this, element, value);
}

Val Code::LaneNumbers(mlir::Type element, int lanes) {
  if (lanes == 1) return Constant(element, 0);
  llvm::SmallVector<int64_t> numbers(lanes);
  std::iota(numbers.begin(), numbers.end(), 0);
  const mlir::Attribute value = builder_.getI64VectorAttr(numbers);
  return Cast(Compute<ll::ConstantOp>(*this, Shaped(Int(64), lanes), value), element);
}

Val Code::Address(Val pointer, mlir::Type element, Val offset) {
  const Val index = I64(offset);
  const mlir::Type type = Shaped(pointer.element(), std::max(pointer.lanes(), index.lanes()));
  return Compute<ll::GEPOp>(*this, type, element, pointer.value(), mlir::ValueRange(index.value()));
}

Val Code::Load(mlir::Type element, Val address, int lanes, int alignment) {
  if (address.lanes() > 1) return MaskedLoad(element, address, AllLanes(*this, address.lanes()));
  return Compute<ll::LoadOp>(*this, Shaped(element, lanes), address.value(),
                             AlignmentOf(element, alignment));
}

void Code::Store(Val value, Val address, int alignment) {
  if (address.lanes() > 1) return MaskedStore(value, address, AllLanes(*this, address.lanes()));
  Make<ll::StoreOp>(*this, value.value(), address.value(), AlignmentOf(value.element(), alignment));
}

Val Code::MaskedLoad(mlir::Type element, Val address, Val mask) {
  const Val zero = Widen(Constant(element, 0), mask.lanes());
  if (mask.lanes() == 1) {
    const Cell loaded(zero);
    If(mask, [&] { loaded.Set(Load(element, address)); });
    return loaded.Get();
  }
  const mlir::Type type = zero.value().getType();
  if (address.lanes() > 1) {
    return Compute<ll::masked_gather>(*this, type, address.value(), mask.value(),
                                      mlir::ValueRange(zero.value()), AlignmentOf(element));
  }
  return Compute<ll::MaskedLoadOp>(*this, type, address.value(), mask.value(), zero.value(),
                                   AlignmentOf(element));
}

void Code::MaskedStore(Val value, Val address, Val mask) {
  if (mask.lanes() == 1) return If(mask, [&] { Store(value, address); });
  const mlir::Value all = Widen(value, mask.lanes()).value();
  const uint32_t alignment = AlignmentOf(value.element());
  if (address.lanes() > 1) {
    Make<ll::masked_scatter>(*this, all, address.value(), mask.value(), alignment);
  } else {
    Make<ll::MaskedStoreOp>(*this, all, address.value(), mask.value(), alignment);
  }
}

Val Code::StackArray(mlir::Type element, int64_t count) {
  const mlir::OpBuilder::InsertionGuard guard(builder_);
  builder_.setInsertionPointToStart(&function_->getRegion(0).front());
  return Compute<ll::AllocaOp>(*this, PointerType(builder_.getContext()), element,
                               I64(count).value(), count == 1 ? 0U : 64U);
}

mlir::Block* Code::NewBlock() { return &function_->getRegion(0).emplaceBlock(); }

void Code::If(Val condition, llvm::function_ref<void()> then,
              llvm::function_ref<void()> otherwise) {
  mlir::Block* yes = NewBlock();
  mlir::Block* no = otherwise ? NewBlock() : nullptr;
  mlir::Block* after = NewBlock();
  Make<ll::CondBrOp>(*this, condition.value(), yes, otherwise ? no : after);
  for (auto [block, body] : {std::pair(yes, then), std::pair(no, otherwise)}) {
    if (block == nullptr) continue;
    builder_.setInsertionPointToEnd(block);
    body();
    Make<ll::BrOp>(*this, mlir::ValueRange(), after);
  }
  builder_.setInsertionPointToEnd(after);
}

void Code::While(llvm::function_ref<Val()> condition, llvm::function_ref<void()> body) {
  mlir::Block* test = NewBlock();
  mlir::Block* loop = NewBlock();
  mlir::Block* after = NewBlock();
  Make<ll::BrOp>(*this, mlir::ValueRange(), test);
  builder_.setInsertionPointToEnd(test);
  Make<ll::CondBrOp>(*this, condition().value(), loop, after);
  builder_.setInsertionPointToEnd(loop);
  body();
  Make<ll::BrOp>(*this, mlir::ValueRange(), test);
  builder_.setInsertionPointToEnd(after);
}

void Code::For(Val begin, Val end, Val step, llvm::function_ref<void(Val)> body) {
  if (begin.is_literal() && end.is_literal()) {
    if (begin.integer_ >= end.integer_) return;
    if (step.is_literal() && begin.integer_ + step.integer_ >= end.integer_)
      return body(I64(begin));
  }
  // The test stands at the bottom, where LLVM's loop passes expect it.
  const Val first = I64(begin);
  mlir::Block* loop = NewBlock();
  mlir::Block* after = NewBlock();
  const Val counter = Wrap(loop->addArgument(Int(64), location()));
  const auto branch = [&](Val next) {
    Make<ll::CondBrOp>(*this, (next < end).value(), loop, mlir::ValueRange(next.value()), after,
                       mlir::ValueRange());
  };
  branch(first);
  builder_.setInsertionPointToEnd(loop);
  body(counter);
  const mlir::Value stride = I64(step).value();
  branch(Compute<ll::AddOp>(*this, counter.value(), stride, ll::IntegerOverflowFlags::nsw));
  builder_.setInsertionPointToEnd(after);
}

}  // namespace gemmsmith
