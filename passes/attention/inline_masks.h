// Moves the ops that make a mask or a bias out of vectors into an attention's score function, so
// that it is computed in each tile and never stored.
//
//   before:  %mask = compare GE, broadcast(%query_positions), broadcast(%key_positions)
//            %o = attention ... inputs(%mask)
//   after:   %o = attention ... inputs(broadcast(%query_positions), broadcast(%key_positions))
//
// Holds back unless every input that this would leave is the same for all the queries, or for all
// the keys, and the ops are few and cheap.

#ifndef GEMMSMITH_PASSES_ATTENTION_INLINE_MASKS_H_
#define GEMMSMITH_PASSES_ATTENTION_INLINE_MASKS_H_

#include "passes/attention/attention.h"

namespace gemmsmith {

bool InlineMasks(AttentionOp attention, Rewriter& rewriter);

// Whether an input, with the letters along which it varies, has an element for each query and key.
bool IsMatrixOfScores(const Labeled& input, const AttentionTensors& tensors);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ATTENTION_INLINE_MASKS_H_
