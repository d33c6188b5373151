// Reads a module of PTX.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PARSER_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PARSER_H_

#include <string_view>

#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/outcome.h"
#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

// Refuses, by line, any directive, instruction or modifier that the interpreter does not know.
// The module's variables are allocated in `memory`, and are the caller's to free even on failure.
Outcome Parse(std::string_view text, Memory& memory, Module& module);

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_PARSER_H_
