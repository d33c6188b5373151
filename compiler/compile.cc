#include "compiler/compile.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "compiler/backends/cpu/cpu_backend.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "compiler/lowering/describe.h"
#include "compiler/lowering/lower.h"
#include "compiler/pipeline/pipeline.h"
#include "compiler/pipeline/statistics.h"
#include "compiler/sizes.h"
#include "ir/entry.h"
#include "ir/evaluator/evaluator.h"
#include "ir/padding.h"
#include "ir/stages.h"
#include "passes/autotune/backend_config.h"
#include "passes/autotune/gemm_algorithm_picker.h"
#include "passes/autotune/rewrite_race.h"
#include "passes/encodings/quantize.h"
#include "runtime/saved/format.h"
#include "runtime/size_rules.h"

namespace gemmsmith {
namespace {

constexpr char kPickerName[] = "gemm-algorithm-picker";

// Sizes beyond this many move with an earlier one, so that a bad model fails within seconds.
constexpr size_t kSizesInCorners = 4;

size_t RankOfSpec(const TensorSpec& spec) { return spec.shape.size(); }

std::vector<std::vector<int64_t>> ShapesOf(const Signature& signature) {
  std::vector<std::vector<int64_t>> shapes;
  for (const Signature::Argument& argument : signature.arguments)
    shapes.push_back(argument.spec.shape);
  return shapes;
}

const char* NameOf(Stage role) {
  if (role == proto::WEIGHT_STAGE) return "a weight";
  return role == proto::CONTEXT_STAGE ? "context" : "given on every call";
}

absl::Status CheckArgument(const Signature& signature, int argument) {
  if (argument >= 0 && argument < std::ssize(signature.arguments)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no arg%d; the model takes %d arguments", argument, signature.arguments.size()));
}

// One line, such as "model.mlir:3:8: remark: ...".
std::string Format(mlir::Diagnostic& diagnostic, absl::string_view severity) {
  auto place = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  if (!place) return diagnostic.str();
  return absl::StrFormat("%s:%d:%d: %s: %s", place.getFilename().str(), place.getLine(),
                         place.getColumn(), severity, diagnostic.str());
}

mlir::LogicalResult Forward(mlir::Diagnostic& diagnostic, const CompileOptions& options) {
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error) return mlir::failure();
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning) {
    if (options.warn) options.warn(Format(diagnostic, "warning"));
  } else if (options.explain) {
    options.explain(Format(diagnostic, "remark"));
  }
  return mlir::success();
}

// An annotated module has been through every pass, and only the picker runs on it again.
absl::Status CheckOptionsForAnnotated(const CompileOptions& options, const std::string& name) {
  const auto names_rewrite = [](const std::vector<std::string>& passes) {
    return std::ranges::count(passes, kPickerName) < std::ssize(passes);
  };
  std::vector<std::string> refused;
  if (names_rewrite(options.passes)) refused.emplace_back("--passes");
  if (names_rewrite(options.disabled_passes)) refused.emplace_back("--disable-passes");
  if (names_rewrite(options.printed_passes))
    refused.emplace_back("--mlir-print-ir-before or -after");
  if (options.fast_math) refused.emplace_back("--fast-math");
  if (options.tf32) refused.emplace_back("--tf32");
  if (options.quantize.bits != 0) refused.emplace_back("--quantize");
  if (!options.ranges.empty()) refused.emplace_back("--range");
  if (options.explain) refused.emplace_back("--explain");
  if (refused.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is annotated, and so is not rewritten again; drop %s, or compile the original model",
      name, absl::StrJoin(refused, " and ")));
}

}  // namespace

FileUses FilesOfCompile(const std::string& path, const CompileOptions& options) {
  FileUses files;
  files.Reads("model", path);
  files.Reads("autotuning results", options.autotune.load_results_file);
  files.Writes("autotuning results", options.autotune.dump_results_file);
  files.Writes("autotuning log", options.autotune.log_file);
  return files;
}

struct Compilation::State {
  explicit State(CompileOptions given)
      : options(std::move(given)),
        context(CreateContext()),
        messages(context.get(),
                 [this](mlir::Diagnostic& diagnostic) { return Forward(diagnostic, options); }) {}

  PipelineOptions Pipeline() const {
    return {.environment = {.fast_math = options.fast_math,
                            .tf32 = options.tf32 || options.fast_math,
                            .explain = bool(options.explain),
                            .quantize = options.quantize},
            .passes = options.passes,
            .disabled_passes = options.disabled_passes,
            .stop_early = options.stop_early,
            .configure = options.configure_pass_manager};
  }

  absl::Status ChooseDevice() {
    if (!options.cpu.empty()) {
      if (!options.target.empty() ||
          (options.device.name != "auto" && options.device.name != "cpu")) {
        return absl::InvalidArgumentError(
            absl::StrFormat("%s is a CPU, but %s is named too; drop one of them", options.cpu,
                            options.target.empty() ? options.device.name : options.target));
      }
      GS_ASSIGN_OR_RETURN(backend, CreateAbsentCpuBackend(options.cpu, options.device.threads));
      return absl::OkStatus();
    }
    if (!options.target.empty()) {
      if (options.device.name == "cpu" || options.device.name.starts_with("opencl")) {
        return absl::InvalidArgumentError(
            absl::StrFormat("the target %s is a GPU, but the device is %s; drop one of them",
                            options.target, options.device.name == "cpu" ? "the CPU" : "OpenCL's"));
      }
      GS_ASSIGN_OR_RETURN(backend, CreateAbsentCudaBackend(options.target));
      return absl::OkStatus();
    }
    backend = options.backend;
    if (backend != nullptr) return absl::OkStatus();
    DeviceOptions wanted = options.device;
    wanted.cache_dir = options.autotune.cache_dir;
    if (annotated && wanted.name == "auto") {
      GS_ASSIGN_OR_RETURN(const proto::TargetDescription recorded, ReadModuleTarget(*module));
      if (recorded.kind() == "cpu" || recorded.kind() == "opencl") wanted.name = recorded.kind();
    }
    GS_ASSIGN_OR_RETURN(backend, OpenBackend(wanted));
    return absl::OkStatus();
  }

  absl::Status ReadSignature() {
    signature = SignatureOf(EntryFunction(*module));
    for (mlir::func::FuncOp function : Functions()) {
      if (!IsPadded(function)) continue;
      GS_ASSIGN_OR_RETURN(const proto::SizeRules rules, SizeRulesOf(function));
      const Signature own = SignatureOf(function);
      if (own.arguments.size() != signature.arguments.size() ||
          !std::ranges::equal(own.results, signature.results, {}, RankOfSpec, RankOfSpec) ||
          !std::ranges::equal(own.arguments, signature.arguments, [](const auto& a, const auto& b) {
            return RankOfSpec(a.spec) == RankOfSpec(b.spec);
          })) {
        return absl::InvalidArgumentError(
            "the functions of a range differ in their signatures; compile the original model "
            "again");
      }
      AddToSignature(rules, own, signature);
    }
    return absl::OkStatus();
  }

  absl::Status DeclareSizes() {
    for (const std::string& shape : options.shapes)
      GS_RETURN_IF_ERROR(sizes.Declare(shape, signature));
    for (const std::string& range : options.ranges)
      GS_RETURN_IF_ERROR(sizes.DeclareRange(range, signature));
    bounds = Bounds(backend->capabilities());
    for (const std::string& list : options.bounds) {
      GS_ASSIGN_OR_RETURN(const std::string name, bounds.Declare(list));
      if (sizes.HasName(name)) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "the bounds '%s' name no size; name it in a shape, as in --shape=arg0=%s,48", list,
          name));
    }
    GS_ASSIGN_OR_RETURN(examples, sizes.DeclareNear(options.near_shapes, bounds, signature));
    return RefineIfSized();
  }

  absl::Status RefineIfSized() {
    if (refined || !signature.sizes.empty() || !CheckSizesKnown(signature).ok())
      return refined.value_or(absl::OkStatus());
    refined = RefineModule(*module, ShapesOf(signature));
    if (refined->ok()) signature = SignatureOf(EntryFunction(*module));
    return *refined;
  }

  // The first error, unless the model can be refined at some corner of its ranges.
  absl::Status TryCorners() const {
    absl::Status first;
    for (size_t corner = 0; corner < size_t{1} << std::min(examples.size(), kSizesInCorners);
         ++corner) {
      std::vector<int64_t> values = examples;
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] == kUnknownSize && (corner >> i % kSizesInCorners) % 2 == 1)
          values[i] = signature.sizes[i].least;
      }
      if (corner > 0 && values == examples) continue;
      Signature fixed = signature;
      fixed.FixSizes(values);
      const mlir::OwningOpRef<mlir::ModuleOp> copy = module.get().clone();
      const absl::Status status = RefineModule(*copy, ShapesOf(fixed));
      if (status.ok()) return status;
      first.Update(status);
    }
    return first;
  }

  // This waits for the arguments' roles, which decide when each size is known.
  absl::Status PadToRanges() {
    GS_ASSIGN_OR_RETURN(std::vector<proto::SizeRules> entries, bounds.Entries(signature));
    GS_RETURN_IF_ERROR(TryCorners());
    const std::vector<Signature::Size> asked = signature.sizes;
    GS_RETURN_IF_ERROR(PadModule(*module, ShapesOf(signature), std::move(entries)));
    GS_RETURN_IF_ERROR(ReadSignature());
    for (auto [wanted, served, example] : llvm::zip(asked, signature.sizes, examples)) {
      if (served.most == wanted.most || example != kUnknownSize || !options.warn) continue;
      options.warn(
          absl::StrFormat("the model takes the size %s only up to %d", served.name, served.most));
    }
    return absl::OkStatus();
  }

  absl::Status CheckSized() const { return refined ? *refined : CheckSizesKnown(signature); }

  std::vector<mlir::func::FuncOp> Functions() const {
    std::vector<mlir::func::FuncOp> functions;
    for (mlir::func::FuncOp function : module.get().getOps<mlir::func::FuncOp>()) {
      if (function.isPublic()) functions.push_back(function);
    }
    return functions;
  }

  void WarnOfIdleQuantizing() const {
    const std::vector<int> weights = signature.WithRole(proto::WEIGHT_STAGE);
    if (options.quantize.bits == 0 || !options.warn) return;
    if (weights.empty()) options.warn("no weights are declared, so nothing is quantised");
    for (const std::string& pattern : options.quantize.exempt) {
      const auto matches = [&](int i) { return Exempts(pattern, signature.arguments[i].name, i); };
      if (std::ranges::none_of(weights, matches))
        options.warn("--quantize-except: no weight of this graph is called " + pattern);
    }
  }

  // A copy of the graph as it was read, at the sizes of these arguments.
  absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> Original(
      std::span<const Tensor> arguments) const {
    GS_RETURN_IF_ERROR(CheckSized());
    if (optimized && !original) {
      return absl::FailedPreconditionError("the original graph was not kept; set keep_original");
    }
    mlir::OwningOpRef<mlir::ModuleOp> graph = (original ? original.get() : module.get()).clone();
    if (IsPadded(EntryFunction(*graph))) {
      return absl::FailedPreconditionError(
          "an annotated range cannot be evaluated; verify the original model instead");
    }
    if (IsSymbolic(*graph) && arguments.size() == signature.arguments.size()) {
      std::vector<std::vector<int64_t>> shapes;
      for (const Tensor& argument : arguments) shapes.push_back(argument.spec().shape);
      GS_RETURN_IF_ERROR(RefineModule(*graph, shapes));
    }
    return graph;
  }

  absl::Status RunPasses() {
    if (options.keep_original) original = module->clone();
    WarnOfIdleQuantizing();
    if (!refined) GS_RETURN_IF_ERROR(*(refined = PadToRanges()));
    PipelineOptions pipeline = Pipeline();
    pipeline.environment.target = backend.get();
    AutotuneOptions autotune = options.autotune;
    if (!autotune.warn) autotune.warn = options.warn;
    // A program needs its choices, so a picker that is switched off still makes them, untimed.
    autotune.deterministic |= std::erase(pipeline.disabled_passes, kPickerName) > 0;
    pipeline.environment.race = CreateRewriteRacer(*backend, autotune, outcome);
    const ErrorCollector errors(context.get());
    const mlir::LogicalResult result = RunPipeline(
        *module, pipeline, CreateGemmAlgorithmPickerPass(*backend, std::move(autotune), &outcome));
    GS_RETURN_IF_ERROR(Checkpoint());  // A pass can only say that it failed.
    return mlir::succeeded(result) ? absl::OkStatus() : errors.ToStatus();
  }

  absl::Status LowerInto(ProgramBuilder& builder) const {
    const std::string name = EntryFunction(*module).getName().str();
    if (std::ranges::count(builder.program().entries(), name, &proto::Entry::name) > 0)
      return absl::InvalidArgumentError("two entries are called @" + name + "; name each once");
    for (mlir::func::FuncOp function : Functions())
      GS_RETURN_IF_ERROR(LowerFunction(function, builder, kMaxPlannedBytes));
    return absl::OkStatus();
  }

  absl::StatusOr<proto::Executable> Lower(std::span<Compilation> others = {}) const {
    if (options.stop_early) {
      return absl::FailedPreconditionError(
          "the passes stopped early, so the model can only be printed");
    }
    ProgramBuilder builder(*backend);
    GS_RETURN_IF_ERROR(LowerInto(builder));
    for (Compilation& other : others) {
      GS_RETURN_IF_ERROR(other.Optimize());
      if (other.target().description().DebugString() != backend->description().DebugString())
        return absl::InvalidArgumentError("the entries of an executable must have one target");
      GS_RETURN_IF_ERROR(other.state_->LowerInto(builder));
    }
    return builder.Finish();
  }

  CompileOptions options;
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::ScopedDiagnosticHandler messages;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::OwningOpRef<mlir::ModuleOp> original;
  bool annotated = false;
  Signature signature;
  ArgumentSizes sizes;
  Bounds bounds;
  std::vector<int64_t> examples;  // Of the signature's sizes, from --shape-near.
  std::shared_ptr<CodegenBackend> backend;
  AutotuneOutcome outcome;

  // Empty until the step has been tried.
  std::optional<absl::Status> refined;
  std::optional<absl::Status> optimized;
  std::optional<absl::StatusOr<proto::Executable>> program;
};

Compilation::Compilation(std::unique_ptr<State> state) : state_(std::move(state)) {}
Compilation::Compilation(Compilation&&) noexcept = default;
Compilation& Compilation::operator=(Compilation&&) noexcept = default;
Compilation::~Compilation() = default;

absl::StatusOr<Compilation> Compilation::FromFile(const std::string& path, CompileOptions options) {
  GS_ASSIGN_OR_RETURN(std::string text, ReadModel(path));
  return Create(std::move(text), path == "-" ? "<stdin>" : path, std::move(options));
}

absl::StatusOr<Compilation> Compilation::FromText(absl::string_view text, const std::string& name,
                                                  CompileOptions options) {
  return Create(std::string(text), name, std::move(options));
}

absl::StatusOr<Compilation> Compilation::Create(std::string text, const std::string& name,
                                                CompileOptions options) {
  Compilation compilation(std::make_unique<State>(std::move(options)));
  State& state = *compilation.state_;
  PipelineOptions pipeline = state.Pipeline();
  std::erase(pipeline.disabled_passes, kPickerName);
  GS_RETURN_IF_ERROR(CheckPassNames(pipeline));
  GS_ASSIGN_OR_RETURN(
      state.module, ImportSymbolicText(*state.context, std::move(text), name, state.options.entry));
  state.annotated = IsAnnotated(*state.module);
  if (state.annotated) GS_RETURN_IF_ERROR(CheckOptionsForAnnotated(state.options, name));
  GS_RETURN_IF_ERROR(state.ReadSignature());
  state.options.autotune.by_buckets = IsSymbolic(*state.module) || !state.signature.sizes.empty();
  if (!IsSymbolic(*state.module)) state.refined = absl::OkStatus();
  GS_RETURN_IF_ERROR(state.ChooseDevice());
  GS_RETURN_IF_ERROR(state.DeclareSizes());
  for (const auto& [list, role] : {std::pair(state.options.weights, proto::WEIGHT_STAGE),
                                   std::pair(state.options.context, proto::CONTEXT_STAGE)}) {
    GS_ASSIGN_OR_RETURN(const std::vector<int> arguments, state.signature.Select(list));
    GS_RETURN_IF_ERROR(compilation.MarkArguments(arguments, role));
  }
  return compilation;
}

const Signature& Compilation::signature() const { return state_->signature; }
const Target& Compilation::target() const { return *state_->backend; }
bool Compilation::was_annotated() const { return state_->annotated; }
const AutotuneOutcome& Compilation::autotuning() const { return state_->outcome; }

absl::Status Compilation::MarkArguments(std::span<const int> arguments, Stage role) {
  if (state_->optimized) {
    return absl::FailedPreconditionError("declare weights and context before compiling");
  }
  Signature& signature = state_->signature;
  for (const int argument : arguments) {
    GS_RETURN_IF_ERROR(CheckArgument(signature, argument));
    Stage& present = signature.arguments[argument].role;
    if (present == role) continue;
    if (state_->annotated) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s cannot be %s, since the annotated module records it as %s; compile the original "
          "model instead",
          signature.Describe(argument), NameOf(role), NameOf(present)));
    }
    if (present != proto::CALL_STAGE) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s cannot be both %s and %s; declare it once",
                          signature.Describe(argument), NameOf(present), NameOf(role)));
    }
    present = role;
    SetArgumentStage(EntryFunction(*state_->module), argument, role);
  }
  return absl::OkStatus();
}

absl::Status Compilation::SetShapes(const std::map<int, std::vector<int64_t>>& shapes) {
  for (const auto& [argument, shape] : shapes) {
    GS_RETURN_IF_ERROR(CheckArgument(state_->signature, argument));
    GS_RETURN_IF_ERROR(state_->sizes.Set(argument, shape, state_->signature));
  }
  return state_->RefineIfSized();
}

absl::Status Compilation::Optimize() {
  GS_RETURN_IF_ERROR(state_->CheckSized());
  if (!state_->optimized) state_->optimized = state_->RunPasses();
  return *state_->optimized;
}

absl::StatusOr<std::string> Compilation::AnnotatedText() {
  GS_RETURN_IF_ERROR(Optimize());
  std::string text;
  llvm::raw_string_ostream stream(text);
  state_->module->print(stream, mlir::OpPrintingFlags().assumeVerified());
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

absl::StatusOr<const proto::Executable*> Compilation::Lower() {
  GS_RETURN_IF_ERROR(Optimize());
  if (!state_->program || absl::IsCancelled(state_->program->status())) {
    state_->program = state_->Lower();
  }
  GS_RETURN_IF_ERROR(state_->program->status());
  return &**state_->program;
}

absl::StatusOr<std::vector<std::pair<std::string, int64_t>>> Compilation::Statistics() {
  GS_RETURN_IF_ERROR(Optimize());
  const GraphStatistics graph = CollectStatistics(state_->Functions().back());
  const AutotuneOutcome& tuning = autotuning();
  std::vector<std::pair<std::string, int64_t>> entries = {
      {"gemms", graph.gemms},
      {"eighs", graph.eighs},
      {"fusions", graph.fusions},
      {"gemms_tuned", tuning.gemms_tuned},
      {"problems_tuned", tuning.problems_tuned},
      {"candidates_timed", tuning.candidates_timed},
      {"cache_hits", tuning.cache_hits},
      {"attention_sites", graph.attention_sites},
      {"attention_rewritten", graph.attention_rewritten},
      {"flops_per_call", graph.flops_per_call},
      {"bytes_copied_per_call", graph.bytes_copied_per_call},
  };
  if (state_->options.stop_early) return entries;
  GS_ASSIGN_OR_RETURN(const proto::Executable* program, Lower());
  const proto::Entry& entry = *program->entries().rbegin();
  const proto::StageProgram& context = entry.stages(proto::CONTEXT_STAGE);
  entries.emplace_back("arena_bytes", std::max(context.arena_bytes(),
                                               entry.stages(proto::CALL_STAGE).arena_bytes()));
  entries.emplace_back("prepared_weight_bytes", entry.stages(proto::WEIGHT_STAGE).kept_bytes());
  entries.emplace_back("prepared_context_bytes", context.kept_bytes());
  return entries;
}

absl::StatusOr<std::vector<int>> Compilation::ResultsFromEigenvectors() {
  GS_RETURN_IF_ERROR(Optimize());
  return gemmsmith::ResultsFromEigenvectors(EntryFunction(*state_->module));
}

absl::StatusOr<Executable> Compilation::Load() {
  if (state_->backend->device() == nullptr) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "a model that is compiled for an absent %s cannot run here; save it as an executable, or "
        "name no target",
        state_->options.cpu.empty() ? state_->options.target : state_->options.cpu));
  }
  GS_ASSIGN_OR_RETURN(const proto::Executable* program, Lower());
  GS_RETURN_IF_ERROR(Checkpoint());
  return Executable::Load(*program, state_->backend->device());
}

absl::StatusOr<std::string> Compilation::Serialize(std::span<Compilation> others) {
  if (!others.empty()) {
    GS_RETURN_IF_ERROR(Optimize());
    GS_ASSIGN_OR_RETURN(proto::Executable program, state_->Lower(others));
    return SerializeExecutable(std::move(program));
  }
  GS_ASSIGN_OR_RETURN(const proto::Executable* lowered, Lower());
  GS_RETURN_IF_ERROR(Checkpoint());
  return SerializeExecutable(*lowered);
}

absl::StatusOr<std::vector<Tensor>> Compilation::Evaluate(std::span<const Tensor> arguments,
                                                          std::vector<Eigenpairs>* eighs) {
  GS_ASSIGN_OR_RETURN(const auto graph, state_->Original(arguments));
  return EvaluateFunction(EntryFunction(*graph), {arguments.data(), arguments.size()},
                          [&](mlir::Operation* op, llvm::ArrayRef<Tensor> results) {
                            if (eighs != nullptr && mlir::isa<EighOp>(op))
                              eighs->push_back({results[0], results[1]});
                          });
}

absl::StatusOr<QuantizationError> Compilation::MeasureQuantization(
    std::span<const Tensor> arguments) {
  if (state_->options.quantize.bits == 0)
    return absl::InvalidArgumentError("nothing is quantised; set the option quantize");
  GS_ASSIGN_OR_RETURN(const auto graph, state_->Original(arguments));
  std::string text;
  llvm::raw_string_ostream stream(text);
  graph.get().print(stream);
  std::vector<std::string> layers;
  CompileOptions options = {.backend = state_->backend,
                            .fast_math = state_->options.fast_math,
                            .tf32 = state_->options.tf32,
                            .quantize = state_->options.quantize,
                            .autotune = {.deterministic = true}};
  options.quantize.switched_layers = &layers;
  GS_ASSIGN_OR_RETURN(Compilation switched, FromText(text, "<the model>", std::move(options)));
  GS_ASSIGN_OR_RETURN(const Executable executable, switched.Load());
  return MeasureLayers(executable, arguments, layers);
}

}  // namespace gemmsmith
