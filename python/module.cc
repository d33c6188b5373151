// gemmsmith._native: the C API's objects, for the package's own use. Every call that can take long
// releases the GIL.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "gemmsmith/c_api.h"
#include "python/arrays.h"
#include "python/identities.h"
#include "python/threads.h"

namespace gemmsmith::python {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;
using Stream = std::optional<uintptr_t>;

// Calls a function whose last parameter receives a new object.
template <typename Handle, typename Function, typename... Arguments>
std::shared_ptr<Handle> Create(void (*free)(Handle*), Function function, Arguments... arguments) {
  Handle* handle = nullptr;
  std::shared_ptr<Handle> owner;  // Set before a signal handler's exception can be raised.
  Call([&] {
    gemmsmith_error* error = function(arguments..., &handle);
    owner.reset(handle, free);
    return error;
  });
  return owner;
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
    const auto list = [&](const int64_t* sizes) { return std::vector(sizes, sizes + value->rank); };
    values.append(nb::make_tuple(nb::bytes(value->name), value->type, list(value->shape),
                                 value->role, list(value->least_shape), list(value->most_shape),
                                 value->updates));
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
  Model(std::shared_ptr<gemmsmith_executable> source, std::shared_ptr<gemmsmith_model> bound)
      : executable(std::move(source)), model(std::move(bound)) {}
  Model(Model&&) = default;

  // Releasing an array that was lent may run any Python code.
  ~Model() {
    const NativeCall call;
    model = nullptr;
  }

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

  void SaveWeights(const std::string& path) const {
    Call(gemmsmith_model_save_weights, model.get(), path.c_str());
  }

  // Replaces each None in `results` by a new array, and each `...` by one that is on the model's
  // CUDA device if it has one. Such arrays are ready on `stream`, or without one when the call
  // returns.
  void Run(const nb::list& arguments, const std::vector<size_t>& indices, nb::list results,
           Stream stream) const {
    const Tensors inputs = ImportArguments(signature(), arguments, indices);
    const bool on_cuda =
        std::string_view(gemmsmith_executable_device(executable.get())).starts_with("cuda");
    Tensors outputs;
    bool waits = false;
    for (size_t i = 0; i < results.size(); ++i) {
      const gemmsmith_value* value = gemmsmith_signature_result(signature(), i);
      if (value == nullptr) throw nb::index_error("no such result");
      const bool stays = results[i].is(nb::ellipsis());
      if (!results[i].is_none() && !stays) {
        outputs.Add(results[i], *value, /*writable=*/true);
        continue;
      }
      const int32_t memory = stays && on_cuda ? GEMMSMITH_CUDA : GEMMSMITH_HOST;
      waits |= memory == GEMMSMITH_CUDA;
      gemmsmith_tensor tensor = {};
      Check(value->bytes >= 0
                ? gemmsmith_executable_allocate_result(executable.get(), i, memory, &tensor)
                : gemmsmith_model_allocate_result(model.get(), inputs.data(), inputs.size(), i,
                                                  memory, &tensor));
      results[i] = ToArray(tensor);
      outputs.Add(tensor);
    }
    Call(gemmsmith_model_run, model.get(), inputs.data(), inputs.size(), outputs.data(),
         outputs.size(),
         ChooseStream(stream, !waits && (inputs.any_on_gpu() || outputs.any_on_gpu())));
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

  Model BindWeightFiles(const std::vector<std::string>& paths, bool copy) const {
    std::vector<const char*> names;
    for (const std::string& path : paths) names.push_back(path.c_str());
    return {handle, Create(gemmsmith_model_free,
                           copy ? gemmsmith_executable_bind_weight_files
                                : gemmsmith_executable_map_weight_files,
                           handle.get(), names.data(), names.size())};
  }

  std::shared_ptr<gemmsmith_executable> handle;
};

class Compilation {
 public:
  // Reads the file called `name` unless it is given its `bytes`.
  Compilation(const std::string& name, const std::optional<nb::bytes>& bytes,
              const Settings& settings) {
    std::optional<std::string> text;
    if (bytes) text.emplace(bytes->c_str(), bytes->size());
    const auto options = MakeOptions(settings);
    gemmsmith_options_set_logger(options.get(), Log, state_.get());
    Use([name, text = std::move(text), options](State& state) {
      return text ? gemmsmith_compilation_from_text(text->data(), text->size(), name.c_str(),
                                                    options.get(), &state.handle)
                  : gemmsmith_compilation_from_file(name.c_str(), options.get(), &state.handle);
    });
  }

  const gemmsmith_signature* signature() const {
    return gemmsmith_compilation_signature(state_->handle);
  }

  void SetRole(size_t argument, int32_t role) {
    Check(gemmsmith_compilation_set_role(state_->handle, argument, role));
  }

  Executable Load() {
    const auto loaded = std::make_shared<Executable>();
    Use([loaded](State& state) {
      gemmsmith_executable* handle = nullptr;
      gemmsmith_error* error = gemmsmith_compilation_load(state.handle, &handle);
      loaded->handle = {handle, gemmsmith_executable_free};
      return error;
    });
    return *loaded;
  }

  void Save(const std::string& path) {
    Use([path](State& state) { return gemmsmith_compilation_save(state.handle, path.c_str()); });
  }

  nb::bytes Output(int32_t kind) {
    const auto output = std::make_shared<std::pair<const char*, size_t>>();
    Use([output, kind](State& state) {
      return gemmsmith_compilation_output(state.handle, kind, &output->first, &output->second);
    });
    return nb::bytes(output->first, output->second);
  }

  // For a compilation that no other thread has. The arrays must outlive the work, so it runs here.
  std::string MeasureQuantization(const nb::list& arguments, const std::vector<size_t>& indices) {
    const Tensors tensors = ImportArguments(signature(), arguments, indices);
    const char* report = nullptr;
    Call(gemmsmith_compilation_measure_quantization, state_->handle, tensors.data(), tensors.size(),
         &report);
    return report;
  }

  // The kind and text of each message since the last call.
  nb::list TakeMessages() {
    const std::lock_guard lock(state_->mutex);
    nb::list taken;
    for (const auto& [kind, line] : std::exchange(state_->messages, {})) {
      taken.append(nb::make_tuple(kind, nb::bytes(line.data(), line.size())));
    }
    return taken;
  }

 private:
  struct State {
    ~State() { gemmsmith_compilation_free(handle); }

    gemmsmith_compilation* handle = nullptr;
    // The process that is using `handle`. Unlike a mutex, it does not stay held in a forked child.
    std::atomic<pid_t> user = 0;
    std::mutex mutex;
    std::vector<std::pair<int32_t, std::string>> messages;
  };

  // Threads take turns.
  void Use(std::function<gemmsmith_error*(State&)> work) {
    CallInBackground([state = state_, work = std::move(work)] {
      while (state->user.exchange(getpid()) == getpid()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      gemmsmith_error* error = work(*state);
      state->user = 0;
      return error;
    });
  }

  static void Log(void* user, int32_t kind, const char* line) {
    auto& state = *static_cast<State*>(user);
    const std::lock_guard lock(state.mutex);
    state.messages.emplace_back(kind, line);
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

template <typename T>
nb::class_<T> WithSignature(nb::class_<T> type) {
  const nb::call_guard<NativeCall> guard;
  return type
      .def(
          "arguments",
          [](const T& self) { return Describe(self.signature(), gemmsmith_signature_argument); },
          guard)
      .def(
          "results",
          [](const T& self) { return Describe(self.signature(), gemmsmith_signature_result); },
          guard);
}

void Define(nb::module_& module) {
  // Frameworks keep compiled functions in caches that outlive the interpreter's last collection.
  nb::set_leak_warnings(false);
  WatchProcess();
  const nb::call_guard<NativeCall> guard;
  module.def("version", gemmsmith_version, guard);
  module.def(
      "check_options",
      [](const Settings& settings) {
        Check(gemmsmith_compilation_check_options(MakeOptions(settings).get()));
      },
      guard);
  module.def("as_bfloat16", AsBFloat16, guard);
  module.def("list_parts", ListParts, guard);
  module.def("has_parts", HasParts, guard);
  nb::class_<Model>(module, "Model")
      .def("bind_context", &Model::BindContext, guard)
      .def("save_weights", &Model::SaveWeights, guard)
      .def("run", &Model::Run, guard);
  WithSignature(nb::class_<Executable>(module, "Executable"))
      .def_static("load", &Executable::Load, guard)
      .def(
          "device",
          [](const Executable& self) { return gemmsmith_executable_device(self.handle.get()); },
          guard)
      .def("bind_weights", &Executable::BindWeights, guard)
      .def("bind_weight_files", &Executable::BindWeightFiles, guard);
  WithSignature(nb::class_<Compilation>(module, "Compilation"))
      .def(nb::init<const std::string&, const std::optional<nb::bytes>&, const Settings&>(), guard)
      .def("set_role", &Compilation::SetRole, guard)
      .def("load", &Compilation::Load, guard)
      .def("save", &Compilation::Save, guard)
      .def("output", &Compilation::Output, guard)
      .def("measure_quantization", &Compilation::MeasureQuantization, guard)
      .def("take_messages", &Compilation::TakeMessages, guard);
}

}  // namespace
}  // namespace gemmsmith::python

NB_MODULE(_native, module) { gemmsmith::python::Define(module); }
