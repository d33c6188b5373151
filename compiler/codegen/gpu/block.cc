#include "compiler/codegen/gpu/block.h"

#include <algorithm>
#include <limits>

#include "compiler/codegen/storage.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::gpu {
namespace {

// Each load that is in flight holds a vector of registers.
constexpr int kMostVectorLoads = 12;

Val ReadRegister(Code& code, llvm::StringRef name) {
  const Val value = CallNvvm(code, ("read.ptx.sreg." + name).str(), code.Int(32), {});
  return Cast(value, code.Int(64), /*is_signed=*/false);
}

int64_t StoredBytes(mlir::Type element) { return StorageType(element).getIntOrFloatBitWidth() / 8; }

int AlignmentOf(mlir::Type element, int lanes) {
  return static_cast<int>(std::min<int64_t>(StoredBytes(element) * lanes, kVectorBytes));
}

}  // namespace

Val CallNvvm(Code& code, llvm::StringRef name, mlir::Type result, llvm::ArrayRef<Val> operands) {
  llvm::SmallVector<mlir::Value> values;
  for (const Val& operand : operands)
    values.push_back(code.Constant(code.Int(32), operand).value());
  const mlir::StringAttr callee = code.builder().getStringAttr("llvm.nvvm." + name);
  if (!result) {
    mlir::LLVM::CallIntrinsicOp::create(code.builder(), code.location(), callee, values);
    return {};
  }
  return code.Wrap(
      mlir::LLVM::CallIntrinsicOp::create(code.builder(), code.location(), result, callee, values)
          .getResult(0));
}

int64_t Array::ElementBytes(mlir::Type element) { return StoredBytes(ComputeType(element)); }

Val Array::Address(Val index) const {
  return base_.code().Address(base_, StorageType(element_), index);
}

Val Array::Get(Val index, int lanes) const {
  return FromStorage(
      base_.code().Load(StorageType(element_), Address(index), lanes, AlignmentOf(element_, lanes)),
      element_);
}

void Array::Set(Val index, Val value) const {
  base_.code().Store(ToStorage(value, element_), Address(index),
                     AlignmentOf(element_, value.lanes()));
}

void Array::RaiseAtomically(Val index, Val value) const {
  Code& code = base_.code();
  mlir::LLVM::AtomicRMWOp::create(code.builder(), code.location(), mlir::LLVM::AtomicBinOp::umax,
                                  Address(index).value(), value.value(),
                                  mlir::LLVM::AtomicOrdering::monotonic);
}

Block::Block(Emitter& emitter, Val number, int threads, Val shared, Val scratch)
    : emitter_(emitter),
      number_(number),
      // The mask changes nothing, and tells LLVM the range.
      thread_(ReadRegister(emitter.code(), "tid.x") & (threads - 1)),
      threads_(threads),
      shared_(shared),
      scratch_(scratch) {}

void Block::Barrier() {
  has_barrier_ = true;
  CallNvvm(code(), "barrier.cta.sync.aligned.all", nullptr, {0});
}

Val Block::Exchange(Val value, int mask) {
  const mlir::Type word = code().Int(32);
  const auto shuffle = [&](Val bits) {
    const Val other = CallNvvm(code(), "shfl.sync.bfly.i32", word,
                               {-1, Cast(bits, word, /*is_signed=*/false), mask, kWarpSize - 1});
    return Cast(other, bits.element(), /*is_signed=*/false);
  };
  const Val bits = Bitcast(value, code().Int(value.bits()));
  const Val low = shuffle(bits);
  return Bitcast(value.bits() <= 32 ? low : low | (shuffle(bits >> 32) << 32), value.element());
}

void Block::KeepRegisters() {
  auto function = mlir::cast<mlir::LLVM::LLVMFuncOp>(code().function());
  llvm::SmallVector<mlir::Attribute> attributes(function.getPassthroughAttr().getValue());
  attributes.push_back(code().builder().getStrArrayAttr({"nvvm.minctasm", "1"}));
  function.setPassthroughAttr(code().builder().getArrayAttr(attributes));
}

Array Block::SharedArray(mlir::Type element, int64_t count) {
  const Val base = code().Address(shared_, code().Int(8), shared_bytes_);
  shared_bytes_ +=
      static_cast<int64_t>(llvm::alignTo(count * Array::ElementBytes(element), kVectorBytes));
  return {base, ComputeType(element)};
}

Array Block::ScratchArray(mlir::Type element, int64_t byte_offset) {
  return {code().Address(scratch_, code().Int(8), byte_offset), ComputeType(element)};
}

int64_t ScratchSpace::Take(int64_t bytes) {
  return std::exchange(bytes_, bytes_ + static_cast<int64_t>(llvm::alignTo(bytes, kVectorBytes)));
}

Val BlockIndex(Code& code) { return ReadRegister(code, "ctaid.x"); }

Val Digits::Take(int64_t base) {
  Code& code = rest_.code();
  if (base == 1) return code.I64(0);
  if (limit_ <= base) {
    limit_ = 1;
    return std::exchange(rest_, code.I64(0));
  }
  const bool narrow = limit_ <= std::numeric_limits<int32_t>::max();
  const Val number = Cast(rest_, code.Int(narrow ? 32 : 64));
  const Val quotient = DivideUnsigned(number, base);
  rest_ = Cast(quotient, code.Int(64), /*is_signed=*/false);
  limit_ = llvm::divideCeilSigned(limit_, base);
  return Cast(number - quotient * base, code.Int(64), /*is_signed=*/false);
}

void Digits::Bind(Emitter& emitter, llvm::ArrayRef<const Node*> variables, int lanes) {
  for (const Node* variable : llvm::reverse(variables)) {
    emitter.Bind(variable, Take(variable->extent / lanes) * lanes, lanes);
    lanes = 1;
  }
}

Phase EachThread(const Resources& resources, int64_t count,
                 std::function<void(Emitter&, Digits)> body) {
  return {.blocks = llvm::divideCeilSigned(count, resources.usual_threads()),
          .threads = resources.usual_threads(),
          .emit = [count, body = std::move(body)](Block& block) {
            const Val thread = block.thread_in_grid();
            block.code().If(thread < count, [&] { body(block.emitter(), Digits(thread, count)); });
          }};
}

int UsefulLanes(llvm::ArrayRef<const Node*> roots, llvm::ArrayRef<Store> stores,
                const Node* variable) {
  if (!CanVectorize(roots, variable)) return 1;
  int64_t widest = 0;
  int loads = 0;
  for (const Store& store : stores) {
    if (store.index.StrideAlong(variable) != 1) return 1;
    widest = std::max(widest, StoredBytes(store.value->type));
  }
  Walk(roots, [&](const Node* node) {
    if (node->kind != Node::Kind::kLoad || !node->DependsOn(variable)) return true;
    ++loads;
    if (node->index.StrideAlong(variable) == 1) widest = std::max(widest, StoredBytes(node->type));
    return true;
  });
  if (widest == 0 || loads > kMostVectorLoads) return 1;
  // Bytes are computed as words, so sixteen of them would take too many registers.
  return static_cast<int>(kVectorBytes / std::max<int64_t>(widest, 2));
}

}  // namespace gemmsmith::gpu
