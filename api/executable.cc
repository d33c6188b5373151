// Executables and models.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "api/objects.h"
#include "api/tensors.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "runtime/files/stored_arguments.h"
#include "runtime/saved/format.h"
#include "runtime/saved/load.h"

struct gemmsmith_model {
  gemmsmith::Executable executable;
  gemmsmith::Model bound;
  int ordinal;
};

namespace gemmsmith {
namespace {

using Tensors = std::span<const gemmsmith_tensor>;
using Buffers = absl::InlinedVector<Buffer, 16>;

// What an allocated result's `owner` points at.
struct ResultMemory {
  std::shared_ptr<void> data;
  std::vector<int64_t> shape;
};

RunOptions OnStream(void* stream) {
  return {.stream = stream == nullptr ? std::nullopt : std::optional(stream)};
}

absl::Status CheckArguments(const Signature& signature, std::span<const int> wanted, int ordinal,
                            Tensors tensors) {
  GS_RETURN_IF_ERROR(signature.CheckCount(wanted, tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    GS_RETURN_IF_ERROR(CheckArgument(signature, wanted[i], ordinal, tensors[i]));
  }
  return absl::OkStatus();
}

absl::Status Load(absl::string_view bytes, const std::string& file,
                  const gemmsmith_options* options, gemmsmith_executable** executable) {
  DeviceOptions device;
  FlagSet flags;
  AddDeviceFlags(flags, device, /*help=*/"");
  std::string entry;
  flags.Add("--entry=NAME", /*help=*/"", ReadText(entry));
  GS_RETURN_IF_ERROR(SetOptions(options, flags));
  std::string upgraded;
  if (upgrade_executable != nullptr && IsOlderExecutable(bytes)) {
    GS_ASSIGN_OR_RETURN(upgraded, upgrade_executable(bytes, file));
    bytes = upgraded;
  }
  GS_ASSIGN_OR_RETURN(Executable loaded, LoadExecutable(bytes, file, device, entry));
  *executable = new gemmsmith_executable(std::move(loaded));
  return absl::OkStatus();
}

absl::StatusOr<TensorSpec> ResultAt(std::span<const TensorSpec> results, size_t index) {
  if (index < results.size()) return results[index];
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no result%d; the model has %d results", index, results.size()));
}

absl::StatusOr<TensorSpec> ResultFor(const gemmsmith_model& model, Tensors arguments,
                                     size_t index) {
  const Signature& signature = model.executable.signature();
  const std::vector<int>& wanted = model.bound.parameters();
  GS_RETURN_IF_ERROR(signature.CheckCount(wanted, arguments.size()));
  Buffers shapes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    GS_RETURN_IF_ERROR(CheckShape(signature, wanted[i], arguments[i]));
    shapes.push_back({.shape = {arguments[i].shape, static_cast<size_t>(arguments[i].rank)}});
  }
  GS_ASSIGN_OR_RETURN(const std::vector<TensorSpec> results, model.bound.ResultsFor(shapes));
  return ResultAt(results, index);
}

// `holder` is an executable or a model.
template <typename Holder>
absl::Status AllocateResult(const Holder& holder, size_t index,
                            const absl::StatusOr<TensorSpec>& spec, int32_t memory,
                            gemmsmith_tensor& tensor) {
  GS_RETURN_IF_ERROR(spec.status());
  if (memory != GEMMSMITH_HOST && memory != GEMMSMITH_CUDA) {
    return absl::InvalidArgumentError(absl::StrFormat("%d is no kind of memory", memory));
  }
  const bool on_device = memory == GEMMSMITH_CUDA;
  GS_ASSIGN_OR_RETURN(Buffer buffer,
                      holder.executable.AllocateResult(static_cast<int>(index), on_device, &*spec));
  auto* owner = new ResultMemory{std::move(buffer.owner), spec->shape};
  tensor = {.data = buffer.data,
            .type = spec->type,
            .rank = static_cast<int32_t>(owner->shape.size()),
            .shape = owner->shape.data(),
            .strides = nullptr,
            .memory = memory,
            .ordinal = on_device ? holder.ordinal : 0,
            .release = [](void* held) { Free(static_cast<ResultMemory*>(held)); },
            .owner = owner};
  return absl::OkStatus();
}

absl::StatusOr<Model> BindWeights(const gemmsmith_executable& executable, Tensors weights,
                                  std::vector<std::shared_ptr<void>> owners) {
  const Signature& signature = executable.executable.signature();
  const std::vector<int> wanted = signature.WithRole(proto::WEIGHT_STAGE);
  GS_RETURN_IF_ERROR(CheckArguments(signature, wanted, executable.ordinal, weights));
  return executable.executable.BindWeightBuffers([&](int argument) {
    const ptrdiff_t i = std::ranges::lower_bound(wanted, argument) - wanted.begin();
    // The entries of a range may each ask.
    return ToBuffer(weights[i], signature.sizes.empty() ? std::move(owners[i]) : owners[i]);
  });
}

absl::StatusOr<Model> BindWeightFiles(const Executable& executable,
                                      std::span<const char* const> names, FileAccess access) {
  if (std::ranges::count(names, nullptr) > 0) return absl::InvalidArgumentError("a path is NULL");
  const std::vector<std::string> paths(names.begin(), names.end());
  const Signature& signature = executable.signature();
  GS_ASSIGN_OR_RETURN(const auto stored, StoredArguments::Open(signature, paths, access));
  if (!stored.prepared.empty()) {
    return executable.BindPreparedWeights(
        [&](const std::string& key) { return ReadIfPresent(stored.prepared, key); });
  }
  std::vector<std::string> missing;
  for (const int argument : signature.WithRole(proto::WEIGHT_STAGE)) {
    if (!stored.found.contains(argument)) missing.push_back(signature.Describe(argument));
  }
  if (missing.empty()) {
    return executable.BindWeights([&](int argument) { return stored.found.at(argument).Read(); },
                                  /*are_private=*/access == FileAccess::kCopy);
  }
  std::vector<std::string> unused;
  for (const auto& [key, tensor] : stored.unused) unused.push_back(key);
  return absl::InvalidArgumentError(absl::StrFormat(
      "the weight%s %s %s in none of [%s], whose unused keys are [%s]; add the file or mend the "
      "key",
      missing.size() == 1 ? "" : "s", ListSome(missing), missing.size() == 1 ? "is" : "are",
      absl::StrJoin(paths, ", "), ListSome(unused)));
}

absl::StatusOr<Model> BindContext(const gemmsmith_model& model, Tensors context,
                                  std::vector<std::shared_ptr<void>> owners, void* stream) {
  const Signature& signature = model.executable.signature();
  GS_RETURN_IF_ERROR(
      CheckArguments(signature, signature.WithRole(proto::CONTEXT_STAGE), model.ordinal, context));
  Buffers buffers;
  for (size_t i = 0; i < context.size(); ++i) {
    GS_ASSIGN_OR_RETURN(buffers.emplace_back(), ToBuffer(context[i], std::move(owners[i])));
  }
  return model.bound.BindContextBuffers(buffers, OnStream(stream));
}

absl::Status Run(const gemmsmith_model& model, Tensors arguments, Tensors results, void* stream) {
  const Signature& signature = model.executable.signature();
  GS_RETURN_IF_ERROR(CheckArguments(signature, model.bound.parameters(), model.ordinal, arguments));
  GS_RETURN_IF_ERROR(signature.CheckResultCount(results.size()));
  Buffers in;
  Buffers out;
  for (int i = 0; i < std::ssize(results); ++i) {
    GS_RETURN_IF_ERROR(CheckResult(signature, i, model.ordinal, results[i]));
    GS_ASSIGN_OR_RETURN(out.emplace_back(), ToBuffer(results[i]));
  }
  for (const gemmsmith_tensor& argument : arguments) {
    GS_ASSIGN_OR_RETURN(in.emplace_back(), ToBuffer(argument));
  }
  return model.bound.RunInto(in, out, OnStream(stream));
}

template <typename Parent>
absl::Status Wrap(const Parent& parent, absl::StatusOr<Model> bound, gemmsmith_model** model) {
  GS_RETURN_IF_ERROR(bound.status());
  *model = new gemmsmith_model{parent.executable, *std::move(bound), parent.ordinal};
  return absl::OkStatus();
}

}  // namespace
}  // namespace gemmsmith

using gemmsmith::Array;
using gemmsmith::FileAccess;
using gemmsmith::Guard;

gemmsmith_error* gemmsmith_executable_load_file(const char* path, const gemmsmith_options* options,
                                                gemmsmith_executable** executable) {
  return Guard({{path, "path"}, {executable, "executable"}}, [&] {
    GS_ASSIGN_OR_RETURN(const std::string bytes, gemmsmith::ReadFile(path));
    return gemmsmith::Load(bytes, path, options, executable);
  });
}

gemmsmith_error* gemmsmith_executable_load_bytes(const void* bytes, size_t size,
                                                 const gemmsmith_options* options,
                                                 gemmsmith_executable** executable) {
  return Guard({{Array(bytes, size), "bytes"}, {executable, "executable"}}, [&] {
    return gemmsmith::Load({static_cast<const char*>(bytes), size}, "<bytes>", options, executable);
  });
}

void gemmsmith_executable_free(gemmsmith_executable* executable) { gemmsmith::Free(executable); }

const gemmsmith_signature* gemmsmith_executable_signature(const gemmsmith_executable* executable) {
  return executable == nullptr ? nullptr : &executable->signature;
}

const char* gemmsmith_executable_device(const gemmsmith_executable* executable) {
  return executable == nullptr ? "" : executable->device.c_str();
}

gemmsmith_error* gemmsmith_executable_allocate_result(const gemmsmith_executable* executable,
                                                      size_t index, int32_t memory,
                                                      gemmsmith_tensor* tensor) {
  return Guard({{executable, "executable"}, {tensor, "tensor"}}, [&] {
    return gemmsmith::AllocateResult(
        *executable, index, gemmsmith::ResultAt(executable->executable.signature().results, index),
        memory, *tensor);
  });
}

gemmsmith_error* gemmsmith_executable_bind_weights(const gemmsmith_executable* executable,
                                                   const gemmsmith_tensor* weights, size_t count,
                                                   gemmsmith_model** model) {
  return Guard({{Array(weights, count), "weights"}}, [&] {
    auto owners = gemmsmith::TakeOwners({weights, count});
    GS_RETURN_IF_ERROR(gemmsmith::CheckGiven({{executable, "executable"}, {model, "model"}}));
    return gemmsmith::Wrap(*executable,
                           gemmsmith::BindWeights(*executable, {weights, count}, std::move(owners)),
                           model);
  });
}

gemmsmith_error* gemmsmith_executable_bind_weight_files(const gemmsmith_executable* executable,
                                                        const char* const* paths, size_t count,
                                                        gemmsmith_model** model) {
  return Guard({{executable, "executable"}, {Array(paths, count), "paths"}, {model, "model"}}, [&] {
    return gemmsmith::Wrap(
        *executable,
        gemmsmith::BindWeightFiles(executable->executable, {paths, count}, FileAccess::kCopy),
        model);
  });
}

gemmsmith_error* gemmsmith_executable_map_weight_files(const gemmsmith_executable* executable,
                                                       const char* const* paths, size_t count,
                                                       gemmsmith_model** model) {
  return Guard({{executable, "executable"}, {Array(paths, count), "paths"}, {model, "model"}}, [&] {
    return gemmsmith::Wrap(
        *executable,
        gemmsmith::BindWeightFiles(executable->executable, {paths, count}, FileAccess::kMap),
        model);
  });
}

gemmsmith_error* gemmsmith_model_save_weights(const gemmsmith_model* model, const char* path) {
  return Guard({{model, "model"}, {path, "path"}}, [&] {
    GS_ASSIGN_OR_RETURN(const gemmsmith::NamedTensors tensors, model->bound.PreparedWeights());
    GS_ASSIGN_OR_RETURN(const auto file, gemmsmith::PendingFile::Create(path));
    GS_RETURN_IF_ERROR(gemmsmith::AppendSafetensors(*file, tensors));
    return file->Commit();
  });
}

gemmsmith_error* gemmsmith_model_bind_context(const gemmsmith_model* model,
                                              const gemmsmith_tensor* context, size_t count,
                                              void* stream, gemmsmith_model** bound) {
  return Guard({{Array(context, count), "context"}}, [&] {
    auto owners = gemmsmith::TakeOwners({context, count});
    GS_RETURN_IF_ERROR(gemmsmith::CheckGiven({{model, "model"}, {bound, "bound"}}));
    return gemmsmith::Wrap(
        *model, gemmsmith::BindContext(*model, {context, count}, std::move(owners), stream), bound);
  });
}

gemmsmith_error* gemmsmith_model_result_shape(const gemmsmith_model* model,
                                              const gemmsmith_tensor* arguments,
                                              size_t argument_count, size_t index, int64_t* shape) {
  return Guard({{model, "model"}, {Array(arguments, argument_count), "arguments"}}, [&] {
    GS_ASSIGN_OR_RETURN(const gemmsmith::TensorSpec spec,
                        gemmsmith::ResultFor(*model, {arguments, argument_count}, index));
    GS_RETURN_IF_ERROR(gemmsmith::CheckGiven({{Array(shape, spec.shape.size()), "shape"}}));
    std::ranges::copy(spec.shape, shape);
    return absl::OkStatus();
  });
}

gemmsmith_error* gemmsmith_model_allocate_result(const gemmsmith_model* model,
                                                 const gemmsmith_tensor* arguments,
                                                 size_t argument_count, size_t index,
                                                 int32_t memory, gemmsmith_tensor* tensor) {
  return Guard(
      {{model, "model"}, {Array(arguments, argument_count), "arguments"}, {tensor, "tensor"}}, [&] {
        return gemmsmith::AllocateResult(
            *model, index, gemmsmith::ResultFor(*model, {arguments, argument_count}, index), memory,
            *tensor);
      });
}

gemmsmith_error* gemmsmith_model_run(const gemmsmith_model* model,
                                     const gemmsmith_tensor* arguments, size_t argument_count,
                                     const gemmsmith_tensor* results, size_t result_count,
                                     void* stream) {
  return Guard({{model, "model"},
                {Array(arguments, argument_count), "arguments"},
                {Array(results, result_count), "results"}},
               [&] {
                 return gemmsmith::Run(*model, {arguments, argument_count}, {results, result_count},
                                       stream);
               });
}

void gemmsmith_model_free(gemmsmith_model* model) { gemmsmith::Free(model); }
