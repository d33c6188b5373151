#include "compiler/backends/cpu/microkernels/tile_function.h"

#include <optional>

#include "base/status_macros.h"
#include "compiler/codegen/emitter.h"
#include "compiler/codegen/scalar_expression.h"
#include "compiler/codegen/storage.h"

namespace gemmsmith {
namespace {

// An argument of the scalar function, as a matrix.
struct Source {
  const Node* node;
  Val start;
  Val row_stride;
  int64_t column_stride;
};

// Computes and stores `lanes` columns from `column` on, or only those in `mask`.
void EmitVector(Emitter& emitter, llvm::ArrayRef<Source> sources, const Source& out, Val row,
                Val column, int lanes, std::optional<Val> mask) {
  Code& code = emitter.code();
  const Emitter::Scope scope(emitter);
  const auto address = [&](const Source& source) {
    Val offset = column;
    if (source.column_stride != 1) offset = column + code.LaneNumbers(code.Int(64), lanes);
    return code.Address(source.start, StorageType(source.node->type),
                        row * source.row_stride + offset * source.column_stride);
  };
  for (const Source& source : sources) {
    if (source.column_stride == 0) continue;
    const mlir::Type stored = StorageType(source.node->type);
    const Val value = mask ? code.MaskedLoad(stored, address(source), *mask)
                           : code.Load(stored, address(source), lanes);
    emitter.Provide(source.node, FromStorage(value, source.node->type));
  }
  const Val result = ToStorage(Widen(emitter.Emit(out.node), lanes), out.node->type);
  if (mask) return code.MaskedStore(result, address(out), *mask);
  code.Store(result, address(out));
}

void EmitLoops(Code& code, const proto::ScalarFunction& function, const Nodes& arguments,
               const Node* result, int vector_bytes) {
  const mlir::Type pointer = code.argument(0).element();
  llvm::SmallVector<Source> sources = {{arguments[0], code.argument(0), code.argument(1), 1}};
  for (int i = 0; i < function.inputs_size(); ++i) {
    sources.push_back({arguments[i + 1],
                       code.Load(pointer, code.Address(code.argument(6), pointer, i)),
                       code.Load(code.Int(64), code.Address(code.argument(7), code.Int(64), i)),
                       function.inputs(i).column_stride()});
  }
  const Source out = {result, code.argument(2), code.argument(3), 1};
  const Val columns = code.argument(5);
  const int lanes = vector_bytes / (arguments[0]->type.isF64() ? 8 : 4);
  // Two registers at once hide the latency of an activation's polynomial.
  const Val whole = columns & -2 * lanes;
  Emitter emitter(code, {});
  code.For(0, code.argument(4), 1, [&](Val row) {
    const Emitter::Scope scope(emitter);
    for (const Source& source : sources) {
      if (source.column_stride != 0) continue;
      const mlir::Type stored = StorageType(source.node->type);
      const Val value =
          code.Load(stored, code.Address(source.start, stored, row * source.row_stride));
      emitter.Provide(source.node, FromStorage(value, source.node->type));
    }
    code.For(0, whole, 2 * lanes, [&](Val column) {
      EmitVector(emitter, sources, out, row, column, 2 * lanes, std::nullopt);
    });
    // The tile may be its own output, so the last vector cannot overlap the one before.
    code.For(whole, columns, lanes, [&](Val column) {
      const Val mask = code.LaneNumbers(code.Int(32), lanes) < Cast(columns - column, code.Int(32));
      EmitVector(emitter, sources, out, row, column, lanes, mask);
    });
  });
}

}  // namespace

absl::Status EmitTileFunction(mlir::ModuleOp module, llvm::StringRef name,
                              const proto::ScalarFunction& function, int vector_bytes) {
  mlir::MLIRContext* context = module.getContext();
  GS_ASSIGN_OR_RETURN(const ScalarExpression expression, ParseScalarFunction(context, function));
  const mlir::Type pointer = Code::PointerType(context);
  const mlir::Type i64 = mlir::IntegerType::get(context, 64);
  Code code(module, name, {pointer, i64, pointer, i64, i64, i64, pointer, pointer});
  EmitLoops(code, function, expression.arguments, expression.result, vector_bytes);
  return absl::OkStatus();
}

}  // namespace gemmsmith
