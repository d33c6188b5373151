#include "base/fingerprint.h"

#define XXH_INLINE_ALL  // So that our libraries need no libxxhash at run time.
#include <xxhash.h>

#include "absl/strings/str_format.h"

namespace gemmsmith {

std::string Fingerprint(absl::string_view bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace gemmsmith
