#include "tests/cuda_stand_in/outcome.h"

#include <cstdio>
#include <cstdlib>
#include <string>

namespace gemmsmith::stand_in {

int Report(const char* call, const Outcome& outcome) {
  if (outcome.misuse) {
    std::fprintf(stderr, "cuda stand-in: %s: %s\n", call, outcome.reason.c_str());
    if (Setting("ABORT", 0) != 0) std::abort();
  } else if (Setting("TRACE", 0) != 0) {
    std::fprintf(stderr, "cuda trace: %s -> %d %s\n", call, outcome.code, outcome.reason.c_str());
  }
  return outcome.code;
}

int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv((std::string("CUDA_STAND_IN_") + name).c_str());
  if (text == nullptr || *text == '\0') return otherwise;
  char* end = nullptr;
  const int64_t value = std::strtoll(text, &end, 10);
  if (*end != '\0') {
    // A test that went on with the default would pass without testing what it meant to.
    std::fprintf(stderr, "cuda stand-in: CUDA_STAND_IN_%s is \"%s\"; give an integer\n", name,
                 text);
    std::abort();
  }
  return value;
}

bool Injects(std::string_view fault) {
  const char* list = std::getenv("CUDA_STAND_IN_FAULT");
  return list != nullptr &&
         ("," + std::string(list) + ",").find("," + std::string(fault) + ",") != std::string::npos;
}

}  // namespace gemmsmith::stand_in
