#include "tests/semantics/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/semantics/dice.h"
#include "tests/semantics/graph_writer.h"

namespace gemmsmith::graphs {
namespace {

using absl::StrCat;

// Larger values are sliced, which keeps the evaluator quick.
constexpr int64_t kMaxElements = 3000;
constexpr int64_t kMaxRank = 4;

class Generator : private GraphWriter, private Dice {
 public:
  explicit Generator(uint64_t seed) : Dice(seed) {}

  RandomGraph Make() {
    const ElementType type = OneIn(3) ? Any({proto::F64, proto::F16, proto::BF16}) : proto::F32;
    pool_.push_back(Argument({type, Sizes(1 + Below(3))}));
    for (int64_t steps = 3 + Below(8); steps > 0; --steps) {
      pool_.push_back(Step(OneIn(4) ? Any(pool_) : Node(pool_.back())));
    }
    results_.push_back(pool_.back());
    while (OneIn(2)) results_.push_back(Any(pool_));

    RandomGraph graph = {.text = Finish(results_)};
    for (const Node& result : results_) graph.errors.push_back(result.error);
    const bool staged = !OneIn(3);
    for (const Node& argument : arguments()) {
      const Tensor tensor = *Tensor::Allocate(argument.spec);
      for (int64_t i = 0; i < argument.spec.elements(); ++i) {
        const auto step = static_cast<double>(Below(17) - 8);
        tensor.Set(i, IsFloat(argument.spec.type) ? step / 8 : std::floor(step / 2) + 2);
      }
      graph.arguments.push_back(tensor);
      graph.roles.push_back(staged ? Any({proto::WEIGHT_STAGE, proto::WEIGHT_STAGE,
                                          proto::CONTEXT_STAGE, proto::CALL_STAGE})
                                   : proto::CALL_STAGE);
    }
    return graph;
  }

 private:
  int64_t Size() { return OneIn(6) ? Any({16, 17, 31, 33, 70}) : Any({1, 2, 2, 3, 4, 4, 5, 6, 8}); }

  Ints Sizes(int64_t rank) {
    Ints shape(rank);
    for (int64_t& size : shape) size = Size();
    return shape;
  }

  // An earlier value, or an argument, perhaps through a view.
  Node Operand(const TensorSpec& spec, bool exact = false) {
    for (const Node& earlier : pool_) {
      if (earlier.spec == spec && (!exact || earlier.error == 0) && OneIn(3)) return earlier;
    }
    const Ints all = Sequence(std::ssize(spec.shape));
    const int64_t choice = all.empty() ? -1 : Below(6);
    if (choice == 0) {
      const Ints kept = SomeOf(all);
      return Broadcast(Argument({spec.type, Pick(spec.shape, kept)}), spec.shape, kept);
    }
    if (choice == 1) {
      const Ints order = Shuffled(all);
      Ints stored(all.size());
      for (int64_t d : all) stored[order[d]] = spec.shape[d];
      return Transpose(Argument({spec.type, stored}), order);
    }
    if (choice != 2) return Argument(spec);
    const int64_t d = Any(all);
    TensorSpec larger = spec;
    larger.shape[d] += 2;
    return Slice(Argument(larger), d, 1, 1 + spec.shape[d]);
  }

  Node Flags(const Ints& shape) {
    const Node numbers = Operand({proto::I32, shape}, /*exact=*/true);
    return Compare("GT", numbers, Splat(numbers.spec, 0));
  }

  Node Index() { return Argument({proto::I32, {}}); }

  // Keeps a sum of `terms` near 1.
  Node Rescale(const Node& x, int64_t terms) {
    const double root = std::sqrt(static_cast<double>(std::max<int64_t>(terms, 1)));
    return OneIn(2) ? Apply("divide", x, root) : Apply("multiply", x, 1 / root);
  }

  // Undoes the reduction of `summed`.
  Node Spread(const Node& reduced, const Node& like, const Ints& summed) {
    return Broadcast(reduced, like.shape(), Sequence(like.rank(), summed));
  }

  Node Step(Node x) {
    static constexpr std::array kSteps = {
        &Generator::Unary,   &Generator::Binary,    &Generator::Binary,      &Generator::View,
        &Generator::View,    &Generator::View,      &Generator::Regroup,     &Generator::Pad,
        &Generator::Extend,  &Generator::Sum,       &Generator::Normalize,   &Generator::Product,
        &Generator::Product, &Generator::Linear,    &Generator::Linear,      &Generator::Attention,
        &Generator::Heads,   &Generator::Attention, &Generator::DynamicPart, &Generator::Gather,
        &Generator::Scatter, &Generator::Order,     &Generator::Convolve,    &Generator::Pool,
        &Generator::Loop,    &Generator::Branch,    &Generator::Retype};
    x = (this->*kSteps[Below(kSteps.size())])(x);
    while (x.spec.elements() > kMaxElements) {
      const int64_t d = std::ranges::max_element(x.shape()) - x.shape().begin();
      x = Slice(x, d, 0, x.shape()[d] / 2);
    }
    if (x.rank() == 0) return Broadcast(x, {Size()}, {});
    return x.rank() > kMaxRank ? Regroup(x) : x;
  }

  Node Unary(const Node& x) {
    if (OneIn(4)) return Apply(Any({"log", "rsqrt", "sqrt"}), {Apply("add", Apply("abs", {x}), 1)});
    if (OneIn(4)) return Apply(Any({"add", "multiply", "maximum"}), x, Any({0.0, 1.0, -1.0, 0.3}));
    return Apply(Any({"abs", "negate", "tanh", "logistic", "sine", "chlo.erf"}), {x});
  }

  Node Binary(const Node& x) {
    Nodes operands = {x, Operand(x.spec)};
    if (OneIn(2)) std::swap(operands[0], operands[1]);
    if (OneIn(5)) return Apply("select", {Flags(x.shape()), operands[0], operands[1]});
    return Apply(Any({"add", "add", "subtract", "multiply", "maximum", "minimum"}), operands);
  }

  Node View(const Node& x) {
    const int64_t d = Below(x.rank());
    const int64_t start = Below(x.shape()[d]);
    switch (Below(5)) {
      case 0:
        return Slice(x, d, start, start + 1 + Below(x.shape()[d] - start), 1 + Below(2));
      case 1: {
        Ints shape = x.shape();
        const int64_t added = Below(x.rank() + 1);
        shape.insert(shape.begin() + added, 1 + Below(3));
        return Broadcast(x, shape, Sequence(x.rank() + 1, {added}));
      }
      case 2:
        return Op("stablehlo.reverse $, dims = " + List(SomeOf(Sequence(x.rank()))), {x}, x.spec);
      default:
        return Transpose(x, Shuffled(Sequence(x.rank())));
    }
  }

  // Groups the prime factors of the shape anew, mostly in their order.
  Node Regroup(const Node& x) {
    Ints factors;
    for (int64_t size : x.shape()) {
      for (int64_t prime = 2; size > 1; ++prime) {
        for (; size % prime == 0; size /= prime) factors.push_back(prime);
      }
    }
    if (OneIn(4)) factors = Shuffled(factors);
    Ints shape = {1};
    for (int64_t factor : factors) {
      shape.back() *= factor;
      if (std::ssize(shape) < kMaxRank && OneIn(2)) shape.push_back(1);
    }
    return Reshape(x, shape);
  }

  Node Pad(const Node& x) {
    TensorSpec spec = x.spec;
    Ints low;
    Ints high;
    Ints interior;
    for (int64_t& size : spec.shape) {
      low.push_back(size > 1 ? Any({0, 0, 1, 2, -1}) : Below(2));
      high.push_back(size > 2 ? Any({0, 0, 1, -1}) : Below(2));
      interior.push_back(Any({0, 0, 0, 1}));
      size += low.back() + high.back() + (size - 1) * interior.back();
    }
    return Op(StrCat("stablehlo.pad $, low = ", List(low), ", high = ", List(high),
                     ", interior = ", List(interior)),
              {x, Operand({spec.type, {}})}, spec);
  }

  // Some parts are empty.
  Node Extend(const Node& x) {
    const int64_t d = Below(x.rank());
    Nodes parts = {x};
    do {
      TensorSpec spec = x.spec;
      spec.shape[d] = Below(4);
      const Node part = OneIn(4) ? x : Operand(spec);
      parts.insert(OneIn(2) ? parts.begin() : parts.end(), part);
    } while (OneIn(2));
    return Concatenate(parts, d);
  }

  Node Sum(const Node& x) {
    const Ints summed = Shuffled(SomeOf(Sequence(x.rank())));
    if (OneIn(3)) return Reduce(Any({"maximum", "minimum"}), x, 0.25, summed);
    const Node sum = Reduce("add", x, Any({0.0, 0.0, 1.0}), summed);
    const int64_t terms = x.spec.elements() / sum.spec.elements();
    return Rescale(sum, terms * terms);
  }

  Node Softmax(const Node& x, const Ints& along) {
    const Node top = Spread(Reduce("maximum", x, -INFINITY, along), x, along);
    const Node weights = Apply("exponential", {Apply("subtract", {x, top})});
    return Apply("divide", {weights, Spread(Reduce("add", weights, 0, along), x, along)});
  }

  Node Normalize(const Node& x) {
    const Ints along = {OneIn(3) ? Below(x.rank()) : x.rank() - 1};
    if (OneIn(2)) return Softmax(x, along);
    const auto mean = [&](const Node& terms) {
      return Apply("divide", Reduce("add", terms, 0, along), x.shape()[along[0]]);
    };
    const Node centred = Apply("subtract", {x, Spread(mean(x), x, along)});
    const Node variance = Apply("add", mean(Apply("multiply", {centred, centred})), 0.5);
    return Apply("multiply", {centred, Spread(Apply("rsqrt", {variance}), x, along)});
  }

  // Any dot_general, with its dimensions in any order.
  Node Product(const Node& x) {
    const Ints paired = Shuffled(OneIn(3) ? Sequence(x.rank()) : SomeOf(Sequence(x.rank())));
    const int64_t batches = Below(std::max<int64_t>(std::ssize(paired) + Any({0, 0, 1}), 1));
    const Ints sizes = Join(Pick(x.shape(), paired), Sizes(x.rank() > 3 ? Below(2) : Below(3)));
    const Ints places = Shuffled(Sequence(std::ssize(sizes)));
    Ints shape(sizes.size());
    for (size_t d = 0; d < sizes.size(); ++d) shape[places[d]] = sizes[d];
    const Node y = Operand({x.spec.type, shape});
    const Ints batch = Sequence(batches);
    const Ints summed = Sequence(std::ssize(paired), batch);
    const Node product = OneIn(2) ? Dot(x, y, Pick(paired, batch), Pick(places, batch),
                                        Pick(paired, summed), Pick(places, summed))
                                  : Dot(y, x, Pick(places, batch), Pick(paired, batch),
                                        Pick(places, summed), Pick(paired, summed));
    return Rescale(product, TensorSpec{.shape = Pick(sizes, summed)}.elements());
  }

  Node Project(const Node& x, int64_t width) {
    const int64_t last = x.rank() - 1;
    const Node weights = Rescale(Operand({x.spec.type, {x.shape()[last], width}}), x.shape()[last]);
    const Node y = Dot(x, weights, {}, {}, {last}, {0});
    if (OneIn(3)) return y;
    return Apply("add", {y, Broadcast(Argument({x.spec.type, {width}}), y.shape(), {last})});
  }

  Node Linear(const Node& x) {
    const int64_t width = OneIn(2) ? x.shape().back() : Size();
    Node y = Project(x, width);
    if (OneIn(3)) y = Unary(y);
    if (OneIn(3)) y = Apply("multiply", {y, Project(x, width)});
    return OneIn(2) ? Binary(y) : y;
  }

  // Takes [batch, length, heads, size] to [batch, heads, length, size].
  Node SplitHeads(const Node& x, int64_t heads, int64_t size) {
    const Ints shape = {x.shape()[0], x.shape()[1], heads, size};
    return Transpose(Reshape(Project(x, heads * size), shape), {0, 2, 1, 3});
  }

  // Every row keeps a key, or is masked by a finite number.
  Node Mask(const Node& scores) {
    const Ints& shape = scores.shape();
    switch (Below(5)) {
      case 0:
        return Apply("add", {scores, Operand(scores.spec)});
      case 1:
        return Apply("select", {Broadcast(Flags({shape[0], shape[3]}), shape, {0, 3}), scores,
                                Splat(scores.spec, -3e4)});
      case 2:
        return Apply("select", {Compare("GE", Iota(shape, 2), Iota(shape, 3)), scores,
                                Splat(scores.spec, -INFINITY)});
      case 3:
        return Apply("tanh", {scores});
      default:
        return scores;
    }
  }

  // Over `given` itself, or over other states, which beams may repeat in either order.
  Node Attention(const Node& given) {
    const int64_t batch = given.rank() > 2 || OneIn(2) ? given.shape()[0] : 1;
    const int64_t width =
        given.spec.elements() % (batch * given.shape().back()) == 0 ? given.shape().back() : 1;
    Node x = Reshape(given, {batch, given.spec.elements() / batch / width, width});
    if (x.shape()[1] > 40) x = Slice(x, 1, 0, 40);
    Node source = x;
    if (OneIn(2)) {
      const int64_t beams = batch % 2 == 0 ? 2 : Any<int64_t>({1, batch});
      const int64_t length = Size();
      const int64_t place = Below(2);
      Ints shape = {batch / beams, length, width};
      source = Argument({x.spec.type, shape});
      shape.insert(shape.begin() + place, beams);
      source = Reshape(Broadcast(source, shape, Sequence(4, {place})), {batch, length, width});
    }
    const int64_t heads = 1 + Below(3);
    const int64_t size = Any({1, 2, 4, 8});
    Node q = SplitHeads(x, heads, size);
    const Node k = SplitHeads(source, heads, size);
    const Node v = SplitHeads(source, heads, size);
    const bool early = OneIn(2);
    if (early) q = Rescale(q, size);
    Node scores = Dot(q, k, {0, 1}, {0, 1}, {3}, {3});
    if (!early) scores = Rescale(scores, size);
    const Node p = Softmax(Mask(scores), {3});
    if (OneIn(6) && depth_ == 0) results_.push_back(p);
    const Node out = OneIn(2) ? Transpose(Dot(p, v, {0, 1}, {0, 1}, {3}, {2}), {0, 2, 1, 3})
                              : Transpose(Dot(v, p, {0, 1}, {0, 1}, {2}, {3}), {0, 3, 1, 2});
    return Reshape(out, {batch, x.shape()[1], heads * size});
  }

  // An unrolled loop over slices.
  Node Heads(const Node& x) {
    if (x.rank() < 2) return Linear(x);
    const int64_t width = Size();
    Nodes heads;
    for (int64_t i = 0; i < std::min<int64_t>(x.shape()[0], 5); ++i) {
      heads.push_back(Project(Slice(x, 0, i, i + 1), width));
    }
    return Concatenate(heads, 0);
  }

  Node DynamicPart(const Node& x) {
    TensorSpec part = x.spec;
    for (int64_t& size : part.shape) size = OneIn(2) ? size : 1 + Below(size);
    const bool updates = OneIn(2);
    Nodes operands = {x};
    if (updates) operands.push_back(Operand(part));
    for (int64_t d = 0; d < x.rank(); ++d) {
      operands.push_back(OneIn(2) ? Index() : Splat({proto::I32, {}}, Any({0, 1, 99})));
    }
    if (updates) return Op("stablehlo.dynamic_update_slice $", operands, x.spec);
    return Op("stablehlo.dynamic_slice $, sizes = " + List(part.shape), operands, part);
  }

  // The operand of a gather or a scatter, its indices and the tensor of slices.
  struct Indexed {
    Ints sizes;
    Ints window;
    Ints collapsed;
    Ints batching;
    Ints index_batching;
    Ints map;
    int64_t vector = 0;
    Node indices;
    TensorSpec slices;
  };

  Indexed ChooseIndexing(const Node& x) {
    Indexed chosen = {.sizes = x.shape(), .slices = {x.spec.type, {}}};
    Ints positions = {1 + Below(4)};
    for (int64_t d = 0; d < x.rank(); ++d) {
      const int64_t role = Below(5);
      chosen.sizes[d] = role < 2 ? 1 : role == 2 ? 1 + Below(x.shape()[d]) : x.shape()[d];
      if (role == 0) {
        chosen.batching.push_back(d);
        chosen.index_batching.push_back(std::ssize(positions));
        positions.push_back(x.shape()[d]);
      }
      if (role == 1) chosen.collapsed.push_back(d);
      if (role == 1 || role == 2) chosen.map.push_back(d);
    }
    chosen.map = Shuffled(chosen.map);
    chosen.vector = Below(std::ssize(positions) + 1);
    for (int64_t& d : chosen.index_batching) d += d >= chosen.vector ? 1 : 0;
    Ints shape = positions;
    shape.insert(shape.begin() + chosen.vector, std::ssize(chosen.map));
    chosen.indices = Operand({proto::I32, shape}, /*exact=*/true);

    const Ints window =
        Pick(chosen.sizes, Sequence(x.rank(), Join(chosen.collapsed, chosen.batching)));
    chosen.slices.shape = positions;
    for (int64_t size : window) {
      const int64_t first = chosen.window.empty() ? 0 : chosen.window.back() + 1;
      chosen.window.push_back(first + Below(std::ssize(chosen.slices.shape) - first + 1));
      chosen.slices.shape.insert(chosen.slices.shape.begin() + chosen.window.back(), size);
    }
    return chosen;
  }

  Node Gather(const Node& x) {
    const Indexed g = ChooseIndexing(x);
    return Op(
        StrCat("\"stablehlo.gather\"($) <{dimension_numbers = #stablehlo.gather<",
               "offset_dims = ", List(g.window), ", collapsed_slice_dims = ", List(g.collapsed),
               ", operand_batching_dims = ", List(g.batching), ", start_indices_batching_dims = ",
               List(g.index_batching), ", start_index_map = ", List(g.map),
               ", index_vector_dim = ", g.vector, ">, slice_sizes = ", Array(g.sizes), "}>"),
        {x, g.indices}, g.slices);
  }

  Node Scatter(const Node& x) {
    const Indexed s = ChooseIndexing(x);
    return Op(StrCat("\"stablehlo.scatter\"($) <{scatter_dimension_numbers = #stablehlo.scatter<",
                     "update_window_dims = ", List(s.window), ", inserted_window_dims = ",
                     List(s.collapsed), ", input_batching_dims = ", List(s.batching),
                     ", scatter_indices_batching_dims = ", List(s.index_batching),
                     ", scatter_dims_to_operand_dims = ", List(s.map), ", index_vector_dim = ",
                     s.vector, ">}> ", Combiner(Any({"add", "maximum"}), x.spec.type)),
              {x, s.indices, Operand(s.slices)}, x.spec, /*rounds=*/true);
  }

  // Exact keys with many ties decide the order.
  Node Order(const Node& x) {
    const Node keys = Operand(x.spec, /*exact=*/true);
    if (OneIn(2)) {
      TensorSpec top = x.spec;
      top.shape.back() = 1 + Below(top.shape.back());
      const Nodes best = Multiple(StrCat("\"chlo.top_k\"($) <{k = ", top.shape.back(), " : i64}>"),
                                  {keys}, {top, {proto::I32, top.shape}});
      if (depth_ == 0) results_.push_back(best[1]);
      return Apply("add", {best[0], Slice(x, x.rank() - 1, 0, top.shape.back())});
    }
    const std::string t = TensorSpec{x.spec.type, {}}.ToString();
    return Multiple(
        StrCat("\"stablehlo.sort\"($) <{is_stable = true, dimension = ", Below(x.rank()),
               " : i64}> ({^bb0(%a: ", t, ", %b: ", t, ", %c: ", t, ", %d: ", t,
               "): %e = stablehlo.compare ", Any({"LT", "GT"}), ", %a, %b : (", t, ", ", t,
               ") -> tensor<i1> stablehlo.return %e : tensor<i1>})"),
        {keys, x}, {x.spec, x.spec})[1];
  }

  struct Windows {
    Ints sizes;
    Ints strides;
    Ints base_dilations;
    Ints dilations;
    Ints positions;
    std::string padding;
  };

  Windows ChooseWindows(const Ints& shape) {
    Windows w;
    std::vector<std::string> pairs;
    for (int64_t size : shape) {
      const bool plain = OneIn(3);
      w.sizes.push_back(plain ? 1 : 1 + Below(3));
      for (Ints* list : {&w.strides, &w.base_dilations, &w.dilations}) {
        list->push_back(!plain && OneIn(4) ? 2 : 1);
      }
      const int64_t low = plain ? 0 : Any({0, 1, 2, -1});
      const int64_t room =
          (size - 1) * w.base_dilations.back() + low - (w.sizes.back() - 1) * w.dilations.back();
      const int64_t high = std::max(plain ? 0 : Below(2), -room);
      w.positions.push_back((room + high) / w.strides.back() + 1);
      pairs.push_back(List({low, high}));
    }
    w.padding = StrCat("[", absl::StrJoin(pairs, ", "), "]");
    return w;
  }

  Node Convolve(const Node& x) {
    if (x.rank() < 3) return Linear(x);
    const Ints roles = Shuffled(Sequence(x.rank()));
    const Ints input = Pick(x.shape(), roles);
    const int64_t feature_groups = OneIn(4) ? input[1] : input[1] % 2 == 0 && OneIn(2) ? 2 : 1;
    const int64_t batch_groups = feature_groups == 1 && input[0] % 2 == 0 && OneIn(4) ? 2 : 1;
    const int64_t outputs = feature_groups * batch_groups * (1 + Below(3));
    const Windows w = ChooseWindows(Ints(input.begin() + 2, input.end()));
    // Returns the layout's text, and puts the sizes of the roles in their places.
    const auto arrange = [](const Ints& places, const char* letters, Ints& sizes) {
      std::vector<std::string> names(places.size());
      const Ints by_role = sizes;
      for (size_t i = 0; i < places.size(); ++i) {
        names[places[i]] = i < 2 ? std::string(1, letters[i]) : StrCat(i - 2);
        sizes[places[i]] = by_role[i];
      }
      return StrCat("[", absl::StrJoin(names, ", "), "]");
    };
    Ints from = input;
    Ints kernel = Join({input[1] / feature_groups, outputs}, w.sizes);
    Ints to = Join({input[0] / batch_groups, outputs}, w.positions);
    const std::string layouts =
        StrCat(arrange(roles, "bf", from), "x", arrange(Shuffled(roles), "io", kernel), "->",
               arrange(Shuffled(roles), "bf", to));
    Ints reversed(w.sizes.size());
    for (int64_t& flag : reversed) flag = Below(2);
    const Node weights = Operand({x.spec.type, kernel});
    return Rescale(
        Op(StrCat("stablehlo.convolution($) dim_numbers = ", layouts,
                  ", window = {stride = ", List(w.strides), ", pad = ", w.padding,
                  ", lhs_dilate = ", List(w.base_dilations), ", rhs_dilate = ", List(w.dilations),
                  ", reverse = ", List(reversed), "} {feature_group_count = ", feature_groups,
                  " : i64, batch_group_count = ", batch_groups, " : i64}"),
           {x, weights}, {x.spec.type, to}, /*rounds=*/true),
        weights.spec.elements() / outputs);
  }

  // Pooling, or a running reduction in either direction.
  Node Pool(const Node& x) {
    Windows w = ChooseWindows(x.shape());
    if (OneIn(2)) {
      const Ints ones(x.rank(), 1);
      w = {ones, ones, ones, ones, x.shape()};
      const int64_t d = std::ranges::max_element(x.shape()) - x.shape().begin();
      w.sizes[d] = x.shape()[d];
      std::vector<std::string> pairs(x.rank(), "[0, 0]");
      pairs[d] = List(Shuffled({0, w.sizes[d] - 1}));
      w.padding = StrCat("[", absl::StrJoin(pairs, ", "), "]");
    }
    const int64_t terms = TensorSpec{.shape = w.sizes}.elements();
    return Rescale(
        Op(StrCat("\"stablehlo.reduce_window\"($) <{window_dimensions = ", Array(w.sizes),
                  ", window_strides = ", Array(w.strides), ", base_dilations = ",
                  Array(w.base_dilations), ", window_dilations = ", Array(w.dilations),
                  ", padding = dense<", w.padding, "> : tensor<", x.rank(), "x2xi64>}> ",
                  Combiner(Any({"add", "maximum"}), x.spec.type)),
           {x, Splat({x.spec.type, {}}, Any({0.0, 0.5}))}, {x.spec.type, w.positions}, true),
        terms * terms);
  }

  // A few steps inside a region, which come back to the type of `x`.
  Node Detour(const Node& x) {
    const size_t visible = pool_.size();
    ++depth_;
    Node y = x;
    for (int64_t steps = Below(3); steps > 0; --steps) y = Step(y);
    if (y.spec.type != x.spec.type) y = Convert(y, x.spec.type);
    if (y.spec != x.spec) {
      y = Reshape(y, {y.spec.elements()});
      const int64_t copies = (x.spec.elements() - 1) / y.shape()[0] + 1;
      y = Reshape(Broadcast(y, {copies, y.shape()[0]}, {1}), {copies * y.shape()[0]});
      y = Apply("tanh", {Reshape(Slice(y, 0, 0, x.spec.elements()), x.shape())});
    }
    --depth_;
    pool_.resize(visible);
    return y;
  }

  // The two carried values may change places.
  Node Loop(const Node& x) {
    if (depth_ > 1) return Unary(x);
    const Nodes initial = {Splat({proto::I32, {}}, 0), x, Operand(x.spec)};
    Nodes carried;
    Nodes results;
    std::vector<std::string> bindings;
    for (const Node& value : initial) {
      carried.push_back(Fresh(value.spec, IsFloat(value.spec.type) ? Epsilon(x.spec.type) : 0));
      results.push_back(Fresh(value.spec, 0));
      bindings.push_back(carried.back().name + " = " + value.name);
    }
    Line(StrCat(NamesOf(results), " = stablehlo.while(", absl::StrJoin(bindings, ", "),
                ") : ", TypesOf(initial), " cond {"));
    const Node again = Compare("LT", carried[0], Splat(carried[0].spec, Any({0, 1, 2, 3, 3})));
    Line(StrCat("stablehlo.return ", again.name, " : tensor<i1> } do {"));
    const Node mixed = OneIn(2) ? carried[1] : Apply("maximum", {carried[1], carried[2]});
    Nodes next = {Apply("add", carried[0], 1), Detour(mixed), carried[1 + Below(2)]};
    if (OneIn(3)) std::swap(next[1], next[2]);
    Line(StrCat("stablehlo.return ", NamesOf(next), " : ", TypesOf(next), " }"));
    Node result = results[1 + Below(2)];
    result.error = std::max({x.error, initial[2].error, next[1].error, next[2].error});
    return result;
  }

  Node Branch(const Node& x) {
    if (depth_ > 1) return Unary(x);
    const Node index = OneIn(4) ? Splat({proto::I32, {}}, Any({-1, 0, 1})) : Index();
    Node result = Fresh(x.spec, 0);
    Line(StrCat(result.name, " = \"stablehlo.case\"(", index.name, ") ({"));
    for (int64_t left = 1 + Below(3); left > 0; --left) {
      const Node y = Detour(x);
      result.error = std::max(result.error, y.error);
      Line(StrCat("stablehlo.return ", y.name, " : ", y.type(), left > 1 ? " }, {" : " })"));
    }
    Line(": (tensor<i32>) -> " + x.type());
    return result;
  }

  Node Retype(const Node& x) {
    if (OneIn(2)) return Convert(x, Any({proto::F32, proto::F32, proto::F64, proto::BF16}));
    const Node numbers = Iota(x.shape(), Below(x.rank()));
    const Node mixed = Apply(Any({"add", "multiply", "xor"}), {numbers, Operand(numbers.spec)});
    return Apply("add", {x, Convert(Apply("remainder", mixed, 2), x.spec.type)});
  }

  Nodes pool_;
  Nodes results_;
  int depth_ = 0;  // Of regions.
};

}  // namespace

RandomGraph MakeRandomGraph(uint64_t seed) { return Generator(seed).Make(); }

}  // namespace gemmsmith::graphs
