// Passes over whole buffers, at about the speed of memory. Each says what is wrong, if anything.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_MEMORY_CHECKS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_MEMORY_CHECKS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "ir/problem_info.h"
#include "passes/autotune/test_data.h"

namespace gemmsmith {

// Whether an operand's memory still holds its pattern.
std::optional<std::string> FindDamage(const OperandData& operand, absl::string_view memory);

// For a result whose memory was filled with kPoison: an element that still is. Integer results
// pass, since to them the poison is an ordinary value.
std::optional<std::string> FindUnwritten(const Matrices& result, absl::string_view memory);

// For the same: a place between its rows or matrices that no longer is.
std::optional<std::string> FindWrittenGap(const Matrices& result, absl::string_view memory);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_MEMORY_CHECKS_H_
