// Runs the CPU's routines on matrices that end at an unreadable page.

#ifndef GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_HARNESS_H_
#define GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_HARNESS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/backends/cpu/cpu_backend.h"
#include "runtime/element_type.h"

namespace gemmsmith {

// Bytes that start as 0xFF, which is a NaN in every floating-point type.
std::shared_ptr<char> FencedBytes(int64_t bytes);

// A batch of matrices with one batch dimension.
class TestMatrix {
 public:
  TestMatrix(proto::MatrixLayout layout, int64_t batch, int64_t rows, int64_t columns);

  double Get(int64_t item, int64_t row, int64_t column) const;
  void Set(int64_t item, int64_t row, int64_t column, double value);
  void ForEach(const std::function<void(int64_t item, int64_t row, int64_t column)>& visit) const;
  void Fill(const std::function<double()>& next);

  // Whether the gaps between the elements still hold their first bytes.
  bool GapsAreUntouched() const;

  void* data() const { return data_.get(); }

 private:
  int64_t Index(int64_t item, int64_t row, int64_t column) const;

  proto::MatrixLayout layout_;
  int64_t batch_, rows_, columns_, bytes_;
  std::shared_ptr<char> data_;
};

proto::MatrixLayout DenseLayout(ElementType type, int64_t rows, int64_t columns);

// In f32, with a batch of one.
proto::Problem DenseGemm(int64_t m, int64_t n, int64_t k, bool weights = false);

// Makes B a weight of signed codes, with f16 scales.
void EncodeWeight(proto::GemmProblem& gemm, int bits, int64_t group_size, bool quantizes_a);

// With a batch of two. A mask is added to the scores.
proto::Problem DenseAttention(ElementType type, int64_t queries, int64_t keys, int64_t key_size,
                              int64_t value_size, bool masked);

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool OneIn(int count) { return Between(1, count) == 1; }
  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }

  // Row- or column-major, with or without gaps. An input may also be broadcast.
  proto::MatrixLayout Layout(ElementType type, int64_t rows, int64_t columns, bool input);

 private:
  std::mt19937 engine_;
};

// The host with the registers of some processor, and caches so small that small problems have
// several blocks. LLVM splits vectors that are wider than the host's.
CpuInfo SmallCpu(int vector_bytes, int vector_registers);

// Packs what the algorithm asks for, and runs it on a pool of three threads.
absl::Status RunRoutine(const Backend& backend, const proto::Problem& problem,
                        const proto::Algorithm& algorithm, std::vector<void*> buffers);

// Tests share these, and so the code that they have generated.
const CodegenBackend& CpuBackend(int threads, const CpuInfo& cpu = HostCpu());

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_COMPILER_BACKENDS_CPU_HARNESS_H_
