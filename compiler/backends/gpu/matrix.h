// A problem's matrices, as a kernel reads and writes them.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_MATRIX_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_MATRIX_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "compiler/backends/gpu/entry.h"
#include "compiler/codegen/scalar_expression.h"
#include "ir/problem_info.h"
#include "runtime/element_type.h"

namespace gemmsmith::gpu {

// Neighbouring elements of one row or of one column, as the lanes of a vector. Their number is a
// power of 2, and they start at a multiple of it.
struct Run {
  static Run InRow(int lanes) { return {.columns = lanes}; }
  static Run InColumn(int lanes) { return {.rows = lanes}; }

  int lanes() const { return rows * columns; }

  int rows = 1;
  int columns = 1;
};

// The longest part of `run` that one aligned access can reach, wherever it starts.
int ContiguousLanes(const Matrices& matrices, Run run);

// Whether the elements of a column are neighbours, and those of a row are not.
bool IsColumnMajor(const Matrices& matrices);

// Matrices like `model`, with nothing between them but padding that makes each line a multiple of
// `multiple` elements. Those that `model` repeats along the batch are held once.
Matrices DenseLike(Matrices model, ElementType type, bool column_major, int64_t multiple = 1);

// The nearest start of a run of `lanes` that lies below `extent`.
Val Within(Val start, int64_t extent, int lanes = 1);

// The index along each of the batch's dimensions.
Vals TakeItem(Digits& digits, absl::Span<const int64_t> batch);

mlir::Type TypeIn(Code& code, ElementType type);

// One matrix of a batch. A run starts inside it. Lanes past its edge read some other element, and
// write nothing.
class Matrix {
 public:
  Matrix(Val buffer, Matrices shape, llvm::ArrayRef<Val> item);

  const Matrices& shape() const { return shape_; }

  Val Stored(Val row, Val column, Run run = {}) const;  // In their StorageType.
  Val Get(Val row, Val column, Run run = {}) const;     // In their ComputeType.
  Val As(ElementType type, Val row, Val column, Run run = {}) const;

  // The lanes of `stored` are a run in a row, unless `in_column`.
  void Put(Val row, Val column, Val stored, bool in_column = false) const;
  void Set(Val row, Val column, Val value, bool in_column = false) const;  // Rounds a float.

 private:
  Val Address(Val row, Val column) const;

  Matrices shape_;
  mlir::Type element_;
  Val base_;
};

// The buffers of a routine, at one item of the batch.
class ProblemCode {
 public:
  // Also parses the epilogue or the score function.
  static absl::StatusOr<ProblemCode> Create(Emitter& emitter, const proto::Problem& problem,
                                            Vals item);

  Emitter& emitter() const { return *emitter_; }

  Matrix Named(absl::string_view name) const;
  Matrix InBuffer(int buffer, const Matrices& shape) const;
  Matrix InWorkspace(int64_t offset, const Matrices& shape) const;

  // The epilogue or the score function, of a run in a row.
  Val Apply(Val row, Val column, Val value) const;
  Val ApplyGate(Val first, Val second) const;

 private:
  ProblemCode(Emitter& emitter, const proto::Problem& problem, Vals item);

  Emitter* emitter_;
  std::vector<Matrices> buffers_;
  Vals item_;
  ScalarExpression function_;
};

// A kernel that fills every distinct element of `target`. `fill` gets the item, and the start of a
// run in the direction in which the target lies.
RoutineKernel FillKernel(
    const Resources& resources, const Buffers& buffers, Matrices target, int lanes,
    std::function<absl::Status(Emitter&, const Vals& item, Val row, Val column)> fill);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_MATRIX_H_
