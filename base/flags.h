// A table of named options, with their help. The tools fill it from a command line, and the APIs
// by name, so an option is read in the same way wherever it is given.

#ifndef GEMMSMITH_BASE_FLAGS_H_
#define GEMMSMITH_BASE_FLAGS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

// Takes a flag's value, which is empty if an optional one is absent. An error's message says what
// was expected, such as "a number from 0 to 4".
using FlagReader = std::function<absl::Status(absl::string_view value)>;

FlagReader ReadSwitch(bool& to);  // A command line gives it "true".
FlagReader ReadText(std::string& to);
FlagReader ReadEachText(std::vector<std::string>& to);  // One for each time that the flag is given.
FlagReader ReadInteger(int& to, int lowest, int highest);
FlagReader ReadNumber(double& to);  // Not negative.
FlagReader ReadBytes(int64_t& to);  // "1048576", "512M" or "4GiB".
// Adds comma-separated items, so the flag may be repeated.
FlagReader ReadList(std::vector<std::string>& to);

class FlagSet {
 public:
  // `introduction` starts the help, with the usage line.
  explicit FlagSet(std::string introduction = "") : help_(std::move(introduction)) {}

  // Starts a section of the help.
  void Heading(absl::string_view title);
  // Adds a row to the help, and no flag.
  void Describe(absl::string_view subject, absl::string_view help);

  // `spelling` is "--run", "--threads=N", "--profile[=FILE]" or "-o FILE". A required value may
  // also be the next word.
  void Add(absl::string_view spelling, absl::string_view help, FlagReader read);

  // Returns the words that are not flags, which include "-" and all after "--".
  absl::StatusOr<std::vector<std::string>> Parse(std::span<const std::string> words) const;

  // Gives a value to the flag "--name". Underscores in `name` stand for hyphens.
  absl::Status Set(absl::string_view name, absl::string_view value) const;

  const std::string& help() const { return help_; }

 private:
  enum class Value : uint8_t { kNone, kOptional, kRequired };
  struct Flag {
    std::string name;
    std::string spelling;
    Value value;
    FlagReader read;
  };

  absl::StatusOr<const Flag*> Find(absl::string_view name) const;
  absl::Status ParseFlag(std::span<const std::string> words, size_t& position) const;

  std::string help_;
  std::vector<Flag> flags_;
};

// Ends the help with what each exit status means.
void DescribeExitStatus(FlagSet& flags);

// Whether -h or --help is among the flags.
bool AsksForHelp(std::span<const std::string> words);

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_FLAGS_H_
