// Compilations: the part of the C API that needs the compiler.

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "api/objects.h"
#include "api/tensors.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "compiler/compile.h"
#include "compiler/options.h"
#include "compiler/upgrade.h"
#include "google/protobuf/text_format.h"
#include "runtime/files/file_uses.h"
#include "runtime/files/stored_arguments.h"

struct gemmsmith_compilation {
  gemmsmith_compilation(gemmsmith::Compilation started, gemmsmith::FileUses uses)
      : compilation(std::move(started)),
        files(std::move(uses)),
        signature(compilation.signature()) {}

  gemmsmith::Compilation compilation;
  gemmsmith::FileUses files;
  gemmsmith_signature signature;
  std::map<int32_t, std::string> outputs;
  std::string report;
};

namespace gemmsmith {
namespace {

[[maybe_unused]] const bool kUpgradesOnLoad = (upgrade_executable = UpgradeExecutable) != nullptr;

absl::StatusOr<CompileFlags> ReadOptions(const gemmsmith_options* given) {
  CompileFlags settings;
  FlagSet flags;
  AddCompileFlags(flags, settings);
  GS_RETURN_IF_ERROR(SetOptions(given, flags));
  settings.compile.device.note = LoggerOf(given, GEMMSMITH_NOTE);
  settings.compile.device.warn = settings.compile.warn = LoggerOf(given, GEMMSMITH_WARNING);
  if (settings.explain) settings.compile.explain = LoggerOf(given, GEMMSMITH_EXPLANATION);
  return settings;
}

absl::Status DeclareWeights(std::span<const std::string> paths, Compilation& compilation) {
  GS_ASSIGN_OR_RETURN(const auto stored,
                      StoredArguments::Open(compilation.signature(), paths, FileAccess::kCopy));
  if (!stored.prepared.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "[%s] holds prepared weights, which only their executable takes; load that instead",
        absl::StrJoin(paths, ", ")));
  }
  // A model with no weights is exported with a file that holds none.
  if (stored.found.empty() && !stored.unused.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "no tensor in [%s] is an argument; key them by the arguments' names, or as arg0, arg1, ...",
        absl::StrJoin(paths, ", ")));
  }
  std::vector<int> arguments;
  std::map<int, std::vector<int64_t>> shapes;
  for (const auto& [argument, tensor] : stored.found) {
    arguments.push_back(argument);
    shapes[argument] = tensor.spec.shape;
  }
  GS_RETURN_IF_ERROR(compilation.SetShapes(shapes));
  return compilation.MarkArguments(arguments, proto::WEIGHT_STAGE);
}

// `path` is empty for a model that is given as text.
absl::Status Start(const std::string& path, const gemmsmith_options* options,
                   gemmsmith_compilation** compilation,
                   absl::FunctionRef<absl::StatusOr<Compilation>(const CompileOptions&)> import) {
  GS_ASSIGN_OR_RETURN(const CompileFlags settings, ReadOptions(options));
  FileUses files = FilesOfCompile(path, settings.compile);
  for (const std::string& weights : settings.weights_files) {
    for (const std::string& file : FilesOfCheckpoint(weights)) files.Reads("weights", file);
  }
  GS_RETURN_IF_ERROR(files.Check());
  GS_ASSIGN_OR_RETURN(Compilation started, import(settings.compile));
  GS_RETURN_IF_ERROR(DeclareWeights(settings.weights_files, started));
  *compilation = new gemmsmith_compilation(std::move(started), std::move(files));
  return absl::OkStatus();
}

absl::Status SetRole(gemmsmith_compilation& compilation, size_t argument, int32_t role) {
  std::vector<gemmsmith_value>& values = compilation.signature.arguments;
  if (argument >= values.size()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "there is no arg%d; the model takes %d arguments", argument, values.size()));
  }
  if (role < GEMMSMITH_WEIGHT || role > GEMMSMITH_CALL) {
    return absl::InvalidArgumentError(absl::StrCat(role, " is no role"));
  }
  const int index = static_cast<int>(argument);
  GS_RETURN_IF_ERROR(compilation.compilation.MarkArguments({&index, 1}, static_cast<Stage>(role)));
  values[argument].role = role;
  return absl::OkStatus();
}

absl::StatusOr<std::string> MakeOutput(Compilation& compilation, int32_t kind) {
  switch (kind) {
    case GEMMSMITH_ANNOTATED_MLIR:
      return compilation.AnnotatedText();
    case GEMMSMITH_STATISTICS_JSON: {
      GS_ASSIGN_OR_RETURN(const auto entries, compilation.Statistics());
      return absl::StrCat("{\"", absl::StrJoin(entries, ", \"", absl::PairFormatter("\": ")), "}");
    }
    case GEMMSMITH_AUTOTUNING_LOG_TEXT:
    case GEMMSMITH_AUTOTUNING_LOG_BINARY: {
      // The log of a tuning that failed says why, so that failure is not passed on.
      const absl::Status status = compilation.Optimize();
      const proto::AutotuningLogs& logs = compilation.autotuning().logs;
      if (!status.ok() && logs.logs().empty()) return status;
      if (kind == GEMMSMITH_AUTOTUNING_LOG_BINARY) return logs.SerializeAsString();
      std::string text;
      google::protobuf::TextFormat::PrintToString(logs, &text);
      return text;
    }
    case GEMMSMITH_EXECUTABLE_BYTES:
      return compilation.Serialize();
    default:
      return absl::InvalidArgumentError(absl::StrCat(kind, " is no kind of output"));
  }
}

absl::StatusOr<std::string> MeasureQuantization(Compilation& compilation,
                                                std::span<const gemmsmith_tensor> given) {
  const Signature& signature = compilation.signature();
  if (given.size() != signature.arguments.size())
    return absl::InvalidArgumentError("measuring the error needs a value for every argument");
  std::vector<Tensor> arguments;
  for (int i = 0; const gemmsmith_tensor& tensor : given) {
    GS_RETURN_IF_ERROR(CheckArgument(signature, i++, /*ordinal=*/-1, tensor));
    GS_ASSIGN_OR_RETURN(const Buffer buffer, ToBuffer(tensor, std::make_shared<int>()));
    arguments.emplace_back(TensorSpec{static_cast<ElementType>(tensor.type),
                                      {tensor.shape, tensor.shape + tensor.rank}},
                           std::shared_ptr<void>(buffer.owner, buffer.data));
  }
  GS_ASSIGN_OR_RETURN(const QuantizationError cost, compilation.MeasureQuantization(arguments));
  nlohmann::json report = {{"error", cost.error}, {"layers", nlohmann::json::array()}};
  for (const auto& [weights, error] : cost.layers)
    report["layers"].push_back({{"weights", weights}, {"error", error}});
  return report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace
}  // namespace gemmsmith

using gemmsmith::Guard;

gemmsmith_error* gemmsmith_compilation_check_options(const gemmsmith_options* options) {
  return Guard({}, [&] { return gemmsmith::ReadOptions(options).status(); });
}

gemmsmith_error* gemmsmith_compilation_from_file(const char* path, const gemmsmith_options* options,
                                                 gemmsmith_compilation** compilation) {
  return Guard({{path, "path"}, {compilation, "compilation"}}, [&] {
    return gemmsmith::Start(path, options, compilation,
                            [&](const gemmsmith::CompileOptions& settings) {
                              return gemmsmith::Compilation::FromFile(path, settings);
                            });
  });
}

gemmsmith_error* gemmsmith_compilation_from_text(const char* text, size_t size, const char* name,
                                                 const gemmsmith_options* options,
                                                 gemmsmith_compilation** compilation) {
  return Guard({{gemmsmith::Array(text, size), "text"}, {compilation, "compilation"}}, [&] {
    return gemmsmith::Start("", options, compilation,
                            [&](const gemmsmith::CompileOptions& settings) {
                              return gemmsmith::Compilation::FromText(
                                  {text, size}, name == nullptr ? "<text>" : name, settings);
                            });
  });
}

void gemmsmith_compilation_free(gemmsmith_compilation* compilation) {
  gemmsmith::Free(compilation);
}

const gemmsmith_signature* gemmsmith_compilation_signature(
    const gemmsmith_compilation* compilation) {
  return compilation == nullptr ? nullptr : &compilation->signature;
}

gemmsmith_error* gemmsmith_compilation_set_role(gemmsmith_compilation* compilation, size_t argument,
                                                int32_t role) {
  return Guard({{compilation, "compilation"}},
               [&] { return gemmsmith::SetRole(*compilation, argument, role); });
}

gemmsmith_error* gemmsmith_compilation_load(gemmsmith_compilation* compilation,
                                            gemmsmith_executable** executable) {
  return Guard({{compilation, "compilation"}, {executable, "executable"}}, [&] {
    GS_ASSIGN_OR_RETURN(gemmsmith::Executable loaded, compilation->compilation.Load());
    *executable = new gemmsmith_executable(std::move(loaded));
    return absl::OkStatus();
  });
}

gemmsmith_error* gemmsmith_compilation_save(gemmsmith_compilation* compilation, const char* path) {
  return Guard({{compilation, "compilation"}, {path, "path"}}, [&] {
    gemmsmith::FileUses files = compilation->files;
    files.Writes("executable", path);
    GS_RETURN_IF_ERROR(files.Check());
    GS_ASSIGN_OR_RETURN(const std::string bytes, compilation->compilation.Serialize());
    return gemmsmith::WriteFile(path, bytes);
  });
}

gemmsmith_error* gemmsmith_compilation_output(gemmsmith_compilation* compilation, int32_t kind,
                                              const char** bytes, size_t* size) {
  return Guard({{compilation, "compilation"}, {bytes, "bytes"}, {size, "size"}}, [&] {
    if (!compilation->outputs.contains(kind)) {
      GS_ASSIGN_OR_RETURN(compilation->outputs[kind],
                          gemmsmith::MakeOutput(compilation->compilation, kind));
    }
    *bytes = compilation->outputs[kind].c_str();
    *size = compilation->outputs[kind].size();
    return absl::OkStatus();
  });
}

gemmsmith_error* gemmsmith_compilation_measure_quantization(gemmsmith_compilation* compilation,
                                                            const gemmsmith_tensor* arguments,
                                                            size_t count, const char** report) {
  return Guard({{compilation, "compilation"},
                {gemmsmith::Array(arguments, count), "arguments"},
                {report, "report"}},
               [&] {
                 GS_ASSIGN_OR_RETURN(
                     compilation->report,
                     gemmsmith::MeasureQuantization(compilation->compilation, {arguments, count}));
                 *report = compilation->report.c_str();
                 return absl::OkStatus();
               });
}
