#include "compiler/bounds.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace gemmsmith {
namespace {

// Where padding is skipped, a bound decides only the algorithms and the memory. One row has
// algorithms of its own, up to 8 take a tile or two, and the best choice then drifts over factors
// of four. From 512 the memory matters more.
constexpr int64_t kFewRows = 8;
constexpr int64_t kManyRows = 512;

// Each takes as long to compile as a static model does.
constexpr size_t kMostEntries = 256;

}  // namespace

absl::StatusOr<std::string> Bounds::Declare(absl::string_view bounds) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(bounds, absl::MaxSplits('=', 1));
  for (const absl::string_view word : absl::StrSplit(parts.second, ',')) {
    int64_t bound = 0;
    if (!absl::SimpleAtoi(word, &bound) || bound < 1) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the bounds '%s' need a name and positive numbers, as in s=128,512", bounds));
    }
    chosen_[parts.first].insert(bound);
  }
  return parts.first;
}

std::pair<int64_t, int64_t> Bounds::PieceOf(const std::string& name, int64_t size) const {
  if (size == 0) return {0, 0};
  int64_t least = 1;
  if (const auto chosen = chosen_.find(name); chosen != chosen_.end()) {
    for (const int64_t bound : chosen->second) {
      if (size <= bound) return {least, bound};
      least = bound + 1;
    }
  }
  int64_t most = 1;
  while (most < size) {
    least = std::max(least, most + 1);
    const int64_t growth = !skips_padding_ || most >= kManyRows ? 2 : most == 1 ? kFewRows : 4;
    most = most > INT64_MAX / growth ? INT64_MAX : most * growth;
  }
  return {least, most};
}

absl::StatusOr<std::vector<proto::SizeRules>> Bounds::Entries(const Signature& signature) const {
  std::vector<proto::SizeRules> entries(1);
  for (const Signature::Size& size : signature.sizes) {
    proto::SizeRules::Symbol symbol;
    symbol.set_name(size.name);
    proto::Formula formula;
    formula.set_stage(proto::CALL_STAGE);
    for (const auto [argument, dimension] : size.places) {
      if (signature.arguments[argument].role == proto::WEIGHT_STAGE) {
        return absl::InvalidArgumentError(
            absl::StrFormat("%s is a weight, so its size %s cannot vary; give it as a number",
                            signature.Describe(argument), size.name));
      }
      formula.set_stage(std::min(formula.stage(), signature.arguments[argument].role));
      proto::SizeRules::Symbol::Place& place = *symbol.add_places();
      place.set_argument(argument);
      place.set_dimension(dimension);
    }
    std::vector<proto::SizeRules> more;
    for (const proto::SizeRules& entry : entries) {
      for (symbol.set_most(size.least - 1); symbol.most() < size.most;) {
        symbol.set_least(symbol.most() + 1);
        symbol.set_most(std::min(PieceOf(size.name, symbol.least()).second, size.most));
        *more.emplace_back(entry).add_symbols() = symbol;
        *more.back().add_formulas() = formula;
      }
    }
    if (more.size() > kMostEntries) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the ranges need more than the limit of %d compiles; narrow them, or name fewer bounds, "
          "as in --bounds=%s=%d",
          kMostEntries, size.name, size.most));
    }
    entries = std::move(more);
  }
  return entries;
}

}  // namespace gemmsmith
