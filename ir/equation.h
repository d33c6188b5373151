// Einsum equations, in which each dimension of each tensor has a letter.

#ifndef GEMMSMITH_IR_EQUATION_H_
#define GEMMSMITH_IR_EQUATION_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

namespace gemmsmith {

// One letter for each dimension of a tensor.
using Labels = std::string;

inline constexpr llvm::StringLiteral kLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

struct Equation {
  // Splits "ab,bc->ac" at its punctuation, and checks nothing.
  static Equation Parse(llvm::StringRef text);

  std::string ToString() const;

  // The same equation with its letters renamed in order of appearance.
  Equation Canonical() const;

  std::vector<Labels> operands;
  Labels result;
};

inline bool Has(llvm::StringRef labels, char label) { return labels.contains(label); }

// These keep the order of `a`.
Labels Intersect(llvm::StringRef a, llvm::StringRef b);
Labels Without(llvm::StringRef a, llvm::StringRef b);
Labels Union(llvm::StringRef a, llvm::StringRef b);

// Where each of `labels` stands in `within`.
llvm::SmallVector<int64_t> Positions(llvm::StringRef labels, llvm::StringRef within);

// The size that each letter stands for.
class LabelSizes {
 public:
  // False if a letter is known already, with another size.
  bool Add(llvm::StringRef labels, llvm::ArrayRef<int64_t> shape);

  int64_t Of(char label) const;
  llvm::SmallVector<int64_t> Shape(llvm::StringRef labels) const;
  int64_t Product(llvm::StringRef labels) const;

 private:
  std::map<char, int64_t> sizes_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_EQUATION_H_
