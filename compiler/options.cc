#include "compiler/options.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/pipeline/pipeline.h"

namespace gemmsmith {
namespace {

FlagReader ReadArguments(std::string& to) {
  return [&to](absl::string_view value) {
    absl::StrAppend(&to, to.empty() ? "" : ",", value);
    return absl::OkStatus();
  };
}

FlagReader ReadShard(AutotuneOptions& to) {
  return [&to](absl::string_view value) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(value, absl::MaxSplits('/', 1));
    if (absl::SimpleAtoi(parts.first, &to.shard_index) &&
        absl::SimpleAtoi(parts.second, &to.shard_count) && to.shard_index >= 0 &&
        to.shard_index < to.shard_count) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError("I/N with I from 0 to N - 1, such as 0/4");
  };
}

void AddModelFlags(FlagSet& flags, CompileFlags& to) {
  flags.Heading("The model");
  flags.Add("--weights=FILE.safetensors",
            "The arguments found in FILE are weights: they are merged and packed once, not on "
            "every call. Keys are arg0, arg1, ... or the arguments' names. May be repeated.",
            ReadEachText(to.weights_files));
  flags.Add("--weight-args=ARGS",
            "The same, with no data. ARGS is names and ranges, such as arg0-arg199,lm_head.",
            ReadArguments(to.compile.weights));
  flags.Add("--context=ARGS", "These arguments change once per request, as encoder states do.",
            ReadArguments(to.compile.context));
  flags.Add(
      "--shape=ARG=2,s,48",
      "The sizes of an argument that has ? in its type, unless a file gives them. Equal names "
      "are equal sizes. May be repeated.",
      ReadEachText(to.compile.shapes));
  flags.Add("--range=s=1:512",
            "Serve every value of the size that --shape names s, from 1 to 512, with one "
            "executable. May be repeated.",
            ReadEachText(to.compile.ranges));
  flags.Add("--shape-near=ARG=2,77,48",
            "Serve these sizes, and all that share their bounds. May be repeated.",
            ReadEachText(to.compile.near_shapes));
  flags.Add("--bounds=s=128,512",
            "Pad the size s to these, in place of the usual bounds. Each is a compile. May be "
            "repeated.",
            ReadEachText(to.compile.bounds));
  flags.Add("--quantize=int8|int4",
            "Quantise the declared weights of GEMMs and lookups, and on x86 their activations. "
            "--verify says what that costs.",
            [&to](absl::string_view value) {
              to.compile.quantize.bits = value == "int8" ? 8 : value == "int4" ? 4 : 0;
              return to.compile.quantize.bits != 0 ? absl::OkStatus()
                                                   : absl::InvalidArgumentError("int8 or int4");
            });
  flags.Add("--quantize-except=NAMES",
            "Leave these weights as they are, such as arg3,layers.0,*.down_proj.",
            ReadList(to.compile.quantize.exempt));
  flags.Add("--entry=NAME",
            "The function to compile (default main, or the only public one). opt-tool takes a "
            "list, to save several in one executable.",
            ReadText(to.compile.entry));

  flags.Heading("The device");
  AddDeviceFlags(flags, to.compile.device, "auto, the default, takes a GPU if one can be used.");
  flags.Add("--target=sm_NN", "Compile for a GPU that is absent, such as sm_90.",
            ReadText(to.compile.target));
  flags.Add("--cpu=NAME",
            "Compile for another CPU, such as x86-64-v3, icelake-server, znver4 or neoverse-n1. "
            "Give its cores with --threads.",
            ReadText(to.compile.cpu));
}

void AddAutotuneFlags(FlagSet& flags, AutotuneOptions& to) {
  flags.Heading("Autotuning");
  flags.Add("--autotune-level=0..4",
            "Each level adds to the one before (default 4; 5 means 4). Given for annotated input, "
            "it tunes the choices that were made at a lower level.",
            [&to](absl::string_view value) {
              const bool valid =
                  ReadInteger(to.level.emplace(), 0, kHighestAutotuneLevel + 1)(value).ok();
              return valid ? absl::OkStatus() : absl::InvalidArgumentError("0 to 4");
            });
  flags.Describe("    0", "No timing: a recorded or cached choice, or else a heuristic.");
  flags.Describe("    1", "Time the candidates.");
  flags.Describe("    2", "Fill their inputs with random data.");
  flags.Describe("    3", "Reset the output before each one.");
  flags.Describe(
      "    4",
      "Check every element of each one's result, its inputs, and redzones around its buffers.");
  flags.Add("--autotune-log=FILE",
            "Write every candidate's time or failure, for autotune-tool. Here and below, "
            ".textproto and .pbtxt files are text, and others binary.",
            ReadText(to.log_file));
  flags.Add("--autotune-cache=DIR",
            "Reuse and keep choices in DIR, which processes may share (default "
            "$GEMMSMITH_CACHE_DIR, or no cache).",
            ReadText(to.cache_dir));
  flags.Add("--autotune-base-cache=DIR",
            "Also take choices from the cache in DIR, which is never written (default "
            "$GEMMSMITH_BASE_CACHE_DIR, or none).",
            ReadText(to.base_cache_dir));
  flags.Add("--dump-autotune-results=FILE", "Write the choices as one file.",
            ReadText(to.dump_results_file));
  flags.Add("--load-autotune-results=FILE", "Take choices from such a file.",
            ReadText(to.load_results_file));
  flags.Add("--require-complete-autotune-results", "Fail rather than tune what has no result yet.",
            ReadSwitch(to.require_complete_results));
  flags.Add("--deterministic", "Time nothing, and give the same bits on every run.",
            ReadSwitch(to.deterministic));
  flags.Add("--autotune-budget=SECONDS", "Tune for at most this long, the costliest ops first.",
            ReadNumber(to.budget_seconds));
  flags.Add("--autotune-memory-budget=SIZE", "The memory that a race may hold (default 4G).",
            ReadBytes(to.memory_budget_bytes));
  flags.Add("--autotune-exhaustive", "Time the whole search space. It takes minutes.",
            ReadSwitch(to.exhaustive));
  flags.Add("--autotune-shard=I/N",
            "Tune only share I of N, counted from 0. 'autotune-tool merge' joins the results.",
            ReadShard(to));
  flags.Add("--crash-on-verification-failure",
            "Fail, after writing the log, if a candidate fails its check.",
            ReadSwitch(to.crash_on_verification_failure));
}

void AddPassFlags(FlagSet& flags, CompileFlags& to) {
  flags.Heading("Passes");
  flags.Add("--passes=A,B",
            absl::StrCat("Run only these of the optional passes: ",
                         absl::StrJoin(PassNames(/*only_optional=*/true), ", "), "."),
            ReadList(to.compile.passes));
  flags.Add("--disable-passes=A,B", "Run all but these. The results stay right.",
            ReadList(to.compile.disabled_passes));
  flags.Add("--stop-early",
            absl::StrCat("Print the graph as the last of --passes leaves it. The passes are ",
                         absl::StrJoin(PassNames(/*only_optional=*/false), ", "), "."),
            ReadSwitch(to.compile.stop_early));
  flags.Add("--fast-math", "Allow TF32, and tanh-GELU in place of erf-GELU.",
            ReadSwitch(to.compile.fast_math));
  flags.Add("--tf32", "Let a GPU round the factors of f32 products to TF32.",
            ReadSwitch(to.compile.tf32));
  flags.Add("--explain", "Say what each rewrite did, and why it held back, by source line.",
            ReadSwitch(to.explain));
}

}  // namespace

void AddCompileFlags(FlagSet& flags, CompileFlags& to) {
  AddModelFlags(flags, to);
  AddAutotuneFlags(flags, to.compile.autotune);
  AddPassFlags(flags, to);
}

}  // namespace gemmsmith
