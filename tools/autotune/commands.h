// The commands of autotune-tool. Each prints its own output.

#ifndef GEMMSMITH_TOOLS_AUTOTUNE_COMMANDS_H_
#define GEMMSMITH_TOOLS_AUTOTUNE_COMMANDS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/problem_info.h"
#include "passes/autotune/options.h"
#include "runtime/device_options.h"
#include "tools/autotune/peak.h"
#include "tools/console.h"

namespace gemmsmith {

struct NamedShape {
  std::string name;
  GemmShape shape;
};

// The flags of all commands. main.cc says which command takes which.
struct CommandLine {
  std::vector<std::string> files;
  std::string output;

  int problem = 0;    // Counted from 1. 0 is all of them.
  int candidate = 0;  // An algorithm's number. 0 is the selected one.
  bool all = false;
  std::string peak_file;
  bool no_peak = false;

  DeviceOptions device;
  int level = kHighestAutotuneLevel;
  ElementType type = proto::F32;
  std::vector<GemmShape> gemms;
  std::vector<NamedShape> convolutions;
  bool no_sweep = false;
  double seconds = 0;  // For each shape. 0 is no limit.
};

absl::Status Show(const CommandLine& line, Console& console);
absl::Status Diff(const CommandLine& line, Console& console);
absl::Status Report(const CommandLine& line, Console& console);
absl::Status Replay(const CommandLine& line, Console& console);
absl::Status Merge(const CommandLine& line, Console& console);
absl::Status Peak(const CommandLine& line, Console& console);
absl::Status Quality(const CommandLine& line, Console& console);
absl::Status Devices(const CommandLine& line, Console& console);

// The GEMM that a square convolution becomes. `size` is the side of its output.
NamedShape ConvolutionShape(int64_t size, int64_t inputs, int64_t outputs, int64_t window);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_AUTOTUNE_COMMANDS_H_
