// What a tool says on standard error, and the status that it exits with.

#ifndef GEMMSMITH_TOOLS_CONSOLE_H_
#define GEMMSMITH_TOOLS_CONSOLE_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gemmsmith {

class Console {
 public:
  explicit Console(std::string tool);

  // Prints a line as it is.
  void Line(absl::string_view text);

  // These put the tool's name first, unless the message starts with its own place and severity.
  void Note(absl::string_view message);
  void Warn(absl::string_view message);

  // Shows `text` on a terminal until anything else is said. Empty text clears it.
  void Progress(absl::string_view text);

  // Both report any error, and return the exit status: 0 or 1, and 2.
  int Finish(const absl::Status& status);
  int BadUsage(const absl::Status& status);

 private:
  void Report(absl::string_view severity, absl::string_view message);

  std::string tool_;
  bool terminal_;
  bool showing_progress_ = false;
};

// A tool's main function. A closed pipe and a lack of memory end in a message, not in a signal.
// Ctrl-C ends it at once, and leaves no half-written file.
int ToolMain(std::string tool, int argc, char** argv,
             int (*run)(std::span<const std::string> words, Console& console));

// Writes to standard output, and fails if that is full or closed.
absl::Status Print(absl::string_view text);

// Three significant digits and a unit, such as "12.3 ms".
std::string FormatSeconds(double seconds);

// "1 gemm", "2 gemms".
std::string Count(int64_t count, absl::string_view noun);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_CONSOLE_H_
