// gemmsmith._native: the C API's objects, for the package's own use. Every call that can take long
// releases the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gemmsmith/c_api.h"
#include "python/arrays.h"

namespace gemmsmith::python {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;
using Stream = std::optional<uintptr_t>;

void Check(gemmsmith_error* error) {
  if (error == nullptr) return;
  const std::shared_ptr<gemmsmith_error> held(error, gemmsmith_error_free);
  Raise(gemmsmith_error_code(error), gemmsmith_error_message(error));
}

template <typename Function, typename... Arguments>
void Call(Function function, Arguments... arguments) {
  Check([&] {
    const nb::gil_scoped_release unlocked;
    return function(arguments...);
  }());
}

// Calls a function whose last parameter receives a new object.
template <typename Handle, typename Function, typename... Arguments>
std::shared_ptr<Handle> Create(void (*free)(Handle*), Function function, Arguments... arguments) {
  Handle* handle = nullptr;
  Call(function, arguments..., &handle);
  return {handle, free};
}

std::shared_ptr<gemmsmith_options> MakeOptions(const Settings& settings) {
  auto options = Create(gemmsmith_options_free, gemmsmith_options_create);
  for (const auto& [name, value] : settings) {
    Check(gemmsmith_options_set(options.get(), name.c_str(), value.c_str()));
  }
  return options;
}

nb::list Describe(const gemmsmith_signature* signature, decltype(gemmsmith_signature_result) get) {
  nb::list values;
  while (const gemmsmith_value* value = get(signature, values.size())) {
    const std::vector<int64_t> shape(value->shape, value->shape + value->rank);
    values.append(
        nb::make_tuple(nb::bytes(value->name), value->type, shape, value->role, value->updates));
  }
  return values;
}

// `indices` says which argument each of `objects` is.
Tensors ImportArguments(const gemmsmith_signature* signature, const nb::list& objects,
                        const std::vector<size_t>& indices) {
  Tensors tensors;
  for (size_t i = 0; i < objects.size(); ++i) {
    const gemmsmith_value* value = gemmsmith_signature_argument(signature, indices.at(i));
    if (value == nullptr) throw nb::index_error("no such argument");
    tensors.Add(objects[i], *value, /*writable=*/false);
  }
  return tensors;
}

// DLPack makes an array ready on the legacy default stream, which frameworks call stream 0.
void* ChooseStream(Stream stream, bool any_on_gpu) {
  constexpr uintptr_t kLegacyStream = 1;
  if (!stream && !any_on_gpu) return nullptr;
  return reinterpret_cast<void*>(stream.value_or(0) == 0 ? kLegacyStream : *stream);
}

struct Model {
  const gemmsmith_signature* signature() const {
    return gemmsmith_executable_signature(executable.get());
  }

  Model BindContext(const nb::list& context, const std::vector<size_t>& indices,
                    Stream stream) const {
    const Tensors tensors = ImportArguments(signature(), context, indices);
    return {executable,
            Create(gemmsmith_model_free, gemmsmith_model_bind_context, model.get(), tensors.data(),
                   tensors.size(), ChooseStream(stream, tensors.any_on_gpu()))};
  }

  // Replaces each None in `results` by a new array.
  void Run(const nb::list& arguments, const std::vector<size_t>& indices, nb::list results,
           Stream stream) const {
    const Tensors inputs = ImportArguments(signature(), arguments, indices);
    Tensors outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const gemmsmith_value* value = gemmsmith_signature_result(signature(), i);
      if (value == nullptr) throw nb::index_error("no such result");
      if (!results[i].is_none()) {
        outputs.Add(results[i], *value, /*writable=*/true);
        continue;
      }
      gemmsmith_tensor tensor = {};
      Check(gemmsmith_executable_allocate_result(executable.get(), i, GEMMSMITH_HOST, &tensor));
      results[i] = ToNumPy(tensor);
      outputs.Add(tensor);
    }
    Call(gemmsmith_model_run, model.get(), inputs.data(), inputs.size(), outputs.data(),
         outputs.size(), ChooseStream(stream, inputs.any_on_gpu() || outputs.any_on_gpu()));
  }

  std::shared_ptr<gemmsmith_executable> executable;
  std::shared_ptr<gemmsmith_model> model;
};

struct Executable {
  static Executable Load(const std::string& path, const Settings& settings) {
    return {Create(gemmsmith_executable_free, gemmsmith_executable_load_file, path.c_str(),
                   MakeOptions(settings).get())};
  }

  const gemmsmith_signature* signature() const {
    return gemmsmith_executable_signature(handle.get());
  }

  Model BindWeights(const nb::list& weights, const std::vector<size_t>& indices, bool copy) const {
    Tensors tensors = ImportArguments(signature(), weights, indices);
    if (!copy) tensors.Lend();
    return {handle, Create(gemmsmith_model_free, gemmsmith_executable_bind_weights, handle.get(),
                           tensors.data(), tensors.size())};
  }

  Model BindWeightFiles(const std::vector<std::string>& paths) const {
    std::vector<const char*> names;
    for (const std::string& path : paths) names.push_back(path.c_str());
    return {handle, Create(gemmsmith_model_free, gemmsmith_executable_bind_weight_files,
                           handle.get(), names.data(), names.size())};
  }

  std::shared_ptr<gemmsmith_executable> handle;
};

// For one thread at a time.
class Compilation {
 public:
  // Reads the file called `name` unless there is a `text`.
  Compilation(const std::string& name, const std::optional<std::string>& text,
              const Settings& settings) {
    const auto options = MakeOptions(settings);
    gemmsmith_options_set_logger(options.get(), Log, this);
    handle_ = text ? Create(gemmsmith_compilation_free, gemmsmith_compilation_from_text,
                            text->data(), text->size(), name.c_str(), options.get())
                   : Create(gemmsmith_compilation_free, gemmsmith_compilation_from_file,
                            name.c_str(), options.get());
  }

  const gemmsmith_signature* signature() const {
    return gemmsmith_compilation_signature(handle_.get());
  }

  void SetRole(size_t argument, int32_t role) {
    Check(gemmsmith_compilation_set_role(handle_.get(), argument, role));
  }

  Executable Load() {
    return {Create(gemmsmith_executable_free, gemmsmith_compilation_load, handle_.get())};
  }

  void Save(const std::string& path) {
    Call(gemmsmith_compilation_save, handle_.get(), path.c_str());
  }

  nb::bytes Output(int32_t kind) {
    const char* bytes = nullptr;
    size_t size = 0;
    Call(gemmsmith_compilation_output, handle_.get(), kind, &bytes, &size);
    return nb::bytes(bytes, size);
  }

  // The kind and text of each message since the last call.
  nb::list TakeMessages() {
    const std::lock_guard lock(mutex_);
    nb::list taken;
    for (const auto& [kind, line] : std::exchange(messages_, {})) {
      taken.append(nb::make_tuple(kind, nb::bytes(line.data(), line.size())));
    }
    return taken;
  }

 private:
  static void Log(void* user, int32_t kind, const char* line) {
    auto& self = *static_cast<Compilation*>(user);
    const std::lock_guard lock(self.mutex_);
    self.messages_.emplace_back(kind, line);
  }

  std::mutex mutex_;
  std::vector<std::pair<int32_t, std::string>> messages_;
  std::shared_ptr<gemmsmith_compilation> handle_;
};

template <typename T>
nb::class_<T> WithSignature(nb::class_<T> type) {
  return type
      .def("arguments",
           [](const T& self) { return Describe(self.signature(), gemmsmith_signature_argument); })
      .def("results",
           [](const T& self) { return Describe(self.signature(), gemmsmith_signature_result); });
}

void Define(nb::module_& module) {
  // Frameworks keep compiled functions in caches that outlive the interpreter's last collection.
  nb::set_leak_warnings(false);
  module.def("version", gemmsmith_version);
  module.def("as_bfloat16", AsBFloat16);
  nb::class_<Model>(module, "Model")
      .def("bind_context", &Model::BindContext)
      .def("run", &Model::Run);
  WithSignature(nb::class_<Executable>(module, "Executable"))
      .def_static("load", &Executable::Load)
      .def("device",
           [](const Executable& self) { return gemmsmith_executable_device(self.handle.get()); })
      .def("bind_weights", &Executable::BindWeights)
      .def("bind_weight_files", &Executable::BindWeightFiles);
  WithSignature(nb::class_<Compilation>(module, "Compilation"))
      .def(nb::init<const std::string&, const std::optional<std::string>&, const Settings&>())
      .def("set_role", &Compilation::SetRole)
      .def("load", &Compilation::Load)
      .def("save", &Compilation::Save)
      .def("output", &Compilation::Output)
      .def("take_messages", &Compilation::TakeMessages);
}

}  // namespace
}  // namespace gemmsmith::python

NB_MODULE(_native, module) { gemmsmith::python::Define(module); }
