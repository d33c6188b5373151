#include "ir/evaluator/arrays.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <numeric>

#include "base/status_macros.h"

namespace gemmsmith::evaluator {
namespace {

int64_t RankOf(const Tensor& tensor) { return std::ssize(tensor.spec().shape); }

// The dimensions of the operand that a slice lacks.
Ints Unsliced(const Indexing& indexing) {
  Ints both = indexing.collapsed.vec();
  llvm::append_range(both, indexing.batching);
  return both;
}

// Calls `visit(start, slice)` for each index vector, with where it starts in an operand of `rank`,
// and where its slice lies in `slices`.
template <typename Visit>
void ForEachSlice(const Indexing& indexing, int64_t rank, const Tensor& indices,
                  const Tensor& slices, Visit visit) {
  if (slices.spec().elements() == 0) return;
  const Layout all = Layout::Of(indices);
  const int64_t vector = indexing.index_vector;
  const int64_t step = vector < RankOf(indices) ? all.strides[vector] : 0;
  const Layout vectors = all.Omit({vector});
  const Layout places = Layout::Of(slices).Omit(indexing.window);
  Layout slice = Layout::Of(slices).Pick(indexing.window);
  Ints start(rank);
  for (Cursor at(vectors), place(places); at; ++at, ++place) {
    for (int64_t i = 0; i < std::ssize(indexing.index_map); ++i) {
      start[indexing.index_map[i]] = ToIndex(indices.spec().type, Load(indices, *at + i * step));
    }
    for (size_t i = 0; i < indexing.batching.size(); ++i) {
      const int64_t dimension = indexing.index_batching[i];
      start[indexing.batching[i]] = at.index()[dimension > vector ? dimension - 1 : dimension];
    }
    slice.offset = *place;
    visit(start, slice);
  }
}

// The accumulators of one reduction, followed by room for an element of each input.
class Accumulators {
 public:
  Accumulators(const ScalarFunction& combine, Tensors inputs)
      : combine_(combine), inputs_(inputs), values_(2 * inputs.size()) {}

  void Start(Tensors from, int64_t index) {
    for (size_t i = 0; i < from.size(); ++i) values_[i] = Load(from[i], index);
  }

  void Add(int64_t index) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      values_[inputs_.size() + i] = Load(inputs_[i], index);
    }
    combine_(values_.data(), values_.data());
  }

  void Finish(Tensors to, int64_t index) {
    for (size_t i = 0; i < to.size(); ++i) Store(to[i], index, values_[i]);
  }

 private:
  const ScalarFunction& combine_;
  Tensors inputs_;
  std::vector<Bits> values_;
};

// The standard sorts may leave their range when `less` is not an order. Merging never does.
template <typename Less>
void MergeSort(Ints& items, Less less) {
  const int64_t count = std::ssize(items);
  Ints merged(count);
  for (int64_t run = 1; run < count; run *= 2) {
    const auto at = [&](int64_t index) { return items.begin() + std::min(index, count); };
    for (int64_t i = 0; i < count; i += 2 * run) {
      std::merge(at(i), at(i + run), at(i + run), at(i + 2 * run), merged.begin() + i, less);
    }
    items.swap(merged);
  }
}

}  // namespace

Bits Load(const Tensor& tensor, int64_t index) {
  const int64_t width = ByteWidth(tensor.spec().type);
  Bits bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(tensor.data()) + index * width, width);
  return tensor.spec().type == proto::I1 ? static_cast<Bits>(bits != 0) : bits;
}

void Store(const Tensor& tensor, int64_t index, Bits bits) {
  const int64_t width = ByteWidth(tensor.spec().type);
  std::memcpy(static_cast<std::byte*>(tensor.data()) + index * width, &bits, width);
}

Layout Layout::Dense(const Ints& shape) {
  Layout layout = {.shape = shape, .strides = Ints(shape.size(), 1)};
  for (int64_t d = std::ssize(shape) - 1; d > 0; --d) {
    layout.strides[d - 1] = layout.strides[d] * shape[d];
  }
  return layout;
}

Layout Layout::Pick(Dimensions dimensions) const {
  Layout picked = {.offset = offset};
  for (int64_t d : dimensions) {
    picked.shape.push_back(shape[d]);
    picked.strides.push_back(strides[d]);
  }
  return picked;
}

Layout Layout::Omit(Dimensions dimensions) const {
  Ints rest;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (std::ranges::count(dimensions, d) == 0) rest.push_back(d);
  }
  return Pick(rest);
}

int64_t Layout::Count() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void Cursor::operator++() {
  --left_;
  for (int64_t d = std::ssize(index_) - 1; d >= 0; --d) {
    if (++index_[d] < layout_.shape[d]) {
      offset_ += layout_.strides[d];
      return;
    }
    offset_ -= layout_.strides[d] * (index_[d] - 1);
    index_[d] = 0;
  }
}

int64_t SourceOf(const stablehlo::WindowDimension& along, int64_t position, int64_t tap,
                 int64_t input_size) {
  const int64_t at = position * along.stride + tap * along.window_dilation - along.low;
  const auto [source, hole] = std::div(at, along.base_dilation);
  return at < 0 || hole != 0 || source >= input_size ? -1 : source;
}

absl::StatusOr<Tensor> ConvertTo(ElementType type, const Tensor& tensor) {
  const ElementType from = tensor.spec().type;
  if (from == type) return tensor;
  GS_ASSIGN_OR_RETURN(const Tensor result, Tensor::Allocate({type, tensor.spec().shape}));
  for (int64_t i = 0, count = tensor.spec().elements(); i < count; ++i) {
    Store(result, i, Convert(from, type, Load(tensor, i)));
  }
  return result;
}

void Copy(const Tensor& from, const Layout& read, const Tensor& to, const Layout& write) {
  for (Cursor source(read), target(write); source; ++source, ++target) {
    Store(to, *target, Load(from, *source));
  }
}

void Fill(Bits bits, const Tensor& result) {
  for (int64_t i = 0, count = result.spec().elements(); i < count; ++i) Store(result, i, bits);
}

void Iota(int64_t dimension, const Tensor& result) {
  const Layout all = Layout::Of(result);
  for (Cursor at(all); at; ++at) {
    Store(result, *at, Convert(proto::I64, result.spec().type, at.index()[dimension]));
  }
}

void Map(const ScalarFunction& function, Tensors inputs, const Tensor& result) {
  std::vector<Bits> values(inputs.size());
  for (int64_t i = 0, count = result.spec().elements(); i < count; ++i) {
    for (size_t k = 0; k < inputs.size(); ++k) {
      values[k] = Load(inputs[k], RankOf(inputs[k]) == 0 ? 0 : i);
    }
    function(values.data(), values.data());
    Store(result, i, values[0]);
  }
}

void Repack(const Tensor& input, const Tensor& result) {
  const int from = BitWidth(input.spec().type);
  const int to = BitWidth(result.spec().type);
  for (int64_t i = 0, count = result.spec().elements(); i < count; ++i) {
    Bits bits = 0;
    for (int bit = 0; bit < to; bit += from) {
      bits |= Load(input, (i * to + bit) / from) >> (i * to + bit) % from << bit;
    }
    Store(result, i, to == 1 ? bits & 1 : bits);
  }
}

void Pad(const Tensor& input, Bits padding, Dimensions low, Dimensions interior,
         const Tensor& result) {
  const Layout from = Layout::Of(input);
  const Layout to = Layout::Of(result);
  for (Cursor at(to); at; ++at) {
    int64_t source = 0;
    for (size_t d = 0; d < low.size() && source >= 0; ++d) {
      const stablehlo::WindowDimension along = {.low = low[d], .base_dilation = interior[d] + 1};
      const int64_t index = SourceOf(along, at.index()[d], 0, from.shape[d]);
      source = index < 0 ? -1 : source + index * from.strides[d];
    }
    Store(result, *at, source < 0 ? padding : Load(input, source));
  }
}

void Gather(const Tensor& operand, const Tensor& indices, const Indexing& indexing,
            Dimensions slice_sizes, const Tensor& result) {
  if (operand.spec().elements() == 0) return Fill(0, result);
  const Layout all = Layout::Of(operand);
  Layout read = Layout{slice_sizes.vec(), all.strides}.Omit(Unsliced(indexing));
  ForEachSlice(indexing, RankOf(operand), indices, result,
               [&](const Ints& start, const Layout& to) {
                 read.offset = 0;
                 for (size_t d = 0; d < start.size(); ++d) {
                   const int64_t last = all.shape[d] - std::max<int64_t>(slice_sizes[d], 1);
                   read.offset += std::clamp<int64_t>(start[d], 0, last) * all.strides[d];
                 }
                 Copy(operand, read, result, to);
               });
}

void Scatter(const ScalarFunction& combine, const Tensor& indices, Tensors updates,
             const Indexing& indexing, Tensors results) {
  const Layout all = Layout::Of(results[0]);
  const Ints unsliced = Unsliced(indexing);
  Layout write = all.Omit(unsliced);
  write.shape = Layout::Of(updates[0]).Pick(indexing.window).shape;
  Ints sizes;
  for (int64_t d = 0, next = 0; d < RankOf(results[0]); ++d) {
    sizes.push_back(std::ranges::count(unsliced, d) != 0 ? 1 : write.shape[next++]);
  }
  Accumulators values(combine, updates);
  const auto update = [&](const Ints& start, const Layout& read) {
    write.offset = 0;
    for (size_t d = 0; d < start.size(); ++d) {
      if (start[d] < 0 || start[d] > all.shape[d] - sizes[d]) return;
      write.offset += start[d] * all.strides[d];
    }
    for (Cursor source(read), target(write); source; ++source, ++target) {
      values.Start(results, *target);
      values.Add(*source);
      values.Finish(results, *target);
    }
  };
  ForEachSlice(indexing, RankOf(results[0]), indices, updates[0], update);
}

void Reduce(const ScalarFunction& combine, Tensors inputs, Tensors initial, Dimensions dimensions,
            Tensors results) {
  Ints sorted = dimensions.vec();
  std::ranges::sort(sorted);
  const Layout rows = Layout::Of(inputs[0]).Omit(sorted);
  const Layout row = Layout::Of(inputs[0]).Pick(sorted);
  Accumulators values(combine, inputs);
  int64_t done = 0;
  for (Cursor first(rows); first; ++first) {
    values.Start(initial, 0);
    for (Cursor at(row); at; ++at) values.Add(*first + *at);
    values.Finish(results, done++);
  }
}

void Scan(const ScalarFunction& combine, Tensors inputs, int64_t dimension, Tensors results) {
  const Layout rows = Layout::Of(inputs[0]).Omit(dimension);
  const Layout row = Layout::Of(inputs[0]).Pick(dimension);
  Accumulators values(combine, inputs);
  for (Cursor first(rows); first; ++first) {
    for (Cursor at(row); at; ++at) {
      at.index()[0] == 0 ? values.Start(inputs, *first) : values.Add(*first + *at);
      values.Finish(results, *first + *at);
    }
  }
}

void ReduceWindow(const ScalarFunction& combine, Tensors inputs, Tensors initial, Window window,
                  Tensors results) {
  const Layout from = Layout::Of(inputs[0]);
  const Layout positions = Layout::Of(results[0]);
  Layout taps = {.strides = Ints(window.size())};
  for (const auto& along : window) taps.shape.push_back(along.size);
  Accumulators values(combine, inputs);
  for (Cursor position(positions); position; ++position) {
    values.Start(initial, 0);
    for (Cursor tap(taps); tap; ++tap) {
      int64_t source = 0;
      for (size_t d = 0; d < window.size() && source >= 0; ++d) {
        const int64_t index =
            SourceOf(window[d], position.index()[d], tap.index()[d], from.shape[d]);
        source = index < 0 ? -1 : source + index * from.strides[d];
      }
      if (source >= 0) values.Add(source);
    }
    values.Finish(results, *position);
  }
}

void Sort(const ScalarFunction& less, Tensors inputs, int64_t dimension, Tensors results) {
  const Layout all = Layout::Of(inputs[0]);
  if (all.Count() == 0) return;
  const Layout rows = all.Omit({dimension});
  const int64_t step = all.strides[dimension];
  std::vector<Bits> values(2 * inputs.size());
  Ints order(all.shape[dimension]);
  for (Cursor first(rows); first; ++first) {
    for (int64_t i = 0; i < std::ssize(order); ++i) order[i] = *first + i * step;
    MergeSort(order, [&](int64_t left, int64_t right) {
      for (size_t k = 0; k < inputs.size(); ++k) {
        values[2 * k] = Load(inputs[k], left);
        values[2 * k + 1] = Load(inputs[k], right);
      }
      less(values.data(), values.data());
      return values[0] != 0;
    });
    for (size_t k = 0; k < inputs.size(); ++k) {
      for (int64_t i = 0; i < std::ssize(order); ++i) {
        Store(results[k], *first + i * step, Load(inputs[k], order[i]));
      }
    }
  }
}

void TopK(const Tensor& input, const Tensor& values, const Tensor& indices) {
  const int64_t length = input.spec().shape.back();
  const int64_t k = values.spec().shape.back();
  Ints order(length);
  for (int64_t row = 0; row * k < values.spec().elements(); ++row) {
    const auto element = [&](int64_t i) { return Load(input, row * length + i); };
    std::iota(order.begin(), order.end(), 0);
    MergeSort(order, [&, type = input.spec().type](int64_t left, int64_t right) {
      return OrderKey(type, element(left)) > OrderKey(type, element(right));
    });
    for (int64_t i = 0; i < k; ++i) {
      Store(values, row * k + i, element(order[i]));
      Store(indices, row * k + i, order[i]);
    }
  }
}

}  // namespace gemmsmith::evaluator
