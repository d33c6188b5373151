// Cuts ranges of sizes into the pieces that are compiled, each padded to its top.

#ifndef GEMMSMITH_COMPILER_BOUNDS_H_
#define GEMMSMITH_COMPILER_BOUNDS_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "passes/target.h"
#include "proto/sizes.pb.h"
#include "runtime/signature.h"

namespace gemmsmith {

class Bounds {
 public:
  explicit Bounds(Capabilities capabilities = {}) : skips_padding_(capabilities.skips_padding) {}

  // Takes the value of a --bounds, such as "s=128,512". Returns the size's name.
  absl::StatusOr<std::string> Declare(absl::string_view bounds);

  // The least and the greatest size that share a bound with `size`.
  std::pair<int64_t, int64_t> PieceOf(const std::string& name, int64_t size) const;

  // The symbols of each entry that the signature's ranges need, the largest last.
  absl::StatusOr<std::vector<proto::SizeRules>> Entries(const Signature& signature) const;

 private:
  bool skips_padding_;
  std::map<std::string, std::set<int64_t>> chosen_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BOUNDS_H_
