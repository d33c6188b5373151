// Unwraps the public API's results in tests.

#ifndef GEMMSMITH_TESTS_API_MUST_H_
#define GEMMSMITH_TESTS_API_MUST_H_

#include <stdexcept>
#include <utility>

#include "gemmsmith/gemmsmith.h"

namespace gemmsmith {

// GoogleTest turns the exception into a failure.
template <typename T>
T Must(v1::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return *std::move(result);
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_API_MUST_H_
