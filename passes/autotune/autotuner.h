// Chooses an algorithm for each of a model's problems. It knows no MLIR, and no kind of device.
//
// A choice comes from the first of these that has a valid one: the op's own record, the loaded
// results, the cache, its bucket if the model is symbolic, a race among the device's candidates,
// and the target's default. A record that is not tuned as far as the options ask comes after the
// race instead.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_AUTOTUNER_H_
#define GEMMSMITH_PASSES_AUTOTUNE_AUTOTUNER_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/options.h"
#include "passes/autotune/scalar_reference.h"
#include "passes/backend.h"
#include "proto/backend_config.pb.h"

namespace gemmsmith {

// One op. Its problem must pass ValidateProblem, and the target must accept it.
struct TuningSite {
  proto::Problem problem;
  std::string location;
  double runs_per_call = 1;  // A guess, which only orders the work.
  // kNotFound if the op records no choice. Any other error says why its record cannot be read.
  absl::StatusOr<proto::GemmBackendConfig> recorded = absl::NotFoundError("no record");
};

// Returns a config for each site, with the fields that concern the choice. If the device is absent
// it times nothing. `outcome` is filled, and the log written, even on failure. The results, the
// rewrites and the counts that it holds already are kept.
absl::StatusOr<std::vector<proto::GemmBackendConfig>> Autotune(
    std::span<const TuningSite> sites, const Backend& backend, const AutotuneOptions& options,
    const ScalarReference& scalar_reference, AutotuneOutcome& outcome);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_AUTOTUNER_H_
