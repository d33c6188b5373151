// Lists that have an item for each dimension of a tensor.

#ifndef GEMMSMITH_IR_DIMENSIONS_H_
#define GEMMSMITH_IR_DIMENSIONS_H_

#include <cstdint>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace gemmsmith {

// The items whose positions neither list has.
template <typename Range>
llvm::SmallVector<llvm::ValueTypeFromRangeType<const Range>> Omit(
    const Range& items, llvm::ArrayRef<int64_t> positions, llvm::ArrayRef<int64_t> more = {}) {
  llvm::SmallVector<llvm::ValueTypeFromRangeType<const Range>> rest;
  for (int64_t i = 0; const auto& item : items) {
    if (!llvm::is_contained(positions, i) && !llvm::is_contained(more, i)) rest.push_back(item);
    ++i;
  }
  return rest;
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_DIMENSIONS_H_
