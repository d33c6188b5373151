#include "passes/backend.h"

#include <utility>

#include "base/status_macros.h"

namespace gemmsmith {

absl::StatusOr<LoadedRoutine> Backend::Load(const proto::Problem& problem,
                                            const proto::Algorithm& algorithm) const {
  GS_ASSIGN_OR_RETURN(CompiledRoutine compiled, Compile(problem, algorithm));
  LoadedRoutine loaded = {.plan = std::move(compiled.plan)};
  GS_ASSIGN_OR_RETURN(loaded.library, device()->Load(compiled.modules));
  GS_ASSIGN_OR_RETURN(loaded.routine, loaded.library->LoadRoutine(loaded.plan));
  return loaded;
}

}  // namespace gemmsmith
