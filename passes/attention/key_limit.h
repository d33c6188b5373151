// Tells the attention kernel which keys a mask removes, so that it can skip their blocks.

#ifndef GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_
#define GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_

#include "passes/rewriting/rewriter.h"

namespace gemmsmith {

// The letters of the scores along which the op's masks vary. None if it cannot mask keys whatever
// the product is.
Labels MaskedLetters(AttentionOp attention);

// For an op with such letters: each row's first unmasked key, and one more than its last, as i32. A
// row that keeps no key needs them all.
struct KeyRange {
  mlir::Value start;
  mlir::Value end;
  Labels labels;
};
KeyRange KeptKeys(AttentionOp attention, GraphBuilder& builder);

// Adds ops that compute the op's `key_start` and `key_limit` from its masks, if it is large enough
// to gain. They run in the masks' stage, so a constant mask is read once. Nothing is assumed of a
// mask's values.
bool AddKeyLimit(AttentionOp attention, Rewriter& rewriter);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_
