#include "tools/pass_flags.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "compiler/pipeline/pipeline.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Support/Timing.h"

namespace gemmsmith {
namespace {

FlagReader ReadPasses(std::vector<std::string>& to) {
  return [&to](absl::string_view value) {
    GS_RETURN_IF_ERROR(ReadList(to)(value));
    const std::vector<std::string> known = PassNames(/*only_optional=*/false);
    for (const std::string& name : to) {
      if (std::ranges::count(known, name) == 0) {
        return absl::InvalidArgumentError(absl::StrCat("some of ", absl::StrJoin(known, ", ")));
      }
    }
    return absl::OkStatus();
  };
}

// Null if it would choose no pass.
std::function<bool(mlir::Pass*, mlir::Operation*)> Choose(bool all,
                                                          const std::vector<std::string>& names) {
  if (!all && names.empty()) return nullptr;
  return [all, names](mlir::Pass* pass, mlir::Operation*) {
    return all || std::ranges::count(names, pass->getArgument().str()) > 0;
  };
}

}  // namespace

void PassFlags::AddTo(FlagSet& flags) {
  flags.Heading("MLIR's usual flags");
  flags.Add("--mlir-print-ir-before=A,B", "Print the graph before these passes.",
            ReadPasses(print_before_));
  flags.Add("--mlir-print-ir-after=A,B", "Print it after these.", ReadPasses(print_after_));
  flags.Add("--mlir-print-ir-before-all", "Before every pass.", ReadSwitch(print_before_all_));
  flags.Add("--mlir-print-ir-after-all", "After every pass.", ReadSwitch(print_after_all_));
  flags.Add("--mlir-print-ir-after-change", "Only after a pass that changed it.",
            ReadSwitch(print_after_change_));
  flags.Add("--mlir-print-ir-after-failure", "Only after a pass that failed.",
            ReadSwitch(print_after_failure_));
  flags.Add("--mlir-print-ir-module-scope", "Always print the whole module.",
            ReadSwitch(print_module_scope_));
  flags.Add("--mlir-print-ir-tree-dir=DIR", "Print to files in DIR, not to standard error.",
            ReadText(print_folder_));
  for (const auto& [name, help] : {std::pair{"--mlir-print-op-generic", "Print generic syntax."},
                                   std::pair{"--mlir-print-debuginfo", "Print locations."}}) {
    flags.Add(name, help, [this, name](absl::string_view) {
      printer_words_.emplace_back(name);
      return absl::OkStatus();
    });
  }
  flags.Add("--mlir-elide-elementsattrs-if-larger=N",
            "Leave out constants of over N elements. Such output cannot be run.",
            [this](absl::string_view value) {
              int most = 0;
              GS_RETURN_IF_ERROR(ReadInteger(most, 0, std::numeric_limits<int>::max())(value));
              printer_words_.push_back(absl::StrCat("--mlir-elide-elementsattrs-if-larger=", most));
              return absl::OkStatus();
            });
  flags.Add("--mlir-timing", "Print the time that each pass took.", ReadSwitch(timing_));
  flags.Add("--mlir-timing-display=list|tree", "The slowest first, or in order (the default).",
            [this](absl::string_view value) {
              timing_as_list_ = value == "list";
              return timing_as_list_ || value == "tree"
                         ? absl::OkStatus()
                         : absl::InvalidArgumentError("list or tree");
            });
}

absl::Status PassFlags::Apply(CompileOptions& options) const {
  if (options.stop_early && options.passes.empty()) {
    return absl::InvalidArgumentError("--stop-early needs --passes, to say where to stop");
  }
  PipelineOptions pipeline;
  pipeline.passes = options.passes;
  pipeline.disabled_passes = options.disabled_passes;
  pipeline.stop_early = options.stop_early;
  GS_RETURN_IF_ERROR(CheckPassNames(pipeline));

  if (!printer_words_.empty()) {
    mlir::registerAsmPrinterCLOptions();
    std::vector<const char*> words = {"opt-tool"};
    for (const std::string& word : printer_words_) words.push_back(word.c_str());
    std::string error;
    llvm::raw_string_ostream stream(error);
    if (!llvm::cl::ParseCommandLineOptions(static_cast<int>(words.size()), words.data(), "",
                                           &stream)) {
      return absl::InvalidArgumentError(error);
    }
  }
  options.printed_passes = print_before_;
  options.printed_passes.insert(options.printed_passes.end(), print_after_.begin(),
                                print_after_.end());
  options.configure_pass_manager = [flags = *this](mlir::PassManager& manager) {
    flags.Configure(manager);
  };
  return absl::OkStatus();
}

void PassFlags::Configure(mlir::PassManager& manager) const {
  const bool after_any = print_after_.empty() && (print_after_change_ || print_after_failure_);
  auto before = Choose(print_before_all_, print_before_);
  auto after = Choose(print_after_all_ || after_any, print_after_);
  const bool on_change = print_after_change_ && !print_after_failure_;
  if ((before || after) && print_folder_.empty()) {
    manager.enableIRPrinting(std::move(before), std::move(after), print_module_scope_, on_change,
                             print_after_failure_);
  } else if (before || after) {
    manager.enableIRPrintingToFileTree(std::move(before), std::move(after), print_module_scope_,
                                       on_change, print_after_failure_, print_folder_);
  }
  if (timing_) {
    auto timer = std::make_unique<mlir::DefaultTimingManager>();
    timer->setEnabled(true);
    using Display = mlir::DefaultTimingManager::DisplayMode;
    timer->setDisplayMode(timing_as_list_ ? Display::List : Display::Tree);
    manager.enableTiming(std::move(timer));
  }
}

}  // namespace gemmsmith
