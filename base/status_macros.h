// Passing on an absl::Status or an absl::StatusOr: early returns, and context for the message.

#ifndef GEMMSMITH_BASE_STATUS_MACROS_H_
#define GEMMSMITH_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gemmsmith {

// Puts `place` and a colon in front of an error's message.
inline absl::Status ErrorAt(absl::string_view place, const absl::Status& error) {
  return {error.code(), absl::StrCat(place, ": ", error.message())};
}

}  // namespace gemmsmith

#define GS_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status gs_status = (expression); !gs_status.ok()) return gs_status; \
  } while (false)

#define GS_JOIN_TOKENS(a, b) a##b
#define GS_JOIN(a, b) GS_JOIN_TOKENS(a, b)

#define GS_ASSIGN_OR_RETURN(target, ...)                                                  \
  auto GS_JOIN(gs_result_, __LINE__) = (__VA_ARGS__);                                     \
  if (!GS_JOIN(gs_result_, __LINE__).ok()) return GS_JOIN(gs_result_, __LINE__).status(); \
  target = *std::move(GS_JOIN(gs_result_, __LINE__))

#endif  // GEMMSMITH_BASE_STATUS_MACROS_H_
