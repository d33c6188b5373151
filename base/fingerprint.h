// A hash that is long enough to stand for its bytes.

#ifndef GEMMSMITH_BASE_FINGERPRINT_H_
#define GEMMSMITH_BASE_FINGERPRINT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace gemmsmith {

// The 128 bits of XXH3, as 32 hexadecimal digits. They are the same in every process.
std::string Fingerprint(absl::string_view bytes, uint64_t seed = 0);

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_FINGERPRINT_H_
