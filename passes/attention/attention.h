// Finds attention, and turns it into one op or into its best decomposition.
//
//   before:  %s = gemm %q, %k c(%mask) {alpha = 0.125}
//            %e = exp(%s - max(%s));  %p = %e / sum(%e)
//            %o = gemm %p, %v
//   after:   %o = gemmsmith.attention %q, %k, %v inputs(%mask) {scale = 0.125}
//
// A site is a gemm whose result reaches a softmax that feeds another gemm.

#ifndef GEMMSMITH_PASSES_ATTENTION_ATTENTION_H_
#define GEMMSMITH_PASSES_ATTENTION_ATTENTION_H_

#include <cstdint>

#include "passes/environment.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {

// On an attention op, or on a gemm that computes scores: how many sites it stands for.
inline constexpr llvm::StringLiteral kSitesAttribute = "gemmsmith.sites";
// On such a gemm: the scores have to be stored, so one kernel after it is the best that can be
// done.
inline constexpr llvm::StringLiteral kStoresScoresAttribute = "gemmsmith.stores_scores";

int64_t SitesOf(mlir::Operation* op);
void SetSites(mlir::Operation* op, int64_t sites);

// Marks the first gemm of every site.
void FindAttention(mlir::func::FuncOp function, const PassEnvironment& environment);

// Turns each site that has no obstacle into an attention op.
void FuseAttention(mlir::func::FuncOp function, const PassEnvironment& environment);

// Where attention runs as one op, has it compute its masks and tells it which keys it may skip.
// Elsewhere, decomposes it.
void FitAttentionToDevice(mlir::func::FuncOp function, const PassEnvironment& environment);

// Replaces the op by a gemm, a softmax and a gemm; or, if the scores would be large, by smaller
// attention ops, for the sweep to decompose in their turn. Returns true.
bool DecomposeAttention(AttentionOp attention, Rewriter& rewriter);

// The op's key_mask, with only letters that both K and V have.
Labeled KeyMaskOf(AttentionOp attention, GraphBuilder& builder);

// An attention's tensors with their letters.
struct AttentionTensors {
  explicit AttentionTensors(AttentionOp attention);

  Labels keys() const { return Without(scores, result.labels); }
  Labels queries() const { return Without(result.labels, key.labels + value.labels); }
  LabelSizes sizes() const { return SizesOf({query, key, value}); }

  Labeled query;
  Labeled key;
  Labeled value;
  Labeled result;
  Labels scores;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ATTENTION_ATTENTION_H_
