// How a call of the stand-in ends, and the environment variables that steer it.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_OUTCOME_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_OUTCOME_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace gemmsmith::stand_in {

struct [[nodiscard]] Outcome {
  int code = 0;  // The library's own status; 0 is success in all four.
  std::string reason;
  bool misuse = false;  // The caller broke the contract, and did not just ask and hear "no".

  bool ok() const { return code == 0; }
};

template <typename... Arguments>
Outcome Misuse(int code, const absl::FormatSpec<Arguments...>& format,
               const Arguments&... arguments) {
  return {code, absl::StrFormat(format, arguments...), /*misuse=*/true};
}

inline Outcome Decline(int code, const char* reason) { return {code, reason, /*misuse=*/false}; }

// The same outcome under another library's status.
inline Outcome WithCode(int code, Outcome outcome) {
  if (!outcome.ok()) outcome.code = code;
  return outcome;
}

// Prints a misuse, or with CUDA_STAND_IN_TRACE any outcome, and returns its code.
int Report(const char* call, const Outcome& outcome);

// The integer in CUDA_STAND_IN_<name>. It is read anew each time, so that a test can change it.
int64_t Setting(const char* name, int64_t otherwise);

// Whether CUDA_STAND_IN_FAULT, a list separated by commas, asks for this fault.
bool Injects(std::string_view fault);

inline int64_t DriverVersion() { return Setting("DRIVER_VERSION", 13000); }
inline int64_t Capability() { return Setting("CAPABILITY", 80); }
inline int64_t CublasVersion() { return Setting("CUBLAS_VERSION", 130100); }

}  // namespace gemmsmith::stand_in

#define STAND_IN_REQUIRE(condition, code, ...)                                   \
  do {                                                                           \
    if (!(condition)) return ::gemmsmith::stand_in::Misuse((code), __VA_ARGS__); \
  } while (false)

#define STAND_IN_TRY(...)                                                                \
  do {                                                                                   \
    if (::gemmsmith::stand_in::Outcome tried = (__VA_ARGS__); !tried.ok()) return tried; \
  } while (false)

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_OUTCOME_H_
