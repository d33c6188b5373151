// Gemmsmith's C++ API, for C++17 and later. It is a thin layer over c_api.h, whose comments give
// each function's rules, so it works with any compiler and standard library.
//
//   auto compilation = gemmsmith::Compilation::FromFile("model.mlir", {{"weights", path}});
//   if (!compilation) return Report(compilation.error().message());
//   auto executable = compilation->Load();
//   auto model = executable->BindWeightFiles({path});
//   gemmsmith::Status status = model->Run({Tensor(x, {1, 128})}, {Tensor(y, {1, 768})});
//
// Errors are values. Copies of an object share it.

#ifndef GEMMSMITH_GEMMSMITH_H_
#define GEMMSMITH_GEMMSMITH_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gemmsmith/c_api.h"

namespace gemmsmith {
inline namespace v1 {

class [[nodiscard]] Status {
 public:
  Status() = default;

  // Takes over an error of the C API's, which may be null.
  explicit Status(gemmsmith_error* error) {
    if (error != nullptr) error_.reset(error, gemmsmith_error_free);
  }

  bool ok() const { return error_ == nullptr; }
  explicit operator bool() const { return ok(); }
  int code() const { return gemmsmith_error_code(error_.get()); }
  const char* message() const { return gemmsmith_error_message(error_.get()); }

 private:
  std::shared_ptr<gemmsmith_error> error_;
};

// A value or an error. Only a result that is ok() may be dereferenced.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status error) : error_(std::move(error)) {}

  bool ok() const { return value_.has_value(); }
  explicit operator bool() const { return ok(); }
  const Status& error() const { return error_; }

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  Status error_;
};

// By the names that gemmsmith_options_set lists.
using Options = std::multimap<std::string, std::string>;

struct Logger {
  gemmsmith_logger function = nullptr;
  void* user = nullptr;
};

template <typename T>
constexpr int32_t ElementTypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "name the element type instead");
  if (std::is_same_v<T, bool>) return GEMMSMITH_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? GEMMSMITH_F32 : GEMMSMITH_F64;
  const int32_t log_size = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  return (std::is_signed_v<T> ? GEMMSMITH_I8 : GEMMSMITH_U8) + log_size;
}

// A view of an array, with the fields of a gemmsmith_tensor.
struct Tensor {
  Tensor(int32_t element_type, const void* elements, std::vector<int64_t> sizes)
      : data(const_cast<void*>(elements)), type(element_type), shape(std::move(sizes)) {}

  template <typename T>
  Tensor(const T* elements, std::vector<int64_t> sizes)
      : Tensor(ElementTypeOf<T>(), elements, std::move(sizes)) {}

  void* data;
  int32_t type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // Empty, or one for each dimension.
  int32_t memory = GEMMSMITH_HOST;
  int32_t ordinal = 0;
  std::shared_ptr<const void> owner;  // If set, a model may hold it instead of copying `data`.
};

namespace internal {

template <typename Handle>
using Owner = std::shared_ptr<Handle>;

// Calls `make(&handle)`, and wraps the handle as an Object.
template <typename Object, typename Handle, typename Make>
Result<Object> Create(void (*free)(Handle*), Make make) {
  Handle* handle = nullptr;
  if (Status status{make(&handle)}; !status.ok()) return status;
  return Object(Owner<Handle>(handle, free));
}

// The same, for `make(options, &handle)`.
template <typename Object, typename Handle, typename Make>
Result<Object> Create(const Options& options, Logger logger, void (*free)(Handle*), Make make) {
  auto made = Create<Owner<gemmsmith_options>>(gemmsmith_options_free, gemmsmith_options_create);
  if (!made.ok()) return made.error();
  gemmsmith_options* set = made->get();
  for (const auto& [name, value] : options) {
    Status status{gemmsmith_options_set(set, name.c_str(), value.c_str())};
    if (!status.ok()) return status;
  }
  gemmsmith_options_set_logger(set, logger.function, logger.user);
  return Create<Object>(free, [&](Handle** handle) { return make(set, handle); });
}

inline std::vector<gemmsmith_tensor> Views(const std::vector<Tensor>& tensors, bool share) {
  std::vector<gemmsmith_tensor> views;
  views.reserve(tensors.size());
  for (const Tensor& t : tensors) {
    const bool consistent = t.strides.empty() || t.strides.size() == t.shape.size();
    views.push_back({t.data, t.type, consistent ? static_cast<int32_t>(t.shape.size()) : -1,
                     t.shape.data(), t.strides.empty() ? nullptr : t.strides.data(), t.memory,
                     t.ordinal, nullptr, nullptr});
    if (!share || t.owner == nullptr) continue;
    views.back().owner = new Owner<const void>(t.owner);
    views.back().release = [](void* owner) { delete static_cast<Owner<const void>*>(owner); };
  }
  return views;
}

// Calls `make(&tensor)`, and takes over the tensor's memory.
template <typename Make>
Result<Tensor> Allocate(Make make) {
  gemmsmith_tensor made = {};
  if (Status status{make(&made)}; !status.ok()) return status;
  const std::shared_ptr<void> owner(made.owner, made.release);
  Tensor tensor(made.type, made.data, {made.shape, made.shape + made.rank});
  tensor.memory = made.memory;
  tensor.ordinal = made.ordinal;
  tensor.owner = owner;
  return tensor;
}

}  // namespace internal

// It lives as long as the object that gave it.
class Signature {
 public:
  explicit Signature(const gemmsmith_signature* handle) : handle_(handle) {}

  std::vector<const gemmsmith_value*> arguments() const {
    return List(gemmsmith_signature_argument);
  }
  std::vector<const gemmsmith_value*> results() const { return List(gemmsmith_signature_result); }

  std::optional<size_t> Find(const std::string& name) const {
    const int32_t index = gemmsmith_signature_find(handle_, name.c_str());
    return index < 0 ? std::nullopt : std::optional<size_t>(index);
  }

 private:
  std::vector<const gemmsmith_value*> List(decltype(gemmsmith_signature_result) get) const {
    std::vector<const gemmsmith_value*> values;
    while (const gemmsmith_value* value = get(handle_, values.size())) values.push_back(value);
    return values;
  }

  const gemmsmith_signature* handle_;
};

class Model {
 public:
  explicit Model(std::shared_ptr<gemmsmith_model> handle) : handle_(std::move(handle)) {}
  gemmsmith_model* handle() const { return handle_.get(); }

  Result<Model> BindContext(const std::vector<Tensor>& context, void* stream = nullptr) const {
    return internal::Create<Model>(gemmsmith_model_free, [&](gemmsmith_model** bound) {
      return gemmsmith_model_bind_context(handle(), internal::Views(context, true).data(),
                                          context.size(), stream, bound);
    });
  }

  // Memory of the shape that this result has for these arguments. It lives as long as the tensor's
  // `owner`.
  Result<Tensor> AllocateResult(const std::vector<Tensor>& arguments, size_t index,
                                int32_t memory = GEMMSMITH_HOST) const {
    return internal::Allocate([&](gemmsmith_tensor* made) {
      return gemmsmith_model_allocate_result(handle(), internal::Views(arguments, false).data(),
                                             arguments.size(), index, memory, made);
    });
  }

  Status Run(const std::vector<Tensor>& arguments, const std::vector<Tensor>& results,
             void* stream = nullptr) const {
    return Status(gemmsmith_model_run(handle(), internal::Views(arguments, false).data(),
                                      arguments.size(), internal::Views(results, false).data(),
                                      results.size(), stream));
  }

  Status SaveWeights(const std::string& path) const {
    return Status(gemmsmith_model_save_weights(handle(), path.c_str()));
  }

 private:
  std::shared_ptr<gemmsmith_model> handle_;
};

class Executable {
 public:
  static Result<Executable> LoadFile(const std::string& path, const Options& options = {}) {
    return internal::Create<Executable>(
        options, {}, gemmsmith_executable_free,
        [&](auto set, auto out) { return gemmsmith_executable_load_file(path.c_str(), set, out); });
  }

  static Result<Executable> LoadBytes(std::string_view bytes, const Options& options = {}) {
    return internal::Create<Executable>(
        options, {}, gemmsmith_executable_free, [&](auto set, auto out) {
          return gemmsmith_executable_load_bytes(bytes.data(), bytes.size(), set, out);
        });
  }

  explicit Executable(std::shared_ptr<gemmsmith_executable> handle) : handle_(std::move(handle)) {}
  gemmsmith_executable* handle() const { return handle_.get(); }

  Signature signature() const { return Signature(gemmsmith_executable_signature(handle())); }
  std::string device() const { return gemmsmith_executable_device(handle()); }

  // The memory lives as long as the tensor's `owner`.
  Result<Tensor> AllocateResult(size_t index, int32_t memory = GEMMSMITH_HOST) const {
    return internal::Allocate([&](gemmsmith_tensor* made) {
      return gemmsmith_executable_allocate_result(handle(), index, memory, made);
    });
  }

  Result<Model> BindWeights(const std::vector<Tensor>& weights = {}) const {
    return internal::Create<Model>(gemmsmith_model_free, [&](gemmsmith_model** model) {
      return gemmsmith_executable_bind_weights(handle(), internal::Views(weights, true).data(),
                                               weights.size(), model);
    });
  }

  Result<Model> BindWeightFiles(const std::vector<std::string>& paths) const {
    return WithFiles(gemmsmith_executable_bind_weight_files, paths);
  }

  Result<Model> MapWeightFiles(const std::vector<std::string>& paths) const {
    return WithFiles(gemmsmith_executable_map_weight_files, paths);
  }

 private:
  Result<Model> WithFiles(decltype(gemmsmith_executable_bind_weight_files) bind,
                          const std::vector<std::string>& paths) const {
    std::vector<const char*> names;
    for (const std::string& path : paths) names.push_back(path.c_str());
    return internal::Create<Model>(gemmsmith_model_free, [&](gemmsmith_model** model) {
      return bind(handle(), names.data(), names.size(), model);
    });
  }

  std::shared_ptr<gemmsmith_executable> handle_;
};

// Not in libgemmsmith_runtime.
class Compilation {
 public:
  static Result<Compilation> FromFile(const std::string& path, const Options& options = {},
                                      Logger logger = {}) {
    return internal::Create<Compilation>(
        options, logger, gemmsmith_compilation_free, [&](auto set, auto out) {
          return gemmsmith_compilation_from_file(path.c_str(), set, out);
        });
  }

  static Result<Compilation> FromText(std::string_view text, const std::string& name,
                                      const Options& options = {}, Logger logger = {}) {
    return internal::Create<Compilation>(
        options, logger, gemmsmith_compilation_free, [&](auto set, auto out) {
          return gemmsmith_compilation_from_text(text.data(), text.size(), name.c_str(), set, out);
        });
  }

  explicit Compilation(std::shared_ptr<gemmsmith_compilation> handle)
      : handle_(std::move(handle)) {}
  gemmsmith_compilation* handle() const { return handle_.get(); }

  Signature signature() const { return Signature(gemmsmith_compilation_signature(handle())); }

  Status SetRole(size_t argument, int32_t role) {
    return Status(gemmsmith_compilation_set_role(handle(), argument, role));
  }

  Result<Executable> Load() {
    return internal::Create<Executable>(gemmsmith_executable_free, [&](gemmsmith_executable** out) {
      return gemmsmith_compilation_load(handle(), out);
    });
  }

  Status Save(const std::string& path) {
    return Status(gemmsmith_compilation_save(handle(), path.c_str()));
  }

  // `kind` is GEMMSMITH_ANNOTATED_MLIR, GEMMSMITH_AUTOTUNING_LOG_TEXT and so on.
  Result<std::string> Output(int32_t kind) {
    const char* bytes = nullptr;
    size_t size = 0;
    Status status{gemmsmith_compilation_output(handle(), kind, &bytes, &size)};
    if (!status.ok()) return status;
    return std::string(bytes, size);
  }

 private:
  std::shared_ptr<gemmsmith_compilation> handle_;
};

}  // namespace v1
}  // namespace gemmsmith

#endif  // GEMMSMITH_GEMMSMITH_H_
