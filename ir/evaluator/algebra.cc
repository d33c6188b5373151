// Products, softmax and eigendecomposition, each by its textbook definition.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>

#include "ir/evaluator/arrays.h"
#include "ir/quantized_activations.h"

namespace gemmsmith::evaluator {
namespace {

// `Number` is double for a floating-point result, and otherwise Bits, whose arithmetic wraps.
template <typename Number>
Number Read(const Tensor& tensor, int64_t index) {
  if constexpr (std::is_same_v<Number, double>) {
    return tensor.Get(index);
  } else {
    return Load(tensor, index);
  }
}

void Write(const Tensor& tensor, int64_t index, double sum) { tensor.Set(index, sum); }

void Write(const Tensor& tensor, int64_t index, Bits sum) {
  Store(tensor, index, Convert(proto::U64, tensor.spec().type, sum));
}

template <typename Number>
std::vector<Number> ReadAll(const Tensor& tensor, const Layout& layout) {
  std::vector<Number> numbers;
  numbers.reserve(layout.Count());
  for (Cursor at(layout); at; ++at) numbers.push_back(Read<Number>(tensor, *at));
  return numbers;
}

// The dimensions that have the given labels, in that order.
Layout Arrange(const Labelled& operand, std::initializer_list<Ints> groups) {
  Ints dimensions;
  for (const Ints& group : groups) {
    for (int64_t label : group) {
      dimensions.push_back(std::ranges::find(operand.labels, label) - operand.labels.begin());
    }
  }
  return Layout::Of(operand.tensor).Pick(dimensions);
}

template <typename Number>
void ContractAs(const Labelled& lhs, const Labelled& rhs, const Labelled& result) {
  const auto has = [](const Labelled& operand, int64_t label) {
    return std::ranges::count(operand.labels, label) != 0;
  };
  Ints batch;
  Ints rows;
  Ints columns;
  Ints summed;
  for (int64_t label : result.labels) {
    (!has(rhs, label) ? rows : has(lhs, label) ? batch : columns).push_back(label);
  }
  for (int64_t label : lhs.labels) {
    if (!has(result, label)) summed.push_back(label);
  }
  const std::vector<Number> a = ReadAll<Number>(lhs.tensor, Arrange(lhs, {batch, rows, summed}));
  const std::vector<Number> b = ReadAll<Number>(rhs.tensor, Arrange(rhs, {batch, summed, columns}));
  const int64_t m = Arrange(lhs, {rows}).Count();
  const int64_t k = Arrange(lhs, {summed}).Count();
  const int64_t n = Arrange(rhs, {columns}).Count();
  const Layout written = Arrange(result, {batch, rows, columns});
  Cursor target(written);
  std::vector<Number> sums;
  for (int64_t row = 0; target; ++row) {
    sums.assign(n, 0);
    for (int64_t i = 0; i < k; ++i) {
      const Number factor = a[row * k + i];
      const Number* terms = &b[(row / m * k + i) * n];
      for (int64_t j = 0; j < n; ++j) sums[j] += factor * terms[j];
    }
    for (Number sum : sums) {
      Write(result.tensor, *target, sum);
      ++target;
    }
  }
}

template <typename Number>
void ConvolveAs(stablehlo::ConvolutionOp op, const Tensor& input, const Tensor& kernel,
                const Tensor& result) {
  const stablehlo::ConvDimensionNumbersAttr numbers = op.getDimensionNumbers();
  const auto window = op.getWindow();
  const int64_t batch_groups = op.getBatchGroupCount();
  const Layout from = Layout::Of(input).Pick(numbers.getInput());
  const Layout weights = Layout::Of(kernel).Pick(numbers.getKernel());
  const Layout to = Layout::Of(result).Pick(numbers.getOutput());
  const Layout taps = weights.Omit({0, 1});
  const std::vector<Number> x = ReadAll<Number>(input, Layout::Of(input));
  const std::vector<Number> w = ReadAll<Number>(kernel, Layout::Of(kernel));
  const int64_t features = weights.shape[0];
  const int64_t groups = op.getFeatureGroupCount() * batch_groups;
  for (Cursor at(to); at; ++at) {
    const Ints& index = at.index();
    const int64_t group = index[1] / (to.shape[1] / groups);
    const int64_t first =
        index[0] * from.strides[0] +
        group * (batch_groups > 1 ? to.shape[0] * from.strides[0] : features * from.strides[1]);
    Number sum = 0;
    for (Cursor tap(taps); tap; ++tap) {
      int64_t source = first;
      for (size_t d = 0; d < taps.shape.size() && source >= 0; ++d) {
        const stablehlo::WindowDimension& along = window[d];
        const int64_t step = along.reversed ? along.size - 1 - tap.index()[d] : tap.index()[d];
        const int64_t place = SourceOf(along, index[d + 2], step, from.shape[d + 2]);
        source = place < 0 ? -1 : source + place * from.strides[d + 2];
      }
      for (int64_t f = 0; f < features; ++f) {
        sum += (source < 0 ? 0 : x[source + f * from.strides[1]]) *
               w[*tap + f * weights.strides[0] + index[1] * weights.strides[1]];
      }
    }
    Write(result, *at, sum);
  }
}

// Cyclic Jacobi rotations, until `a` is diagonal. `v` collects them.
void Diagonalize(int64_t n, std::vector<double>& a, std::vector<double>& v) {
  constexpr int kMaxSweeps = 100;  // Convergence is quadratic, and takes about ten.
  const auto rotate = [n](double* x, double* y, int64_t step, double cosine, double sine) {
    for (int64_t i = 0; i < n * step; i += step) {
      y[i] = sine * std::exchange(x[i], cosine * x[i] - sine * y[i]) + cosine * y[i];
    }
  };
  bool moved = true;
  for (int sweep = 0; sweep < kMaxSweeps && std::exchange(moved, false); ++sweep) {
    for (int64_t p = 0; p < n; ++p) {
      for (int64_t q = p + 1; q < n; ++q) {
        const double off = a[p * n + q];
        const double scale = std::sqrt(std::abs(a[p * n + p])) * std::sqrt(std::abs(a[q * n + q]));
        if (std::abs(off) <= 0x1p-60 * scale) continue;
        const double angle = std::atan(off / (a[q * n + q] / 2 - a[p * n + p] / 2)) / 2;
        const double cosine = std::cos(angle);
        const double sine = std::sin(angle);
        rotate(&a[p], &a[q], n, cosine, sine);
        rotate(&a[p * n], &a[q * n], 1, cosine, sine);
        rotate(&v[p], &v[q], n, cosine, sine);
        a[p * n + q] = a[q * n + p] = 0;
        moved = true;
      }
    }
  }
}

}  // namespace

void Contract(const Labelled& lhs, const Labelled& rhs, const Labelled& result) {
  (IsFloat(result.tensor.spec().type) ? ContractAs<double> : ContractAs<Bits>)(lhs, rhs, result);
}

void Convolve(stablehlo::ConvolutionOp op, const Tensor& input, const Tensor& kernel,
              const Tensor& result) {
  (IsFloat(result.spec().type) ? ConvolveAs<double> : ConvolveAs<Bits>)(op, input, kernel, result);
}

void QuantizeRows(const Tensor& input, const Layout& rows, Layout row, int weight_bits,
                  const Tensor& result) {
  for (Cursor first(rows); first; ++first) {
    row.offset = *first;
    const std::vector<double> values = ReadAll<double>(input, row);
    double step = 0;
    size_t i = 0;
    for (Cursor at(row); at; ++at, ++i) {
      const size_t count = std::min<size_t>(kActivationGroup, values.size() - i);
      if (i % kActivationGroup == 0) step = ActivationStep({&values[i], count}, weight_bits);
      result.Set(*at, std::nearbyint(values[i] / step) * step);
    }
  }
}

void ScaleAndAdd(double scale, const Tensor& sum, double weight, const Tensor* addend) {
  for (int64_t i = 0, count = sum.spec().elements(); i < count; ++i) {
    const double scaled = scale * sum.Get(i);
    sum.Set(i, addend == nullptr ? scaled : scaled + weight * addend->Get(i));
  }
}

void Softmax(Dimensions dimensions, bool zero_masked_rows, const Tensor& scores) {
  const Layout rows = Layout::Of(scores).Omit(dimensions);
  Layout row = Layout::Of(scores).Pick(dimensions);
  for (Cursor first(rows); first; ++first) {
    row.offset = *first;
    const std::vector<double> values = ReadAll<double>(scores, row);
    const double top = std::ranges::max(values);
    const bool zero = zero_masked_rows && std::ranges::count(values, -INFINITY) == row.Count();
    double total = 0;
    for (double value : values) total += std::exp(value - top);
    for (Cursor at(row); at; ++at) {
      scores.Set(*at, zero ? 0 : std::exp(scores.Get(*at) - top) / total);
    }
  }
}

void Eigh(const Tensor& matrices, bool lower, const Tensor& vectors, const Tensor& values) {
  const int64_t n = matrices.spec().shape.back();
  for (int64_t m = 0; m * n < values.spec().elements(); ++m) {
    std::vector<double> a(n * n);
    std::vector<double> v(n * n);
    for (int64_t i = 0; i < n; ++i) {
      v[i * n + i] = 1;
      for (int64_t j = 0; j <= i; ++j) {
        a[i * n + j] = a[j * n + i] = matrices.Get(m * n * n + (lower ? i * n + j : j * n + i));
      }
    }
    const bool finite = std::ranges::all_of(a, [](double x) { return std::isfinite(x); });
    Ints order(n);
    std::iota(order.begin(), order.end(), 0);
    if (finite) {
      Diagonalize(n, a, v);
      std::ranges::stable_sort(order, {}, [&](int64_t i) {
        return OrderKey(proto::F64, std::bit_cast<Bits>(a[i * n + i]));
      });
    }
    for (int64_t j = 0; j < n; ++j) {
      values.Set(m * n + j, finite ? a[order[j] * (n + 1)] : NAN);
      for (int64_t i = 0; i < n; ++i) {
        vectors.Set((m * n + i) * n + j, finite ? v[i * n + order[j]] : NAN);
      }
    }
  }
}

}  // namespace gemmsmith::evaluator
