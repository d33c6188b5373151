#include "compiler/backends/gpu/tiling.h"

#include <algorithm>
#include <vector>

namespace gemmsmith::gpu {
namespace {

// Staged steps are unrolled until they hold about this many multiply-adds of vectors.
constexpr int64_t kUnrolledProducts = 64;

// A block's threads form a grid. Each has consecutive rows, and vectors of columns that take turns
// with those of its neighbours.
class TileWriter {
 public:
  TileWriter(const proto::Problem& problem, Form form, const Tiling& tiling, Block& block,
             const Tile& tile)
      : whole_(problem), form_(form), tiling_(tiling), block_(block), tile_(tile) {
    Digits thread(block.thread(), tiling.threads());
    across_ = thread.Take(tiling.threads_across);
    down_ = thread.rest();
    for (int64_t i = 0; i < tiling.rows * vectors_; ++i) sums_.emplace_back(gemm_.Zero(lanes_));
  }

  void Write() {
    tiling_.stages != 0 ? MultiplyStaged() : MultiplyDirectly();
    for (int64_t i = 0; i < tiling_.rows; ++i) {
      for (int64_t j = 0; j < vectors_; ++j) {
        const Val row = tile_.row + RowOf(i);
        const Val column = tile_.column + ColumnOf(j);
        const auto finish = [&] { gemm_.Finish(row, column, sums_[i * vectors_ + j].Get()); };
        if (fills_rows_ && fills_columns_) {
          finish();
        } else {
          code_.If((row < tile_.end) & (column < problem_.n()), finish);
        }
      }
    }
  }

 private:
  // In the tile.
  Val RowOf(int64_t i) const { return down_ * tiling_.rows + i; }
  Val ColumnOf(int64_t j) const { return (across_ + j * tiling_.threads_across) * lanes_; }

  // Past an edge, the last line is read again, and its sums are dropped.
  Val RowInA(Val row) const {
    return fills_rows_ ? tile_.row + row : Min(tile_.row + row, tile_.end - 1);
  }
  Val ColumnInB(Val column, int lanes) const {
    return fills_columns_ ? tile_.column + column
                          : Within(tile_.column + column, problem_.n(), lanes);
  }

  void Step(llvm::function_ref<Val(int64_t i)> a, llvm::function_ref<Val(int64_t j)> b) {
    const auto columns = llvm::map_to_vector(llvm::seq(vectors_), b);
    for (int64_t i = 0; i < tiling_.rows; ++i) {
      const Val factor = Widen(a(i), lanes_);
      for (int64_t j = 0; j < vectors_; ++j) {
        const Cell& sum = sums_[i * vectors_ + j];
        sum.Set(MultiplyAdd(factor, columns[j], sum.Get()));
      }
    }
  }

  void Unrolled(int64_t count, int64_t times, llvm::function_ref<void(Val)> body) {
    const int64_t whole = count / times * times;
    code_.For(0, whole, times, [&](Val first) {
      for (int64_t step = 0; step < times; ++step) body(first + step);
    });
    code_.For(whole, count, 1, body);
  }

  void MultiplyDirectly() {
    const auto rows =
        llvm::map_to_vector(llvm::seq(tiling_.rows), [&](int64_t i) { return RowInA(RowOf(i)); });
    const auto columns = llvm::map_to_vector(
        llvm::seq(vectors_), [&](int64_t j) { return ColumnInB(ColumnOf(j), lanes_); });
    Unrolled(problem_.k(), tiling_.depth, [&](Val k) {
      Step([&](int64_t i) { return gemm_.A(rows[i], k); },
           [&](int64_t j) { return gemm_.B(k, columns[j], Run::InRow(lanes_)); });
    });
  }

  // All threads copy `width` lines of a factor, in runs of `lanes` in the direction in which it
  // lies. Shared memory has a row for each step along K. Past the end of K it has zeros.
  void Stage(const Array& to, int64_t pitch, int64_t width, Val first_k, bool along_k, int lanes,
             llvm::function_ref<Val(Val k, Val line)> read) {
    const int64_t runs = width * tiling_.depth / lanes;
    const auto copy = [&](Val number) {
      Digits digits(number, runs);
      const Val inner = digits.Take((along_k ? tiling_.depth : width) / lanes) * lanes;
      const Val step = along_k ? inner : digits.rest();
      const Val line = along_k ? digits.rest() : inner;
      const Val k = first_k + step;
      const Val value = problem_.k() % tiling_.depth == 0
                            ? read(k, line)
                            : Select(k < problem_.k(),
                                     read(Within(k, problem_.k(), along_k ? lanes : 1), line), 0);
      if (!along_k && pitch % lanes == 0) return to.Set(step * pitch + line, value);
      for (int lane = 0; lane < lanes; ++lane)
        to.Set(step * pitch + line + lane * (along_k ? pitch : 1), Lane(value, lane));
    };
    code_.For(block_.thread(), runs, tiling_.threads(), copy);
  }

  void StageA(const Array& to, Val first_k) {
    const Matrices& a = gemm_.stored_a();
    const bool along_k = !IsColumnMajor(a);
    const int most = static_cast<int>(std::min<int64_t>(
        along_k ? tiling_.depth : tiling_.tile_rows(), kVectorBytes / ByteWidth(a.type())));
    // A group's rows may start anywhere.
    const int lanes = along_k       ? ContiguousLanes(a, Run::InRow(most))
                      : fills_rows_ ? ContiguousLanes(a, Run::InColumn(most))
                                    : 1;
    Stage(to, tiling_.a_pitch(), tiling_.tile_rows(), first_k, along_k, lanes, [&](Val k, Val row) {
      return gemm_.A(RowInA(row), k, along_k ? Run::InRow(lanes) : Run::InColumn(lanes));
    });
  }

  void StageB(const Array& to, Val first_k) {
    const bool along_k = IsColumnMajor(gemm_.stored_b());
    const int64_t most = std::min(tiling_.depth, kVectorBytes / ByteWidth(problem_.b().type()));
    const int lanes = along_k ? LanesAlongK(whole_, form_, static_cast<int>(most)) : lanes_;
    Stage(to, tiling_.b_pitch(), tiling_.tile_columns(), first_k, along_k, lanes,
          [&](Val k, Val column) {
            return gemm_.B(k, ColumnInB(column, along_k ? 1 : lanes),
                           along_k ? Run::InColumn(lanes) : Run::InRow(lanes));
          });
  }

  void MultiplyStaged() {
    const mlir::Type element = gemm_.Zero().element();
    const Array b = block_.SharedArray(element, tiling_.depth * tiling_.b_pitch());
    const Array a = block_.SharedArray(element, tiling_.depth * tiling_.a_pitch());
    const int64_t times =
        std::clamp<int64_t>(kUnrolledProducts / std::ssize(sums_), 1, tiling_.depth);
    code_.For(0, problem_.k(), tiling_.depth, [&](Val first_k) {
      StageA(a, first_k);
      StageB(b, first_k);
      block_.Barrier();
      Unrolled(tiling_.depth, times, [&](Val step) {
        Step([&](int64_t i) { return a.Get(step * tiling_.a_pitch() + RowOf(i)); },
             [&](int64_t j) { return b.Get(step * tiling_.b_pitch() + ColumnOf(j), lanes_); });
      });
      block_.Barrier();
    });
  }

  const proto::Problem& whole_;
  const proto::GemmProblem& problem_ = whole_.gemm();
  Form form_;
  const Tiling& tiling_;
  Block& block_;
  Code& code_ = block_.code();
  const Tile& tile_;
  const GemmCode& gemm_ = tile_.gemm;
  const int lanes_ = static_cast<int>(tiling_.vector);
  const int64_t vectors_ = tiling_.columns / lanes_;
  const bool fills_rows_ = problem_.m() % tiling_.tile_rows() == 0 && !problem_.has_group_ends();
  const bool fills_columns_ = problem_.n() % tiling_.tile_columns() == 0;
  Val down_;
  Val across_;
  std::vector<Cell> sums_;
};

}  // namespace

void WriteTile(const proto::Problem& problem, Form form, const Tiling& tiling, Block& block,
               const Tile& tile) {
  TileWriter(problem, form, tiling, block, tile).Write();
}

}  // namespace gemmsmith::gpu
