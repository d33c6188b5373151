// What is known about the sizes of a symbolic model's arguments.

#ifndef GEMMSMITH_COMPILER_SIZES_H_
#define GEMMSMITH_COMPILER_SIZES_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "runtime/signature.h"

namespace gemmsmith {

// A size that a symbolic model leaves open.
inline constexpr int64_t kUnknownSize = -1;

// Each method fills in what it learns in `signature`, and fails if that contradicts what is there.
class ArgumentSizes {
 public:
  // Takes the value of a --shape, such as "x=b,s,48". `?` says nothing about a size.
  absl::Status Declare(absl::string_view shape, Signature& signature);

  absl::Status Set(int argument, std::span<const int64_t> shape, Signature& signature);

 private:
  struct Place {
    int argument;
    int dimension;
  };

  // Gives every place of a name the size that any of them has.
  absl::Status Propagate(Signature& signature) const;

  std::map<std::string, std::vector<Place>> names_;
};

// Fails, naming an argument, if any has a size that is not known.
absl::Status CheckSizesKnown(const Signature& signature);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_SIZES_H_
