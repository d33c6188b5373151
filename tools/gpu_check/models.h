// Runs whole models on a GPU: to compare them with the CPU device, and to time them.

#ifndef GEMMSMITH_TOOLS_GPU_CHECK_MODELS_H_
#define GEMMSMITH_TOOLS_GPU_CHECK_MODELS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/backends/codegen_backend.h"

namespace gemmsmith::gpu_check {

// Tunes the model for `gpu` at level 4 and calls it three times, so that the last call is a replay.
// Returns the largest relative difference from the CPU's results.
absl::StatusOr<double> CompareDevices(const std::shared_ptr<CodegenBackend>& gpu,
                                      const std::shared_ptr<CodegenBackend>& cpu,
                                      const std::string& text, const std::string& name);

// A transformer encoder with layer norms after its residuals, and tanh-GELU. peers.py has the same.
struct Encoder {
  std::string type;  // "f32" or "f16".
  int layers;
  int batch;
  int length;
  int heads;
  int head_size;
};

// The first argument is the input, and the others are weights.
std::string EncoderText(const Encoder& encoder);

// Tunes a step of two tokens through quantised layers. Fails if any candidate fails its check.
absl::Status CheckQuantized(const std::shared_ptr<CodegenBackend>& gpu, int bits);

// The median seconds of at most `calls` calls, whose input and result stay on the GPU.
absl::StatusOr<double> TimeEncoder(const std::shared_ptr<CodegenBackend>& gpu,
                                   const Encoder& encoder, int calls);

}  // namespace gemmsmith::gpu_check

#endif  // GEMMSMITH_TOOLS_GPU_CHECK_MODELS_H_
