#include "tests/semantics/graph_writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace gemmsmith::graphs {
namespace {

using absl::StrCat;

std::string Describe(const Nodes& nodes, std::string (*describe)(const Node&)) {
  return absl::StrJoin(nodes, ", ",
                       [&](std::string* text, const Node& n) { *text += describe(n); });
}

bool Rounds(const std::string& op) {
  return op != "abs" && op != "maximum" && op != "minimum" && op != "negate" && op != "select";
}

}  // namespace

Ints Sequence(int64_t end, const Ints& omitted) {
  Ints values;
  for (int64_t i = 0; i < end; ++i) {
    if (std::ranges::count(omitted, i) == 0) values.push_back(i);
  }
  return values;
}

Ints Pick(const Ints& values, const Ints& positions) {
  Ints picked;
  for (int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

Ints Join(Ints a, const Ints& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

std::string List(const Ints& values) { return StrCat("[", absl::StrJoin(values, ", "), "]"); }

std::string Array(const Ints& values) {
  return StrCat("array<i64", values.empty() ? "" : ": ", absl::StrJoin(values, ", "), ">");
}

std::string NamesOf(const Nodes& nodes) {
  return Describe(nodes, [](const Node& node) { return node.name; });
}

std::string TypesOf(const Nodes& nodes) {
  return Describe(nodes, [](const Node& node) { return node.type(); });
}

std::string GraphWriter::Finish(const Nodes& results) const {
  return StrCat("func.func @main(",
                Describe(arguments_, [](const Node& n) { return n.name + ": " + n.type(); }),
                ") -> (", TypesOf(results), ") {\n", body_, "  return ", NamesOf(results), " : ",
                TypesOf(results), "\n}\n");
}

Node GraphWriter::Argument(const TensorSpec& spec) {
  arguments_.push_back({StrCat("%arg", arguments_.size()), spec});
  return arguments_.back();
}

Node GraphWriter::Fresh(const TensorSpec& spec, double error) {
  return {StrCat("%v", count_++), spec, error};
}

void GraphWriter::Line(const std::string& text) { body_ += "  " + text + "\n"; }

Nodes GraphWriter::Multiple(const std::string& head, const Nodes& operands,
                            const std::vector<TensorSpec>& results, bool rounds) {
  double error = 0;
  for (const Node& operand : operands) error = std::max(error, operand.error);
  Nodes nodes;
  for (const TensorSpec& spec : results) {
    nodes.push_back(Fresh(spec, std::max(error, rounds ? Epsilon(spec.type) : 0)));
  }
  Line(StrCat(NamesOf(nodes), " = ", absl::StrReplaceAll(head, {{"$", NamesOf(operands)}}), " : (",
              TypesOf(operands), ") -> (", TypesOf(nodes), ")"));
  return nodes;
}

Node GraphWriter::Op(const std::string& head, const Nodes& operands, const TensorSpec& result,
                     bool rounds) {
  return Multiple(head, operands, {result}, rounds)[0];
}

Node GraphWriter::Splat(const TensorSpec& spec, double value) {
  uint64_t bits = 0;
  StoreElement(spec.type, &bits, 0, value);
  const Node scalar = Fresh({spec.type, {}}, 0);
  Line(StrCat(scalar.name, " = stablehlo.constant dense<",
              IsFloat(spec.type) ? absl::StrFormat("0x%X", bits) : StrCat(value),
              "> : ", scalar.type(), "  // ", value));
  return spec.shape.empty() ? scalar : Broadcast(scalar, spec.shape, {});
}

Node GraphWriter::Iota(const Ints& shape, int64_t dimension) {
  const Node result = Fresh({proto::I32, shape}, 0);
  Line(StrCat(result.name, " = stablehlo.iota dim = ", dimension, " : ", result.type()));
  return result;
}

Node GraphWriter::Apply(const std::string& op, const Nodes& operands) {
  return Op(StrCat(op.starts_with("chlo.") ? "" : "stablehlo.", op, " $"), operands,
            operands.back().spec, Rounds(op));
}

Node GraphWriter::Apply(const std::string& op, const Node& operand, double constant) {
  return Apply(op, {operand, Splat(operand.spec, constant)});
}

Node GraphWriter::Compare(const std::string& direction, const Node& a, const Node& b) {
  return Op("stablehlo.compare " + direction + ", $", {a, b}, {proto::I1, a.shape()});
}

Node GraphWriter::Convert(const Node& x, ElementType type) {
  return Op("stablehlo.convert $", {x}, {type, x.shape()}, /*rounds=*/true);
}

Node GraphWriter::Broadcast(const Node& x, const Ints& shape, const Ints& dimensions) {
  return Op("stablehlo.broadcast_in_dim $, dims = " + List(dimensions), {x}, {x.spec.type, shape});
}

Node GraphWriter::Transpose(const Node& x, const Ints& order) {
  return Op("stablehlo.transpose $, dims = " + List(order), {x},
            {x.spec.type, Pick(x.shape(), order)});
}

Node GraphWriter::Reshape(const Node& x, const Ints& shape) {
  return Op("stablehlo.reshape $", {x}, {x.spec.type, shape});
}

Node GraphWriter::Slice(const Node& x, int64_t dimension, int64_t start, int64_t limit,
                        int64_t stride) {
  std::vector<std::string> ranges;
  for (int64_t size : x.shape()) ranges.push_back(StrCat("0:", size));
  ranges[dimension] = StrCat(start, ":", limit, ":", stride);
  TensorSpec spec = x.spec;
  spec.shape[dimension] = (limit - start + stride - 1) / stride;
  return Op(StrCat("stablehlo.slice $ [", absl::StrJoin(ranges, ", "), "]"), {x}, spec);
}

Node GraphWriter::Concatenate(const Nodes& parts, int64_t dimension) {
  TensorSpec spec = parts[0].spec;
  spec.shape[dimension] = 0;
  for (const Node& part : parts) spec.shape[dimension] += part.shape()[dimension];
  return Op(StrCat("stablehlo.concatenate $, dim = ", dimension), parts, spec);
}

Node GraphWriter::Reduce(const std::string& op, const Node& x, double initial,
                         const Ints& dimensions) {
  const Node start = Splat({x.spec.type, {}}, initial);
  return Op(StrCat("stablehlo.reduce(", x.name, " init: ", start.name, ") applies stablehlo.", op,
                   " across dimensions = ", List(dimensions)),
            {x, start}, {x.spec.type, Pick(x.shape(), Sequence(x.rank(), dimensions))}, Rounds(op));
}

Node GraphWriter::Dot(const Node& a, const Node& b, const Ints& a_batch, const Ints& b_batch,
                      const Ints& a_summed, const Ints& b_summed) {
  const Ints shape =
      Join(Pick(a.shape(), Join(a_batch, Sequence(a.rank(), Join(a_batch, a_summed)))),
           Pick(b.shape(), Sequence(b.rank(), Join(b_batch, b_summed))));
  return Op(StrCat("stablehlo.dot_general $, batching_dims = ", List(a_batch), " x ", List(b_batch),
                   ", contracting_dims = ", List(a_summed), " x ", List(b_summed)),
            {a, b}, {a.spec.type, shape}, /*rounds=*/true);
}

std::string GraphWriter::Combiner(const std::string& op, ElementType type) {
  return absl::StrFormat(
      "({^bb0(%%a: %1$s, %%b: %1$s): %%c = stablehlo.%2$s %%a, %%b : %1$s "
      "stablehlo.return %%c : %1$s})",
      TensorSpec{type, {}}.ToString(), op);
}

}  // namespace gemmsmith::graphs
