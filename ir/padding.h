// How a padded function records its true sizes. docs/sizes.md explains the method.
//
//   func.func @main(%x: tensor<32x4xf32> {gemmsmith.limits = dense<[[4, 32, 0, 9]]>},
//                   %n: tensor<i64> {gemmsmith.size = array<i64: 0, 9>},
//                   %m: tensor<32xi1> {gemmsmith.size = array<i64: 0, 9>})
//       attributes {gemmsmith.sizes = "symbols { name: 's' least: 9 most: 32 ..."}
//
// The runtime supplies the last two arguments. %n is the value of formula 0, which is at least 9,
// and %m is true below it. A select on such a mask is the only way that padding is ever removed.

#ifndef GEMMSMITH_IR_PADDING_H_
#define GEMMSMITH_IR_PADDING_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "proto/sizes.pb.h"
#include "runtime/limits.h"

namespace gemmsmith {

bool IsPadded(mlir::func::FuncOp function);
absl::StatusOr<proto::SizeRules> ReadSizeRules(mlir::func::FuncOp function);
void WriteSizeRules(mlir::func::FuncOp function, const proto::SizeRules& rules);

struct SizeArgument {
  int formula = 0;
  int64_t least = 0;
};

// Nothing for any value but an argument that the runtime supplies.
std::optional<SizeArgument> AsSizeArgument(mlir::Value value);
void MarkSizeArgument(mlir::func::FuncOp function, unsigned index, SizeArgument size);

// As proto/limit.proto describes it.
struct Limit {
  // In place of a formula, for the two limits that a `true_rows` op sets.
  static constexpr int kSequence = -1;
  static constexpr int kLength = -2;
  static Limit Sequence(int64_t extent) { return {1, extent, kSequence, extent}; }
  static Limit Length(int64_t extent) { return {1, extent, kLength, 1}; }

  bool is_ragged() const { return formula < 0; }
  int64_t period() const { return inner * extent; }
  bool operator==(const Limit&) const = default;

  int64_t inner = 1;
  int64_t extent = 1;
  int formula = 0;
  int64_t least = 0;
};

// On a value's elements, in row-major order.
using ValueLimits = llvm::SmallVector<Limit, 2>;

// The limits that `mask` sets on its own elements, if it is a broadcast of a mask argument or of
// `true_rows`. The first is then its size's. It may be in a fusion.
ValueLimits LimitsOfMask(mlir::Value mask);

// Of a function's argument, of what its return takes, or of an op's result. Limits that do not fit
// the value are left out.
ValueLimits ReadLimits(mlir::Value value);
ValueLimits ReadResultLimits(mlir::func::FuncOp function, unsigned index);
void WriteLimits(mlir::Value value, const ValueLimits& limits);
void WriteResultLimits(mlir::func::FuncOp function, unsigned index, const ValueLimits& limits);

// The dimension that holds the limit, and the limit on that dimension's own indices.
std::optional<std::pair<int64_t, Limit>> WithinDimension(Limit limit,
                                                         llvm::ArrayRef<int64_t> shape);
// The reverse.
Limit OnElements(Limit limit, int64_t dimension, llvm::ArrayRef<int64_t> shape);

// Appends the limits, the outermost first, but for any that overlaps an earlier one. A ragged limit
// joins a plain one in the same place.
void AppendNested(ValueLimits limits, Limits& to);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_PADDING_H_
