#include "base/flags.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gemmsmith {
namespace {

constexpr size_t kHelpColumn = 32;
constexpr size_t kHelpWidth = 100;

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

}  // namespace

FlagReader ReadSwitch(bool& to) {
  return [&to](absl::string_view value) {
    return absl::SimpleAtob(value, &to) ? absl::OkStatus()
                                        : absl::InvalidArgumentError("true or false");
  };
}

FlagReader ReadText(std::string& to) {
  return [&to](absl::string_view value) {
    to = std::string(value);
    return absl::OkStatus();
  };
}

FlagReader ReadEachText(std::vector<std::string>& to) {
  return [&to](absl::string_view value) {
    to.emplace_back(value);
    return absl::OkStatus();
  };
}

FlagReader ReadInteger(int& to, int lowest, int highest) {
  return [&to, lowest, highest](absl::string_view value) {
    if (absl::SimpleAtoi(value, &to) && to >= lowest && to <= highest) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a whole number from ", lowest, " to ", highest));
  };
}

FlagReader ReadNumber(double& to) {
  return [&to](absl::string_view value) {
    if (absl::SimpleAtod(value, &to) && to >= 0) return absl::OkStatus();
    return absl::InvalidArgumentError("a number that is not negative");
  };
}

FlagReader ReadBytes(int64_t& to) {
  return [&to](absl::string_view value) {
    if (!absl::ConsumeSuffix(&value, "iB")) absl::ConsumeSuffix(&value, "B");
    const size_t prefix = value.empty()
                              ? absl::string_view::npos
                              : absl::string_view("KMGT").find(absl::ascii_toupper(value.back()));
    const int shift = prefix == absl::string_view::npos ? 0 : 10 * (static_cast<int>(prefix) + 1);
    if (shift > 0) value.remove_suffix(1);
    double count = 0;
    if (!ReadNumber(count)(value).ok() || std::ldexp(count, shift) >= 0x1p63) {
      return absl::InvalidArgumentError("a size such as 1048576, 512M or 4G");
    }
    to = static_cast<int64_t>(std::ldexp(count, shift));
    return absl::OkStatus();
  };
}

FlagReader ReadList(std::vector<std::string>& to) {
  return [&to](absl::string_view value) {
    for (const absl::string_view item : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      to.emplace_back(absl::StripAsciiWhitespace(item));
    }
    return absl::OkStatus();
  };
}

void FlagSet::Heading(absl::string_view title) { absl::StrAppend(&help_, "\n", title, ":\n"); }

void FlagSet::Describe(absl::string_view subject, absl::string_view help) {
  std::string line = absl::StrCat("  ", subject, " ");
  const auto end_line = [&] {
    absl::StrAppend(&help_, absl::StripTrailingAsciiWhitespace(line), "\n");
    line.assign(kHelpColumn - 1, ' ');
  };
  if (line.size() >= kHelpColumn) end_line();
  line.resize(kHelpColumn - 1, ' ');
  for (const absl::string_view word : absl::StrSplit(help, ' ')) {
    if (line.size() + 1 + word.size() > kHelpWidth) end_line();
    absl::StrAppend(&line, " ", word);
  }
  end_line();
}

void FlagSet::Add(absl::string_view spelling, absl::string_view help, FlagReader read) {
  const size_t end = spelling.find_first_of("=[ ");
  Value value = Value::kNone;
  if (end != absl::string_view::npos) {
    value = spelling[end] == '[' ? Value::kOptional : Value::kRequired;
  }
  flags_.push_back(
      {std::string(spelling.substr(0, end)), std::string(spelling), value, std::move(read)});
  Describe(spelling, help);
}

absl::StatusOr<const FlagSet::Flag*> FlagSet::Find(absl::string_view name) const {
  constexpr size_t kLargestSlip = 2;
  const auto distance = [&](const Flag& flag) { return EditDistance(flag.name, name); };
  const auto nearest = std::ranges::min_element(flags_, {}, distance);
  if (nearest != flags_.end() && nearest->name == name) return &*nearest;
  std::string message = absl::StrCat("unknown flag '", name, "'");
  if (nearest != flags_.end() && distance(*nearest) <= std::min(kLargestSlip, name.size() / 3)) {
    absl::StrAppend(&message, "; did you mean ", nearest->name, "?");
  }
  return absl::InvalidArgumentError(message);
}

absl::Status FlagSet::ParseFlag(std::span<const std::string> words, size_t& position) const {
  const absl::string_view word = words[position];
  const size_t equals = word.find('=');
  const bool attached = equals != absl::string_view::npos;
  const absl::StatusOr<const Flag*> found = Find(word.substr(0, equals));
  if (!found.ok()) return found.status();
  const Flag* flag = *found;
  absl::string_view value = attached ? word.substr(equals + 1) : "";
  if (attached && flag->value == Value::kNone) {
    return absl::InvalidArgumentError(absl::StrCat(flag->name, " takes no value"));
  }
  if (!attached && flag->value == Value::kRequired && position + 1 < words.size() &&
      !absl::StartsWith(words[position + 1], "--")) {
    value = words[++position];
  }
  if (value.empty() && (attached || flag->value == Value::kRequired)) {
    return absl::InvalidArgumentError(
        absl::StrCat(flag->name, " needs a value, as in ", flag->spelling));
  }
  const absl::Status status = flag->read(flag->value == Value::kNone ? "true" : value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s takes %s, not '%s'", flag->name, status.message(), value));
}

absl::StatusOr<std::vector<std::string>> FlagSet::Parse(std::span<const std::string> words) const {
  std::vector<std::string> others;
  bool flags_ended = false;
  for (size_t i = 0; i < words.size(); ++i) {
    if (flags_ended || words[i].size() < 2 || words[i].front() != '-') {
      others.push_back(words[i]);
    } else if (words[i] == "--") {
      flags_ended = true;
    } else if (const absl::Status status = ParseFlag(words, i); !status.ok()) {
      return status;
    }
  }
  return others;
}

absl::Status FlagSet::Set(absl::string_view name, absl::string_view value) const {
  const absl::StatusOr<const Flag*> flag = Find("--" + absl::StrReplaceAll(name, {{"_", "-"}}));
  if (!flag.ok()) {
    std::string known;
    for (const Flag& other : flags_) absl::StrAppend(&known, ", ", other.name.substr(2));
    return absl::InvalidArgumentError(
        absl::StrFormat("there is no option '%s'; the options are%s", name, known.substr(1)));
  }
  const absl::Status status = (*flag)->read(value);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrFormat("the option %s is '%s', but takes %s", name, value, status.message()));
}

void DescribeExitStatus(FlagSet& flags) {
  flags.Heading("Exit status");
  flags.Describe("0", "Success.");
  flags.Describe("1", "An error, with its place and cause. Existing output files are unchanged.");
  flags.Describe("2", "Bad usage.");
}

bool AsksForHelp(std::span<const std::string> words) {
  return std::any_of(words.begin(), std::ranges::find(words, "--"),
                     [](const std::string& word) { return word == "-h" || word == "--help"; });
}

}  // namespace gemmsmith
