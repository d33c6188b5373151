// The evaluator's work on whole tensors. It is optimised in every build.
// Callers pass what a verifier has checked, and allocate the results, which come last.

#ifndef GEMMSMITH_IR_EVALUATOR_ARRAYS_H_
#define GEMMSMITH_IR_EVALUATOR_ARRAYS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/evaluator/scalar.h"
#include "ir/stablehlo/input_ops.h"
#include "runtime/tensor.h"

namespace gemmsmith::evaluator {

using Ints = std::vector<int64_t>;
using Dimensions = llvm::ArrayRef<int64_t>;
using Window = llvm::ArrayRef<stablehlo::WindowDimension>;
using stablehlo::Indexing;
using Tensors = std::span<const Tensor>;

Bits Load(const Tensor& tensor, int64_t index);
void Store(const Tensor& tensor, int64_t index, Bits bits);

// Which elements of a tensor to visit, in row-major order of `shape`.
struct Layout {
  static Layout Of(const Tensor& tensor) { return Dense(tensor.spec().shape); }
  static Layout Dense(const Ints& shape);

  Layout Pick(Dimensions dimensions) const;
  Layout Omit(Dimensions dimensions) const;
  int64_t Count() const;

  Ints shape;
  Ints strides;
  int64_t offset = 0;
};

// for (Cursor at(layout); at; ++at) Load(tensor, *at);
class Cursor {
 public:
  explicit Cursor(const Layout& layout)
      : layout_(layout),
        index_(layout.shape.size()),
        offset_(layout.offset),
        left_(layout.Count()) {}
  explicit Cursor(Layout&&) = delete;

  explicit operator bool() const { return left_ > 0; }
  int64_t operator*() const { return offset_; }
  const Ints& index() const { return index_; }
  void operator++();

 private:
  const Layout& layout_;
  Ints index_;
  int64_t offset_;
  int64_t left_;
};

// Where in the input tap `tap` of window `position` falls, or -1 for padding.
int64_t SourceOf(const stablehlo::WindowDimension& along, int64_t position, int64_t tap,
                 int64_t input_size);

// In arrays.cc.

// Shares the data if the type is the same.
absl::StatusOr<Tensor> ConvertTo(ElementType type, const Tensor& tensor);

void Copy(const Tensor& from, const Layout& read, const Tensor& to, const Layout& write);
void Fill(Bits bits, const Tensor& result);
void Iota(int64_t dimension, const Tensor& result);

// An input of rank 0 stands for any number of elements.
void Map(const ScalarFunction& function, Tensors inputs, const Tensor& result);

// Between elements of different widths. The lowest bits come first.
void Repack(const Tensor& input, const Tensor& result);

void Pad(const Tensor& input, Bits padding, Dimensions low, Dimensions interior,
         const Tensor& result);

// Starts are clamped so that each slice fits.
void Gather(const Tensor& operand, const Tensor& indices, const Indexing& indexing,
            Dimensions slice_sizes, const Tensor& result);

// `results` start as the inputs. As in XLA, a window that does not fit is skipped whole.
void Scatter(const ScalarFunction& combine, const Tensor& indices, Tensors updates,
             const Indexing& indexing, Tensors results);

// Both start from the initial values, once, and never see padding.
void Reduce(const ScalarFunction& combine, Tensors inputs, Tensors initial, Dimensions dimensions,
            Tensors results);
void ReduceWindow(const ScalarFunction& combine, Tensors inputs, Tensors initial, Window window,
                  Tensors results);

void Scan(const ScalarFunction& combine, Tensors inputs, int64_t dimension, Tensors results);

// Stable, and safe with any comparator.
void Sort(const ScalarFunction& less, Tensors inputs, int64_t dimension, Tensors results);
void TopK(const Tensor& input, const Tensor& values, const Tensor& indices);

// In algebra.cc. Products of floats are summed in f64; those of integers in the result's type,
// which both operands must have.

// A tensor, and a label for each of its dimensions.
struct Labelled {
  Tensor tensor;
  Ints labels;
};

// Sums over the labels that the result lacks, which both operands must have.
void Contract(const Labelled& lhs, const Labelled& rhs, const Labelled& result);

void Convolve(stablehlo::ConvolutionOp op, const Tensor& input, const Tensor& kernel,
              const Tensor& result);

// Rounds each of the rows as ir/quantized_activations.h says.
void QuantizeRows(const Tensor& input, const Layout& rows, Layout row, int weight_bits,
                  const Tensor& result);

// sum = scale * sum + weight * addend, in place. `sum` is f64, and `addend` may be null.
void ScaleAndAdd(double scale, const Tensor& sum, double weight, const Tensor* addend);

// In place, on f64.
void Softmax(Dimensions dimensions, bool zero_masked_rows, const Tensor& scores);

void Eigh(const Tensor& matrices, bool lower, const Tensor& vectors, const Tensor& values);

}  // namespace gemmsmith::evaluator

#endif  // GEMMSMITH_IR_EVALUATOR_ARRAYS_H_
