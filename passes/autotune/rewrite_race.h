// Times the forms of a rewrite whose cost model is too close to call.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_REWRITE_RACE_H_
#define GEMMSMITH_PASSES_AUTOTUNE_REWRITE_RACE_H_

#include "passes/autotune/options.h"
#include "passes/backend.h"
#include "passes/rewrite_forms.h"

namespace gemmsmith {

// A form takes the sum of its products' times. Those are tuned, or found in the cache or the loaded
// results, as a model's own are, so a tuned choice can be made again without timing anything. Each
// race is added to `outcome`, which like the backend must outlive the result.
RewriteRacer CreateRewriteRacer(const Backend& backend, AutotuneOptions options,
                                AutotuneOutcome& outcome);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_REWRITE_RACE_H_
