// What opt-tool's --verify checks of a run's results.

#ifndef GEMMSMITH_TOOLS_OPT_CHECK_H_
#define GEMMSMITH_TOOLS_OPT_CHECK_H_

#include "compiler/compile.h"
#include "tools/console.h"
#include "tools/opt_flags.h"
#include "tools/run.h"

namespace gemmsmith {

// The check holds the reference's results, taken before a call can overwrite a donated argument.
absl::StatusOr<ResultCheck> PrepareCheck(const OptFlags& flags, const Inputs& inputs,
                                         Compilation& compilation, Console& console);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_OPT_CHECK_H_
