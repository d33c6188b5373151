// Compiles and feeds small programs.

#ifndef GEMMSMITH_TESTS_COMPILER_PROGRAMS_H_
#define GEMMSMITH_TESTS_COMPILER_PROGRAMS_H_

#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/backends/codegen_backend.h"
#include "compiler/compile.h"

namespace gemmsmith {

template <typename T>
T Must(absl::StatusOr<T> value) {
  if (!value.ok()) throw std::runtime_error(value.status().ToString());
  return *std::move(value);
}

inline Compilation Compile(const std::string& text, const std::string& weights = "",
                           const std::string& context = "",
                           std::shared_ptr<CodegenBackend> backend = nullptr) {
  CompileOptions options;
  options.backend = std::move(backend);
  options.device = {.name = "cpu", .threads = 2};
  options.weights = weights;
  options.context = context;
  options.autotune.level = 0;
  options.keep_original = true;
  return Must(Compilation::FromText(text, "model.mlir", options));
}

// Small whole numbers, whose sums and products are exact in any order.
inline std::vector<Tensor> Arguments(const Signature& signature, int seed = 0) {
  std::mt19937 random(seed);
  std::vector<Tensor> arguments;
  for (const Signature::Argument& argument : signature.arguments) {
    const Tensor& tensor = arguments.emplace_back(Must(Tensor::Allocate(argument.spec)));
    for (int64_t i = 0; i < argument.spec.elements(); ++i) {
      tensor.Set(i, static_cast<int>(random() % 7) - 2);
    }
  }
  return arguments;
}

inline std::vector<std::vector<double>> Values(std::span<const Tensor> tensors) {
  std::vector<std::vector<double>> values;
  for (const Tensor& tensor : tensors) {
    values.emplace_back();
    for (int64_t i = 0; i < tensor.spec().elements(); ++i) values.back().push_back(tensor.Get(i));
  }
  return values;
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_COMPILER_PROGRAMS_H_
