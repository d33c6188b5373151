#include "python/arrays.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace gemmsmith::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype MakeType(Code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

// In the order of the C API's element types, from GEMMSMITH_BOOL.
constexpr std::array kTypes = {
    MakeType(Code::Bool, 8),   MakeType(Code::Int, 8),     MakeType(Code::Int, 16),
    MakeType(Code::Int, 32),   MakeType(Code::Int, 64),    MakeType(Code::UInt, 8),
    MakeType(Code::UInt, 16),  MakeType(Code::UInt, 32),   MakeType(Code::UInt, 64),
    MakeType(Code::Float, 16), MakeType(Code::Bfloat, 16), MakeType(Code::Float, 32),
    MakeType(Code::Float, 64)};

nb::dlpack::dtype TypeOf(int32_t type) { return kTypes.at(type - GEMMSMITH_BOOL); }

[[noreturn]] void Refuse(const gemmsmith_value& value, const std::string& fault) {
  Raise(GEMMSMITH_INVALID_ARGUMENT, (value.name + fault).c_str());
}

int32_t MemoryOf(const nb::ndarray<nb::ro>& array, const gemmsmith_value& value) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return GEMMSMITH_HOST;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return GEMMSMITH_CUDA;
    default:
      Refuse(value, " is on neither the host nor a CUDA device; move it to the model's device");
  }
}

// Empty unless `object` is an array with this access.
template <typename... Access>
nb::ndarray<nb::ro> Import(nb::handle object) {
  nb::ndarray<Access...> array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return {};
  return nb::ndarray<nb::ro>(array);
}

template <typename... Traits>
nb::object Export(void* data, size_t rank, const int64_t* shape, const int64_t* strides,
                  nb::dlpack::dtype type, nb::handle owner) {
  const std::vector<size_t> sizes(shape, shape + rank);
  return nb::ndarray<Traits...>(data, rank, sizes.data(), owner, strides, type).cast();
}

}  // namespace

void Raise(int32_t code, const char* message) {
  nb::module_::import_("gemmsmith._errors").attr("raise_error")(code, nb::bytes(message));
  throw std::logic_error("raise_error returned");
}

void Tensors::Add(nb::handle object, const gemmsmith_value& value, bool writable) {
  const nb::ndarray<nb::ro> array = writable ? Import<>(object) : Import<nb::ro>(object);
  if (!array.is_valid()) {
    Refuse(value, std::string(writable ? " must be a writable " : " must be an ") +
                      "array of numbers that DLPack can describe, which this " +
                      nb::inst_name(object).c_str() + " is not");
  }
  const auto type = std::ranges::find(kTypes, array.dtype());
  if (type == kTypes.end()) Refuse(value, " has an element type that is not supported");
  const int32_t memory = MemoryOf(array, value);
  arrays_.push_back(array);
  tensors_.push_back({.data = const_cast<void*>(array.data()),
                      .type = static_cast<int32_t>(GEMMSMITH_BOOL + (type - kTypes.begin())),
                      .rank = static_cast<int32_t>(array.ndim()),
                      .shape = array.shape_ptr(),
                      .strides = array.stride_ptr(),
                      .memory = memory,
                      .ordinal = memory == GEMMSMITH_CUDA ? array.device_id() : 0});
}

void Tensors::Lend() {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    // The destructor takes the GIL by itself.
    tensors_[i].owner = new nb::ndarray<nb::ro>(arrays_[i]);
    tensors_[i].release = [](void* owner) { delete static_cast<nb::ndarray<nb::ro>*>(owner); };
  }
}

bool Tensors::any_on_gpu() const {
  return std::ranges::count(tensors_, GEMMSMITH_CUDA, &gemmsmith_tensor::memory) > 0;
}

nb::object ToArray(const gemmsmith_tensor& tensor) {
  const nb::capsule owner(new gemmsmith_tensor(tensor), [](void* pointer) noexcept {
    const auto* held = static_cast<gemmsmith_tensor*>(pointer);
    held->release(held->owner);
    delete held;
  });
  if (tensor.memory == GEMMSMITH_CUDA) {
    const std::vector<size_t> sizes(tensor.shape, tensor.shape + tensor.rank);
    return nb::ndarray<nb::array_api>(tensor.data, sizes.size(), sizes.data(), owner, nullptr,
                                      TypeOf(tensor.type), nb::device::cuda::value, tensor.ordinal)
        .cast();
  }
  return Export<nb::numpy>(tensor.data, tensor.rank, tensor.shape, /*strides=*/nullptr,
                           TypeOf(tensor.type == GEMMSMITH_BF16 ? GEMMSMITH_U16 : tensor.type),
                           owner);
}

nb::object AsBFloat16(nb::handle array) {
  const auto view = nb::cast<nb::ndarray<nb::ro, nb::device::cpu>>(array, /*convert=*/false);
  if (view.itemsize() != 2) throw nb::type_error("the elements must have 16 bits");
  const auto make =
      Import<>(array).is_valid() ? Export<nb::array_api> : Export<nb::array_api, nb::ro>;
  return make(const_cast<void*>(view.data()), view.ndim(), view.shape_ptr(), view.stride_ptr(),
              TypeOf(GEMMSMITH_BF16), array);
}

}  // namespace gemmsmith::python
