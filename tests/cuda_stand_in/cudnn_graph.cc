#include "tests/cuda_stand_in/cudnn_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "runtime/cuda/cudnn_constants.h"
#include "tests/cuda_stand_in/gemm.h"
#include "tests/cuda_stand_in/numbers.h"

namespace gemmsmith::stand_in {
namespace {

using namespace cuda;  // NOLINT(google-build-using-namespace): the library's own constants.
using Four = std::array<int64_t, 4>;

Four FourOf(const Descriptor& tensor, int name = CUDNN_ATTR_TENSOR_DIMENSIONS) {
  Four four;
  std::ranges::copy(tensor.Values(name), four.begin());
  return four;
}

int TypeOf(const Descriptor& tensor) {
  const int type = tensor.Value<int>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  return type == CUDNN_DATA_HALF       ? CUDA_R_16F
         : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                       : CUDA_R_32F;
}

int64_t IdOf(const Descriptor& tensor) { return tensor.Value(CUDNN_ATTR_TENSOR_UNIQUE_ID); }

void ForEach(const Four& sizes, const std::function<void(const Four&)>& visit) {
  for (int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2] * sizes[3]; ++i) {
    visit({i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1],
           i / sizes[3] % sizes[2], i % sizes[3]});
  }
}

// A dimension of size 1 repeats.
struct Dense {
  double operator()(const Four& at) const {
    int64_t offset = 0;
    for (int i = 0; i < 4; ++i) offset = offset * sizes[i] + (sizes[i] == 1 ? 0 : at[i]);
    return values[offset];
  }

  Four sizes;
  std::vector<double> values = {};
};

double Pointwise(int mode, double x, double y) {
  if (mode == CUDNN_POINTWISE_EXP) return std::exp(x);
  if (mode == CUDNN_POINTWISE_LOG) return std::log(x);
  if (mode == CUDNN_POINTWISE_ADD) return x + y;
  if (mode == CUDNN_POINTWISE_SUB) return x - y;
  return mode == CUDNN_POINTWISE_MUL ? x * y : x / y;
}

class Interpreter {
 public:
  Interpreter(const Arguments& arguments, Memory& memory)
      : arguments_(arguments), memory_(memory) {}

  void Run(const Descriptor& op) {
    switch (op.kind) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return Multiply(op);
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return Map(op);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return Reduce(op);
      default:
        return Convolve(op);
    }
  }

 private:
  std::byte* Locate(const Descriptor& tensor, const Four& strides, const Four& at) const {
    int64_t offset = 0;
    for (int i = 0; i < 4; ++i) offset += at[i] * strides[i];
    return memory_.Translate(
        arguments_.addresses.at(IdOf(tensor)) + offset * BytesOf(TypeOf(tensor)), 1);
  }

  const Dense& Input(const Descriptor& op, int name) {
    const Descriptor& tensor = op.Part(name);
    const auto [entry, is_new] = known_.try_emplace(IdOf(tensor), Dense{FourOf(tensor)});
    Dense& x = entry->second;
    if (!is_new) return x;
    if (arguments_.values.contains(IdOf(tensor))) {
      x.values = {arguments_.values.at(IdOf(tensor))};
      return x;
    }
    const Four strides = FourOf(tensor, CUDNN_ATTR_TENSOR_STRIDES);
    ForEach(x.sizes, [&](const Four& at) {
      const double value = ReadElement(TypeOf(tensor), Locate(tensor, strides, at));
      x.values.push_back(arguments_.tf32 ? RoundTo(kTf32, value) : value);
    });
    return x;
  }

  void Output(const Descriptor& op, int name, const std::function<double(const Four&)>& compute) {
    const Descriptor& tensor = op.Part(name);
    const int type = TypeOf(tensor);
    const bool is_virtual = tensor.Value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
    const bool drops_nan = Injects("cudnn_drops_nan");
    const Four strides = FourOf(tensor, CUDNN_ATTR_TENSOR_STRIDES);
    Dense& y = known_[IdOf(tensor)] = {FourOf(tensor)};
    ForEach(y.sizes, [&](const Four& at) {
      const double value = y.values.emplace_back(Rounded(type, compute(at)));
      if (!is_virtual)
        WriteElement(type, Locate(tensor, strides, at), drops_nan && std::isnan(value) ? 0 : value);
    });
  }

  // Neighbouring heads of A share one of B.
  void Multiply(const Descriptor& op) {
    const Dense& a = Input(op, CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Dense& b = Input(op, CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    Output(op, CUDNN_ATTR_OPERATION_MATMUL_CDESC, [&](const Four& at) {
      double sum = 0;
      for (int64_t k = 0; k < a.sizes[3]; ++k)
        sum += a({at[0], at[1], at[2], k}) * b({at[0], at[1] * b.sizes[1] / a.sizes[1], k, at[3]});
      return sum;
    });
  }

  void Map(const Descriptor& op) {
    const int mode =
        op.Part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).Value<int>(CUDNN_ATTR_POINTWISE_MODE);
    const Dense& x = Input(op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Dense& y = op.attributes.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                         ? Input(op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                         : x;
    Output(op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
           [&](const Four& at) { return Pointwise(mode, x(at), y(at)); });
  }

  void Reduce(const Descriptor& op) {
    const bool adds =
        op.Part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).Value<int>(CUDNN_ATTR_REDUCTION_OPERATOR) ==
        CUDNN_REDUCE_TENSOR_ADD;
    const Dense& x = Input(op, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    Output(op, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, [&](Four at) {
      double result = x(at);
      for (at[3] = 1; at[3] < x.sizes[3]; ++at[3])
        result = adds ? result + x(at) : std::fmax(result, x(at));
      return result;
    });
  }

  void Convolve(const Descriptor& op) {
    const Descriptor& how = op.Part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    const std::vector<int64_t> strides = how.Values(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const std::vector<int64_t> dilations = how.Values(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Dense& x = Input(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X);
    const Dense& w = Input(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
    Output(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, [&](const Four& at) {
      double sum = 0;
      ForEach({1, w.sizes[1], w.sizes[2], w.sizes[3]}, [&](const Four& tap) {
        sum += w({at[1], tap[1], tap[2], tap[3]}) *
               x({at[0], tap[1], at[2] * strides[0] + tap[2] * dilations[0],
                  at[3] * strides[1] + tap[3] * dilations[1]});
      });
      return sum;
    });
  }

  const Arguments& arguments_;
  Memory& memory_;
  std::map<int64_t, Dense> known_;
};

}  // namespace

std::vector<const Descriptor*> StoredTensors(const Descriptor& graph) {
  std::vector<const Descriptor*> tensors;
  for (const auto& op : graph.Parts(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    for (const auto& [name, attribute] : op->attributes) {
      for (const auto& part : attribute.parts) {
        if (part->kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR &&
            part->Value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 0 &&
            part->Value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) == 0) {
          tensors.push_back(part.get());
        }
      }
    }
  }
  return tensors;
}

Outcome CheckGraph(const Descriptor& graph) {
  for (const auto& op : graph.Parts(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    if (op->kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) continue;
    const Descriptor& b = op->Part(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const int64_t head = FourOf(b)[FourOf(b, CUDNN_ATTR_TENSOR_STRIDES)[3] == 1 ? 3 : 2];
    if (Capability() < 80 || TypeOf(b) == CUDA_R_32F || head % 8 != 0 || head > 128)
      return Decline(CUDNN_STATUS_NOT_SUPPORTED, "no engine takes this attention");
  }
  return {};
}

Outcome RunGraph(const Descriptor& graph, const Arguments& arguments, Memory& memory) {
  for (const Descriptor* tensor : StoredTensors(graph)) {
    int64_t span = 1;
    for (int i = 0; i < 4; ++i)
      span += (FourOf(*tensor)[i] - 1) * FourOf(*tensor, CUDNN_ATTR_TENSOR_STRIDES)[i];
    STAND_IN_TRY(memory.Check(CUDA_ERROR_ILLEGAL_ADDRESS, "a tensor",
                              arguments.addresses.at(IdOf(*tensor)),
                              span * BytesOf(TypeOf(*tensor))));
  }
  Interpreter interpreter(arguments, memory);
  for (const auto& op : graph.Parts(CUDNN_ATTR_OPERATIONGRAPH_OPS)) interpreter.Run(*op);
  return {};
}

}  // namespace gemmsmith::stand_in
