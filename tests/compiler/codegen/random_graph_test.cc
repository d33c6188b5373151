// Seeded graphs of the ops that move indices, on i32 so that every order of summing is exact.

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "gtest/gtest.h"
#include "tests/compiler/codegen/harness.h"

namespace gemmsmith {
namespace {

using absl::StrCat;
using absl::Substitute;
using Ints = std::vector<int64_t>;

std::string List(const Ints& numbers) { return StrCat("[", absl::StrJoin(numbers, ", "), "]"); }

struct Value {
  std::string Type() const {
    return StrCat("tensor<", absl::StrJoin(shape, "x"), shape.empty() ? "" : "x", "i32>");
  }
  int64_t Count() const {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }
  int64_t Rank() const { return std::ssize(shape); }

  std::string name;
  Ints shape;
};

class RandomGraph {
 public:
  explicit RandomGraph(int seed) : random_(seed) {}

  std::string Function(int number) {
    Ints shape(1 + Below(3));
    for (int64_t& size : shape) size = std::vector{1, 2, 3, 4, 6, 8, 12, 17, 32, 45}[Below(10)];
    std::vector<Value> results = {Argument(shape)};
    for (int64_t steps = 2 + Below(7); steps > 0; --steps) {
      const Value next = Step(results.back());
      if (Below(5) != 0) results.pop_back();
      results.push_back(next);
    }
    std::vector<std::string> names;
    std::vector<std::string> types;
    for (const Value& result : results) {
      names.push_back(result.name);
      types.push_back(result.Type());
    }
    return Substitute("func.func @seed$0($1) -> ($2) {\n$3 return $4 : $2\n}\n", number,
                      absl::StrJoin(arguments_, ", "), absl::StrJoin(types, ", "), body_,
                      absl::StrJoin(names, ", "));
  }

 private:
  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  Value Argument(const Ints& shape) {
    const Value value = {StrCat("%a", arguments_.size()), shape};
    arguments_.push_back(StrCat(value.name, ": ", value.Type()));
    return values_.emplace_back(value);
  }

  // An earlier value of this shape, or else a new argument.
  Value Any(const Ints& shape) {
    for (const Value& value : values_) {
      if (value.shape == shape && Below(2) == 0) return value;
    }
    return Argument(shape);
  }

  // In `op`, $0 stands for the operands.
  Value Add(const std::string& op, const std::vector<Value>& operands, const Ints& shape) {
    const Value value = {StrCat("%v", values_.size()), shape};
    std::vector<std::string> names;
    std::vector<std::string> types;
    for (const Value& operand : operands) {
      names.push_back(operand.name);
      types.push_back(operand.Type());
    }
    absl::StrAppend(&body_, value.name, " = stablehlo.", Substitute(op, absl::StrJoin(names, ", ")),
                    " : (", absl::StrJoin(types, ", "), ") -> ", value.Type(), "\n");
    return values_.emplace_back(value);
  }

  Value Step(const Value& x) {
    const int64_t choice = x.Rank() == 0 ? 0 : Below(x.Count() > 3000 ? 8 : 12);
    const int64_t d = Below(std::max<int64_t>(x.Rank(), 1));
    switch (choice) {
      case 0:
        return Add("subtract $0", {x, Any(x.shape)}, x.shape);
      case 1:
        return Transpose(x);
      case 2:
        return Reshape(x);
      case 3:
        return Slice(x);
      case 4:
      case 5:
        return Reduce(x, /*broadcast_back=*/choice == 5);
      case 6:
        return Add(StrCat("reverse $0, dims = [", d, "]"), {x}, x.shape);
      case 7:
        return DynamicSlice(x);
      case 8:
        return Pad(x);
      case 9:
        return Concatenate(x, d);
      case 10:
        return Update(x);
      default:
        return Broadcast(x);
    }
  }

  Value Transpose(const Value& x) {
    Ints order(x.Rank());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t d = 1; d < x.Rank(); ++d) std::swap(order[d], order[Below(d + 1)]);
    Ints shape;
    for (int64_t d : order) shape.push_back(x.shape[d]);
    return Add("transpose $0, dims = " + List(order), {x}, shape);
  }

  Value Reshape(const Value& x) {
    Ints shape(1 + Below(3), 1);
    for (int64_t rest = x.Count(), factor = 2; rest > 1; ++factor) {
      for (; rest % factor == 0; rest /= factor) shape[Below(std::ssize(shape))] *= factor;
    }
    return Add("reshape $0", {x}, shape);
  }

  Value Slice(const Value& x) {
    std::vector<std::string> ranges;
    Ints shape;
    for (int64_t size : x.shape) {
      const int64_t start = Below(2) * Below(size);
      const int64_t stride = 1 + Below(2) * Below(3);
      ranges.push_back(StrCat(start, ":", size, ":", stride));
      shape.push_back((size - start + stride - 1) / stride);
    }
    return Add(StrCat("slice $0 [", absl::StrJoin(ranges, ", "), "]"), {x}, shape);
  }

  Value Reduce(const Value& x, bool broadcast_back) {
    Ints reduced;
    Ints kept;
    Ints shape;
    for (int64_t d = 0; d < x.Rank(); ++d) {
      const bool reduces = Below(4) < (d + 1 == x.Rank() ? 3 : 1);
      (reduces ? reduced : kept).push_back(d);
      if (!reduces) shape.push_back(x.shape[d]);
    }
    const Value initial = Any({});
    const Value sum =
        Add(StrCat("reduce(", x.name, " init: ", initial.name, ") applies stablehlo.",
                   Below(2) == 0 ? "add" : "maximum", " across dimensions = ", List(reduced)),
            {x, initial}, shape);
    if (!broadcast_back) return sum;
    return Add("multiply $0", {x, Add("broadcast_in_dim $0, dims = " + List(kept), {sum}, x.shape)},
               x.shape);
  }

  Value DynamicSlice(const Value& x) {
    std::vector<Value> operands = {x};
    Ints shape;
    for (int64_t size : x.shape) {
      operands.push_back(Any({}));
      shape.push_back(size - Below(2) * Below(size));
    }
    return Add("dynamic_slice $0, sizes = " + List(shape), operands, shape);
  }

  Value Update(const Value& x) {
    const bool is_target = Below(2) == 0;
    Ints other;
    for (int64_t size : x.shape) other.push_back(is_target ? size - Below(size) : size + Below(3));
    std::vector<Value> operands = {x, Any(other)};
    if (!is_target) std::swap(operands[0], operands[1]);
    for (int64_t d = 0; d < x.Rank(); ++d) operands.push_back(Any({}));
    return Add("dynamic_update_slice $0", operands, operands[0].shape);
  }

  Value Pad(const Value& x) {
    Ints low, high, interior, shape;
    for (int64_t size : x.shape) {
      low.push_back(Below(2) * (Below(4) - (size > 2 ? 1 : 0)));
      high.push_back(Below(2) * (Below(4) - (size > 2 ? 1 : 0)));
      interior.push_back(Below(4) == 0 ? 1 : 0);
      shape.push_back(low.back() + size + (size - 1) * interior.back() + high.back());
    }
    return Add(StrCat("pad $0, low = ", List(low), ", high = ", List(high),
                      ", interior = ", List(interior)),
               {x, Any({})}, shape);
  }

  Value Concatenate(const Value& x, int64_t d) {
    Ints shape = x.shape;
    shape[d] = 1 + Below(9);
    std::vector<Value> operands = {Any(shape), x, Any(x.shape)};
    shape[d] += 2 * x.shape[d];
    return Add(StrCat("concatenate $0, dim = ", d), operands, shape);
  }

  Value Broadcast(const Value& x) {
    const int64_t added = Below(x.Rank() + 1);
    Ints shape = x.shape;
    shape.insert(shape.begin() + added, 2 + Below(8));
    Ints dimensions;
    for (int64_t d = 0; d < x.Rank(); ++d) dimensions.push_back(d < added ? d : d + 1);
    return Add("add $0",
               {Add("broadcast_in_dim $0, dims = " + List(dimensions), {x}, shape), Any(shape)},
               shape);
  }

  std::mt19937 random_;
  std::vector<std::string> arguments_;
  std::vector<Value> values_;
  std::string body_;
};

TEST(RandomGraphTest, KernelsAgreeWithEvaluator) {
  const char* wanted = std::getenv("GEMMSMITH_RANDOM_GRAPHS");
  std::string text;
  for (int seed = wanted == nullptr ? 120 : std::atoi(wanted); seed > 0; --seed) {
    text += RandomGraph(seed).Function(seed);
  }
  ExpectKernelsAgreeWithEvaluator(text);
}

}  // namespace
}  // namespace gemmsmith
