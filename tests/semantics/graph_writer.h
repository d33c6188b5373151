// Writes StableHLO text op by op, working out each result's type.

#ifndef GEMMSMITH_TESTS_SEMANTICS_GRAPH_WRITER_H_
#define GEMMSMITH_TESTS_SEMANTICS_GRAPH_WRITER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace gemmsmith::graphs {

using Ints = std::vector<int64_t>;

struct Node {
  std::string name;
  TensorSpec spec;

  // The epsilon of the coarsest rounding behind it. Where it is 0, every way to compute the value
  // gives the same, so that it may decide a comparison or an order.
  double error = 0;

  const Ints& shape() const { return spec.shape; }
  int64_t rank() const { return std::ssize(spec.shape); }
  std::string type() const { return spec.ToString(); }
};

using Nodes = std::vector<Node>;

// 0, 1, ... below `end`, less `omitted`.
Ints Sequence(int64_t end, const Ints& omitted = {});
Ints Pick(const Ints& values, const Ints& positions);
Ints Join(Ints a, const Ints& b);

std::string List(const Ints& values);   // "[1, 2]".
std::string Array(const Ints& values);  // "array<i64: 1, 2>".
std::string NamesOf(const Nodes& nodes);
std::string TypesOf(const Nodes& nodes);

class GraphWriter {
 public:
  const Nodes& arguments() const { return arguments_; }
  std::string Finish(const Nodes& results) const;

  Node Argument(const TensorSpec& spec);
  Node Fresh(const TensorSpec& spec, double error);
  void Line(const std::string& text);

  // Writes `%r = head : (operands) -> results`. In `head`, $ stands for the operands' names.
  Nodes Multiple(const std::string& head, const Nodes& operands,
                 const std::vector<TensorSpec>& results, bool rounds = false);
  Node Op(const std::string& head, const Nodes& operands, const TensorSpec& result,
          bool rounds = false);

  Node Splat(const TensorSpec& spec, double value);
  Node Iota(const Ints& shape, int64_t dimension);
  Node Apply(const std::string& op, const Nodes& operands);
  Node Apply(const std::string& op, const Node& operand, double constant);
  Node Compare(const std::string& direction, const Node& a, const Node& b);
  Node Convert(const Node& x, ElementType type);
  Node Broadcast(const Node& x, const Ints& shape, const Ints& dimensions);
  Node Transpose(const Node& x, const Ints& order);
  Node Reshape(const Node& x, const Ints& shape);
  Node Slice(const Node& x, int64_t dimension, int64_t start, int64_t limit, int64_t stride = 1);
  Node Concatenate(const Nodes& parts, int64_t dimension);
  Node Reduce(const std::string& op, const Node& x, double initial, const Ints& dimensions);
  Node Dot(const Node& a, const Node& b, const Ints& a_batch, const Ints& b_batch,
           const Ints& a_summed, const Ints& b_summed);

  // A region in generic syntax that applies `op` to two elements.
  std::string Combiner(const std::string& op, ElementType type);

 private:
  Nodes arguments_;
  std::string body_;
  int count_ = 0;
};

}  // namespace gemmsmith::graphs

#endif  // GEMMSMITH_TESTS_SEMANTICS_GRAPH_WRITER_H_
