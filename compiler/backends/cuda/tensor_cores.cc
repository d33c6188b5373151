#include "compiler/backends/cuda/tensor_cores.h"

#include "compiler/backends/gpu/matrix.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::cuda {
namespace {

namespace ll = mlir::LLVM;

Words CallForFour(Code& code, llvm::StringRef name, mlir::Type element,
                  llvm::ArrayRef<Val> operands) {
  const mlir::Type four =
      ll::LLVMStructType::getLiteral(element.getContext(), {element, element, element, element});
  const Val all = gpu::CallNvvm(code, name, four, operands);
  Words results;
  for (int64_t i = 0; i < 4; ++i)
    results[i] = code.Wrap(ll::ExtractValueOp::create(code.builder(), code.location(), all.value(),
                                                      llvm::ArrayRef(i)));
  return results;
}

}  // namespace

Val MultiplyTiles(ElementType type, const Words& a, Val b0, Val b1, Val sums) {
  Code& code = sums.code();
  llvm::SmallVector<Val> operands;
  for (const Val& word : {a[0], a[1], a[2], a[3], b0, b1}) {
    operands.push_back(type == proto::F16
                           ? Reinterpret(word, mlir::VectorType::get({2}, gpu::TypeIn(code, type)))
                           : word);
  }
  for (int lane = 0; lane < 4; ++lane) operands.push_back(Lane(sums, lane));
  const Words results = CallForFour(
      code, type == proto::F16 ? "mma.m16n8k16.row.col.f32.f32" : "mma.m16n8k16.row.col.bf16",
      code.F32(), operands);
  for (int lane = 0; lane < 4; ++lane) sums = WithLane(sums, lane, results[lane]);
  return sums;
}

Words LoadTiles(Val row_address, bool transposed) {
  Code& code = row_address.code();
  return CallForFour(
      code,
      transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.b16" : "ldmatrix.sync.aligned.m8n8.x4.b16",
      code.Int(32), row_address);
}

Val PackPair(Val pair, ElementType type) {
  Code& code = pair.code();
  return Reinterpret(pair.is_float() ? Cast(pair, gpu::TypeIn(code, type)) : pair, code.Int(32));
}

}  // namespace gemmsmith::cuda
