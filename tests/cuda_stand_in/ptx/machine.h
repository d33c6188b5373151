// Runs a kernel.
//
// Each thread is a fibre: it has its own registers and program counter, and it yields at barriers
// and shuffles. For speed, the fibres of a warp that are at the same instruction take it together.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_MACHINE_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_MACHINE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/outcome.h"
#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

struct Launch {
  Dimensions grid;
  Dimensions block;
  uint64_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;  // As Kernel::parameters lays them out.
};

// Stops at the first access that is out of bounds, misaligned or in a race, and at a barrier or
// shuffle that cannot complete. The reason names the kernel, the line of PTX and the thread.
Outcome Run(const Kernel& kernel, const Launch& launch, Memory& memory);

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_MACHINE_H_
