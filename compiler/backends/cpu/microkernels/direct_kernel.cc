// A whole GEMM as one kernel, whose tiles read every operand where it lies.

#include <algorithm>
#include <optional>
#include <vector>

#include "base/status_macros.h"
#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/exponential.h"
#include "compiler/backends/cpu/microkernels/tile_code.h"
#include "compiler/backends/cpu/task_function.h"
#include "compiler/codegen/emitter.h"
#include "compiler/codegen/scalar_expression.h"
#include "compiler/codegen/storage.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

using Loop = proto::DirectKernelSpec::Loop;

// The innermost taps are written out up to this many, so that neighbouring windows share their
// loads.
constexpr int64_t kMostUnrolledSteps = 16;

class DirectEmitter {
 public:
  DirectEmitter(TaskFunction& code, const proto::DirectKernelSpec& spec,
                const ScalarExpression* epilogue, int vector_bytes)
      : code_(code), spec_(spec), epilogue_(epilogue), has_masks_(vector_bytes == 64) {
    places_.emplace_back(spec.types_size());
    for (const Loop& loop : spec.outer()) {
      if (loop.lanes() > 1) vectors_ = &loop;
      std::vector<Offsets> more;
      for (const Offsets& place : places_) {
        for (int64_t step = 0; step < loop.count(); ++step) {
          for (int i = 0; int64_t& offset : more.emplace_back(place))
            offset += step * loop.lanes() * loop.strides(i++);
        }
      }
      places_ = std::move(more);
    }
    if (vectors_ == nullptr) vectors_ = &last_summed_;
  }

  void Emit() {
    code_.For(code_.begin(), code_.end(), 1, [&](Val tile) {
      Vals corners = code_.buffers();
      for (const Loop& loop : llvm::reverse(spec_.outer())) {
        const int64_t span = std::min<int64_t>(int64_t{loop.count()} * loop.lanes(), loop.size());
        const int64_t tiles = llvm::divideCeilSigned(loop.size(), span);
        if (tiles == 1) continue;
        const Val outer = DivideUnsigned(tile, tiles);
        const Val first = (tile - outer * tiles) * span;
        corners =
            Moved(corners, loop, loop.size() % span == 0 ? first : Min(first, loop.size() - span));
        tile = outer;
      }
      EmitTile(corners);
    });
  }

 private:
  using Offsets = std::vector<int64_t>;  // For each buffer.

  mlir::Type TypeOf(int buffer) const {
    return FromElementType(code_.builder().getContext(), spec_.types(buffer));
  }

  Val At(const Vals& corners, int buffer, Val offset) {
    return code_.Address(corners[buffer], StorageType(TypeOf(buffer)), offset);
  }

  Vals Moved(Vals corners, const Loop& loop, Val steps) {
    for (int i = 0; i < std::ssize(corners); ++i) {
      if (loop.strides(i) != 0) corners[i] = At(corners, i, steps * loop.strides(i));
    }
    return corners;
  }

  Val Read(const Vals& corners, int buffer, int64_t offset, int count) {
    return ReadLanes(At(corners, buffer, offset), spec_.types(buffer),
                     count == 1 && vectors_->lanes() == 1 ? 0 : vectors_->strides(buffer), count,
                     vectors_->lanes(), has_masks_);
  }

  void EmitTile(const Vals& corners) {
    std::vector<Cell> sums;
    for (size_t i = 0; i < places_.size(); ++i)
      sums.emplace_back(Widen(code_.Constant(type_, 0), vectors_->lanes()));
    EmitSum(sums, corners, 0);
    // LLVM cannot know that D overlaps no operand, so its stores come last.
    Vals results;
    for (auto [sum, place] : llvm::zip(sums, places_))
      results.push_back(
          Finish(sums_lanes() ? Fold(sum.Get(), 1, operator+) : sum.Get(), corners, place));
    for (auto [result, place] : llvm::zip(results, places_)) Write(result, corners, place.back());
  }

  bool sums_lanes() const { return vectors_ == &last_summed_; }
  int WantedLanes() const {
    return sums_lanes() ? 1
                        : static_cast<int>(std::min<int64_t>(vectors_->lanes(), vectors_->size()));
  }

  void EmitSum(const std::vector<Cell>& sums, const Vals& corners, int level) {
    const Loop& loop = spec_.summed(level);
    if (&loop != &last_summed_) {
      return code_.For(0, loop.size(), 1,
                       [&](Val i) { EmitSum(sums, Moved(corners, loop, i), level + 1); });
    }
    const auto step = [&](const Vals& from, int64_t first, int count) {
      for (auto [sum, place] : llvm::zip(sums, places_)) {
        const auto read = [&](int buffer) {
          return Cast(Read(from, buffer, place[buffer] + first * loop.strides(buffer), count),
                      type_);
        };
        sum.Set(MultiplyAdd(read(0), read(1), sum.Get()));
      }
    };
    const int count = sums_lanes() ? loop.lanes() : WantedLanes();
    const int64_t whole = loop.size() - loop.size() % loop.lanes();
    if (whole / loop.lanes() <= kMostUnrolledSteps) {
      for (int64_t first = 0; first < whole; first += loop.lanes()) step(corners, first, count);
    } else {
      code_.For(0, whole, loop.lanes(), [&](Val i) { step(Moved(corners, loop, i), 0, count); });
    }
    if (whole < loop.size()) step(corners, whole, static_cast<int>(loop.size() - whole));
  }

  // Gives an element of D, as it is stored.
  Val Finish(Val sum, const Vals& corners, const Offsets& place) {
    const proto::GemmProblem& problem = spec_.problem();
    int buffer = 2;
    const auto next = [&] {
      const int i = buffer++;
      return Read(corners, i, place[i], WantedLanes());
    };
    if (problem.alpha() != 1) sum = sum * problem.alpha();
    if (problem.has_c()) sum = MultiplyAdd(sum.Like(problem.beta()), Cast(next(), type_), sum);
    if (problem.has_bias()) sum = sum + Cast(next(), type_);
    const mlir::Type stored = TypeOf(spec_.types_size() - 1);
    if (epilogue_ == nullptr) return ToStorage(Convert(sum, type_, stored), stored);
    Emitter emitter(code_, {});
    for (const Node* argument : epilogue_->arguments)
      emitter.Provide(argument, argument == epilogue_->arguments[0] ? sum : next());
    return ToStorage(Widen(emitter.Emit(epilogue_->result), sum.lanes()), stored);
  }

  void Write(Val value, const Vals& corners, int64_t offset) {
    const int d = spec_.types_size() - 1;
    const int count = WantedLanes();
    if (count == 1)
      return code_.Store(value.lanes() == 1 ? value : Lane(value, 0), At(corners, d, offset));
    if (vectors_->strides(d) == 1)
      return code_.Store(Lanes(value, 0, count), At(corners, d, offset));
    for (int lane = 0; lane < count; ++lane)
      code_.Store(Lane(value, lane), At(corners, d, offset + lane * vectors_->strides(d)));
  }

  TaskFunction& code_;
  const proto::DirectKernelSpec& spec_;
  const ScalarExpression* epilogue_;
  const bool has_masks_;
  const mlir::Type type_ = FromElementType(code_.builder().getContext(), spec_.accumulator());
  const Loop& last_summed_ = *spec_.summed().rbegin();
  const Loop* vectors_ = nullptr;
  std::vector<Offsets> places_;  // Of each of a tile's sums, from its corner.
};

}  // namespace

absl::Status EmitDirectKernel(mlir::ModuleOp module, llvm::StringRef name,
                              const proto::DirectKernelSpec& spec, int vector_bytes) {
  mlir::MLIRContext* context = module.getContext();
  std::optional<ScalarExpression> epilogue;
  if (spec.problem().has_epilogue()) {
    GS_ASSIGN_OR_RETURN(epilogue, ParseScalarFunction(context, spec.problem().epilogue()));
  }
  TaskFunction code(module, name, spec.types_size());
  DirectEmitter(code, spec, epilogue ? &*epilogue : nullptr, vector_bytes).Emit();
  return absl::OkStatus();
}

}  // namespace gemmsmith
