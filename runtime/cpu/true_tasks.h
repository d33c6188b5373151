// Finds the tasks of a kernel that compute more than padding.

#ifndef GEMMSMITH_RUNTIME_CPU_TRUE_TASKS_H_
#define GEMMSMITH_RUNTIME_CPU_TRUE_TASKS_H_

#include "proto/kernel.pb.h"
#include "runtime/limits.h"

namespace gemmsmith {

Runs TrueTasks(const proto::KernelLaunch& launch, TrueSizes sizes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_TRUE_TASKS_H_
