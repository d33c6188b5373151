// The register-tile kernels. Every load, broadcast and multiply-add is written out in the order in
// which it should run, and the sums are loop-carried values, so LLVM only allocates registers.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

#include "compiler/backends/cpu/microkernels/code_products.h"
#include "compiler/backends/cpu/microkernels/emitters.h"
#include "compiler/backends/cpu/microkernels/exponential.h"
#include "compiler/codegen/storage.h"
#include "ir/types.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

// Two multiply-adds start on each cycle and take four, so eight sums keep the units busy.
constexpr int kBusySums = 8;

// Lane i of the result is the sum of the lanes of vector i. Each step folds two vectors into one.
Val SumEach(std::vector<Val> vectors) {
  const int lanes = vectors[0].lanes();
  for (int half = lanes / 2; half > 0; half /= 2) {
    const int count = static_cast<int>(vectors.size());
    for (int i = 0; i < std::min(half, count); ++i) {
      const Val other = vectors[i + half < count ? i + half : i];
      llvm::SmallVector<int> kept;
      llvm::SmallVector<int> moved;
      for (int lane = 0; lane < lanes; ++lane) {
        const int source = (lane & half) == 0 ? 0 : lanes;
        kept.push_back(source + lane);
        moved.push_back(source + (lane ^ half));
      }
      vectors[i] = Shuffle(vectors[i], other, kept) + Shuffle(vectors[i], other, moved);
    }
    vectors.resize(std::min(half, count));
  }
  return vectors[0];
}

class TileEmitter : TileCode {
 public:
  using TileCode::TileCode;

  void Emit() {
    code_.For(0, Integer(offsetof(TileArguments, tiles)), 1, [&](Val tile) {
      StartTile(tile);
      if (spec_.rows() == 0) return WidenCodes(*this);
      if (spec_.prefetches_out()) PrefetchOut();
      const Tile sums = spec_.has_encoding()  ? CodeProducts(*this)
                        : spec_.dot_product() ? DotProducts()
                                              : OuterProducts();
      spec_.exponentiates() ? WritePowers(sums) : Finish(sums);
    });
  }

 private:
  void Write(Val value, Val address, int count) {
    if (has_masks_ && count < lanes_) return code_.MaskedStore(value, address, FirstLanes(count));
    code_.Store(Lanes(value, 0, count), address);
  }

  void PrefetchOut() {
    const Val out = Cursor(offsetof(TileArguments, out));
    const int64_t per_line = kCacheLineBytes / ByteWidth(spec_.out().type());
    for (int row = 0; row < spec_.rows(); ++row) {
      for (int64_t end = spec_.columns(); end > 0; end -= per_line) {
        Prefetch(At(out, spec_.out(), row, end - 1), Cache::kFirst);
      }
    }
  }

  // Runs the inner loop over `count` steps along K, `per_round` at a time.
  void Rounds(Val count, int per_round, llvm::function_ref<void(Val)> round) {
    code_.For(0, count, per_round, [&](Val k) {
      StartRound();
      round(k);
    });
  }

  // From the start of a row of B to one of its vectors.
  int64_t PositionInB(int vector) const {
    const int64_t column = int64_t{vector} * lanes_;
    if (spec_.b_panel_stride() == 0) return column;
    const int64_t panel = spec_.b().row_stride();
    return column / panel * spec_.b_panel_stride() + column % panel;
  }

  void OuterStep(const std::vector<Cell>& sums, Val a, Val b, int step) {
    const auto read_a = [&](int row) {
      return Widen(code_.Load(type_, At(a, spec_.a(), row, step)), lanes_);
    };
    const auto read_b = [&](int vector) {
      const int count = spec_.b_padded() ? lanes_ : ColumnsIn(vector);
      return Read(At(b, spec_.b(), step, PositionInB(vector)), spec_.b(), /*stride=*/1, count);
    };
    Accumulate(sums, /*holds_a=*/spec_.rows() < vectors_, read_a, read_b);
  }

  // Prefetches once for each cache line that this step of a round is the first to read.
  void PrefetchForStep(Val b, int step) {
    const int64_t per_line = kCacheLineBytes / ByteWidth(spec_.b().type());
    const int64_t stride = spec_.b().row_stride();
    const bool dense = spec_.b_panel_stride() != 0 || stride == int64_t{vectors_} * lanes_;
    for (int column = 0; column < spec_.columns(); column += lanes_) {
      const int64_t position = dense ? step * stride + column % stride : column;
      if (position % per_line == 0) PrefetchAhead(At(b, spec_.b(), step, column));
    }
  }

  Tile OuterProducts() {
    // A small tile gives alternate steps to separate sums, or each would wait for the last.
    std::vector<std::vector<Cell>> copies = {NewSums()};
    while (copies.size() < kStepsPerRound && 2 * copies.size() * copies[0].size() <= kBusySums) {
      for (size_t more = copies.size(); more > 0; --more) copies.push_back(NewSums());
    }
    const Val depth = Integer(offsetof(TileArguments, depth));
    const Val whole = depth & -kStepsPerRound;
    if (spec_.interleaves()) {
      const Val part = whole / kStepsPerRound;
      Rounds(part, 1, [&](Val k) {
        for (int step = 0; step < kStepsPerRound; ++step) {
          const Val b = At(At(b_, spec_.b(), part * step, 0), spec_.b(), k, 0);
          const Val a = At(At(a_, spec_.a(), 0, part * step), spec_.a(), 0, k);
          PrefetchForStep(b, 0);
          OuterStep(copies[step % copies.size()], a, b, 0);
        }
      });
    } else {
      Rounds(whole, kStepsPerRound, [&](Val k) {
        const Val a = At(a_, spec_.a(), 0, k);
        const Val b = At(b_, spec_.b(), k, 0);
        for (int step = 0; step < kStepsPerRound; ++step) {
          PrefetchForStep(b, step);
          OuterStep(copies[step % copies.size()], a, b, step);
        }
      });
    }
    code_.For(whole, depth, 1, [&](Val k) {
      OuterStep(copies[0], At(a_, spec_.a(), 0, k), At(b_, spec_.b(), k, 0), 0);
    });
    Tile tile;
    for (size_t i = 0; i < copies[0].size(); ++i) {
      Val sum = copies[0][i].Get();
      for (size_t copy = 1; copy < copies.size(); ++copy) sum = sum + copies[copy][i].Get();
      tile.push_back(sum);
    }
    return tile;
  }

  Tile DotProducts() {
    const std::vector<Cell> sums = NewSums();
    const auto step = [&](Val k, int count) {
      const Val a = At(a_, spec_.a(), 0, k);
      const Val b = At(b_, spec_.b(), k, 0);
      const auto read_a = [&](int row) {
        return Read(At(a, spec_.a(), row, 0), spec_.a(), /*stride=*/1, count);
      };
      const auto read_b = [&](int column) {
        const Val address = At(b, spec_.b(), 0, column);
        if (count == lanes_) PrefetchAhead(address);
        return Read(address, spec_.b(), /*stride=*/1, count);
      };
      Accumulate(sums, /*holds_a=*/spec_.rows() < width_, read_a, read_b);
    };
    const Val depth = Integer(offsetof(TileArguments, depth));
    const Val whole = depth & -lanes_;
    Rounds(whole, lanes_, [&](Val k) { step(k, lanes_); });
    if (spec_.depth_tail() > 0) code_.If(whole != depth, [&] { step(whole, spec_.depth_tail()); });
    Tile tile;
    ForEachVector([&](int row, int vector) {
      std::vector<Val> columns;
      for (int i = 0; i < ColumnsIn(vector); ++i) {
        columns.push_back(sums[row * width_ + vector * lanes_ + i].Get());
      }
      tile.push_back(SumEach(columns));
    });
    return tile;
  }

  void ForEachVector(llvm::function_ref<void(int row, int vector)> visit) {
    for (int row = 0; row < spec_.rows(); ++row) {
      for (int vector = 0; vector < vectors_; ++vector) visit(row, vector);
    }
  }

  // Adds a matrix of the tile's shape, each vector times `factor(vector)` if that is given.
  void Add(const std::vector<Cell>& sums, size_t cursor, const proto::MatrixLayout& layout,
           llvm::function_ref<Val(int vector)> factor) {
    const Val first = Cursor(cursor);
    ForEachVector([&](int row, int vector) {
      const Cell& sum = sums[row * vectors_ + vector];
      const Val term = Read(At(first, layout, row, vector * lanes_), layout, layout.column_stride(),
                            ColumnsIn(vector));
      sum.Set(factor ? MultiplyAdd(factor(vector), term, sum.Get()) : sum.Get() + term);
    });
  }

  void AddEarlierSums(const std::vector<Cell>& sums) {
    if (!spec_.rescales()) return Add(sums, offsetof(TileArguments, out), spec_.out(), nullptr);
    const Val factors = Pointer(offsetof(TileArguments, factors));
    Add(sums, offsetof(TileArguments, out), spec_.out(), [&](int vector) {
      return Read(At(factors, spec_.out(), 0, vector * lanes_), spec_.out(), /*stride=*/1,
                  ColumnsIn(vector));
    });
  }

  void ScaleAndAdd(const std::vector<Cell>& sums) {
    if (spec_.scales()) {
      const Val alpha = Real(offsetof(TileArguments, alpha));
      for (const Cell& sum : sums) sum.Set(sum.Get() * alpha);
    }
    if (spec_.has_c()) {
      const Val beta = Real(offsetof(TileArguments, beta));
      Add(sums, offsetof(TileArguments, c), spec_.c(), [&](int /*vector*/) { return beta; });
    }
    if (spec_.has_bias()) Add(sums, offsetof(TileArguments, bias), spec_.bias(), nullptr);
  }

  void Finish(const Tile& tile) {
    const std::vector<Cell> sums(tile.begin(), tile.end());
    if (spec_.accumulates()) {
      code_.If(Integer(offsetof(TileArguments, accumulate)) != 0, [&] { AddEarlierSums(sums); });
    }
    if (!spec_.accumulates()) {
      ScaleAndAdd(sums);
    } else if (spec_.scales() || spec_.has_c() || spec_.has_bias()) {
      code_.If(Integer(offsetof(TileArguments, finish)) != 0, [&] { ScaleAndAdd(sums); });
    }
    const Val out = Cursor(offsetof(TileArguments, out));
    ForEachVector([&](int row, int vector) {
      Write(sums[row * vectors_ + vector].Get(), At(out, spec_.out(), row, vector * lanes_),
            ColumnsIn(vector));
    });
  }

  void WritePowers(const Tile& tile) {
    const Val out = Cursor(offsetof(TileArguments, out));
    const Val totals = Pointer(offsetof(TileArguments, totals));
    for (int vector = 0; vector < vectors_; ++vector) {
      const Val total = code_.Address(totals, type_, vector * lanes_);
      for (int row = 0; row < spec_.rows();) {
        const auto count =
            static_cast<int>(std::bit_floor<unsigned>(std::min(kChains, spec_.rows() - row)));
        const Val powers = BoundedPowerOfTwo(
            Join(count, [&](int i) { return tile[(row + i) * vectors_ + vector]; }));
        for (int i = 0; i < count; ++i, ++row) {
          Write(Lanes(powers, i * lanes_, lanes_), At(out, spec_.out(), row, vector * lanes_),
                ColumnsIn(vector));
        }
        code_.Store(code_.Load(type_, total, lanes_) + Fold(powers, lanes_, operator+), total);
        EndStep();
      }
    }
  }
};

}  // namespace

void EmitTileKernel(mlir::ModuleOp module, llvm::StringRef name, const proto::TileKernelSpec& spec,
                    int vector_bytes) {
  Code code(module, name, {Code::PointerType(module.getContext())});
  TileEmitter(code, spec, vector_bytes).Emit();
}

void EmitPeakKernel(mlir::ModuleOp module, llvm::StringRef name, const proto::PeakKernelSpec& spec,
                    int vector_bytes) {
  mlir::MLIRContext* context = module.getContext();
  Code code(module, name, {mlir::IntegerType::get(context, 64), Code::PointerType(context)});
  const int lanes = vector_bytes / static_cast<int>(ByteWidth(spec.type()));
  Val value = code.Load(FromElementType(context, spec.type()), code.argument(1), lanes);
  std::vector<Cell> sums;
  for (int i = 0; i < spec.accumulators(); ++i) sums.emplace_back(value + (i + 1.0));
  code.For(0, code.argument(0), 1, [&](Val /*round*/) {
    for (const Cell& sum : sums) sum.Set(MultiplyAdd(value, sum.Get(), sum.Get()));
  });
  for (const Cell& sum : sums) value = value + sum.Get();
  code.Store(value, code.argument(1));
}

}  // namespace gemmsmith
