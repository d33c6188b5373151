#include "compiler/sizes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace gemmsmith {
namespace {

bool IsName(absl::string_view word) {
  return !word.empty() && !absl::ascii_isdigit(word[0]) &&
         std::ranges::all_of(word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace

absl::Status ArgumentSizes::Declare(absl::string_view shape, Signature& signature) {
  const size_t equals = shape.rfind('=');
  const std::optional<int> argument =
      equals == absl::string_view::npos ? std::nullopt : signature.Find(shape.substr(0, equals));
  if (!argument) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the shape '%s' names no argument; write its name or argN first, as in arg0=b,s,48",
        shape));
  }
  std::vector<int64_t> sizes;
  std::vector<std::pair<std::string, Place>> named;
  for (absl::string_view word :
       absl::StrSplit(shape.substr(equals + 1), ',', absl::SkipWhitespace())) {
    word = absl::StripAsciiWhitespace(word);
    int64_t size = kUnknownSize;
    if (IsName(word) && word != "_") {
      named.emplace_back(word, Place{*argument, static_cast<int>(sizes.size())});
    } else if (word != "?" && word != "_" && (!absl::SimpleAtoi(word, &size) || size < 0)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the shape '%s' has the size '%s'; write a number, a name or ?", shape, word));
    }
    sizes.push_back(size);
  }
  if (absl::Status status = Set(*argument, sizes, signature); !status.ok()) return status;
  for (const auto& [name, place] : named) names_[name].push_back(place);
  return Propagate(signature);
}

absl::Status ArgumentSizes::Set(int argument, std::span<const int64_t> shape,
                                Signature& signature) {
  TensorSpec& spec = signature.arguments[argument].spec;
  const auto agree = [](int64_t a, int64_t b) {
    return a == b || a == kUnknownSize || b == kUnknownSize;
  };
  if (!std::ranges::equal(shape, spec.shape, agree)) {
    std::string reason;
    for (const auto& [name, places] : names_) {
      for (const auto [other, d] : places) {
        if (other == argument && shape.size() == spec.shape.size() &&
            !agree(shape[d], spec.shape[d])) {
          reason = absl::StrFormat(", since %s is %d", name, spec.shape[d]);
        }
      }
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is given as a %s, but must be a %s%s", signature.Describe(argument),
        TensorSpec{spec.type, {shape.begin(), shape.end()}}.ToString(), spec.ToString(), reason));
  }
  for (size_t d = 0; d < shape.size(); ++d) spec.shape[d] = std::max(spec.shape[d], shape[d]);
  return Propagate(signature);
}

absl::Status ArgumentSizes::Propagate(Signature& signature) const {
  const auto size_at = [&](Place place) -> int64_t& {
    return signature.arguments[place.argument].spec.shape[place.dimension];
  };
  // A place with two names hands its size from one to the other.
  for (bool changed = true; std::exchange(changed, false);) {
    for (const auto& [name, places] : names_) {
      const Place source = std::ranges::max(places, {}, size_at);
      for (const Place place : places) {
        if (size_at(place) == size_at(source)) continue;
        if (size_at(place) != kUnknownSize) {
          return absl::InvalidArgumentError(absl::StrFormat(
              "the size %s is %d in %s, but %d in %s; sizes of one name must be equal", name,
              size_at(source), signature.Describe(source.argument), size_at(place),
              signature.Describe(place.argument)));
        }
        size_at(place) = size_at(source);
        changed = true;
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSizesKnown(const Signature& signature) {
  for (int i = 0; i < std::ssize(signature.arguments); ++i) {
    const TensorSpec& spec = signature.arguments[i].spec;
    if (std::ranges::count(spec.shape, kUnknownSize) == 0) continue;
    std::vector<int64_t> example = spec.shape;
    std::ranges::replace(example, kUnknownSize, 8);
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is a %s; give its sizes, as in --shape=arg%d=%s, or its value with --inputs",
        signature.Describe(i), spec.ToString(), i, absl::StrJoin(example, ",")));
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
