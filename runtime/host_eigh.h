// Eigendecompositions on the CPU, for a device with memory of its own.

#ifndef GEMMSMITH_RUNTIME_HOST_EIGH_H_
#define GEMMSMITH_RUNTIME_HOST_EIGH_H_

#include <memory>
#include <string>

#include "proto/problem.pb.h"
#include "runtime/device.h"

namespace gemmsmith {

// `method` is a name from runtime/cpu/eigh/eigh.h. Each run includes the transfers.
absl::StatusOr<std::unique_ptr<Routine>> LoadHostEigh(const proto::EighProblem& problem,
                                                      const std::string& method);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_HOST_EIGH_H_
