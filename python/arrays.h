// Carries arrays between Python and the C API, without copying them.

#ifndef GEMMSMITH_PYTHON_ARRAYS_H_
#define GEMMSMITH_PYTHON_ARRAYS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <vector>

#include "gemmsmith/c_api.h"

namespace gemmsmith::python {

namespace nb = nanobind;

// Raises the package's exception for `code`.
[[noreturn]] void Raise(int32_t code, const char* message);

// Python's arrays as the C API's tensors, which are valid while this object lives.
class Tensors {
 public:
  // Raises an exception that names `value` if `object` is not an array that can be used so.
  void Add(nb::handle object, const gemmsmith_value& value, bool writable);
  void Add(const gemmsmith_tensor& tensor) { tensors_.push_back(tensor); }

  // Lets a binding keep the arrays. They must then be bound, once.
  void Lend();

  const gemmsmith_tensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }
  bool any_on_gpu() const;

 private:
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<gemmsmith_tensor> tensors_;
};

// An array that takes over `tensor`. On the host it is NumPy's, where bf16 comes as uint16. On a
// GPU it has only DLPack.
nb::object ToArray(const gemmsmith_tensor& tensor);

// A DLPack producer that presents an array of 16-bit integers as bf16.
nb::object AsBFloat16(nb::handle array);

}  // namespace gemmsmith::python

#endif  // GEMMSMITH_PYTHON_ARRAYS_H_
