// Gathers the generated functions that one of the CPU's plans calls.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_MICROKERNELS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_MICROKERNELS_H_

#include <cstdint>
#include <string>

#include "compiler/backends/algorithm_family.h"
#include "proto/cpu_kernel.pb.h"
#include "runtime/element_type.h"

namespace gemmsmith {

// The steps along K in a round of a tile that reads codes, unless A is quantised.
inline constexpr int kCodesPerRound = 8;

// A group of quantised activations is packed as its codes; then what takes the bias of B's codes
// out of its sum, which is an i32 for dot-product instructions and otherwise an i16 for each half;
// and then its step, in f32.
inline constexpr int kPackedGroupBytes = 40;

// For exact products, dot-product instructions take a row's bytes as they are, after their sum.
inline constexpr int kRowSumBytes = 4;

class Microkernels {
 public:
  Microkernels(int vector_bytes, KernelSources& sources)
      : vector_bytes_(vector_bytes), sources_(sources) {}

  int64_t Lanes(ElementType type) const { return vector_bytes_ / ByteWidth(type); }

  // Each returns the function's symbol, such as "tile_4x24_" and a fingerprint of the spec.
  std::string Add(const proto::TileKernelSpec& tile);
  std::string Add(const proto::IntegerRowsKernelSpec& rows);
  std::string Add(const proto::SoftmaxKernelSpec& softmax);
  std::string Add(const proto::PanelKernelSpec& panel);
  std::string Add(const proto::WinogradKernelSpec& transform);
  std::string Add(const proto::DirectKernelSpec& direct);
  std::string Add(const proto::PeakKernelSpec& peak);

  proto::ElementwisePlan Add(proto::ScalarFunction function);

 private:
  template <typename Spec, typename Emit>
  std::string Add(const std::string& name, const Spec& spec, Emit emit);

  int vector_bytes_;
  KernelSources& sources_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_MICROKERNELS_H_
