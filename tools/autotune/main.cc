// autotune-tool: reads autotuning logs and results, and measures devices.

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/flags.h"
#include "tools/autotune/commands.h"
#include "tools/console.h"
#include "tools/run.h"

namespace gemmsmith {
namespace {

constexpr int kMost = std::numeric_limits<int>::max();

// Reads `count` sizes joined by 'x'. Their limit keeps any product of three within 63 bits.
FlagReader ReadSizes(size_t count, const char* example,
                     std::function<void(const std::vector<int64_t>&)> take) {
  return [count, example, take = std::move(take)](absl::string_view value) {
    std::vector<int64_t> sizes;
    for (const absl::string_view part : absl::StrSplit(value, 'x')) {
      if (!absl::SimpleAtoi(part, &sizes.emplace_back())) sizes.back() = 0;
    }
    if (sizes.size() != count || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > 1 << 20) {
      return absl::InvalidArgumentError(
          absl::StrCat(count, " sizes from 1 to ", 1 << 20, ", such as ", example));
    }
    take(sizes);
    return absl::OkStatus();
  };
}

void AddPeakSourceFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("--peak=FILE",
            "The device's peak, from 'autotune-tool peak -o FILE'. By default it is measured now, "
            "if the log was made on this device.",
            ReadText(line.peak_file));
  flags.Add("--no-peak", "Leave the peak out.", ReadSwitch(line.no_peak));
}

void AddShapeFlags(FlagSet& flags, CommandLine& line) {
  AddDeviceFlags(flags, line.device, "auto, the default, takes a GPU if there is one.");
  flags.Add("--type=f32|f64|f16|bf16", "The type of the operands (default f32).",
            [&line](absl::string_view value) {
              for (const ElementType type : {proto::F16, proto::BF16, proto::F32, proto::F64}) {
                line.type = type;
                if (value == ElementTypeName(type)) return absl::OkStatus();
              }
              return absl::InvalidArgumentError("f32, f64, f16 or bf16");
            });
  flags.Add("--seconds=SECONDS", "The longest search for one shape (default: no limit).",
            ReadNumber(line.seconds));
  flags.Add("--gemm=MxNxK", "A shape to take instead of the usual ones. May be repeated.",
            ReadSizes(3, "128x3072x768", [&line](const std::vector<int64_t>& sizes) {
              line.gemms.push_back({sizes[0], sizes[1], sizes[2]});
            }));
}

void AddShowFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("--problem=N", "Show only this problem.", ReadInteger(line.problem, 1, kMost));
  flags.Add("--all", "List every candidate.", ReadSwitch(line.all));
  AddPeakSourceFlags(flags, line);
}

void AddReportFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("-o FILE", "Write the page there instead of to standard output.",
            ReadText(line.output));
  AddPeakSourceFlags(flags, line);
}

void AddReplayFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("--problem=N", "As 'show' numbers it. Not needed if the log has one problem.",
            ReadInteger(line.problem, 1, kMost));
  flags.Add("--candidate=NUMBER", "From the first column of 'show' (default: the selected one).",
            ReadInteger(line.candidate, 1, kMost));
  flags.Add("--autotune-level=1..4", "The data and checks, as in opt-tool (default 4).",
            ReadInteger(line.level, 1, kHighestAutotuneLevel));
  AddDeviceFlags(flags, line.device, "auto, the default, takes the log's kind and thread count.");
}

void AddMergeFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("-o FILE", "The merged results: text for .textproto and .pbtxt, and otherwise binary.",
            ReadText(line.output));
}

void AddPeakFlags(FlagSet& flags, CommandLine& line) {
  flags.Add("-o FILE", "Also write the peak of every type, for --peak.", ReadText(line.output));
  flags.Add("--no-sweep", "Measure the peak only.", ReadSwitch(line.no_sweep));
  AddShapeFlags(flags, line);
  flags.Add("--convolution=SxIxOxW",
            "The same for a convolution: its output's side, its input and output channels, and "
            "its window's side.",
            ReadSizes(4, "56x64x64x3", [&line](const std::vector<int64_t>& sizes) {
              line.convolutions.push_back(ConvolutionShape(sizes[0], sizes[1], sizes[2], sizes[3]));
            }));
}

struct Command {
  absl::string_view name;
  absl::string_view operands;
  absl::string_view summary;
  int fewest_files;
  int most_files;
  void (*add_flags)(FlagSet&, CommandLine&);
  absl::Status (*run)(const CommandLine&, Console&);
};

constexpr std::array<Command, 8> kCommands = {{
    {"show", " LOG", "Rank each problem's candidates, and say why each loser lost.", 1, 1,
     AddShowFlags, Show},
    {"diff", " LOG LOG", "Compare the choices, times and failures in two logs.", 2, 2, nullptr,
     Diff},
    {"replay", " LOG", "Check and time one candidate again, by itself. Exits with 1 if it fails.",
     1, 1, AddReplayFlags, Replay},
    {"merge", " -o FILE RESULTS...", "Join files from --dump-autotune-results, such as shards'.", 1,
     kMost, AddMergeFlags, Merge},
    {"report", " LOG", "Write one HTML page with a roofline plot and a chart for each problem.", 1,
     1, AddReportFlags, Report},
    {"peak", "", "Measure compute and bandwidth, and sweep GEMMs and convolutions against them.", 0,
     0, AddPeakFlags, Peak},
    {"quality", "", "Compare the picks for 20 transformer GEMMs with an exhaustive search.", 0, 0,
     AddShapeFlags, Quality},
    {"devices", "", "List what --device can name here, with the limits of OpenCL's devices.", 0, 0,
     nullptr, Devices},
}};

std::string Help() {
  FlagSet flags(R"(usage: autotune-tool COMMAND [FLAG...] [FILE...]

Reads the logs of 'opt-tool --autotune-log=FILE', and measures devices.
'autotune-tool COMMAND --help' lists a command's flags.
)");
  flags.Heading("Commands");
  for (const Command& command : kCommands) {
    flags.Describe(absl::StrCat(command.name, command.operands), command.summary);
  }
  DescribeExitStatus(flags);
  return flags.help();
}

int RunCommand(const Command& command, std::span<const std::string> words, Console& console) {
  const std::string usage = absl::StrCat("autotune-tool ", command.name, command.operands);
  CommandLine line;
  FlagSet flags(absl::StrCat("usage: ", usage, "\n\n", command.summary, "\n"));
  if (command.add_flags != nullptr) {
    flags.Heading("Flags");
    command.add_flags(flags, line);
  }
  if (AsksForHelp(words)) return console.Finish(Print(flags.help()));

  absl::StatusOr<std::vector<std::string>> files = flags.Parse(words);
  if (!files.ok()) return console.BadUsage(files.status());
  line.files = *std::move(files);
  const int64_t count = std::ssize(line.files);
  if (count < command.fewest_files || count > command.most_files) {
    return console.BadUsage(absl::InvalidArgumentError(
        absl::StrCat("the usage is '", usage, "', and it was given ", Count(count, "file"))));
  }
  if (command.run == Merge && line.output.empty()) {
    return console.BadUsage(absl::InvalidArgumentError("merge needs -o FILE"));
  }
  FileUses uses;
  const bool merges = command.run == Merge;
  for (const std::string& file : line.files) uses.Reads(merges ? "results" : "log", file);
  uses.Reads("peak", line.peak_file);
  uses.Writes(merges ? "results" : std::string(command.name), line.output);
  if (const absl::Status status = uses.Check(); !status.ok()) return console.BadUsage(status);
  return console.Finish(command.run(line, console));
}

int Main(std::span<const std::string> words, Console& console) {
  const std::string name = words.empty() ? "" : words.front();
  const auto command = std::ranges::find(kCommands, absl::string_view(name), &Command::name);
  if (command != kCommands.end()) return RunCommand(*command, words.subspan(1), console);
  if (AsksForHelp(words)) return console.Finish(Print(Help()));
  return console.BadUsage(absl::InvalidArgumentError(absl::StrCat(
      name.empty() ? "a command is needed" : absl::StrCat("'", name, "' is no command"),
      "; the commands are show, diff, replay, merge, report, peak, quality and devices")));
}

}  // namespace
}  // namespace gemmsmith

int main(int argc, char** argv) {
  return gemmsmith::ToolMain("autotune-tool", argc, argv, gemmsmith::Main);
}
