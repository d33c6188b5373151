#include "tools/pass_flags.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "compiler/pipeline/pipeline.h"
#include "llvm/Support/CommandLine.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassRegistry.h"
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

absl::Status CheckCount(absl::string_view value) {
  int count = 0;
  return ReadInteger(count, 0, std::numeric_limits<int>::max())(value);
}

absl::Status CheckDisplay(absl::string_view value) {
  return value == "list" || value == "tree" ? absl::OkStatus()
                                            : absl::InvalidArgumentError("list or tree");
}

}  // namespace

void PassFlags::AddTo(FlagSet& flags) {
  const auto add = [&](absl::string_view spelling, const char* help, FlagReader check = nullptr) {
    flags.Add(spelling, help, [this, spelling, check](absl::string_view value) {
      words_.push_back(absl::StrCat(spelling.substr(0, spelling.find('=')), "=", value));
      return check ? check(value) : absl::OkStatus();
    });
  };
  flags.Heading("MLIR's usual flags");
  add("--mlir-print-ir-before=A,B", "Print the graph before these passes.",
      ReadPasses(printed_passes_));
  add("--mlir-print-ir-after=A,B", "Print it after these.", ReadPasses(printed_passes_));
  add("--mlir-print-ir-before-all", "Before every pass.");
  add("--mlir-print-ir-after-all", "After every pass.");
  add("--mlir-print-ir-after-change", "Only after a pass that changed it.");
  add("--mlir-print-ir-after-failure", "Only after a pass that failed.");
  add("--mlir-print-ir-module-scope", "Always print the whole module.");
  add("--mlir-print-ir-tree-dir=DIR", "Print to files in DIR, not to standard error.");
  add("--mlir-print-op-generic", "Print generic syntax.");
  add("--mlir-print-debuginfo", "Print locations.");
  add("--mlir-elide-elementsattrs-if-larger=N",
      "Leave out constants of over N elements. Such output cannot be run.", CheckCount);
  add("--mlir-timing", "Print the time that each pass took.");
  add("--mlir-timing-display=list|tree", "The slowest first, or in order (the default).",
      CheckDisplay);
}

absl::Status PassFlags::Apply(CompileOptions& options) const {
  if (options.stop_early && options.passes.empty()) {
    return absl::InvalidArgumentError("--stop-early needs --passes, to say where to stop");
  }
  GS_RETURN_IF_ERROR(
      CheckPassNames({.passes = options.passes, .disabled_passes = options.disabled_passes}));

  if (words_.empty()) return absl::OkStatus();

  // MLIR knows a pass by its name only if the registry has it.
  for (const std::string& name : PassNames(/*only_optional=*/false)) {
    mlir::registerPass([name] { return CreateFunctionPass(name, nullptr); });
  }
  mlir::registerAsmPrinterCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
  std::vector<const char*> words = {"opt-tool"};
  for (const std::string& word : words_) words.push_back(word.c_str());
  const auto has = [&](const char* flag) {
    return llvm::any_of(words_, [&](llvm::StringRef word) { return word.starts_with(flag); });
  };
  if (has("--mlir-print-ir-after-change") && !has("--mlir-print-ir-after=")) {
    words.push_back("--mlir-print-ir-after-all");
  }
  std::string error;
  llvm::raw_string_ostream stream(error);
  if (!llvm::cl::ParseCommandLineOptions(static_cast<int>(words.size()), words.data(), "",
                                         &stream)) {
    return absl::InvalidArgumentError(error);
  }
  options.printed_passes = printed_passes_;
  options.configure_pass_manager = [](mlir::PassManager& manager) {
    // It fails only with threads, and our contexts have none.
    static_cast<void>(mlir::applyPassManagerCLOptions(manager));
    mlir::applyDefaultTimingPassManagerCLOptions(manager);
  };
  return absl::OkStatus();
}

}  // namespace gemmsmith
