#include "ir/equation.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace gemmsmith {

Equation Equation::Parse(llvm::StringRef text) {
  auto [operands, result] = text.split("->");
  Equation equation{.result = result.str()};
  for (llvm::StringRef operand : llvm::split(operands, ',')) {
    equation.operands.push_back(operand.str());
  }
  return equation;
}

std::string Equation::ToString() const { return llvm::join(operands, ",") + "->" + result; }

Equation Equation::Canonical() const {
  Labels seen;
  std::string text = ToString();
  for (char& c : text) {
    if (!llvm::isAlpha(c)) continue;
    if (!Has(seen, c)) seen += c;
    c = kLetters[seen.find(c)];
  }
  return Parse(text);
}

Labels Intersect(llvm::StringRef a, llvm::StringRef b) { return Without(a, Without(a, b)); }

Labels Without(llvm::StringRef a, llvm::StringRef b) {
  Labels kept = a.str();
  std::erase_if(kept, [&](char label) { return Has(b, label); });
  return kept;
}

Labels Union(llvm::StringRef a, llvm::StringRef b) { return a.str() + Without(b, a); }

llvm::SmallVector<int64_t> Positions(llvm::StringRef labels, llvm::StringRef within) {
  llvm::SmallVector<int64_t> positions;
  for (char label : labels) positions.push_back(static_cast<int64_t>(within.find(label)));
  return positions;
}

bool LabelSizes::Add(llvm::StringRef labels, llvm::ArrayRef<int64_t> shape) {
  for (auto [label, size] : llvm::zip(labels, shape)) {
    if (sizes_.try_emplace(label, size).first->second != size) return false;
  }
  return true;
}

int64_t LabelSizes::Of(char label) const {
  auto found = sizes_.find(label);
  return found == sizes_.end() ? 1 : found->second;
}

llvm::SmallVector<int64_t> LabelSizes::Shape(llvm::StringRef labels) const {
  llvm::SmallVector<int64_t> shape;
  for (char label : labels) shape.push_back(Of(label));
  return shape;
}

int64_t LabelSizes::Product(llvm::StringRef labels) const {
  int64_t product = 1;
  for (char label : labels) product *= Of(label);
  return product;
}

}  // namespace gemmsmith
