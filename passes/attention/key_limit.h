// Tells the attention kernel which keys a mask removes, so that it can skip their blocks.

#ifndef GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_
#define GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_

#include "passes/rewriting/rewriter.h"

namespace gemmsmith {

// Adds ops that compute the op's `key_limit` from its masks, if it is large enough to gain. They
// run in the masks' stage, so a constant mask is read once. Nothing is assumed of a mask's values.
bool AddKeyLimit(AttentionOp attention, Rewriter& rewriter);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ATTENTION_KEY_LIMIT_H_
