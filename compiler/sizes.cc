#include "compiler/sizes.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

bool IsName(absl::string_view word) {
  return !word.empty() && !absl::ascii_isdigit(word[0]) &&
         std::ranges::all_of(word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

bool Varies(Signature::Size::Place place, const Signature& signature) {
  return std::ranges::any_of(signature.sizes, [&](const Signature::Size& size) {
    return std::ranges::count(size.places, place) > 0;
  });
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

Signature::Size ArgumentSizes::SizeAt(Place place, const Signature& signature) const {
  Signature::Size size = {.places = {place}};
  const auto is_known = [&](Place other) { return std::ranges::count(size.places, other) > 0; };
  for (size_t before = 0; std::exchange(before, size.places.size()) < size.places.size();) {
    for (const auto& [name, places] : names_) {
      if (std::ranges::none_of(places, is_known)) continue;
      if (size.name.empty()) size.name = name;
      for (const Place other : places) {
        if (!is_known(other)) size.places.push_back(other);
      }
    }
  }
  if (size.name.empty()) {
    size.name = absl::StrFormat("%s[%d]", signature.NameOf(place.argument), place.dimension);
  }
  return size;
}

absl::Status ArgumentSizes::DeclareRange(absl::string_view range, Signature& signature) const {
  const std::vector<std::string> words = absl::StrSplit(range, absl::ByAnyChar("=:"));
  int64_t least = 0;
  int64_t most = 0;
  if (words.size() != 3 || !absl::SimpleAtoi(words[1], &least) ||
      !absl::SimpleAtoi(words[2], &most) || least < 0 || least > most) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the range '%s' needs a name, a least size and a greatest, as in s=1:512", range));
  }
  const std::string& name = words[0];
  if (!HasName(name)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the range '%s' names no size; name it in a shape, as in --shape=arg0=%s,48", range, name));
  }
  const Place place = names_.at(name).front();
  int64_t& present = signature.arguments[place.argument].spec.shape[place.dimension];
  if (present != kUnknownSize && (present != least || present != most)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the range '%s' is for a size that is fixed at %d in %s; drop one of them",
                        range, present, signature.Describe(place.argument)));
  }
  if (Varies(place, signature)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the size %s has two ranges; give it one", name));
  }
  if (least == most) {
    present = least;
    return Propagate(signature);
  }
  signature.sizes.push_back({name, least, most, SizeAt(place, signature).places});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> ArgumentSizes::DeclareNear(std::span<const std::string> shapes,
                                                                const Bounds& bounds,
                                                                Signature& signature) const {
  // Those that have ranges are first checked against them.
  ArgumentSizes names = *this;
  Signature example = signature;
  for (const std::string& shape : shapes) GS_RETURN_IF_ERROR(names.Declare(shape, example));
  example.sizes.clear();
  for (const std::string& shape : shapes) GS_RETURN_IF_ERROR(names.Declare(shape, example));
  const auto example_at = [&](Place place) {
    return example.arguments[place.argument].spec.shape[place.dimension];
  };
  for (int argument = 0; argument < std::ssize(signature.arguments); ++argument) {
    std::vector<int64_t>& shape = signature.arguments[argument].spec.shape;
    for (Place place = {argument, 0}; place.dimension < std::ssize(shape); ++place.dimension) {
      if (shape[place.dimension] == example_at(place) || Varies(place, signature)) continue;
      Signature::Size size = SizeAt(place, signature);
      std::tie(size.least, size.most) = bounds.PieceOf(size.name, example_at(place));
      if (size.least < size.most) {
        signature.sizes.push_back(std::move(size));
      } else {
        shape[place.dimension] = size.most;
      }
    }
  }
  std::vector<int64_t> values;
  for (const Signature::Size& size : signature.sizes) values.push_back(example_at(size.places[0]));
  return values;
}

absl::Status ArgumentSizes::Set(int argument, std::span<const int64_t> shape,
                                Signature& signature) const {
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
  if (std::ranges::count(shape, kUnknownSize) == 0) {
    std::vector<int64_t> values(signature.sizes.size(), kUnknownSize);
    GS_RETURN_IF_ERROR(signature.ReadSizes(argument, shape, values));
  }
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (!Varies({argument, d}, signature)) spec.shape[d] = std::max(spec.shape[d], shape[d]);
  }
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

absl::Status CheckSizesKnown(Signature signature) {
  signature.FixSizes(std::vector(signature.sizes.size(), kUnknownSize));
  for (int i = 0; i < std::ssize(signature.arguments); ++i) {
    const TensorSpec& spec = signature.arguments[i].spec;
    if (std::ranges::count(spec.shape, kUnknownSize) == 0) continue;
    std::vector<int64_t> example = spec.shape;
    std::ranges::replace(example, kUnknownSize, 8);
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is a %s; give its sizes, as in --shape=arg%d=%s, or its value with --inputs. To serve "
        "many sizes, name them in --shape and give each a --range",
        signature.Describe(i), spec.ToString(), i, absl::StrJoin(example, ",")));
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
