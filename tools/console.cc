#include "tools/console.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/file.h"

namespace gemmsmith {
namespace {

constexpr absl::string_view kClearLine = "\r\x1b[K";

bool CanRedraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || absl::string_view(kind) != "dumb");
}

size_t TerminalWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Whether the first line reads "file:line:col: severity: ...".
bool HasPlace(absl::string_view message, absl::string_view severity) {
  const size_t at = message.substr(0, message.find('\n')).find(absl::StrCat(": ", severity));
  return at != absl::string_view::npos && at > 0 && absl::ascii_isdigit(message[at - 1]);
}

pthread_t main_thread;

// Only the main thread writes files, so it is the one to stop and delete them.
void DiscardFilesAndDie(int signal) {
  if (pthread_self() != main_thread) {
    pthread_kill(main_thread, signal);
    return;
  }
  PendingFile::DiscardAll();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

Console::Console(std::string tool) : tool_(std::move(tool)), terminal_(CanRedraw()) {}

void Console::Line(absl::string_view text) {
  Progress("");
  absl::FPrintF(stderr, "%s\n", text);
}

void Console::Report(absl::string_view severity, absl::string_view message) {
  Line(HasPlace(message, severity) ? message : absl::StrCat(tool_, ": ", severity, message));
}

void Console::Note(absl::string_view message) { Line(absl::StrCat(tool_, ": ", message)); }

void Console::Warn(absl::string_view message) { Report("warning: ", message); }

void Console::Progress(absl::string_view text) {
  if (!terminal_ || (text.empty() && !showing_progress_)) return;
  // A line that wrapped could not be cleared.
  absl::FPrintF(stderr, "%s%s", kClearLine, text.substr(0, TerminalWidth() - 1));
  showing_progress_ = !text.empty();
}

int Console::Finish(const absl::Status& status) {
  Progress("");
  if (status.ok()) return 0;
  Report("error: ", status.message());
  return 1;
}

int Console::BadUsage(const absl::Status& status) {
  Report("error: ", status.message());
  Line(absl::StrCat("Run '", tool_, " --help' for the usage."));
  return 2;
}

int ToolMain(std::string tool, int argc, char** argv,
             int (*run)(std::span<const std::string> words, Console& console)) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  main_thread = pthread_self();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(signal, DiscardFilesAndDie) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  Console console(std::move(tool));
  try {
    return run(std::vector<std::string>(argv + 1, argv + argc), console);
  } catch (const std::bad_alloc&) {
    return console.Finish(absl::ResourceExhaustedError("out of memory"));
  }
}

absl::Status Print(absl::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("cannot write to standard output: ", std::generic_category().message(errno)));
}

std::string FormatSeconds(double seconds) {
  if (seconds < 999.5e-6) return absl::StrFormat("%.3g us", seconds * 1e6);
  if (seconds < 999.5e-3) return absl::StrFormat("%.3g ms", seconds * 1e3);
  return absl::StrFormat("%.*f s", seconds < 10 ? 2 : 1, seconds);
}

std::string Count(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace gemmsmith
