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
#include "compiler/bounds.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Each method fills in what it learns in `signature`, and fails if that contradicts what is there.
// Call them in this order.
class ArgumentSizes {
 public:
  // Takes the value of a --shape, such as "x=b,s,48". `?` says nothing about a size.
  absl::Status Declare(absl::string_view shape, Signature& signature);

  // Takes the value of a --range, such as "s=1:512".
  absl::Status DeclareRange(absl::string_view range, Signature& signature) const;

  // Takes the values of --shape-near. Each size that is still open gets the range that holds the
  // one given. Returns a value for each of the signature's sizes, or kUnknownSize.
  absl::StatusOr<std::vector<int64_t>> DeclareNear(std::span<const std::string> shapes,
                                                   const Bounds& bounds,
                                                   Signature& signature) const;

  // A size that has a range keeps it.
  absl::Status Set(int argument, std::span<const int64_t> shape, Signature& signature) const;

  bool HasName(const std::string& name) const { return names_.contains(name); }

 private:
  using Place = Signature::Size::Place;

  // Gives every place of a name the size that any of them has.
  absl::Status Propagate(Signature& signature) const;

  // The size at `place`, with every place that must equal it. It has no range yet.
  Signature::Size SizeAt(Place place, const Signature& signature) const;

  std::map<std::string, std::vector<Place>> names_;
};

// Fails, naming an argument, if any has a size that is neither known nor in a range.
absl::Status CheckSizesKnown(Signature signature);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_SIZES_H_
