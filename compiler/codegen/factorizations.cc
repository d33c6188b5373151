#include "compiler/codegen/factorizations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

using Problem = proto::LinalgProblem;

// A row-major matrix of vectors.
struct Matrix {
  Val Address(Val row, Val column) const {
    return base.code().Address(base, element, (row * columns + column) * lanes);
  }
  Val Get(Val row, Val column) const {
    return base.code().Load(element, Address(row, column), lanes);
  }
  void Set(Val row, Val column, Val value) const {
    Code& code = base.code();
    code.Store(Widen(code.Constant(element, value), lanes), Address(row, column));
  }

  Val base;
  mlir::Type element;
  int64_t rows;
  int64_t columns;
  int lanes;
};

// Of a square with a vector for each row. Each round interleaves the upper half with the lower.
void Transpose(std::vector<Val>& rows) {
  const int count = static_cast<int>(rows.size());
  for (int round = 1; round < count; round *= 2) {
    std::vector<Val> next;
    for (int i = 0; i < count; ++i) {
      llvm::SmallVector<int> positions;
      for (int lane = 0; lane < count; ++lane)
        positions.push_back(lane / 2 + i % 2 * count / 2 + lane % 2 * count);
      next.push_back(Shuffle(rows[i / 2], rows[i / 2 + count / 2], positions));
    }
    rows = next;
  }
}

void Cholesky(const Matrix& a) {
  Code& code = a.base.code();
  const auto rest = [&](Val i, Val j) {
    const Cell sum(a.Get(i, j));
    code.For(0, j, 1, [&](Val k) { sum.Set(Fma(-a.Get(i, k), a.Get(j, k), sum.Get())); });
    return sum.Get();
  };
  code.For(0, a.rows, 1, [&](Val j) {
    const Val square = rest(j, j);
    const Val root = Select(square > 0.0, Sqrt(square), NAN);
    a.Set(j, j, root);
    const Val inverse = 1.0 / root;
    code.For(j + 1, a.rows, 1, [&](Val i) {
      a.Set(i, j, rest(i, j) * inverse);
      a.Set(j, i, 0.0);
    });
  });
}

// Each lane has its own pivot, so a swap is a select.
void Lu(const Matrix& a, const Matrix& pivots, const Matrix& permutation) {
  Code& code = a.base.code();
  const auto narrow = [&](Val row) { return Widen(Cast(row, code.Int(32)), a.lanes); };
  const auto size = [&](Val i, Val j) { return Abs(a.Get(i, j)); };
  code.For(0, a.rows, 1, [&](Val i) { permutation.Set(i, 0, narrow(i)); });
  code.For(0, pivots.rows, 1, [&](Val j) {
    const Cell largest(size(j, j));
    const Cell pivot(narrow(j));
    code.For(j + 1, a.rows, 1, [&](Val i) {
      pivot.Set(Select(size(i, j) > largest.Get(), narrow(i), pivot.Get()));
      largest.Set(Max(size(i, j), largest.Get()));
    });
    pivots.Set(j, 0, pivot.Get());
    code.For(j + 1, a.rows, 1, [&](Val i) {
      const Val swaps = pivot.Get() == narrow(i);
      const auto swap = [&](const Matrix& matrix, Val k) {
        const Val upper = matrix.Get(j, k);
        const Val lower = matrix.Get(i, k);
        matrix.Set(j, k, Select(swaps, lower, upper));
        matrix.Set(i, k, Select(swaps, upper, lower));
      };
      code.If(AnyLane(swaps), [&] {
        swap(permutation, 0);
        code.For(0, a.columns, 1, [&](Val k) { swap(a, k); });
      });
    });
    const Val divisor = Select(a.Get(j, j) == 0.0, 1.0, a.Get(j, j));
    code.For(j + 1, a.rows, 1, [&](Val i) {
      const Val factor = a.Get(i, j) / divisor;
      a.Set(i, j, factor);
      code.For(j + 1, a.columns, 1,
               [&](Val k) { a.Set(i, k, Fma(-factor, a.Get(j, k), a.Get(i, k))); });
    });
  });
}

// Each unknown, once found, leaves the later rows, whose updates are independent of each other.
void Solve(const Problem& problem, const Matrix& a, const Matrix& x) {
  Code& code = a.base.code();
  const auto row = [&](Val step) {
    return problem.lower() != problem.transposed() ? step : a.rows - 1 - step;
  };
  code.For(0, x.columns, 1, [&](Val column) {
    code.For(0, a.rows, 1, [&](Val step) {
      const Val j = row(step);
      const Val known = problem.unit_diagonal() ? x.Get(j, column) : x.Get(j, column) / a.Get(j, j);
      x.Set(j, column, known);
      code.For(step + 1, a.rows, 1, [&](Val later) {
        const Val i = row(later);
        const Val factor = problem.transposed() ? a.Get(j, i) : a.Get(i, j);
        x.Set(i, column, Fma(-factor, known, x.Get(i, column)));
      });
    });
  });
}

class TaskWriter {
 public:
  TaskWriter(const Problem& problem, const LaneMethod& method, llvm::ArrayRef<Val> buffers,
             Val task)
      : problem_(problem), method_(method), buffers_(buffers), task_(task) {}

  void Write() {
    if (method_.layout == LaneMethod::kColumns) return SolveColumns();
    const bool solves = problem_.kind() == Problem::TRIANGULAR_SOLVE;
    const int result = solves ? 2 : 1;
    const Matrix work = Working(result, real_, rows_, columns_);
    Move(result - 1, work, /*inward=*/true);
    if (solves) {
      const Matrix a = Working(0, real_, rows_, rows_);
      if (copies_) Move(0, a, /*inward=*/true);
      Solve(problem_, a, work);
    } else if (problem_.kind() == Problem::CHOLESKY) {
      Cholesky(work);
    } else {
      const Matrix pivots = Working(2, code_.Int(32), std::min(rows_, columns_), 1);
      const Matrix permutation = Working(3, code_.Int(32), rows_, 1);
      Lu(work, pivots, permutation);
      if (copies_) Move(2, pivots, /*inward=*/false);
      if (copies_) Move(3, permutation, /*inward=*/false);
    }
    if (copies_) Move(result, work, /*inward=*/false);
  }

 private:
  Matrix InBuffer(int buffer, Val item, mlir::Type element, int64_t rows, int64_t columns) const {
    return {code_.Address(buffers_[buffer], element, item * (rows * columns)), element, rows,
            columns, 1};
  }

  Matrix Private(mlir::Type element, int64_t rows, int64_t columns) const {
    return {code_.StackArray(element, rows * columns * lanes_), element, rows, columns, lanes_};
  }

  Matrix Working(int buffer, mlir::Type element, int64_t rows, int64_t columns) const {
    return copies_ ? Private(element, rows, columns)
                   : InBuffer(buffer, task_, element, rows, columns);
  }

  // Between `work` and this task's matrices in a buffer. Lanes past the batch repeat its last.
  void Move(int buffer, const Matrix& work, bool inward) const {
    const int64_t count = work.rows * work.columns;
    std::vector<Matrix> items;
    for (int lane = 0; lane < lanes_; ++lane) {
      const Val item = Min(task_ * lanes_ + lane, problem_.batch() - 1);
      items.push_back(InBuffer(buffer, item, work.element, 1, count));
    }
    // A square of elements from `first` on. Only those that exist are touched.
    const auto move = [&](Val first, int width) {
      const Val mask = code_.LaneNumbers(code_.Int(32), lanes_) < width;
      std::vector<Val> square;
      for (int i = 0; i < lanes_; ++i) {
        if (!inward) {
          square.push_back(work.Get(0, first + std::min(i, width - 1)));
        } else if (width == lanes_) {
          square.push_back(code_.Load(work.element, items[i].Address(0, first), lanes_));
        } else {
          square.push_back(code_.MaskedLoad(work.element, items[i].Address(0, first), mask));
        }
      }
      Transpose(square);
      for (int i = 0; i < (inward ? width : lanes_); ++i) {
        if (inward) {
          work.Set(0, first + i, square[i]);
        } else if (width == lanes_) {
          code_.Store(square[i], items[i].Address(0, first));
        } else {
          code_.MaskedStore(square[i], items[i].Address(0, first), mask);
        }
      }
    };
    const int64_t whole = count / lanes_ * lanes_;
    code_.For(0, whole, lanes_, [&](Val first) { move(first, lanes_); });
    if (whole < count) move(code_.I64(whole), static_cast<int>(count - whole));
  }

  void SolveColumns() const {
    const int64_t across = llvm::divideCeilSigned(columns_, lanes_);
    const Val item = DivideUnsigned(task_, across);
    const Val first = (task_ - item * across) * lanes_;
    const Val mask = first + code_.LaneNumbers(code_.Int(64), lanes_) < columns_;
    const Matrix b = InBuffer(1, item, real_, rows_, columns_);
    const Matrix x = InBuffer(2, item, real_, rows_, columns_);
    const Matrix work = Private(real_, rows_, 1);
    code_.For(0, rows_, 1,
              [&](Val i) { work.Set(i, 0, code_.MaskedLoad(real_, b.Address(i, first), mask)); });
    Solve(problem_, InBuffer(0, item, real_, rows_, rows_), work);
    code_.For(0, rows_, 1,
              [&](Val i) { code_.MaskedStore(work.Get(i, 0), x.Address(i, first), mask); });
  }

  const Problem& problem_;
  const LaneMethod& method_;
  llvm::ArrayRef<Val> buffers_;
  Val task_;
  Code& code_ = task_.code();
  const mlir::Type real_ = problem_.type() == proto::F64 ? code_.F64() : code_.F32();
  const int64_t rows_ = problem_.rows();
  const int64_t columns_ = problem_.columns();
  const int lanes_ = method_.lanes;
  const bool copies_ = method_.layout != LaneMethod::kInPlace;
};

}  // namespace

absl::StatusOr<LaneMethod> LaneMethod::Read(const Problem& problem,
                                            const proto::Algorithm& algorithm, int most_lanes,
                                            int64_t most_private_bytes) {
  const auto& numbers = algorithm.named().parameters();
  const bool solves = problem.kind() == Problem::TRIANGULAR_SOLVE;
  if (numbers.size() != 2 || numbers[0] < kInPlace || numbers[0] > (solves ? kColumns : kBatch) ||
      !std::has_single_bit(static_cast<uint64_t>(numbers[1])) ||
      numbers[1] > (numbers[0] == kInPlace ? 1 : most_lanes) || numbers[1] < 1) {
    return absl::InvalidArgumentError("the algorithm has no layout and lanes that suit this op");
  }
  const LaneMethod method = {static_cast<Layout>(numbers[0]), static_cast<int>(numbers[1])};
  const int64_t width = method.layout == kInPlace ? 0
                        : method.layout == kColumns
                            ? 1
                            : problem.columns() + (solves ? problem.rows() : 0);
  if (problem.rows() * width > most_private_bytes / method.lanes / ByteWidth(problem.type()))
    return absl::InvalidArgumentError("the matrices are too large for private copies");
  return method;
}

proto::Algorithm LaneMethod::ToAlgorithm() const {
  proto::Algorithm algorithm;
  algorithm.mutable_named()->set_family(kFamily);
  algorithm.mutable_named()->add_parameters(layout);
  algorithm.mutable_named()->add_parameters(lanes);
  return algorithm;
}

std::string LaneMethod::Summarize(const proto::Algorithm& algorithm) {
  const auto& numbers = algorithm.named().parameters();
  if (numbers.size() != 2 || numbers[0] == kInPlace) return "one matrix at a time, in place";
  return absl::StrCat(numbers[0] == kBatch ? "matrices" : "columns", " copied, ", numbers[1],
                      " at a time");
}

int64_t LaneMethod::Tasks(const Problem& problem) const {
  return layout == kColumns ? problem.batch() * llvm::divideCeilSigned(problem.columns(), lanes)
                            : llvm::divideCeilSigned(problem.batch(), lanes);
}

void EmitFactorization(const Problem& problem, const LaneMethod& method,
                       llvm::ArrayRef<Val> buffers, Val task) {
  TaskWriter(problem, method, buffers, task).Write();
}

}  // namespace gemmsmith
