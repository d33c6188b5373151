#include "compiler/compile.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "compiler/lowering/lower.h"
#include "compiler/pipeline/pipeline.h"
#include "compiler/pipeline/statistics.h"
#include "compiler/sized_module.h"
#include "ir/entry.h"
#include "ir/evaluator/evaluator.h"
#include "ir/ops.h"
#include "ir/padding.h"
#include "ir/printing.h"
#include "passes/autotune/backend_config.h"
#include "passes/autotune/gemm_algorithm_picker.h"
#include "passes/autotune/rewrite_race.h"
#include "passes/encodings/quantize.h"
#include "runtime/saved/format.h"

namespace gemmsmith {
namespace {

const char* NameOf(Stage role) {
  if (role == proto::WEIGHT_STAGE) return "a weight";
  return role == proto::CONTEXT_STAGE ? "context" : "given on every call";
}

absl::Status CheckArgument(const Signature& signature, int argument) {
  if (argument >= 0 && argument < std::ssize(signature.arguments)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no arg%d; the model takes %d arguments", argument, signature.arguments.size()));
}

mlir::LogicalResult Forward(mlir::Diagnostic& diagnostic, const CompileOptions& options) {
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error) return mlir::failure();
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning) {
    if (options.warn)
      options.warn(MessageAt(diagnostic.getLocation(), "warning", diagnostic.str()));
  } else if (options.explain) {
    options.explain(MessageAt(diagnostic.getLocation(), "remark", diagnostic.str()));
  }
  return mlir::success();
}

// An annotated module has been through every pass, and only the picker runs on it again.
absl::Status CheckOptionsForAnnotated(const CompileOptions& options, const std::string& name) {
  const auto names_rewrite = [](const std::vector<std::string>& passes) {
    return llvm::count(passes, kPickerName) < std::ssize(passes);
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

  absl::StatusOr<std::shared_ptr<CodegenBackend>> FindBackend() const {
    if (options.backend != nullptr) return options.backend;
    DeviceOptions device = options.device;
    device.cache_dir = options.autotune.cache_dir;
    if (annotated && device.name == "auto" && options.target.empty() && options.cpu.empty()) {
      GS_ASSIGN_OR_RETURN(const proto::TargetDescription recorded,
                          ReadModuleTarget(model.module()));
      if (recorded.kind() == "cpu" || recorded.kind() == "opencl") device.name = recorded.kind();
    }
    return ChooseBackend(device, options.target, options.cpu);
  }

  void WarnOfIdleQuantizing() const {
    const Signature& signature = model.signature();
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
    GS_RETURN_IF_ERROR(model.CheckSized());
    if (optimized && !original) {
      return absl::FailedPreconditionError("the original graph was not kept; set keep_original");
    }
    mlir::OwningOpRef<mlir::ModuleOp> graph = (original ? original.get() : model.module()).clone();
    if (IsPadded(EntryFunction(*graph))) {
      return absl::FailedPreconditionError(
          "an annotated range cannot be evaluated; verify the original model instead");
    }
    if (IsSymbolic(*graph) && arguments.size() == model.signature().arguments.size()) {
      std::vector<std::vector<int64_t>> shapes;
      for (const Tensor& argument : arguments) shapes.push_back(argument.spec().shape);
      GS_RETURN_IF_ERROR(RefineModule(*graph, shapes));
    }
    return graph;
  }

  absl::Status RunPasses() {
    if (options.keep_original) original = model.module().clone();
    WarnOfIdleQuantizing();
    GS_RETURN_IF_ERROR(model.PadToRanges(options.warn));
    PipelineOptions pipeline = Pipeline();
    pipeline.environment.target = backend.get();
    AutotuneOptions autotune = options.autotune;
    if (!autotune.warn) autotune.warn = options.warn;
    // A program needs its choices, so a picker that is switched off still makes them, untimed.
    autotune.deterministic |= llvm::is_contained(options.disabled_passes, kPickerName);
    pipeline.environment.race = CreateRewriteRacer(*backend, autotune, outcome);
    const ErrorCollector errors(context.get());
    const mlir::LogicalResult result =
        RunPipeline(model.module(), pipeline,
                    CreateGemmAlgorithmPickerPass(*backend, std::move(autotune), outcome));
    GS_RETURN_IF_ERROR(Checkpoint());  // A pass can only say that it failed.
    return mlir::succeeded(result) ? absl::OkStatus() : errors.ToStatus();
  }

  absl::Status LowerInto(ProgramBuilder& builder) const {
    const std::string name = model.entry().getName().str();
    if (std::ranges::count(builder.program().entries(), name, &proto::Entry::name) > 0)
      return absl::InvalidArgumentError("two entries are called @" + name + "; name each once");
    for (mlir::func::FuncOp function : model.Functions())
      GS_RETURN_IF_ERROR(LowerFunction(function, builder));
    return absl::OkStatus();
  }

  absl::StatusOr<proto::Executable> Lower(std::span<Compilation> others = {}) const {
    if (options.stop_early) {
      return absl::FailedPreconditionError(
          "the passes stopped early, so the model can only be printed");
    }
    ProgramBuilder builder(*backend);
    GS_RETURN_IF_ERROR(LowerInto(builder));
    const proto::AutotuneResults* results = &outcome.results;
    for (Compilation& other : others) {
      if (!other.state_->optimized) other.state_->outcome.results = *results;
      GS_RETURN_IF_ERROR(other.Optimize());
      results = &other.state_->outcome.results;
      if (other.target().description().DebugString() != backend->description().DebugString())
        return absl::InvalidArgumentError("the entries of an executable must have one target");
      GS_RETURN_IF_ERROR(other.state_->LowerInto(builder));
    }
    return builder.Finish();
  }

  CompileOptions options;
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::ScopedDiagnosticHandler messages;
  SizedModule model;
  mlir::OwningOpRef<mlir::ModuleOp> original;
  bool annotated = false;
  std::shared_ptr<CodegenBackend> backend;
  AutotuneOutcome outcome;

  // Empty until the step has been tried.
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
  GS_RETURN_IF_ERROR(CheckPassNames(state.Pipeline()));
  GS_ASSIGN_OR_RETURN(auto module,
                      ImportText(*state.context, std::move(text), name, state.options.entry));
  state.annotated = IsAnnotated(*module);
  if (state.annotated) GS_RETURN_IF_ERROR(CheckOptionsForAnnotated(state.options, name));
  GS_ASSIGN_OR_RETURN(state.model, SizedModule::Create(std::move(module)));
  state.options.autotune.by_buckets =
      IsSymbolic(state.model.module()) || !state.model.signature().sizes.empty();
  GS_ASSIGN_OR_RETURN(state.backend, state.FindBackend());
  GS_RETURN_IF_ERROR(state.model.Declare(state.options, state.backend->capabilities()));
  for (const auto& [list, role] : {std::pair(state.options.weights, proto::WEIGHT_STAGE),
                                   std::pair(state.options.context, proto::CONTEXT_STAGE)}) {
    GS_ASSIGN_OR_RETURN(const std::vector<int> arguments, compilation.signature().Select(list));
    GS_RETURN_IF_ERROR(compilation.MarkArguments(arguments, role));
  }
  return compilation;
}

const Signature& Compilation::signature() const { return state_->model.signature(); }
const Target& Compilation::target() const { return *state_->backend; }
bool Compilation::was_annotated() const { return state_->annotated; }
const AutotuneOutcome& Compilation::autotuning() const { return state_->outcome; }

absl::Status Compilation::MarkArguments(std::span<const int> arguments, Stage role) {
  if (state_->optimized) {
    return absl::FailedPreconditionError("declare weights and context before compiling");
  }
  const Signature& signature = state_->model.signature();
  for (const int argument : arguments) {
    GS_RETURN_IF_ERROR(CheckArgument(signature, argument));
    const Stage present = signature.arguments[argument].role;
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
    state_->model.SetRole(argument, role);
  }
  return absl::OkStatus();
}

absl::Status Compilation::SetShapes(const std::map<int, std::vector<int64_t>>& shapes) {
  for (const auto& [argument, shape] : shapes)
    GS_RETURN_IF_ERROR(CheckArgument(signature(), argument));
  return state_->model.SetShapes(shapes);
}

absl::Status Compilation::Optimize() {
  GS_RETURN_IF_ERROR(state_->model.CheckSized());
  if (!state_->optimized) state_->optimized = state_->RunPasses();
  return *state_->optimized;
}

absl::StatusOr<std::string> Compilation::AnnotatedText() {
  GS_RETURN_IF_ERROR(Optimize());
  std::string text;
  llvm::raw_string_ostream stream(text);
  state_->model.module().print(stream, mlir::OpPrintingFlags().assumeVerified());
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
  const GraphStatistics graph = CollectStatistics(state_->model.Functions().back());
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
  return gemmsmith::ResultsFromEigenvectors(state_->model.entry());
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
  const std::string text = StableText(graph.get().getOperation());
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
