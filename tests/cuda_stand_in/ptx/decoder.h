// Turns one statement of PTX into the interpreter's instructions.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_DECODER_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_DECODER_H_

#include "tests/cuda_stand_in/ptx/builder.h"

namespace gemmsmith::stand_in::ptx {

// Leaves an error in `builder` unless it knows the instruction with every one of its modifiers.
// `target` is the module's, such as 80.
void Decode(const Statement& statement, int target, Builder& builder);

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_DECODER_H_
