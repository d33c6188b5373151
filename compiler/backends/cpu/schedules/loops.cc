#include "compiler/backends/cpu/schedules/loops.h"

#include <vector>

#include "compiler/codegen/storage.h"
#include "llvm/Support/MathExtras.h"

namespace gemmsmith {
namespace {

// Transposes, in place, each square of rows.size() lanes that the rows hold side by side. Each
// round exchanges the off-diagonal blocks of one size, which takes one shuffle for each register.
void TransposeSquares(llvm::MutableArrayRef<Val> rows) {
  const int side = static_cast<int>(rows.size());
  const int lanes = rows[0].lanes();
  for (int block = side / 2; block > 0; block /= 2) {
    llvm::SmallVector<int> low;
    llvm::SmallVector<int> high;
    for (int lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & block) == 0 ? lane : lanes + lane - block);
      high.push_back(low.back() + block);
    }
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      const Val first = rows[row];
      rows[row] = Shuffle(first, rows[row + block], low);
      rows[row + block] = Shuffle(first, rows[row + block], high);
    }
  }
}

class TaskEmitter {
 public:
  TaskEmitter(Emitter& emitter, Workspace& workspace, const Nest& nest, const Schedule& schedule)
      : emitter_(emitter),
        code_(emitter.code()),
        workspace_(workspace),
        nest_(nest),
        schedule_(schedule),
        roots_(nest.Roots()),
        chunks_(schedule.loops.size()) {}

  void Run(Val begin, Val end) {
    code_.For(begin, end, 1, [&](Val task) {
      const Emitter::Scope scope(emitter_);
      for (size_t level = chunks_.size(); level-- > 0;) {
        const Val outer = DivideUnsigned(task, schedule_.loops[level].chunks());
        chunks_[level] = task - outer * schedule_.loops[level].chunks();
        task = outer;
      }
      EmitLevel(0);
    });
  }

 private:
  // Runs `body` with the first value and the lanes of each step in the task's chunk of a loop.
  void ForSteps(size_t level, llvm::function_ref<void(Val, int)> body) {
    const RowLoop& loop = schedule_.loops[level];
    const int64_t extent = loop.variable->extent;
    const int lanes = loop.lanes;
    const auto step = [&](Val first, int count) {
      const Emitter::Scope scope(emitter_);
      body(first, count);
    };
    if (loop.chunk == lanes && extent % lanes == 0) return step(chunks_[level] * lanes, lanes);
    Val begin = 0;
    Val end = extent;
    if (loop.chunks() > 1) {
      begin = chunks_[level] * loop.chunk;
      end = begin + loop.chunk;
      if (extent % loop.chunk != 0) end = Select(chunks_[level] == loop.chunks() - 1, extent, end);
    }
    if (extent % lanes == 0) return code_.For(begin, end, lanes, [&](Val i) { step(i, lanes); });
    if (!nest_.accumulates) {
      return code_.For(begin, end, lanes, [&](Val i) { step(Min(i, extent - lanes), lanes); });
    }
    const Val whole = Min(code_.I64(end), extent - extent % lanes);
    code_.For(begin, whole, lanes, [&](Val i) { step(i, lanes); });
    code_.For(whole, end, 1, [&](Val i) { step(i, 1); });
  }

  void EmitLevel(size_t level) {
    const size_t remaining = schedule_.loops.size() - level;
    if (remaining == 0) return EmitRow();
    // Hoisting would run a row's reductions serially, or a scatter's reads outside their guard.
    if (schedule_.column_lanes == 1 && !nest_.accumulates && !nest_.running) emitter_.Hoist(roots_);
    if (remaining == 2 && !schedule_.transposed.empty()) {
      return ForSteps(level, [&](Val across, int) {
        ForSteps(level + 1, [&](Val along, int) { EmitTile(across, along); });
      });
    }
    ForSteps(level, [&](Val first, int lanes) {
      emitter_.Bind(schedule_.loops[level].variable, first, lanes);
      EmitLevel(level + 1);
    });
  }

  void EmitRow() {
    if (nest_.running) return emitter_.EmitScan(nest_);
    if (nest_.ordering) return EmitOrderedRow(emitter_, workspace_, nest_, schedule_.column_lanes);
    if (schedule_.column_lanes > 1) {
      return EmitReducedRow(emitter_, workspace_, nest_, schedule_.column_lanes);
    }
    if (!nest_.columns.empty()) emitter_.Hoist(roots_);
    emitter_.EmitStores(nest_.row_stores);
    if (nest_.stores.empty()) return;
    emitter_.ForEachPoint(nest_.columns, [&] { emitter_.EmitStores(nest_.stores, nest_.guard); });
  }

  void EmitTile(Val first_across, Val first_along) {
    const RowLoop& along = schedule_.loops.back();
    const RowLoop& across = schedule_.loops[schedule_.loops.size() - 2];
    const int side = along.lanes;
    Vals tiles;
    for (const Node* load : schedule_.transposed) {
      Vals rows;
      for (int row = 0; row < side; ++row) {
        const Emitter::Scope scope(emitter_);
        emitter_.Bind(along.variable, first_along + row);
        emitter_.Bind(across.variable, first_across, across.lanes);
        rows.push_back(emitter_.Emit(load));
      }
      TransposeSquares(rows);
      const mlir::Type element = ComputeType(load->type);
      tiles.push_back(code_.StackArray(element, int64_t{side} * across.lanes));
      for (int row = 0; row < across.lanes; ++row) {
        code_.Store(Lanes(rows[row % side], row - row % side, side),
                    code_.Address(tiles.back(), element, row * side));
      }
    }
    code_.For(0, across.lanes, 1, [&](Val row) {
      const Emitter::Scope scope(emitter_);
      emitter_.Bind(across.variable, first_across + row);
      emitter_.Bind(along.variable, first_along, side);
      for (auto [load, tile] : llvm::zip(schedule_.transposed, tiles)) {
        const mlir::Type element = ComputeType(load->type);
        emitter_.Provide(load, code_.Load(element, code_.Address(tile, element, row * side), side));
      }
      emitter_.EmitStores(nest_.stores);
    });
  }

  Emitter& emitter_;
  Code& code_;
  Workspace& workspace_;
  const Nest& nest_;
  const Schedule& schedule_;
  Nodes roots_;
  std::vector<Val> chunks_;  // The task's chunk of each loop.
};

}  // namespace

Val Workspace::Stack() {
  Code& code = scratch_slot_.code();
  if (stack_.is_literal()) stack_ = code.StackArray(code.Int(8), kStackBytes);
  return stack_;
}

Val Workspace::Scratch(int64_t bytes) {
  Code& code = scratch_slot_.code();
  const Val start = code.Load(scratch_slot_.element(), scratch_slot_);
  const int64_t offset = scratch_bytes_;
  scratch_bytes_ += static_cast<int64_t>(llvm::alignTo(bytes, 64));
  return code.Address(start, code.Int(8), offset);
}

void EmitTasks(Emitter& emitter, Workspace& workspace, const Nest& nest, const Schedule& schedule,
               Val begin, Val end) {
  TaskEmitter(emitter, workspace, nest, schedule).Run(begin, end);
}

}  // namespace gemmsmith
