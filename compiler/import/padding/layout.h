// Where a tensor's true elements lie among its padding.

#ifndef GEMMSMITH_COMPILER_IMPORT_PADDING_LAYOUT_H_
#define GEMMSMITH_COMPILER_IMPORT_PADDING_LAYOUT_H_

#include <cstdint>
#include <optional>

#include "compiler/import/padding/formulas.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Value.h"

namespace gemmsmith::padding {

// Of `bound` places, the first `size` are true.
struct Factor {
  bool varies() const { return size.constant() != bound; }
  bool operator==(const Factor&) const = default;

  Size size;
  int64_t bound;
};
using Factors = llvm::SmallVector<Factor, 2>;

// One dimension. A reshape that merges [b, s] moves nothing, so its dimension has both as factors,
// with the padding of s between the true rows.
struct Extent {
  static Extent Fixed(int64_t size) { return {{{size, size}}}; }

  Size size() const;
  int64_t bound() const;
  bool varies() const;
  // Whether all the true places come first.
  bool IsCompact() const;

  Factors factors;  // Outermost first.
  // The elements repeat along it, padding and all, so any factors with this bound are true of it.
  bool uniform = false;
};
using Layout = llvm::SmallVector<Extent, 4>;

struct Padded {
  mlir::Value value;
  Layout layout;
};

llvm::SmallVector<int64_t> BoundsOf(const Layout& layout);
llvm::SmallVector<mlir::Value> ValuesOf(llvm::ArrayRef<Padded> tensors);

// For a result that has an operand's layout, but need not repeat where that operand does.
Layout NotUniform(Layout layout);

// The one way to spell the factors: 4s padded to 4S is s padded to S, and then 4.
Factors Canonical(const Factors& factors, const Formulas& formulas);

// The layout that a tensor has once it is reshaped to `sizes` with nothing moved, if there is one.
std::optional<Layout> Regroup(const Layout& layout, llvm::ArrayRef<Size> sizes,
                              const Formulas& formulas);

}  // namespace gemmsmith::padding

#endif  // GEMMSMITH_COMPILER_IMPORT_PADDING_LAYOUT_H_
