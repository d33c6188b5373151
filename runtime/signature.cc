#include "runtime/signature.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gemmsmith {
namespace {

// The first and last argument of a key or a range. Names may hold dashes themselves.
std::optional<std::pair<int, int>> FindRange(const Signature& signature, absl::string_view item) {
  if (const std::optional<int> only = signature.Find(item)) return std::pair(*only, *only);
  for (size_t dash = item.find('-'); dash != absl::string_view::npos;
       dash = item.find('-', dash + 1)) {
    const std::optional<int> first = signature.Find(item.substr(0, dash));
    const std::optional<int> last = signature.Find(item.substr(dash + 1));
    if (first && last) return std::pair(*first, *last);
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> Signature::Find(absl::string_view key) const {
  if (key.empty()) return std::nullopt;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].name == key) return i;
  }
  int index = 0;
  const bool numbered =
      absl::SimpleAtoi(absl::StripPrefix(key, "arg"), &index) && key == absl::StrCat("arg", index);
  if (!numbered || index < 0 || index >= std::ssize(arguments)) return std::nullopt;
  return index;
}

absl::StatusOr<std::vector<int>> Signature::Select(absl::string_view list) const {
  std::vector<int> selected;
  for (absl::string_view item : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    item = absl::StripAsciiWhitespace(item);
    const std::optional<std::pair<int, int>> range = FindRange(*this, item);
    if (!range) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' is no argument or range of arguments; %s", item,
          arguments.empty() ? "the model takes none"
                            : absl::StrCat("use names, or arg0 to arg", arguments.size() - 1)));
    }
    if (range->first > range->second) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the range '%s' runs backwards; swap its ends", item));
    }
    for (int i = range->first; i <= range->second; ++i) selected.push_back(i);
  }
  return selected;
}

std::vector<int> Signature::WithRole(Stage role) const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (arguments[i].role == role) found.push_back(i);
  }
  return found;
}

std::string Signature::NameOf(int argument) const {
  const std::string& name = arguments[argument].name;
  return name.empty() ? absl::StrCat("arg", argument) : name;
}

std::string Signature::Describe(int argument) const {
  const std::string& name = arguments[argument].name;
  return name.empty() ? absl::StrCat("arg", argument)
                      : absl::StrFormat("arg%d (%s)", argument, name);
}

absl::Status Signature::Check(int argument, const TensorSpec& given) const {
  const TensorSpec& wanted = arguments[argument].spec;
  const bool fits = std::ranges::equal(given.shape, wanted.shape, [](int64_t a, int64_t b) {
    return a == b || (b == kUnknownSize && a >= 0);
  });
  if (fits && given.type == wanted.type) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is a %s, but the model takes a %s; %s", Describe(argument),
                      given.ToString(), wanted.ToString(),
                      fits ? "convert it, or export the model again for this type"
                           : "reshape it, or export the model again for this shape"));
}

absl::Status Signature::ReadSizes(int argument, std::span<const int64_t> shape,
                                  std::span<int64_t> values) const {
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Size& size = sizes[i];
    for (const Size::Place& place : size.places) {
      if (place.argument != argument) continue;
      if (shape.size() != arguments[argument].spec.shape.size()) {
        return absl::InvalidArgumentError(
            absl::StrCat(Describe(argument), " has sizes that vary, so give its whole shape"));
      }
      const int64_t given = shape[place.dimension];
      if (values[i] != kUnknownSize && values[i] != given) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "the size %s is %d in %s, but %d elsewhere; sizes of one name must be equal", size.name,
            given, Describe(argument), values[i]));
      }
      if (given < size.least || given > size.most) {
        return absl::InvalidArgumentError(absl::StrFormat(
            "the size %s is %d in %s, outside the range %d:%d that the model was compiled for; "
            "compile it with a wider range",
            size.name, given, Describe(argument), size.least, size.most));
      }
      values[i] = given;
    }
  }
  return absl::OkStatus();
}

void Signature::FixSizes(std::span<const int64_t> values) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (const auto [argument, dimension] : sizes[i].places) {
      arguments[argument].spec.shape[dimension] =
          values[i] == kUnknownSize ? sizes[i].most : values[i];
    }
  }
  sizes.clear();
}

absl::Status Signature::CheckCount(std::span<const int> wanted, size_t given) const {
  if (given == wanted.size()) return absl::OkStatus();
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names;
  for (const int argument : wanted.first(std::min(kMostNamed, wanted.size()))) {
    names.push_back(Describe(argument));
  }
  if (wanted.size() > kMostNamed) names.emplace_back("...");
  return absl::InvalidArgumentError(absl::StrFormat(
      "expected %d arguments [%s], but got %d", wanted.size(), absl::StrJoin(names, ", "), given));
}

absl::Status Signature::CheckResultCount(size_t given) const {
  if (given == results.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the model has %d results, but got buffers for %d", results.size(), given));
}

}  // namespace gemmsmith
