// Measures what quantising costs a model, in all and layer by layer.

#ifndef GEMMSMITH_COMPILER_QUANTIZATION_ERROR_H_
#define GEMMSMITH_COMPILER_QUANTIZATION_ERROR_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executable.h"

namespace gemmsmith {

// Each error is the ResultError against the model with nothing quantised.
struct QuantizationError {
  struct Layer {
    std::string weights;  // As --quantize-except takes them. A merged layer has several.
    double error = 0;     // With this layer alone quantised.
  };

  double error = 0;
  std::vector<Layer> layers;  // The worst first.
};

// The largest of any result: for floats the 2-norm of the difference over that of `expected`, and
// for integers the share that differ. Elements that are not finite must be equal, or it is
// infinite.
double ResultError(std::span<const Tensor> actual, std::span<const Tensor> expected);

// `switched` takes `arguments`, and then a switch for each of the layers
// (passes/quantize_options.h).
absl::StatusOr<QuantizationError> MeasureLayers(const Executable& switched,
                                                std::span<const Tensor> arguments,
                                                std::span<const std::string> layers);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_QUANTIZATION_ERROR_H_
