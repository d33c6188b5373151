// The instruction set extensions that generated code may use.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_FEATURES_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_FEATURES_H_

#include <string>
#include <vector>

namespace gemmsmith {

// Those that this processor has and the system enables, such as "avx2". The first is the
// instruction set itself, "x86-64" or "arm64". Executable files record these names.
std::vector<std::string> HostCpuFeatures();

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_FEATURES_H_
