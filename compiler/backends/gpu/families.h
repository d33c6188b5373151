// The families of generated kernels that any GPU can run.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_FAMILIES_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_FAMILIES_H_

#include <memory>
#include <span>
#include <string>

#include "compiler/backends/algorithm_family.h"
#include "compiler/codegen/gpu/block.h"

namespace gemmsmith::gpu {

// A GEMM with up to so many rows is limited by reading B.
inline constexpr int64_t kFewRows = 8;

struct GpuTarget {
  Resources resources;
  // The floats that one thread computes at once. It is more than 1 where the device is a CPU.
  int vector_lanes = 1;
  // Whether GEMMs may also go to a library, which reads plain weights as they lie.
  bool has_library = false;
};

// A family whose algorithms are a name and a fixed count of numbers.
class NamedFamily : public AlgorithmFamily {
 public:
  using Numbers = std::vector<int64_t>;

  NamedFamily(std::string name, int count) : name_(std::move(name)), count_(count) {}

  bool Owns(const proto::Algorithm& algorithm) const final {
    return algorithm.named().family() == name_ && algorithm.named().parameters_size() == count_;
  }

 protected:
  static Numbers NumbersOf(const proto::Algorithm& algorithm) {
    return {algorithm.named().parameters().begin(), algorithm.named().parameters().end()};
  }

  proto::Algorithm Named(const Numbers& numbers) const {
    proto::Algorithm algorithm;
    algorithm.mutable_named()->set_family(name_);
    algorithm.mutable_named()->mutable_parameters()->Add(numbers.begin(), numbers.end());
    return algorithm;
  }

 private:
  std::string name_;
  int count_;
};

inline bool IsPowerOfTwoUpTo(int64_t number, int64_t most) {
  return number >= 1 && number <= most && (number & (number - 1)) == 0;
}

// Whether the generated GEMMs take the problem's types and encoding.
absl::Status CheckGeneratedGemm(const proto::GemmProblem& problem);

std::unique_ptr<AlgorithmFamily> CreateRowGemms(const GpuTarget& target);
std::unique_ptr<AlgorithmFamily> CreateTiledGemms(const GpuTarget& target);
std::unique_ptr<AlgorithmFamily> CreateFactorizations(const GpuTarget& target);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_FAMILIES_H_
