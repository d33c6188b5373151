// Early returns for absl::Status and absl::StatusOr.

#ifndef GEMMSMITH_BASE_STATUS_MACROS_H_
#define GEMMSMITH_BASE_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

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
