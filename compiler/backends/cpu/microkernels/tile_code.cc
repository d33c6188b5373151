#include "compiler/backends/cpu/microkernels/tile_code.h"

#include <algorithm>

#include "compiler/codegen/storage.h"
#include "ir/types.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/element_type.h"

namespace gemmsmith {

Val ReadLanes(Val address, proto::ElementType type, int64_t stride, int count, int lanes,
              bool has_masks) {
  Code& code = address.code();
  const mlir::Type element = FromElementType(code.builder().getContext(), type);
  const mlir::Type stored = StorageType(element);
  Val value;
  if (stride == 0 || (stride == 1 && count == lanes)) {
    value = code.Load(stored, address, stride == 0 ? 1 : lanes);
  } else if (stride == 1 && has_masks) {
    value = code.MaskedLoad(stored, address, code.LaneNumbers(code.Int(32), lanes) < count);
  } else if (stride == 1) {
    llvm::SmallVector<int> positions;
    for (int lane = 0; lane < lanes; ++lane) positions.push_back(std::min(lane, count));
    const Val zeros = Widen(code.Constant(stored, 0), count);
    value = Shuffle(code.Load(stored, address, count), zeros, positions);
  } else {
    value = Widen(code.Constant(stored, 0), lanes);
    for (int i = 0; i < count; ++i) {
      value = WithLane(value, i, code.Load(stored, code.Address(address, stored, i * stride)));
    }
  }
  return FromStorage(value, element);
}

TileCode::TileCode(Code& code, const proto::TileKernelSpec& spec, int vector_bytes)
    : code_(code),
      spec_(spec),
      type_(TypeOf(spec.out())),
      has_masks_(vector_bytes == 64),
      lanes_(vector_bytes / static_cast<int>(ByteWidth(spec.out().type()))),
      vectors_((spec.columns() + lanes_ - 1) / lanes_),
      width_(spec.dot_product() ? spec.columns() : vectors_) {}

void TileCode::StartTile(Val tile) {
  tile_ = tile;
  a_ = Cursor(offsetof(TileArguments, a));
  b_ = Cursor(offsetof(TileArguments, b));
  if (spec_.background_lines() == 0) return;
  background_.emplace(Cursor(offsetof(TileArguments, background)));
  background_step_ = Integer(offsetof(TileArguments, background_round_step));
}

mlir::Type TileCode::TypeOf(const proto::MatrixLayout& layout) const {
  return FromElementType(code_.builder().getContext(), layout.type());
}

Val TileCode::Cursor(size_t at) {
  return Bytes(Pointer(at), tile_ * Integer(at + offsetof(TileCursor, step)));
}

Val TileCode::At(Val pointer, const proto::MatrixLayout& layout, Val row, Val column) {
  return code_.Address(pointer, StorageType(TypeOf(layout)),
                       row * layout.row_stride() + column * layout.column_stride());
}

Val TileCode::Read(Val address, const proto::MatrixLayout& layout, int64_t stride, int count) {
  return Cast(ReadLanes(address, layout.type(), stride, count, lanes_, has_masks_), type_,
              /*is_signed=*/!TypeOf(layout).isUnsignedInteger());
}

void TileCode::Prefetch(Val address, Cache cache) {
  mlir::LLVM::Prefetch::create(code_.builder(), code_.location(), address.value(), /*rw=*/0,
                               static_cast<uint32_t>(cache), /*cache=*/1);
}

void TileCode::PrefetchAhead(Val b) {
  const int64_t width = ByteWidth(spec_.b().type());
  if (spec_.b_near_lookahead() != 0) {
    Prefetch(Bytes(b, spec_.b_near_lookahead() * width),
             spec_.non_temporal() ? Cache::kNonTemporal : Cache::kFirst);
  }
  if (spec_.b_far_lookahead() != 0) {
    Prefetch(Bytes(b, spec_.b_far_lookahead() * width), Cache::kSecond);
  }
}

void TileCode::StartRound() {
  if (!background_) return;
  for (int line = 0; line < spec_.background_lines(); ++line) {
    Prefetch(Bytes(background_->Get(), line * spec_.background_stride()), Cache::kSecond);
  }
  background_->Set(Bytes(background_->Get(), background_step_));
}

std::vector<Cell> TileCode::NewSums() {
  std::vector<Cell> sums;
  for (int i = 0; i < spec_.rows() * width_; ++i)
    sums.emplace_back(Widen(code_.Constant(type_, 0), lanes_));
  return sums;
}

void TileCode::Accumulate(const std::vector<Cell>& sums, bool holds_a,
                          llvm::function_ref<Val(int)> read_a, llvm::function_ref<Val(int)> read_b,
                          llvm::function_ref<Val(Val a, Val b, Val sum)> add) {
  std::vector<Val> held;
  for (int i = 0; i < (holds_a ? spec_.rows() : width_); ++i) {
    held.push_back(holds_a ? read_a(i) : read_b(i));
  }
  for (int j = 0; j < (holds_a ? width_ : spec_.rows()); ++j) {
    const Val streamed = holds_a ? read_b(j) : read_a(j);
    for (int i = 0; i < std::ssize(held); ++i) {
      const Cell& sum = sums[holds_a ? i * width_ + j : j * width_ + i];
      sum.Set(holds_a ? add(held[i], streamed, sum.Get()) : add(streamed, held[i], sum.Get()));
    }
  }
  EndStep();
}

void TileCode::EndStep() {
  mlir::LLVM::FenceOp::create(code_.builder(), code_.location(),
                              mlir::LLVM::AtomicOrdering::acq_rel, "singlethread");
}

}  // namespace gemmsmith
