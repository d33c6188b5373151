// Turns each kind of the CPU's plans into a routine, which runs on a CpuStream.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_ROUTINES_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_ROUTINES_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cpu/routines/cpu_routine.h"

namespace gemmsmith {

std::unique_ptr<Routine> LoadGemm(const proto::CpuGemmPlan& plan, Symbols& symbols);
std::unique_ptr<Routine> LoadWinograd(const proto::WinogradPlan& plan, Symbols& symbols);
absl::StatusOr<std::unique_ptr<Routine>> LoadOneDnn(const proto::OneDnnPlan& plan,
                                                    Symbols& symbols);
std::unique_ptr<Routine> LoadBlockedAttention(const proto::CpuAttentionPlan& plan,
                                              Symbols& symbols);
std::unique_ptr<Routine> LoadRowAttention(const proto::CpuAttentionPlan& plan, Symbols& symbols);
absl::StatusOr<std::unique_ptr<Routine>> LoadEigh(const proto::CpuEighPlan& plan);

// Such as "oneDNN 2.6.3". Fails if the library is not installed.
absl::StatusOr<std::string> OneDnnDescription();

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_ROUTINES_H_
