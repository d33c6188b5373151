#include "tools/gpu_check/models.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "compiler/compile.h"
#include "passes/autotune/stopwatch.h"
#include "tools/console.h"
#include "tools/inputs.h"
#include "tools/verify.h"

namespace gemmsmith::gpu_check {
namespace {

// The first call runs as it is, the second is recorded, and the third only replays.
constexpr int kCallsUntilReplay = 3;

// Capitals stand for sizes: Batch, Length, Heads, head siZe, Width and Feed-forward width. T is the
// type. Statistics and softmax are in f32, as the frameworks have them.
constexpr const char* kLinear = R"(
func.func private @NAME(%x: tensor<BxLxIxT>, %w: tensor<IxOxT>, %b: tensor<OxT>) -> tensor<BxLxOxT> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [2] x [0] : (tensor<BxLxIxT>, tensor<IxOxT>) -> tensor<BxLxOxT>
  %1 = stablehlo.broadcast_in_dim %b, dims = [2] : (tensor<OxT>) -> tensor<BxLxOxT>
  %2 = stablehlo.add %0, %1 : tensor<BxLxOxT>
  return %2 : tensor<BxLxOxT>
})";

constexpr const char* kParts = R"(
func.func private @mean(%x: tensor<BxLxWxf32>) -> tensor<BxLxf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %count = stablehlo.constant dense<W.0> : tensor<BxLxf32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<BxLxWxf32>, tensor<f32>) -> tensor<BxLxf32>
  %1 = stablehlo.divide %0, %count : tensor<BxLxf32>
  return %1 : tensor<BxLxf32>
}
func.func private @add_norm(%a: tensor<BxLxWxT>, %b: tensor<BxLxWxT>, %gain: tensor<WxT>, %bias: tensor<WxT>) -> tensor<BxLxWxT> {
  %epsilon = stablehlo.constant dense<1.0e-5> : tensor<BxLxf32>
  %0 = stablehlo.add %a, %b : tensor<BxLxWxT>
  %1 = stablehlo.convert %0 : (tensor<BxLxWxT>) -> tensor<BxLxWxf32>
  %2 = call @mean(%1) : (tensor<BxLxWxf32>) -> tensor<BxLxf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<BxLxf32>) -> tensor<BxLxWxf32>
  %4 = stablehlo.subtract %1, %3 : tensor<BxLxWxf32>
  %5 = stablehlo.multiply %4, %4 : tensor<BxLxWxf32>
  %6 = call @mean(%5) : (tensor<BxLxWxf32>) -> tensor<BxLxf32>
  %7 = stablehlo.add %6, %epsilon : tensor<BxLxf32>
  %8 = stablehlo.rsqrt %7 : tensor<BxLxf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<BxLxf32>) -> tensor<BxLxWxf32>
  %10 = stablehlo.multiply %4, %9 : tensor<BxLxWxf32>
  %11 = stablehlo.convert %10 : (tensor<BxLxWxf32>) -> tensor<BxLxWxT>
  %12 = stablehlo.broadcast_in_dim %gain, dims = [2] : (tensor<WxT>) -> tensor<BxLxWxT>
  %13 = stablehlo.broadcast_in_dim %bias, dims = [2] : (tensor<WxT>) -> tensor<BxLxWxT>
  %14 = stablehlo.multiply %11, %12 : tensor<BxLxWxT>
  %15 = stablehlo.add %14, %13 : tensor<BxLxWxT>
  return %15 : tensor<BxLxWxT>
}
func.func private @attend(%q: tensor<BxLxWxT>, %k: tensor<BxLxWxT>, %v: tensor<BxLxWxT>) -> tensor<BxLxWxT> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xff800000> : tensor<f32>
  %size = stablehlo.constant dense<Z.0> : tensor<BxHxLxLxT>
  %scale = stablehlo.rsqrt %size : tensor<BxHxLxLxT>
  %0 = stablehlo.reshape %q : (tensor<BxLxWxT>) -> tensor<BxLxHxZxT>
  %1 = stablehlo.reshape %k : (tensor<BxLxWxT>) -> tensor<BxLxHxZxT>
  %2 = stablehlo.reshape %v : (tensor<BxLxWxT>) -> tensor<BxLxHxZxT>
  %3 = stablehlo.dot_general %0, %1, batching_dims = [0, 2] x [0, 2], contracting_dims = [3] x [3] : (tensor<BxLxHxZxT>, tensor<BxLxHxZxT>) -> tensor<BxHxLxLxT>
  %4 = stablehlo.multiply %3, %scale : tensor<BxHxLxLxT>
  %5 = stablehlo.convert %4 : (tensor<BxHxLxLxT>) -> tensor<BxHxLxLxf32>
  %6 = stablehlo.reduce(%5 init: %lowest) applies stablehlo.maximum across dimensions = [3] : (tensor<BxHxLxLxf32>, tensor<f32>) -> tensor<BxHxLxf32>
  %7 = stablehlo.broadcast_in_dim %6, dims = [0, 1, 2] : (tensor<BxHxLxf32>) -> tensor<BxHxLxLxf32>
  %8 = stablehlo.subtract %5, %7 : tensor<BxHxLxLxf32>
  %9 = stablehlo.exponential %8 : tensor<BxHxLxLxf32>
  %10 = stablehlo.reduce(%9 init: %zero) applies stablehlo.add across dimensions = [3] : (tensor<BxHxLxLxf32>, tensor<f32>) -> tensor<BxHxLxf32>
  %11 = stablehlo.broadcast_in_dim %10, dims = [0, 1, 2] : (tensor<BxHxLxf32>) -> tensor<BxHxLxLxf32>
  %12 = stablehlo.divide %9, %11 : tensor<BxHxLxLxf32>
  %13 = stablehlo.convert %12 : (tensor<BxHxLxLxf32>) -> tensor<BxHxLxLxT>
  %14 = stablehlo.dot_general %13, %2, batching_dims = [0, 1] x [0, 2], contracting_dims = [3] x [1] : (tensor<BxHxLxLxT>, tensor<BxLxHxZxT>) -> tensor<BxHxLxZxT>
  %15 = stablehlo.transpose %14, dims = [0, 2, 1, 3] : (tensor<BxHxLxZxT>) -> tensor<BxLxHxZxT>
  %16 = stablehlo.reshape %15 : (tensor<BxLxHxZxT>) -> tensor<BxLxWxT>
  return %16 : tensor<BxLxWxT>
}
func.func private @gelu(%x: tensor<BxLxFxT>) -> tensor<BxLxFxT> {
  %cubic = stablehlo.constant dense<0.044715> : tensor<BxLxFxT>
  %root = stablehlo.constant dense<0.7978845608028654> : tensor<BxLxFxT>
  %half = stablehlo.constant dense<0.5> : tensor<BxLxFxT>
  %one = stablehlo.constant dense<1.0> : tensor<BxLxFxT>
  %0 = stablehlo.multiply %x, %x : tensor<BxLxFxT>
  %1 = stablehlo.multiply %0, %x : tensor<BxLxFxT>
  %2 = stablehlo.multiply %1, %cubic : tensor<BxLxFxT>
  %3 = stablehlo.add %x, %2 : tensor<BxLxFxT>
  %4 = stablehlo.multiply %3, %root : tensor<BxLxFxT>
  %5 = stablehlo.tanh %4 : tensor<BxLxFxT>
  %6 = stablehlo.add %5, %one : tensor<BxLxFxT>
  %7 = stablehlo.multiply %6, %half : tensor<BxLxFxT>
  %8 = stablehlo.multiply %x, %7 : tensor<BxLxFxT>
  return %8 : tensor<BxLxFxT>
}
)";

// # is the layer's number, and %x# its input.
constexpr const char* kLayerWeights =
    ", %qw#: tensor<WxWxT>, %qb#: tensor<WxT>, %kw#: tensor<WxWxT>, %kb#: tensor<WxT>"
    ", %vw#: tensor<WxWxT>, %vb#: tensor<WxT>, %ow#: tensor<WxWxT>, %ob#: tensor<WxT>"
    ", %ag#: tensor<WxT>, %ab#: tensor<WxT>, %uw#: tensor<WxFxT>, %ub#: tensor<FxT>"
    ", %dw#: tensor<FxWxT>, %db#: tensor<WxT>, %fg#: tensor<WxT>, %fb#: tensor<WxT>";
constexpr int kWeightsInLayer = 16;

constexpr const char* kLayer = R"(
  %q# = call @project(%x#, %qw#, %qb#) : (tensor<BxLxWxT>, tensor<WxWxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %k# = call @project(%x#, %kw#, %kb#) : (tensor<BxLxWxT>, tensor<WxWxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %v# = call @project(%x#, %vw#, %vb#) : (tensor<BxLxWxT>, tensor<WxWxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %a# = call @attend(%q#, %k#, %v#) : (tensor<BxLxWxT>, tensor<BxLxWxT>, tensor<BxLxWxT>) -> tensor<BxLxWxT>
  %o# = call @project(%a#, %ow#, %ob#) : (tensor<BxLxWxT>, tensor<WxWxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %n# = call @add_norm(%x#, %o#, %ag#, %ab#) : (tensor<BxLxWxT>, tensor<BxLxWxT>, tensor<WxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %u# = call @up(%n#, %uw#, %ub#) : (tensor<BxLxWxT>, tensor<WxFxT>, tensor<FxT>) -> tensor<BxLxFxT>
  %g# = call @gelu(%u#) : (tensor<BxLxFxT>) -> tensor<BxLxFxT>
  %d# = call @down(%g#, %dw#, %db#) : (tensor<BxLxFxT>, tensor<FxWxT>, tensor<WxT>) -> tensor<BxLxWxT>
  %x? = call @add_norm(%n#, %d#, %fg#, %fb#) : (tensor<BxLxWxT>, tensor<BxLxWxT>, tensor<WxT>, tensor<WxT>) -> tensor<BxLxWxT>)";

absl::StatusOr<Compilation> Import(const std::shared_ptr<CodegenBackend>& backend,
                                   const std::string& text, const std::string& name,
                                   const std::string& weights = "") {
  CompileOptions options = {.backend = backend, .weights = weights};
  options.autotune.level = backend->device()->shares_host_memory() ? 0 : kHighestAutotuneLevel;
  // Otherwise a wrong candidate would only be passed over.
  options.autotune.crash_on_verification_failure = weights.empty();
  return Compilation::FromText(text, name, options);
}

absl::StatusOr<Executable> Compile(const std::shared_ptr<CodegenBackend>& backend,
                                   const std::string& text, const std::string& name,
                                   const std::string& weights = "") {
  GS_ASSIGN_OR_RETURN(Compilation compilation, Import(backend, text, name, weights));
  return compilation.Load();
}

absl::StatusOr<Inputs> RandomInputs(const Signature& signature) {
  Console console("gpu-check");
  return Inputs::Open({}, signature, console);
}

}  // namespace

absl::StatusOr<double> CompareDevices(const std::shared_ptr<CodegenBackend>& gpu,
                                      const std::shared_ptr<CodegenBackend>& cpu,
                                      const std::string& text, const std::string& name) {
  GS_ASSIGN_OR_RETURN(Compilation for_cpu, Import(cpu, text, name));
  GS_ASSIGN_OR_RETURN(const std::vector<int> free_signs, for_cpu.ResultsFromEigenvectors());
  GS_ASSIGN_OR_RETURN(const Executable on_cpu, for_cpu.Load());
  GS_ASSIGN_OR_RETURN(const Executable on_gpu, Compile(gpu, text, name));
  const Signature& signature = on_cpu.signature();
  GS_ASSIGN_OR_RETURN(const Inputs inputs, RandomInputs(signature));
  std::vector<int> all(signature.arguments.size());
  std::iota(all.begin(), all.end(), 0);
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, inputs.Get(all));
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> expected, on_cpu.RunOnce(arguments));

  GS_ASSIGN_OR_RETURN(const Model model, on_gpu.BindWeights([&](int i) { return inputs.Get(i); }));
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> parameters, inputs.Get(model.parameters()));
  const VerifyOptions options = {.tolerance = DefaultTolerance(signature, /*fast_math=*/false),
                                 .free_column_signs = free_signs};
  double largest = 0;
  for (int call = 0; call < kCallsUntilReplay; ++call) {
    GS_ASSIGN_OR_RETURN(const std::vector<Tensor> actual, model.Run(parameters));
    GS_ASSIGN_OR_RETURN(const double error, CompareResults(actual, expected, options));
    largest = std::max(largest, error);
  }
  return largest;
}

std::string EncoderText(const Encoder& encoder) {
  const auto linear = [](const char* name, const char* in, const char* out) {
    return absl::StrReplaceAll(kLinear, {{"NAME", name}, {"I", in}, {"O", out}});
  };
  std::string weights;
  std::string body;
  for (int layer = 0; layer < encoder.layers; ++layer) {
    const std::string number = absl::StrCat(layer);
    weights += absl::StrReplaceAll(kLayerWeights, {{"#", number}});
    body += absl::StrReplaceAll(kLayer, {{"#", number}, {"?", absl::StrCat(layer + 1)}});
  }
  const std::string text = absl::StrCat(
      "func.func @main(%x0: tensor<BxLxWxT>", weights, ") -> tensor<BxLxWxT> {", body,
      "\n  return %x", encoder.layers, " : tensor<BxLxWxT>\n}", linear("project", "W", "W"),
      linear("up", "W", "F"), linear("down", "F", "W"), kParts);
  const int width = encoder.heads * encoder.head_size;
  return absl::StrReplaceAll(text, {{"B", absl::StrCat(encoder.batch)},
                                    {"L", absl::StrCat(encoder.length)},
                                    {"H", absl::StrCat(encoder.heads)},
                                    {"Z", absl::StrCat(encoder.head_size)},
                                    {"W", absl::StrCat(width)},
                                    {"F", absl::StrCat(4 * width)},
                                    {"T", encoder.type}});
}

absl::StatusOr<double> TimeEncoder(const std::shared_ptr<CodegenBackend>& gpu,
                                   const Encoder& encoder, int calls) {
  GS_ASSIGN_OR_RETURN(const Executable executable,
                      Compile(gpu, EncoderText(encoder), "encoder",
                              absl::StrCat("arg1-arg", kWeightsInLayer * encoder.layers)));
  GS_ASSIGN_OR_RETURN(const Inputs inputs, RandomInputs(executable.signature()));
  GS_ASSIGN_OR_RETURN(const Model model,
                      executable.BindWeights([&](int i) { return inputs.Get(i); }));
  GS_ASSIGN_OR_RETURN(const Tensor input, inputs.Get(0));
  GS_ASSIGN_OR_RETURN(const DeviceMemory memory, gpu->device()->Allocate(input.spec().bytes()));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, gpu->device()->CreateStream());
  GS_RETURN_IF_ERROR(stream->Upload(memory.get(), input.data(), input.spec().bytes()));
  const Buffer argument = {.data = memory.get(), .on_device = true};
  GS_ASSIGN_OR_RETURN(const Buffer result, executable.AllocateResult(0, /*on_device=*/true));

  std::vector<double> seconds;
  for (int call = -kCallsUntilReplay; call < calls; ++call) {
    const Stopwatch stopwatch;
    GS_RETURN_IF_ERROR(model.RunInto({&argument, 1}, {&result, 1}));
    if (call >= 0) seconds.push_back(stopwatch.Seconds());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace gemmsmith::gpu_check
