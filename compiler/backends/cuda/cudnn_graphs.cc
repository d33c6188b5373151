#include "compiler/backends/cuda/cudnn_graphs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "base/status_macros.h"
#include "compiler/backends/cuda/attention_code.h"
#include "ir/stablehlo/elementwise.h"
#include "runtime/axes.h"
#include "runtime/cuda/cudnn_constants.h"

namespace gemmsmith::cuda {
namespace {

using Four = std::array<int64_t, 4>;
using Operation = proto::CudnnGraph::Operation;
using Tensor = proto::CudnnGraph::Tensor;

// In bytes: what the attention engines need of every row, and the most that any engine looks at.
constexpr int64_t kAlignment = 16;

absl::Status Refuse(absl::string_view why) {
  return absl::InvalidArgumentError("cuDNN " + std::string(why));
}

class GraphWriter {
 public:
  explicit GraphWriter(proto::CudnnGraph& graph) : graph_(graph) {}

  int Virtual(ElementType type, const Four& sizes) {
    Add(type, sizes, {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1});
    return last();
  }

  int InBuffer(int buffer, const proto::MatrixLayout& layout, const Four& sizes,
               const Four& strides) {
    Tensor& tensor = Add(layout.type(), sizes, strides);
    tensor.set_buffer(buffer);
    tensor.set_alignment(std::clamp(layout.alignment(), ByteWidth(layout.type()), kAlignment));
    return last();
  }

  int Scalar(double value) {
    Add(proto::F32, {1, 1, 1, 1}, {1, 1, 1, 1}).set_value(static_cast<float>(value));
    return last();
  }

  Operation& Apply(std::initializer_list<int> inputs, int output) {
    Operation& operation = *graph_.add_operations();
    operation.mutable_inputs()->Add(inputs.begin(), inputs.end());
    operation.set_output(output);
    return operation;
  }

  int Pointwise(int mode, std::initializer_list<int> inputs, ElementType type = proto::F32) {
    Apply(inputs, Virtual(type, SizesOf(*inputs.begin()))).set_pointwise(mode);
    return last();
  }

  int AlongRows(int reduction, int input) {
    Four sizes = SizesOf(input);
    sizes[3] = 1;
    Apply({input}, Virtual(proto::F32, sizes)).set_reduction(reduction);
    return last();
  }

 private:
  int last() const { return graph_.tensors_size() - 1; }

  Four SizesOf(int tensor) const {
    Four sizes;
    std::ranges::copy(graph_.tensors(tensor).sizes(), sizes.begin());
    return sizes;
  }

  Tensor& Add(ElementType type, const Four& sizes, const Four& strides) {
    Tensor& tensor = *graph_.add_tensors();
    tensor.set_type(type);
    tensor.mutable_sizes()->Add(sizes.begin(), sizes.end());
    tensor.mutable_strides()->Add(strides.begin(), strides.end());
    tensor.set_alignment(kAlignment);
    return tensor;
  }

  proto::CudnnGraph& graph_;
};

bool Is(const Node& node, Elementwise kind) {
  return node.kind == Node::Kind::kElementwise && ElementwiseKind(node.op) == kind;
}

// Apart from roundings, which a kernel may always leave out.
bool AddsItsInput(const proto::ScalarFunction& function) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  const absl::StatusOr<ScalarExpression> parsed = ParseScalarFunction(&context, function);
  if (!parsed.ok() || parsed->arguments.size() != 2) return false;
  const auto unrounded = [](const Node* node) {
    while (Is(*node, Elementwise::kConvert) && node->operands[0]->type.isFloat())
      node = node->operands[0];
    return node;
  };
  const Node* sum = unrounded(parsed->result);
  if (!Is(*sum, Elementwise::kAdd) || !sum->type.isFloat()) return false;
  const std::array terms = {unrounded(sum->operands[0]), unrounded(sum->operands[1])};
  return std::ranges::is_permutation(terms, parsed->arguments);
}

// The batch as the library has it: sequences, and heads of which `group` share their K and V.
class Heads {
 public:
  explicit Heads(const proto::AttentionProblem& p) : problem_(p) {
    for (int i = 0; i < p.batch_size(); ++i) {
      if (p.batch(i) > 1) dimensions_.push_back(i);
    }
    const int inner = dimensions_.empty() ? 0 : dimensions_.back();
    const bool grouped =
        !dimensions_.empty() && p.k().batch_strides(inner) == 0 && p.v().batch_strides(inner) == 0;
    if (!grouped) dimensions_.push_back(kAbsent);
    while (dimensions_.size() < 3) dimensions_.insert(dimensions_.begin(), kAbsent);
  }

  // The sizes and strides of `x`, whose rows and columns may be repeats. Those are of size 1.
  std::optional<std::pair<Four, Four>> Describe(const Matrices& x, bool is_shared) const {
    if (dimensions_.size() > 3) return std::nullopt;
    const auto size = [&](int i) {
      return dimensions_[i] == kAbsent ? 1 : problem_.batch(dimensions_[i]);
    };
    const auto stride = [&](int i) {
      return dimensions_[i] == kAbsent ? 0 : x.layout.batch_strides(dimensions_[i]);
    };
    const bool has_group = !is_shared && size(2) > 1;
    if (has_group && size(1) > 1 && stride(1) != size(2) * stride(2)) return std::nullopt;
    Four sizes = {size(0), size(1) * (has_group ? size(2) : 1), x.rows, x.columns};
    Four strides = {stride(0), stride(has_group ? 2 : 1), x.layout.row_stride(),
                    x.layout.column_stride()};
    for (int i = 0; i < 4; ++i) {
      if (strides[i] == 0 && sizes[i] > 1 && x.factor) return std::nullopt;
      if (strides[i] != 0 && sizes[i] > 1) continue;
      sizes[i] = 1;
      strides[i] = i == 3 ? 1 : static_cast<int64_t>(llvm::alignTo(x.Span(), kAlignment));
    }
    return std::pair(sizes, strides);
  }

 private:
  static constexpr int kAbsent = -1;

  const proto::AttentionProblem& problem_;
  std::vector<int> dimensions_;  // Of the sequences, the shared heads and the group.
};

void AddProbes(const proto::Problem& problem, proto::CudnnPlan& plan) {
  const proto::AttentionProblem& p = problem.attention();
  const int operands = static_cast<int>(OperandsOf(problem).size());
  const auto add = [&](const char* name, int operand, double value, double expected) {
    proto::CudnnProbe& probe = *plan.add_probes();
    probe.set_name(name);
    probe.mutable_fills()->Resize(operands, 1);
    probe.set_fills(operand, value);
    probe.set_expected(expected);
  };
  add("a NaN in Q", 0, NAN, NAN);
  add("a NaN in V", 2, NAN, NAN);
  if (!p.has_score()) return;
  constexpr double kLowestF16 = -65504;
  constexpr double kLowestBf16 = -0x1.FEp127;
  add("a row that is masked with infinities", operands - 1, -HUGE_VAL,
      p.zero_masked_rows() ? 0 : NAN);
  add("a row that is masked with the lowest number", operands - 1,
      p.score().inputs(0).type() == proto::F16 ? kLowestF16 : kLowestBf16, 1);
}

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;
};

// One dimension of an image, along which windows start at `positions` and have `taps`.
struct Side {
  Side(Axis positions, Axis taps, int64_t least_pitch)
      : outputs(positions.size), window(taps.size) {
    pitch = std::gcd(outputs > 1 ? positions.stride : 0, window > 1 ? taps.stride : 0);
    if (pitch == 0) pitch = least_pitch;
    stride = outputs > 1 ? positions.stride / pitch : 1;
    dilation = window > 1 ? taps.stride / pitch : 1;
    fits = pitch >= least_pitch && stride > 0 && dilation > 0;
  }

  int64_t inputs() const { return (outputs - 1) * stride + (window - 1) * dilation + 1; }
  int64_t span() const { return inputs() * pitch; }

  int64_t outputs, window, pitch, stride, dilation;
  bool fits;
};

// From the innermost out, and then as many of size 1 as make three.
std::vector<Axis> Reversed(const StridedAxes& axes) {
  std::vector<Axis> reversed;
  for (const proto::Axis& axis : llvm::reverse(axes))
    reversed.push_back({axis.size(), axis.stride()});
  reversed.resize(std::max<size_t>(reversed.size(), 3));
  return reversed;
}

}  // namespace

absl::StatusOr<proto::CudnnPlan> DescribeAttention(const proto::Problem& problem) {
  GS_RETURN_IF_ERROR(CheckAttentionTypes(problem));
  const proto::AttentionProblem& p = problem.attention();
  const ElementType type = p.q().type();
  if (ByteWidth(type) != 2 || p.o().type() != type || p.has_key_mask() || p.keys() == 1)
    return Refuse("needs f16 or bf16 throughout, and several keys, which all exist");
  std::vector<Matrices> buffers = BuffersOf(problem);
  const int result = static_cast<int>(buffers.size()) - 1;
  const Heads heads(p);
  proto::CudnnPlan plan;
  GraphWriter graph(*plan.mutable_graph());
  const auto tensor = [&](int buffer) -> absl::StatusOr<int> {
    const Matrices& x = buffers[buffer];
    auto described = heads.Describe(x, /*is_shared=*/buffer == 1 || buffer == 2);
    if (!described) return Refuse("needs a batch of sequences and heads");
    auto& [sizes, strides] = *described;
    const bool is_bias = !x.factor && buffer != result;
    if (sizes[3] != x.columns || strides[3] != 1 || x.layout.alignment() < kAlignment ||
        (!is_bias && gpu::ContiguousLanes(x, gpu::Run::InRow(8)) != 8)) {
      return Refuse("needs dense rows that are aligned to 16 bytes");
    }
    if (buffer == 1) {
      std::swap(sizes[2], sizes[3]);
      std::swap(strides[2], strides[3]);
    }
    return graph.InBuffer(buffer, x.layout, sizes, strides);
  };
  GS_ASSIGN_OR_RETURN(const int q, tensor(0));
  GS_ASSIGN_OR_RETURN(const int k, tensor(1));
  GS_ASSIGN_OR_RETURN(const int v, tensor(2));
  GS_ASSIGN_OR_RETURN(const int o, tensor(result));
  const auto& sizes = plan.graph().tensors(q).sizes();
  int scores = graph.Virtual(proto::F32, {sizes[0], sizes[1], p.queries(), p.keys()});
  graph.Apply({q, k}, scores).set_matmul(true);
  scores = graph.Pointwise(CUDNN_POINTWISE_MUL, {scores, graph.Scalar(p.scale())});
  if (p.has_score()) {
    const ElementType of_bias = buffers[result - 1].type();
    if (p.score().inputs_size() != 1 || (of_bias != type && of_bias != proto::F32) ||
        !AddsItsInput(p.score()))
      return Refuse("takes only a score function that adds a bias");
    GS_ASSIGN_OR_RETURN(const int bias, tensor(result - 1));
    scores = graph.Pointwise(CUDNN_POINTWISE_ADD, {scores, bias});
  }
  const int maximum = graph.AlongRows(CUDNN_REDUCE_TENSOR_MAX, scores);
  const int weights = graph.Pointwise(CUDNN_POINTWISE_EXP,
                                      {graph.Pointwise(CUDNN_POINTWISE_SUB, {scores, maximum})});
  const int total = graph.AlongRows(CUDNN_REDUCE_TENSOR_ADD, weights);
  // The library knows a softmax only with its log-sum-exp, even if nothing reads that.
  graph.Pointwise(CUDNN_POINTWISE_ADD, {maximum, graph.Pointwise(CUDNN_POINTWISE_LOG, {total})});
  graph.Apply({graph.Pointwise(CUDNN_POINTWISE_DIV, {weights, total}, type), v}, o)
      .set_matmul(true);
  AddProbes(problem, plan);
  return plan;
}

absl::StatusOr<Convolution> DescribeConvolution(const proto::Problem& problem) {
  const proto::GemmProblem& gemm = problem.gemm();
  const ElementType type = gemm.a().type();
  const Matrices d = ResultsOf(problem).front();
  // The library gives its product in the factors' type, so D must be no more precise.
  if (!HoldsWindows(gemm.a()) || !IsFloat(type) || type == proto::F64 || gemm.b().type() != type ||
      d.type() != type || d.count() > 1) {
    return Refuse("takes one convolution in f16, bf16 or f32");
  }
  const std::vector<Axis> positions = Reversed(gemm.a().row_axes());
  std::vector<Axis> taps = Reversed(gemm.a().column_axes());
  // A row of a window that has no gaps is one axis, whose channels the windows' step gives away.
  if (gemm.a().column_axes_size() < 3) {
    const int64_t channels = std::gcd(taps[0].size, positions[0].stride);
    taps = {{channels, taps[0].stride}, {taps[0].size / channels, channels}, taps[1]};
  }
  const int64_t channels = taps[0].size;
  const Side width(positions[0], taps[1], channels);
  const Side height(positions[1], taps[2], width.span());
  const Axis images = positions[2].size > 1 ? positions[2] : Axis{1, height.span()};
  if (positions.size() > 3 || taps.size() > 3 || taps[0].stride != 1 || !width.fits ||
      !height.fits || images.stride < height.span()) {
    return Refuse("needs images of up to two dimensions, with their channels innermost");
  }

  Convolution convolution = {
      .filter = gpu::DenseLike(OperandsOf(problem)[1], type, /*column_major=*/true),
      .product = gpu::DenseLike(d, type, /*column_major=*/false)};
  const int64_t n = gemm.n();
  convolution.is_d = gemm.alpha() == 1 && !gemm.has_c() && !gemm.has_bias() &&
                     !gemm.has_epilogue() && d.layout.row_stride() == n &&
                     d.layout.column_stride() == 1;
  convolution.graph.set_allow_tf32(gemm.allow_tf32());
  GraphWriter graph(convolution.graph);
  const int x =
      graph.InBuffer(0, gemm.a(), {images.size, channels, height.inputs(), width.inputs()},
                     {images.stride, 1, height.pitch, width.pitch});
  const int w =
      graph.InBuffer(1, convolution.filter.layout, {n, channels, height.window, width.window},
                     {gemm.k(), 1, width.window * channels, channels});
  const int y = graph.InBuffer(2, convolution.is_d ? d.layout : convolution.product.layout,
                               {images.size, n, height.outputs, width.outputs},
                               {height.outputs * width.outputs * n, 1, width.outputs * n, n});
  proto::CudnnGraph::Convolution& window = *graph.Apply({x, w}, y).mutable_convolution();
  for (const Side& side : {height, width}) {
    window.add_strides(side.stride);
    window.add_dilations(side.dilation);
  }
  return convolution;
}

}  // namespace gemmsmith::cuda
