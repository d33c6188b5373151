#include "compiler/backends/gpu/matrix.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status_macros.h"
#include "compiler/codegen/storage.h"
#include "ir/types.h"
#include "runtime/axes.h"
#include "runtime/device.h"

namespace gemmsmith::gpu {
namespace {

// Outermost first.
std::vector<std::pair<int64_t, int64_t>> AxesOf(const Matrices& matrices, bool rows) {
  const proto::MatrixLayout& layout = matrices.layout;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (const proto::Axis& axis : rows ? layout.row_axes() : layout.column_axes())
    axes.emplace_back(axis.size(), axis.stride());
  if (!axes.empty()) return axes;
  return {rows ? std::pair(matrices.rows, layout.row_stride())
               : std::pair(matrices.columns, layout.column_stride())};
}

Val OffsetAlong(const Matrices& matrices, bool rows, Val index) {
  const auto axes = AxesOf(matrices, rows);
  Digits digits(index, rows ? matrices.rows : matrices.columns);
  Val offset = 0;
  for (const auto [size, stride] : llvm::reverse(llvm::drop_begin(axes)))
    offset = offset + digits.Take(size) * stride;
  return offset + digits.rest() * axes.front().second;
}

int AlignmentOf(const Matrices& matrices, int lanes) {
  return static_cast<int>(std::min<int64_t>(ByteWidth(matrices.type()) * lanes, kVectorBytes));
}

}  // namespace

int ContiguousLanes(const Matrices& matrices, Run run) {
  auto axes = AxesOf(matrices, /*rows=*/run.rows > 1);
  if (axes.back().second != 1) return 1;
  int64_t lanes = std::gcd(run.lanes(), axes.back().first);
  axes.pop_back();
  llvm::append_range(axes, AxesOf(matrices, /*rows=*/run.rows == 1));
  for (int i = 0; i < matrices.layout.batch_strides_size(); ++i)
    axes.emplace_back(matrices.batch[i], matrices.layout.batch_strides(i));
  const int64_t width = ByteWidth(matrices.type());
  int64_t aligned = std::max(matrices.layout.alignment(), width);
  for (const auto [size, stride] : axes) aligned = std::gcd(aligned, size > 1 ? stride * width : 0);
  if (aligned < kVectorBytes) lanes = std::min(lanes, aligned / width);
  return static_cast<int>(lanes);
}

bool IsColumnMajor(const Matrices& matrices) {
  return matrices.rows > 1 && matrices.layout.row_stride() == 1 &&
         (matrices.columns == 1 || matrices.layout.column_stride() != 1);
}

Matrices DenseLike(Matrices model, ElementType type, bool column_major, int64_t multiple) {
  proto::MatrixLayout& layout = model.layout;
  const auto line =
      static_cast<int64_t>(llvm::alignTo(column_major ? model.rows : model.columns, multiple));
  layout.set_type(type);
  layout.set_alignment(kBufferAlignment);
  layout.clear_row_axes();
  layout.clear_column_axes();
  layout.set_row_stride(column_major ? 1 : line);
  layout.set_column_stride(column_major ? line : 1);
  int64_t stride = line * (column_major ? model.columns : model.rows);
  for (int i = layout.batch_strides_size() - 1; i >= 0; --i) {
    if (layout.batch_strides(i) != 0)
      layout.set_batch_strides(i, std::exchange(stride, stride * model.batch[i]));
  }
  return model;
}

Val Within(Val start, int64_t extent, int lanes) {
  return Min(start, (extent - 1) / lanes * lanes);
}

Vals TakeItem(Digits& digits, absl::Span<const int64_t> batch) {
  Vals item(batch.size());
  for (size_t i = batch.size(); i-- > 0;) item[i] = digits.Take(batch[i]);
  return item;
}

mlir::Type TypeIn(Code& code, ElementType type) {
  return FromElementType(code.builder().getContext(), type);
}

Matrix::Matrix(Val buffer, Matrices shape, llvm::ArrayRef<Val> item)
    : shape_(std::move(shape)), element_(TypeIn(buffer.code(), shape_.type())) {
  Val offset = 0;
  for (const auto [index, stride] : llvm::zip(item, shape_.layout.batch_strides()))
    offset = offset + index * stride;
  base_ = buffer.code().Address(buffer, StorageType(element_), offset);
}

Val Matrix::Address(Val row, Val column) const {
  Code& code = base_.code();
  const auto step = [&](Val from, bool rows, Val index) {
    return code.Address(from, StorageType(element_), OffsetAlong(shape_, rows, code.I64(index)));
  };
  return step(step(base_, /*rows=*/true, row), /*rows=*/false, column);
}

Val Matrix::Stored(Val row, Val column, Run run) const {
  Code& code = base_.code();
  const int lanes = run.lanes();
  if (ContiguousLanes(shape_, run) == lanes)
    return code.Load(StorageType(element_), Address(row, column), lanes,
                     AlignmentOf(shape_, lanes));
  const bool in_column = run.rows > 1;
  const auto axes = AxesOf(shape_, in_column);
  if (axes.size() == 1 && axes[0].second == 0) return Widen(Stored(row, column), lanes);
  const Run half = in_column ? Run::InColumn(lanes / 2) : Run::InRow(lanes / 2);
  const int64_t extent = in_column ? shape_.rows : shape_.columns;
  Val next = code.I64(in_column ? row : column) + lanes / 2;
  if (extent % lanes != 0) next = Within(next, extent, lanes / 2);
  const Val low = Stored(row, column, half);
  return Join(low, in_column ? Stored(next, column, half) : Stored(row, next, half));
}

Val Matrix::Get(Val row, Val column, Run run) const {
  return FromStorage(Stored(row, column, run), element_);
}

Val Matrix::As(ElementType type, Val row, Val column, Run run) const {
  return Cast(Get(row, column, run), ComputeType(TypeIn(base_.code(), type)),
              /*is_signed=*/!element_.isUnsignedInteger());
}

void Matrix::Put(Val row, Val column, Val stored, bool in_column) const {
  Code& code = base_.code();
  const int lanes = stored.lanes();
  if (ContiguousLanes(shape_, in_column ? Run::InColumn(lanes) : Run::InRow(lanes)) == lanes)
    return code.Store(stored, Address(row, column), AlignmentOf(shape_, lanes));
  Put(row, column, Lanes(stored, 0, lanes / 2), in_column);
  const int64_t extent = in_column ? shape_.rows : shape_.columns;
  const Val next = code.I64(in_column ? row : column) + lanes / 2;
  const auto put_rest = [&] {
    Put(in_column ? next : row, in_column ? column : next, Lanes(stored, lanes / 2, lanes / 2),
        in_column);
  };
  extent % lanes == 0 ? put_rest() : code.If(next < extent, put_rest);
}

void Matrix::Set(Val row, Val column, Val value, bool in_column) const {
  Put(row, column, ToStorage(Cast(value, ComputeType(element_)), element_), in_column);
}

ProblemCode::ProblemCode(Emitter& emitter, const proto::Problem& problem, Vals item)
    : emitter_(&emitter), buffers_(BuffersOf(problem)), item_(std::move(item)) {}

absl::StatusOr<ProblemCode> ProblemCode::Create(Emitter& emitter, const proto::Problem& problem,
                                                Vals item) {
  ProblemCode code(emitter, problem, std::move(item));
  if (problem.gemm().has_epilogue() || problem.attention().has_score()) {
    GS_ASSIGN_OR_RETURN(code.function_,
                        ParseScalarFunction(emitter.code().builder().getContext(),
                                            problem.has_gemm() ? problem.gemm().epilogue()
                                                               : problem.attention().score()));
  }
  return code;
}

Matrix ProblemCode::Named(absl::string_view name) const {
  const auto found = std::ranges::find(buffers_, name, &Matrices::name);
  return InBuffer(static_cast<int>(found - buffers_.begin()), *found);
}

Matrix ProblemCode::InBuffer(int buffer, const Matrices& shape) const {
  return {emitter_->buffer(buffer), shape, item_};
}

Matrix ProblemCode::InWorkspace(int64_t offset, const Matrices& shape) const {
  Code& code = emitter_->code();
  const Val workspace = emitter_->buffer(static_cast<int>(buffers_.size()));
  return {code.Address(workspace, code.Int(8), offset), shape, item_};
}

Val ProblemCode::Apply(Val row, Val column, Val value) const {
  if (function_.result == nullptr) return value;
  const Emitter::Scope scope(*emitter_);
  emitter_->Provide(function_.arguments[0], value);
  // The function's inputs are the last operands, and there is one result.
  int buffer = static_cast<int>(buffers_.size() - function_.arguments.size());
  for (const Node* input : llvm::drop_begin(function_.arguments)) {
    emitter_->Provide(
        input, InBuffer(buffer, buffers_[buffer]).Get(row, column, Run::InRow(value.lanes())));
    ++buffer;
  }
  return Widen(emitter_->Emit(function_.result), value.lanes());
}

Val ProblemCode::ApplyGate(Val first, Val second) const {
  const Emitter::Scope scope(*emitter_);
  emitter_->Provide(function_.arguments[0], first);
  emitter_->Provide(function_.arguments[1], second);
  return Widen(emitter_->Emit(function_.result), first.lanes());
}

RoutineKernel FillKernel(
    const Resources& resources, const Buffers& buffers, Matrices target, int lanes,
    std::function<absl::Status(Emitter&, const Vals& item, Val row, Val column)> fill) {
  for (int i = 0; i < target.layout.batch_strides_size(); ++i) {
    if (target.layout.batch_strides(i) == 0) target.batch[i] = 1;
  }
  const bool down = IsColumnMajor(target);
  const int64_t runs = llvm::divideCeilSigned(down ? target.rows : target.columns, lanes);
  const int64_t lines = down ? target.columns : target.rows;
  return RoutineKernel::ForThreads(resources, buffers, target.count() * lines * runs,
                                   [=, fill = std::move(fill)](Emitter& emitter, Digits digits) {
                                     const Val along = digits.Take(runs) * lanes;
                                     const Val line = digits.Take(lines);
                                     return fill(emitter, TakeItem(digits, target.batch),
                                                 down ? along : line, down ? line : along);
                                   });
}

}  // namespace gemmsmith::gpu
