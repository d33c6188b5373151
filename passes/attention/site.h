// Recognises attention by the roles of its dimensions.

#ifndef GEMMSMITH_PASSES_ATTENTION_SITE_H_
#define GEMMSMITH_PASSES_ATTENTION_SITE_H_

#include <optional>
#include <string>
#include <vector>

#include "llvm/ADT/DenseSet.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {

// Two gemms with a softmax between them, however else they are connected.
struct Site {
  GemmOp scores;
  mlir::Operation* exponential = nullptr;
  GemmOp mix;
  int side = 0;  // The operand of `mix` that holds the probabilities.
};

std::optional<Site> FindSite(GemmOp mix);

// A factor or a divisor of the probabilities that is the same for every key.
struct RowFactor {
  Labeled value;
  bool divides = false;
};

// A site, taken apart. All letters are those of `mix`.
struct AttentionParts {
  // Why the site is not one attention op. The rest holds only if this is empty.
  std::string obstacle;
  bool has_other_users = false;

  GemmOp product;
  Labeled query;
  Labeled key;
  Labeled value;
  Labels product_labels;
  Labeled key_mask;  // If set, the keys are padded, and only those that it keeps exist.
  // What the softmax is taken of: elementwise ops on `product`.
  Labeled logits;
  bool subtracts_maximum = false;
  // Whether a number added to a whole row of `product` leaves the probabilities as they are.
  bool ignores_row_shift = false;
  bool zero_masked_rows = false;
  // If set, rows in which it equals `zeroed_when` for every key have probabilities of 0.
  Labeled zeroed;
  bool zeroed_when = false;
  std::vector<RowFactor> factors;
  // The op whose result the attention gives: `mix`, or a division of it by the sums.
  Labeled output;
  // `product`, and everything between it and `output`.
  llvm::DenseSet<mlir::Operation*> inside;
};

AttentionParts TakeApart(const Site& site);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ATTENTION_SITE_H_
