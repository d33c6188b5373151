#include "tools/gpu_check/models.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "passes/rewriting/builder.h"
#include "tools/console.h"
#include "tools/inputs.h"
#include "tools/verify.h"

namespace gemmsmith::gpu_check {
namespace {

// Leaves a slow GPU the time for every encoder.
constexpr double kMostSecondsOfCalls = 5;

// The first call runs as it is, the second is recorded, and the third only replays.
constexpr int kCallsUntilReplay = 3;

constexpr int kWeightsInLayer = 16;

// Its letters are the batch b, the positions q and k, the heads h of size z, the width w and v, and
// the feed-forward width f. Statistics and softmax are in f32, as the frameworks have them.
class EncoderBuilder {
 public:
  // Adds an argument to the block of `end` for each tensor that it needs, and ops before `end`.
  EncoderBuilder(const Encoder& encoder, mlir::Operation* end)
      : builder_(end), type_(mlir::parseType(encoder.type, end->getContext())) {
    const int width = encoder.heads * encoder.head_size;
    sizes_.Add("bqkhzwvf", {encoder.batch, encoder.length, encoder.length, encoder.heads,
                            encoder.head_size, width, width, 4 * width});
  }

  Labeled Argument(const Labels& labels) {
    const auto type = mlir::RankedTensorType::get(sizes_.Shape(labels), type_);
    return {builder_.getBlock()->addArgument(type, builder_.location()), labels};
  }

  Labeled Layer(const Labeled& x) {
    const Labeled q = Reshape(Linear(x, "v"), "bqhz");
    const Labeled k = Reshape(Linear(x, "v"), "bkhz");
    const Labeled v = Reshape(Linear(x, "v"), "bkhz");
    const Labeled attended = Norm(Apply(kAdd, x, Linear(Reshape(Attend(q, k, v), "bqv"), "w")));
    const Labeled hidden = {TanhGelu(builder_, Linear(attended, "f").value), "bqf"};
    return Norm(Apply(kAdd, attended, Linear(hidden, "w")));
  }

 private:
  using enum Elementwise;

  // `b` is broadcast to the letters of `a`.
  Labeled Apply(Elementwise kind, const Labeled& a, const Labeled& b) {
    return {builder_.Apply(kind, {a.value, builder_.Arrange(b, a.labels, sizes_)}), a.labels};
  }
  Labeled Reshape(const Labeled& x, const Labels& to) {
    return {builder_.Reshape(x.value, sizes_.Shape(to)), to};
  }
  Labeled Convert(const Labeled& x, mlir::Type to) {
    return {builder_.Convert(x.value, to), x.labels};
  }
  Labeled Product(const Labeled& a, const Labeled& b, const Labels& result) {
    return {builder_.Gemm(a, b, result, type_, /*fast_math=*/false), result};
  }

  Labeled Linear(const Labeled& x, const Labels& out) {
    const Labeled product = Product(x, Argument(x.labels.back() + out), "bq" + out);
    return Apply(kAdd, product, Argument(out));
  }

  Labeled Attend(const Labeled& q, const Labeled& k, const Labeled& v) {
    Labeled scores = Product(q, k, "bhqk");
    scores.value = builder_.Scale(scores.value, 1 / std::sqrt(sizes_.Of('z')));
    scores = Convert(scores, builder_.getF32Type());
    Labeled weights = Apply(kSubtract, scores, builder_.Reduce(scores, "k", kMaximum));
    weights.value = builder_.Apply(kExponential, weights.value);
    weights = Apply(kDivide, weights, builder_.Reduce(weights, "k", kAdd));
    return Product(Convert(weights, type_), v, "bqhz");
  }

  Labeled Norm(Labeled x) {
    const auto mean = [&](const Labeled& terms) {
      return builder_.Scale(builder_.Reduce(terms, "w", kAdd).value, 1.0 / sizes_.Of('w'));
    };
    x = Convert(x, builder_.getF32Type());
    x = Apply(kSubtract, x, {mean(x), "bq"});
    mlir::Value variance = mean(Apply(kMultiply, x, x));
    variance = builder_.Apply(kAdd, {variance, builder_.Splat(TypeOf(variance), 1e-5)});
    x = Convert(Apply(kMultiply, x, {builder_.Apply(kRsqrt, variance), "bq"}), type_);
    x = Apply(kMultiply, x, Argument("w"));
    return Apply(kAdd, x, Argument("w"));
  }

  GraphBuilder builder_;
  mlir::Type type_;
  LabelSizes sizes_;
};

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
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  mlir::OpBuilder builder(context.get());
  mlir::OwningOpRef function =
      mlir::func::FuncOp::create(builder.getUnknownLoc(), "main", builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  auto end = mlir::func::ReturnOp::create(builder, builder.getUnknownLoc());

  EncoderBuilder layers(encoder, end);
  Labeled x = layers.Argument("bqw");
  for (int layer = 0; layer < encoder.layers; ++layer) x = layers.Layer(x);
  end->setOperands(x.value);
  function->setType(
      builder.getFunctionType(end->getBlock()->getArgumentTypes(), x.value.getType()));
  std::string text;
  llvm::raw_string_ostream(text) << *function;
  return text;
}

absl::Status CheckQuantized(const std::shared_ptr<CodegenBackend>& gpu, int bits) {
  CompileOptions options = {.backend = gpu, .weights = absl::StrCat("arg1-arg", kWeightsInLayer)};
  options.quantize.bits = bits;
  options.autotune.crash_on_verification_failure = true;
  GS_ASSIGN_OR_RETURN(
      Compilation compilation,
      Compilation::FromText(EncoderText({"f16", 1, 1, 2, 2, 64}), "quantised", options));
  GS_RETURN_IF_ERROR(compilation.Optimize());
  const auto has_codes = [](const proto::AutotuningLog& log) {
    return log.problem().gemm().has_encoding();
  };
  return std::ranges::any_of(compilation.autotuning().logs.logs(), has_codes)
             ? absl::OkStatus()
             : absl::InternalError("no layer was quantised");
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
  const Stopwatch all_calls;
  for (int call = -kCallsUntilReplay; call < calls; ++call) {
    if (call > 0 && all_calls.Seconds() > kMostSecondsOfCalls) break;
    const Stopwatch stopwatch;
    GS_RETURN_IF_ERROR(model.RunInto({&argument, 1}, {&result, 1}));
    if (call >= 0) seconds.push_back(stopwatch.Seconds());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace gemmsmith::gpu_check
